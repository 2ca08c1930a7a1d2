//! Routes about uploads, chunks and the names of packs.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures::future::try_join_all;
use mesh_protocols::chunk::MAX_CHUNK_BYTES;
use mesh_protocols::client::{Refusal, Request};
use mesh_protocols::pack::{Manifest, PackInfo};
use mesh_protocols::{Chunk, ChunkId, JobId, PackId, UploadId, codec};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::access::read_body;
use super::failure::{Failure, invalid};
use super::members::Named;
use super::{Api, Handled, Shared};
use crate::api::{
    ChunkCopies, DEFAULT_REPLICAS, JOB_HEADER, MAX_KEPT_AT_ONCE, PackEntry, Pin, PinnedPack, StoredChunk,
    UPLOAD_HEADER, Upload,
};
use crate::daemon::ask::ask;

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
pub struct Binary(Vec<u8>);

#[derive(Clone, Copy, IntoParams)]
#[into_params(parameter_in = Header, rename_all = "kebab-case")]
pub struct Within {
    /// The upload that the request belongs to.
    #[param(value_type = Option<String>)]
    mesh_upload: Option<UploadId>,
    /// The open job that is to keep the chunks until it ends.
    #[param(value_type = Option<String>)]
    mesh_job: Option<JobId>,
}

impl<S: Sync> FromRequestParts<S> for Within {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Handled<Self> {
        let text = |name| parts.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        Ok(Self {
            mesh_upload: text(UPLOAD_HEADER).map(|id| id.parse()).transpose().map_err(invalid)?,
            mesh_job: text(JOB_HEADER).map(|id| id.parse()).transpose().map_err(invalid)?,
        })
    }
}

impl Within {
    pub fn wrap(self, request: Request) -> Request {
        match (self.mesh_upload, self.mesh_job) {
            (Some(upload), _) => Request::Within(upload, Box::new(request)),
            (_, Some(job)) => Request::For(job, Box::new(request)),
            _ => request,
        }
    }
}

#[derive(Deserialize, IntoParams)]
pub struct Replicas {
    #[serde(default = "default_replicas")]
    #[param(default = 2, minimum = 1, maximum = 16)]
    replicas: u8,
}

#[derive(Deserialize, IntoParams)]
pub struct Verify {
    /// Have the copies read, not just looked up.
    #[serde(default)]
    verify: bool,
}

fn default_replicas() -> u8 {
    DEFAULT_REPLICAS
}

impl Api {
    pub(super) async fn pack_info(&self, id: PackId) -> Handled<PackInfo> {
        let root = ask!(self.node, Request::Get(id.root()), Chunk);
        let manifest: Manifest =
            codec::decode(root.bytes()).map_err(|_| invalid(format!("{id} is not a pack")))?;
        Ok(manifest.info(id))
    }
}

/// Opens an upload, within which no chunk is collected
#[utoipa::path(post, path = "/v1/uploads", responses((status = 200, body = Upload)))]
pub async fn open_upload(State(api): Shared) -> Handled<Json<Upload>> {
    Ok(Json(Upload { id: ask!(api.node, Request::OpenUpload, Opened) }))
}

/// Closes an upload
#[utoipa::path(delete, path = "/v1/uploads/{id}", params(("id" = UploadId, Path)), responses((status = 204)))]
pub async fn close_upload(State(api): Shared, Path(id): Path<UploadId>) -> Handled<StatusCode> {
    api.act(Request::CloseUpload(id)).await
}

/// Gives a chunk's bytes, from whichever node has them
#[utoipa::path(get, path = "/v1/chunks/{id}", params(("id" = ChunkId, Path)),
    responses((status = 200, body = Binary, content_type = "application/octet-stream")))]
pub async fn get_chunk(State(api): Shared, Path(id): Path<ChunkId>) -> Handled<Bytes> {
    let _turn = api.transfers.acquire().await;
    Ok(ask!(api.node, Request::Get(id), Chunk).bytes().clone())
}

/// Stores up to 4 MiB whose BLAKE3 hash is the id, and answers once they are synced
#[utoipa::path(put, path = "/v1/chunks/{id}", params(("id" = ChunkId, Path), Replicas, Within),
    request_body(content = Binary, content_type = "application/octet-stream"), responses((status = 204)))]
pub async fn put_chunk(
    State(api): Shared,
    Path(id): Path<ChunkId>,
    Query(Replicas { replicas }): Query<Replicas>,
    within: Within,
    body: Body,
) -> Handled<StatusCode> {
    let _turn = api.transfers.acquire().await;
    let chunk = Chunk::new(read_body(body, MAX_CHUNK_BYTES).await?)?;
    if chunk.id() != id {
        return Err(invalid(format!("the bytes have the hash {}, not {id}", chunk.id())));
    }
    api.act(within.wrap(Request::Put { chunk, replicas })).await
}

/// Stores up to 4 MiB, and gives their hash once they are synced
#[utoipa::path(post, path = "/v1/chunks", params(Replicas, Within),
    request_body(content = Binary, content_type = "application/octet-stream"), responses((status = 200, body = StoredChunk)))]
pub async fn post_chunk(
    State(api): Shared,
    Query(Replicas { replicas }): Query<Replicas>,
    within: Within,
    body: Body,
) -> Handled<Json<StoredChunk>> {
    let _turn = api.transfers.acquire().await;
    let chunk = Chunk::new(read_body(body, MAX_CHUNK_BYTES).await?)?;
    let stored = chunk.reference().into();
    api.act(within.wrap(Request::Put { chunk, replicas })).await.map(|_| Json(stored))
}

/// Counts on up to 16 chunks that the mesh may already have, and lists those that have to be put
#[utoipa::path(post, path = "/v1/keep", params(Replicas, Verify, Within), request_body = Vec<ChunkId>,
    responses((status = 200, body = Vec<ChunkId>)))]
pub async fn keep_chunks(
    State(api): Shared,
    Query(Replicas { replicas }): Query<Replicas>,
    Query(Verify { verify }): Query<Verify>,
    within: Within,
    Json(ids): Json<Vec<ChunkId>>,
) -> Handled<Json<Vec<ChunkId>>> {
    if ids.len() > MAX_KEPT_AT_ONCE {
        return Err(invalid(format!("name at most {MAX_KEPT_AT_ONCE} chunks at once, not {}", ids.len())));
    }
    let lacks = async |id| match api.node.request(within.wrap(Request::Holds { id, replicas, verify })).await
    {
        Err(Refusal::NotFound(_)) => Ok(Some(id)),
        other => other.map(|_| None),
    };
    Ok(Json(try_join_all(ids.into_iter().map(lacks)).await?.into_iter().flatten().collect()))
}

/// Has every copy of a chunk read
#[utoipa::path(get, path = "/v1/chunks/{id}/copies", params(("id" = ChunkId, Path), Replicas), responses((status = 200, body = ChunkCopies)))]
pub async fn copies(
    State(api): Shared,
    Path(id): Path<ChunkId>,
    Query(Replicas { replicas }): Query<Replicas>,
) -> Handled<Json<ChunkCopies>> {
    let _turn = api.transfers.acquire().await;
    Ok(Json(ask!(api.node, Request::Copies { id, replicas }, Copies).into()))
}

/// Lists each pack that a name or a job pins
#[utoipa::path(get, path = "/v1/pins", responses((status = 200, body = Vec<PinnedPack>)))]
pub async fn pins(State(api): Shared) -> Handled<Json<Vec<PinnedPack>>> {
    let pins = ask!(api.node, Request::Pins, Pins).into_iter();
    Ok(Json(pins.map(|(id, replicas)| PinnedPack { id, replicas }).collect()))
}

/// Lists the packs that were put, named or not
#[utoipa::path(get, path = "/v1/packs", responses((status = 200, body = Vec<PackEntry>)))]
pub async fn packs(State(api): Shared) -> Handled<Json<Vec<PackEntry>>> {
    let mut packs: Vec<PackEntry> =
        ask!(api.node, Request::Names, Names).into_iter().map(Into::into).collect();
    packs.sort_by(|left, right| (&left.name, left.id).cmp(&(&right.name, right.id)));
    Ok(Json(packs))
}

/// Pins a pack whose chunks have been put, under a name or under its id
#[utoipa::path(post, path = "/v1/packs", params(Within), request_body = Pin, responses((status = 204)))]
pub async fn pin(
    State(api): Shared,
    within: Within,
    Json(Pin { id, name, replicas }): Json<Pin>,
) -> Handled<StatusCode> {
    let pack = api.pack_info(id).await?;
    api.act(within.wrap(Request::Name { name, pack, replicas: replicas.unwrap_or(DEFAULT_REPLICAS) })).await
}

/// Drops a name, the id of an unnamed pack, or a job that has ended
#[utoipa::path(delete, path = "/v1/packs", params(Named), responses((status = 204)))]
pub async fn remove(State(api): Shared, Query(Named { name }): Query<Named>) -> Handled<StatusCode> {
    api.act(Request::Remove(name)).await
}

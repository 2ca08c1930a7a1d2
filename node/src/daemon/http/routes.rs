//! Each route is one request of the node, in JSON.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path, Query, Request as HttpRequest, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use mesh_actors::Client;
use mesh_protocols::chunk::MAX_CHUNK_BYTES;
use mesh_protocols::client::{Course, JobView, Refusal, Request};
use mesh_protocols::job::{Computation, JobSpec, Limits};
use mesh_protocols::membership::Standing;
use mesh_protocols::pack::{Manifest, PackInfo};
use mesh_protocols::{Chunk, ChunkId, Digest, JobId, NodeId, PackId, Ticket, UploadId, codec};
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::server::Trusted;
use crate::api::{
    ChunkCopies, DEFAULT_REPLICAS, ErrorBody, Invitation, JobStatus, NodeInfo, PackEntry, Pin, PinnedPack,
    Rekeyed, Submission, Submitted, Token, UPLOAD_HEADER, Upload,
};
use crate::daemon::ask::{ask, unix_ms};

/// Bounds the memory of the chunks that clients send and receive.
const MAX_TRANSFERS: usize = 12;
const MAX_JSON_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);
const MAX_WAIT: Duration = Duration::from_secs(30);
/// A listing asks the keepers of this many unfinished jobs at once.
const STATUSES_AT_ONCE: usize = 64;

struct Api {
    node: Client,
    ticket: Ticket,
    token_hash: blake3::Hash,
    transfers: Semaphore,
}

type Shared = State<Arc<Api>>;

struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(ErrorBody { error: self.1 })).into_response()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::NotFound(_) => StatusCode::NOT_FOUND,
            Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
            Refusal::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, refusal.to_string())
    }
}

fn invalid(cause: impl ToString) -> Failure {
    Failure(StatusCode::BAD_REQUEST, cause.to_string())
}

/// The upload that a request says it belongs to.
struct Within(Option<UploadId>);

impl<S: Sync> FromRequestParts<S> for Within {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let parse =
            |value: &header::HeaderValue| String::from_utf8_lossy(value.as_bytes()).parse().map_err(invalid);
        parts.headers.get(UPLOAD_HEADER).map(parse).transpose().map(Self)
    }
}

impl Within {
    fn wrap(self, request: Request) -> Request {
        match self.0 {
            Some(upload) => Request::Within(upload, Box::new(request)),
            None => request,
        }
    }
}

pub fn router(node: Client, ticket: Ticket) -> Router {
    let token_hash = blake3::hash(ticket.secret.api_token().as_bytes());
    let api = Arc::new(Api { node, ticket, token_hash, transfers: Semaphore::new(MAX_TRANSFERS) });
    Router::new()
        .route("/v1/invite", get(invite))
        .route("/v1/rekey", post(rekey))
        .route("/v1/tokens", get(tokens).post(add_token).delete(revoke_token))
        .route("/v1/nodes", get(nodes))
        .route(
            "/v1/nodes/{id}/drain",
            post(async |State(api): Shared, Path(id)| api.act(Request::Stand(id, Standing::Draining)).await),
        )
        .route(
            "/v1/nodes/{id}/resume",
            post(async |State(api): Shared, Path(id)| api.act(Request::Stand(id, Standing::Working)).await),
        )
        .route("/v1/nodes/{id}/leave", post(leave))
        .route("/v1/uploads", post(open_upload))
        .route(
            "/v1/uploads/{id}",
            delete(async |State(api): Shared, Path(id)| api.act(Request::CloseUpload(id)).await),
        )
        .route("/v1/chunks/{id}", get(get_chunk).put(put_chunk))
        .route("/v1/chunks/{id}/keep", post(keep_chunk))
        .route("/v1/chunks/{id}/copies", get(copies))
        .route("/v1/pins", get(pins))
        .route("/v1/packs", get(packs).post(pin).delete(remove))
        .route("/v1/jobs", get(jobs).post(submit))
        .route("/v1/jobs/{id}", get(status))
        .route("/v1/jobs/{id}/cancel", post(cancel))
        .route("/v1/jobs/{id}/retry", post(retry))
        .fallback(async || Failure(StatusCode::NOT_FOUND, "there is no such route".into()))
        .layer(middleware::from_fn_with_state(api.clone(), authorise))
        .route("/healthz", get(async || "ok\n"))
        .route(
            "/openapi.json",
            get(async || ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"))),
        )
        .with_state(api)
}

async fn authorise(State(api): Shared, request: HttpRequest, next: Next) -> Response {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // Hashes compare in constant time.
    let is_token = |(scheme, token): (&str, &str)| {
        scheme.eq_ignore_ascii_case("bearer") && blake3::hash(token.trim().as_bytes()) == api.token_hash
    };
    if credentials.is_some_and(is_token) {
        request.extensions().get::<Trusted>().inspect(|trusted| trusted.set());
        return match with_body_read(request).await {
            Ok(request) => next.run(request).await,
            Err(failure) => failure.into_response(),
        };
    }
    let refusal = Failure(
        StatusCode::UNAUTHORIZED,
        "the token is missing or wrong: use the one in a node's api.json".into(),
    );
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

/// A route that ignored its body would cost the client its connection. A chunk's is read once it has its turn.
async fn with_body_read(request: HttpRequest) -> Result<HttpRequest, Failure> {
    if request.method() == Method::PUT {
        return Ok(request);
    }
    let (parts, body) = request.into_parts();
    Ok(HttpRequest::from_parts(parts, read_body(body, MAX_JSON_BYTES).await?.into()))
}

async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, Failure> {
    let bytes = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(body, max_bytes)).await;
    let bytes = bytes.ok().and_then(Result::ok);
    bytes.ok_or_else(|| invalid(format!("the body was cut short, or is over {max_bytes} bytes")))
}

async fn invite(State(api): Shared) -> Json<Invitation> {
    Json(Invitation { ticket: api.ticket.to_string(), addresses: api.ticket.addresses.clone() })
}

async fn nodes(State(api): Shared) -> Result<Json<Vec<NodeInfo>>, Failure> {
    let views = ask!(api.node, Request::Nodes, Nodes).into_iter().enumerate();
    Ok(Json(views.map(|(position, view)| NodeInfo::new(view, position == 0)).collect()))
}

#[derive(Deserialize)]
struct Force {
    #[serde(default)]
    force: bool,
}

async fn leave(
    State(api): Shared,
    Path(node): Path<NodeId>,
    Query(Force { force }): Query<Force>,
) -> Result<StatusCode, Failure> {
    api.act(Request::Stand(node, if force { Standing::Left } else { Standing::Leaving })).await
}

async fn rekey(State(api): Shared, Query(Force { force }): Query<Force>) -> Result<Json<Rekeyed>, Failure> {
    let key = crate::daemon::folder::random().map_err(|error| Refusal::Unavailable(error.to_string()))?;
    let view = ask!(api.node, Request::Rekey { key, forced: force }, Rekeyed);
    let ticket = Ticket { secret: view.secret, addresses: api.ticket.addresses.clone() }.to_string();
    Ok(Json(Rekeyed { ticket, token: view.secret.api_token(), missed: view.missed }))
}

async fn tokens(State(api): Shared) -> Result<Json<Vec<Token>>, Failure> {
    let names = ask!(api.node, Request::Grants, Grants).into_iter();
    Ok(Json(names.map(|name| Token { name, token: None }).collect()))
}

async fn add_token(State(api): Shared, Json(Named { name }): Json<Named>) -> Result<Json<Token>, Failure> {
    let key = crate::daemon::folder::random().map_err(|error| Refusal::Unavailable(error.to_string()))?;
    let token = Digest(key).to_string();
    api.act(Request::Grant { name: name.clone(), hash: Digest::of(token.as_bytes()) }).await?;
    Ok(Json(Token { name, token: Some(token) }))
}

async fn revoke_token(
    State(api): Shared,
    Query(Named { name }): Query<Named>,
) -> Result<StatusCode, Failure> {
    api.act(Request::Revoke(name)).await
}

async fn open_upload(State(api): Shared) -> Result<Json<Upload>, Failure> {
    Ok(Json(Upload { id: ask!(api.node, Request::OpenUpload, Opened) }))
}

async fn pins(State(api): Shared) -> Result<Json<Vec<PinnedPack>>, Failure> {
    Ok(Json(
        ask!(api.node, Request::Pins, Pins)
            .into_iter()
            .map(|(id, replicas)| PinnedPack { id, replicas })
            .collect(),
    ))
}

async fn copies(
    State(api): Shared,
    Path(id): Path<ChunkId>,
    Query(query): Query<Replicas>,
) -> Result<Json<ChunkCopies>, Failure> {
    let _turn = api.transfers.acquire().await;
    Ok(Json(
        ask!(api.node, Request::Copies { id, replicas: query.replicas.unwrap_or(DEFAULT_REPLICAS) }, Copies)
            .into(),
    ))
}

#[derive(Deserialize)]
struct Replicas {
    replicas: Option<u8>,
}

async fn get_chunk(State(api): Shared, Path(id): Path<ChunkId>) -> Result<Bytes, Failure> {
    let _turn = api.transfers.acquire().await;
    Ok(ask!(api.node, Request::Get(id), Chunk).bytes().clone())
}

#[derive(Deserialize)]
struct Keep {
    replicas: Option<u8>,
    #[serde(default)]
    verify: bool,
}

async fn keep_chunk(
    State(api): Shared,
    Path(id): Path<ChunkId>,
    Query(Keep { replicas, verify }): Query<Keep>,
    within: Within,
) -> Result<StatusCode, Failure> {
    api.act(within.wrap(Request::Holds { id, replicas: replicas.unwrap_or(DEFAULT_REPLICAS), verify })).await
}

async fn put_chunk(
    State(api): Shared,
    Path(id): Path<ChunkId>,
    Query(query): Query<Replicas>,
    within: Within,
    body: Body,
) -> Result<StatusCode, Failure> {
    let _turn = api.transfers.acquire().await;
    let chunk = Chunk::new(read_body(body, MAX_CHUNK_BYTES).await?).map_err(invalid)?;
    if chunk.id() != id {
        return Err(invalid(format!("the bytes have the hash {}, not {id}", chunk.id())));
    }
    api.act(within.wrap(Request::Put { chunk, replicas: query.replicas.unwrap_or(DEFAULT_REPLICAS) })).await
}

async fn packs(State(api): Shared) -> Result<Json<Vec<PackEntry>>, Failure> {
    let mut packs: Vec<PackEntry> =
        ask!(api.node, Request::Names, Names).into_iter().map(Into::into).collect();
    packs.sort_by(|left, right| (&left.name, left.id).cmp(&(&right.name, right.id)));
    Ok(Json(packs))
}

async fn pin(
    State(api): Shared,
    within: Within,
    Json(Pin { id, name, replicas }): Json<Pin>,
) -> Result<StatusCode, Failure> {
    let pack = api.pack_info(id).await?;
    api.act(within.wrap(Request::Name { name, pack, replicas: replicas.unwrap_or(DEFAULT_REPLICAS) })).await
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn remove(State(api): Shared, Query(Named { name }): Query<Named>) -> Result<StatusCode, Failure> {
    api.act(Request::Remove(name)).await
}

async fn submit(
    State(api): Shared,
    within: Within,
    Json(submission): Json<Submission>,
) -> Result<Json<Submitted>, Failure> {
    let scheduling = submission.scheduling().map_err(invalid)?;
    let time_ms = submission.timeout_ms.unwrap_or(Limits::default().time_ms);
    let (limits, speculates) =
        (Limits { time_ms, memory_bytes: submission.task_memory_bytes }, !submission.no_speculate);
    let Submission {
        workload,
        version,
        params,
        files,
        inputs,
        device,
        no_cache,
        replicas,
        priority,
        label,
        needs,
        earlier,
        ..
    } = submission;
    let spec = JobSpec {
        computation: Computation { workload, version, params: params.to_string(), files, inputs, earlier },
        device,
        use_cache: !no_cache,
        replicas: replicas.unwrap_or(DEFAULT_REPLICAS),
        priority,
        limits,
        needs,
        scheduling,
        speculates,
        label,
        submitted_unix_ms: 0,
        docket: None,
    };
    api.submit(within, spec).await
}

async fn retry(
    State(api): Shared,
    within: Within,
    Path(job): Path<JobId>,
) -> Result<Json<Submitted>, Failure> {
    let JobView { mut spec, course, .. } =
        *ask!(api.node, Request::Status { job, wait: Duration::ZERO }, Status);
    let Course::Ended(verdict) = course else {
        return Err(invalid(format!("job {job} has not ended: wait for it, or cancel it")));
    };
    // Without a result, what it was to run is still to run.
    spec.computation.earlier = verdict.finish.map(|finish| finish.result.id).or(spec.computation.earlier);
    api.submit(within, spec).await
}

#[derive(Deserialize)]
struct Wait {
    #[serde(default)]
    wait_ms: u64,
}

async fn status(
    State(api): Shared,
    Path(job): Path<JobId>,
    Query(query): Query<Wait>,
) -> Result<Json<JobStatus>, Failure> {
    api.status(job, MAX_WAIT.min(Duration::from_millis(query.wait_ms))).await.map(Json)
}

async fn cancel(State(api): Shared, Path(job): Path<JobId>) -> Result<StatusCode, Failure> {
    api.act(Request::Cancel(job)).await
}

async fn jobs(State(api): Shared) -> Result<Json<Vec<JobStatus>>, Failure> {
    let views = ask!(api.node, Request::Jobs, Jobs).into_iter();
    let (underway, ended): (Vec<_>, Vec<_>) =
        views.partition(|view| matches!(view.course, Course::Underway(_)));
    let mut jobs: Vec<JobStatus> = ended.into_iter().map(Into::into).collect();
    for views in underway.chunks(STATUSES_AT_ONCE) {
        let ask = |(api, job): (Arc<Api>, JobId)| async move { api.status(job, Duration::ZERO).await };
        let asked: JoinSet<_> = views.iter().map(|view| (api.clone(), view.id)).map(ask).collect();
        for status in asked.join_all().await {
            // It may have been removed meanwhile.
            match status {
                Err(Failure(StatusCode::NOT_FOUND, _)) => {}
                other => jobs.push(other?),
            }
        }
    }
    jobs.sort_by_key(|job| (job.submitted_unix_ms, job.id));
    Ok(Json(jobs))
}

impl Api {
    async fn act(&self, request: Request) -> Result<StatusCode, Failure> {
        self.node.request(request).await?;
        Ok(StatusCode::NO_CONTENT)
    }

    async fn submit(&self, within: Within, spec: JobSpec) -> Result<Json<Submitted>, Failure> {
        let spec = JobSpec { submitted_unix_ms: unix_ms(), docket: None, ..spec };
        spec.check().map_err(invalid)?;
        for pack in spec.packs() {
            self.pack_info(pack).await?;
        }
        Ok(Json(Submitted { id: ask!(self.node, within.wrap(Request::Submit(spec.into())), Submitted) }))
    }

    async fn status(&self, job: JobId, wait: Duration) -> Result<JobStatus, Failure> {
        Ok((*ask!(self.node, Request::Status { job, wait }, Status)).into())
    }

    async fn pack_info(&self, id: PackId) -> Result<PackInfo, Failure> {
        let root = ask!(self.node, Request::Get(id.root()), Chunk);
        let manifest: Manifest =
            codec::decode(root.bytes()).map_err(|_| invalid(format!("{id} is not a pack")))?;
        Ok(manifest.info(id))
    }
}

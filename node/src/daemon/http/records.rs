//! Routes that list and read the records of a pack.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use mesh_protocols::pack::{Key, PackCursor, Record};
use mesh_protocols::{ChunkSource, DataError, PackId};
use serde::Deserialize;
use utoipa::IntoParams;

use super::failure::Failure;
use super::storage::Binary;
use super::{Api, Handled, Shared};
use crate::api::{RecordEntry, RecordPage};

const MAX_PAGE: usize = 10_000;
/// A browser takes nothing of this type for a page or a script. It still shows a picture in an `img`.
const INERT: &str = "application/octet-stream";

#[derive(Deserialize, IntoParams)]
pub struct Listing {
    /// Only the keys that start so.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    prefix: Key,
    /// The first key that may be listed.
    #[serde(default)]
    #[param(value_type = String, required = false)]
    from: Key,
    /// List what lies below a further slash as one folder.
    #[serde(default)]
    folders: bool,
    /// At most 10,000, which is the default.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
pub struct Keyed {
    #[param(value_type = String)]
    pub key: Key,
}

impl Api {
    pub(super) async fn record(&self, pack: PackId, key: Key) -> Handled<Record> {
        let absent = Failure(StatusCode::NOT_FOUND, format!("the pack has no record {key:?}"));
        self.packs.find(pack, key).await?.ok_or(absent)
    }
}

/// Lists a page of a pack's records, in key order
#[utoipa::path(get, path = "/v1/packs/{id}/records", params(("id" = PackId, Path), Listing), responses((status = 200, body = RecordPage)))]
pub async fn records(
    State(api): Shared,
    Path(id): Path<PackId>,
    Query(listing): Query<Listing>,
) -> Handled<Json<RecordPage>> {
    api.pack_info(id).await?;
    Ok(Json(api.packs.read(move |source| list(source, id, &listing)).await?))
}

fn list(source: &mut dyn ChunkSource, pack: PackId, listing: &Listing) -> Result<RecordPage, DataError> {
    let (prefix, limit) = (listing.prefix.as_bytes(), listing.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE));
    let (mut cursor, mut page) =
        (PackCursor::seek(source, pack, (&listing.prefix).max(&listing.from))?, RecordPage::default());
    while let Some(record) = cursor.next(source)?.filter(|record| record.key.as_bytes().starts_with(prefix)) {
        if page.records.len() + page.folders.len() == limit {
            return Ok(RecordPage { next: Some(record.key), ..page });
        }
        let key = record.key.as_bytes();
        match key[prefix.len()..].iter().position(|&byte| byte == b'/').filter(|_| listing.folders) {
            Some(slash) => {
                let name = Key::new(key[..prefix.len() + slash].to_vec());
                // This is the byte after a slash.
                cursor = PackCursor::seek(source, pack, &name.wrapped("", "0"))?;
                page.folders.push(name.wrapped("", "/"));
            }
            None => page.records.push(RecordEntry { size: record.size(), key: record.key }),
        }
    }
    Ok(page)
}

/// Gives a record's bytes, or a `Range` of them
#[utoipa::path(get, path = "/v1/packs/{id}/record", params(("id" = PackId, Path), Keyed), responses(
    (status = 200, body = Binary, content_type = "application/octet-stream"),
    (status = 206, description = "The range", body = Binary, content_type = "application/octet-stream"),
    (status = 416, description = "The range lies outside the record"),
))]
pub async fn record(
    State(api): Shared,
    Path(id): Path<PackId>,
    Query(Keyed { key }): Query<Keyed>,
    asked: HeaderMap,
) -> Handled<Response> {
    let name = key.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let name: String = name.iter().map(|byte| format!("%{byte:02X}")).collect();
    let headers = [
        (header::CONTENT_TYPE, INERT.into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'".into()),
        (header::CACHE_CONTROL, "private, max-age=3600".into()),
    ];
    Ok((headers, api.packs.send(api.record(id, key).await?, &asked).await?).into_response())
}

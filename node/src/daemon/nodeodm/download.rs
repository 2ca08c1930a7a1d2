//! Sends a task's archive, or a range of it, straight from its chunks.

use axum::extract::{Path, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use mesh_drone_cli::ARCHIVE_FILE;

use super::failure::Handled;
use super::{Asking, Shared, tasks};

pub async fn download(
    State(service): Shared,
    caller: Asking,
    Path((uuid, asset)): Path<(String, String)>,
    asked: HeaderMap,
) -> Handled<Response> {
    let task = tasks::find(&service.node, &caller, &uuid).await?;
    if asset != ARCHIVE_FILE {
        return Err("Invalid asset".into());
    }
    let archive = task.file(&service.packs, ARCHIVE_FILE).await?.ok_or("Asset not ready")?;
    let headers = [
        (header::CONTENT_TYPE, "application/zip".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename={ARCHIVE_FILE}")),
    ];
    Ok((headers, service.packs.send(archive, &asked).await?).into_response())
}

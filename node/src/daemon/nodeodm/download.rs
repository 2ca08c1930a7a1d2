//! Sends a task's archive, or a range of it, straight from its chunks.

use std::ops::Range;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use mesh_drone_front::ARCHIVE_FILE;
use mesh_protocols::client::Course;
use mesh_protocols::job::Verdict;
use mesh_protocols::pack::{Record, Span};

use super::failure::Outcome;
use super::{Shared, store, tasks};

const CHUNKS_AHEAD: usize = 2;

pub async fn download(
    State(service): Shared,
    Path((uuid, asset)): Path<(String, String)>,
    headers: HeaderMap,
) -> Outcome<Response> {
    let task = tasks::find(&service.node, &uuid).await?;
    if asset != ARCHIVE_FILE {
        return Err("Invalid asset".into());
    }
    let Course::Ended(Verdict { finish: Some(finish), .. }) = task.job.course else {
        return Err("Asset not ready".into());
    };
    let archive =
        store::find(&service.node, finish.result.id, ARCHIVE_FILE).await?.ok_or("Asset not ready")?;
    let (size, tag) = (archive.size(), format!("\"{}\"", finish.result.id));
    // Several ranges may be answered with the whole, and so is a header that makes no sense.
    let asked =
        headers.get(header::RANGE).filter(|_| headers.get(header::IF_RANGE).is_none_or(|held| *held == tag));
    let asked = asked
        .and_then(|text| http_range_header::parse_range_header(text.to_str().ok()?).ok())
        .filter(|ranges| ranges.len() == 1);
    let part = match asked.map(|ranges| ranges.validate(size).ok()?.pop()) {
        Some(None) => {
            return Ok((
                StatusCode::RANGE_NOT_SATISFIABLE,
                [(header::CONTENT_RANGE, format!("bytes */{size}"))],
            )
                .into_response());
        }
        part => part.flatten(),
    };
    let range = part.as_ref().map_or(0..size, |part| *part.start()..part.end() + 1);
    let turn = service
        .downloading
        .clone()
        .try_acquire_owned()
        .map_err(|_| "this node is busy with downloads: try again")?;
    let read = move |span: Span| {
        let (node, _held) = (service.node.clone(), &turn);
        async move { store::read(&node, &span).await }
    };
    let chunks = stream::iter(spans_within(archive, &range))
        .map(read)
        .buffered(CHUNKS_AHEAD)
        .map_err(|failure| failure.text);
    let headers = [
        (header::CONTENT_TYPE, "application/zip".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename={ARCHIVE_FILE}")),
        (header::CONTENT_LENGTH, (range.end - range.start).to_string()),
        (header::ACCEPT_RANGES, "bytes".into()),
        (header::ETAG, tag),
    ];
    let status = if part.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let place =
        part.map(|part| [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", part.start(), part.end()))]);
    Ok((status, headers, place, Body::from_stream(chunks)).into_response())
}

fn spans_within(record: Record, range: &Range<u64>) -> Vec<Span> {
    let mut start = 0;
    let cut = |span: Span| {
        let [from, to] =
            [range.start, range.end].map(|edge| edge.saturating_sub(start).min(span.len.into()) as u32);
        start += u64::from(span.len);
        (from < to).then(|| Span { at: span.at.saturating_add(from), len: to - from, ..span })
    };
    record.spans.into_iter().filter_map(cut).collect()
}

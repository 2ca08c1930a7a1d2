//! Routes about the tasks of a running job.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use mesh_protocols::JobId;
use mesh_protocols::client::Request;

use super::failure::invalid;
use super::{Handled, Shared};
use crate::api::{NewTasks, OutputQuery, Outputs};
use crate::daemon::ask::ask;

/// Appends tasks to an open job and renews its lease, and answers once they are safe
#[utoipa::path(post, path = "/v1/jobs/{id}/tasks", params(("id" = JobId, Path)), request_body = NewTasks, responses((status = 204)))]
pub async fn append(
    State(api): Shared,
    Path(id): Path<JobId>,
    Json(tasks): Json<NewTasks>,
) -> Handled<StatusCode> {
    api.act(Request::Append(id, tasks.into())).await
}

/// Gives the outputs of a job's first tasks that the cursor has not passed
#[utoipa::path(post, path = "/v1/jobs/{id}/outputs", params(("id" = JobId, Path)), request_body = OutputQuery, responses((status = 200, body = Outputs)))]
pub async fn outputs(
    State(api): Shared,
    Path(job): Path<JobId>,
    Json(query): Json<OutputQuery>,
) -> Handled<Json<Outputs>> {
    let (cursor, wait) = (query.cursor().map_err(invalid)?, Duration::from_millis(query.wait_ms));
    let outputs = ask!(api.node, Request::Outputs { job, cursor: cursor.clone(), wait }, Outputs);
    Ok(Json(Outputs::new(cursor, outputs)))
}

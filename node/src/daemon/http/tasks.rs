//! Routes about the tasks of a running job.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use mesh_protocols::JobId;
use mesh_protocols::client::Request;
use mesh_protocols::job::OUTPUTS_AT_ONCE;

use super::failure::invalid;
use super::{Handled, Shared};
use crate::api::{Failures, NewTasks, OutputQuery, Outputs};
use crate::daemon::ask::ask;
use crate::workloads::clis;

const FAILURES_AT_ONCE: usize = 1000;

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

/// Gives the records that have failed in a running job's outputs that the cursor has not passed
#[utoipa::path(post, path = "/v1/jobs/{id}/failures", params(("id" = JobId, Path)), request_body = OutputQuery, responses((status = 200, body = Failures)))]
pub async fn failures(
    State(api): Shared,
    Path(job): Path<JobId>,
    query: Json<OutputQuery>,
) -> Handled<Json<Failures>> {
    let workload = api.job(job, Duration::ZERO).await?.spec.computation.workload;
    let failures_in = clis().into_iter().find(|cli| cli.name == workload).and_then(|cli| cli.failures_in);
    let failures_in = failures_in
        .ok_or_else(|| invalid(format!("a {workload} job lists its failures only when it has ended")))?;
    let Json(Outputs { outputs, cursor, .. }) = outputs(State(api.clone()), Path(job), query).await?;
    let caught_up = outputs.len() < OUTPUTS_AT_ONCE;
    // A draft's failures may yet be tried again.
    let fragments =
        Vec::from_iter(outputs.iter().filter(|output| !output.draft).flat_map(|output| output.blob()));
    let failures = api.packs.read(move |source| {
        let mut failures = Vec::new();
        for fragment in fragments {
            let (lines, room) = (failures_in(fragment, source)?, FAILURES_AT_ONCE - failures.len());
            failures.extend(
                serde_json::Deserializer::from_slice(&lines).into_iter().map_while(Result::ok).take(room),
            );
            if failures.len() == FAILURES_AT_ONCE {
                break;
            }
        }
        Ok(failures)
    });
    Ok(Json(Failures { failures: failures.await?, cursor, caught_up }))
}

//! Routes about jobs.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use futures::{StreamExt, TryStreamExt, stream};
use mesh_actors::unix_ms;
use mesh_protocols::JobId;
use mesh_protocols::client::{JobPhase, JobView, Request};
use mesh_protocols::job::{Computation, JobSpec, Limits};
use serde::Deserialize;
use utoipa::IntoParams;

use super::failure::{Failure, invalid};
use super::storage::Within;
use super::{Api, Handled, Shared};
use crate::api::{DEFAULT_REPLICAS, JobStatus, Submission, Submitted, TimelineBar};
use crate::daemon::ask::ask;

const MAX_WAIT: Duration = Duration::from_secs(30);
/// A listing asks the coordinators of this many unfinished jobs at once.
const STATUSES_AT_ONCE: usize = 64;

#[derive(Deserialize, IntoParams)]
pub struct Wait {
    /// Answer when the job ends, or after this long; at most 30,000.
    #[serde(default)]
    wait_ms: u64,
}

#[derive(Deserialize, IntoParams)]
pub struct Newest {
    /// List only this many, with unfinished jobs before the newest of the others.
    limit: Option<usize>,
}

impl Api {
    async fn submit(&self, within: Within, spec: JobSpec) -> Handled<Json<Submitted>> {
        let spec = JobSpec { submitted_unix_ms: unix_ms(), extensions: Default::default(), ..spec };
        spec.check().map_err(invalid)?;
        for pack in spec.packs() {
            self.pack_info(pack).await?;
        }
        let workload = spec.computation.workload.clone();
        let id = ask!(self.node, within.wrap(Request::Submit(spec.into(), Default::default())), Submitted);
        tracing::info!(event = "job_submitted", job = %id, "job {id} of {workload:?} is submitted");
        Ok(Json(Submitted { id }))
    }

    async fn job(&self, job: JobId, wait: Duration) -> Handled<JobView> {
        Ok(*ask!(self.node, Request::Status { job, wait }, Status))
    }

    /// `None` if it has been removed meanwhile.
    async fn with_progress(&self, view: JobView) -> Handled<Option<JobStatus>> {
        let asked = if let JobPhase::Ended(_) = view.phase {
            Ok(view)
        } else {
            self.job(view.id, Duration::ZERO).await
        };
        match asked {
            Err(Failure(StatusCode::NOT_FOUND, _)) => Ok(None),
            other => Ok(Some(other?.into())),
        }
    }
}

/// Submits a job, and answers once it is safe
#[utoipa::path(post, path = "/v1/jobs", params(Within), request_body = Submission, responses((status = 200, body = Submitted)))]
pub async fn submit(
    State(api): Shared,
    within: Within,
    Json(submission): Json<Submission>,
) -> Handled<Json<Submitted>> {
    let scheduling = submission.scheduling().map_err(invalid)?;
    let Submission { workload, version, params, files, inputs, earlier, title, needs, .. } = submission;
    let time_ms = submission.timeout_ms.unwrap_or(Limits::default().time_ms);
    let spec = JobSpec {
        computation: Computation { workload, version, params: params.to_string(), files, inputs, earlier },
        device: submission.device,
        use_cache: !submission.no_cache,
        replicas: submission.replicas.unwrap_or(DEFAULT_REPLICAS),
        priority: submission.priority,
        limits: Limits { time_ms, memory_bytes: submission.task_memory_bytes },
        needs,
        scheduling,
        speculates: !submission.no_speculate,
        title,
        submitted_unix_ms: 0,
        extensions: Default::default(),
    };
    api.submit(within, spec).await
}

/// Submits a job that has ended again, with its result as `earlier`
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", params(("id" = JobId, Path), Within), responses((status = 200, body = Submitted)))]
pub async fn retry(State(api): Shared, within: Within, Path(id): Path<JobId>) -> Handled<Json<Submitted>> {
    let JobView { mut spec, phase, .. } = api.job(id, Duration::ZERO).await?;
    let JobPhase::Ended(outcome) = phase else {
        return Err(invalid(format!("job {id} has not ended: wait for it, or cancel it")));
    };
    // Without a result, what it was to run is still to run.
    spec.computation.earlier = outcome.finish.map(|finish| finish.result.id).or(spec.computation.earlier);
    api.submit(within, spec).await
}

/// Says how far a job is
#[utoipa::path(get, path = "/v1/jobs/{id}", params(("id" = JobId, Path), Wait), responses((status = 200, body = JobStatus)))]
pub async fn status(
    State(api): Shared,
    Path(id): Path<JobId>,
    Query(Wait { wait_ms }): Query<Wait>,
) -> Handled<Json<JobStatus>> {
    Ok(Json(api.job(id, MAX_WAIT.min(Duration::from_millis(wait_ms))).await?.into()))
}

/// Says when and where a job's finished tasks ran
#[utoipa::path(get, path = "/v1/jobs/{id}/timeline", params(("id" = JobId, Path)), responses((status = 200, body = Vec<TimelineBar>)))]
pub async fn timeline(State(api): Shared, Path(id): Path<JobId>) -> Handled<Json<Vec<TimelineBar>>> {
    let tracks = api.job(id, Duration::ZERO).await?.phase.progress().timeline.tracks().into_iter();
    Ok(Json(
        tracks
            .flat_map(|(track, bars)| bars.into_iter().map(move |bar| TimelineBar::new(track, bar)))
            .collect(),
    ))
}

/// Stops a job
#[utoipa::path(post, path = "/v1/jobs/{id}/cancel", params(("id" = JobId, Path)), responses((status = 204)))]
pub async fn cancel(State(api): Shared, Path(id): Path<JobId>) -> Handled<StatusCode> {
    let done = api.act(Request::Cancel(id)).await?;
    tracing::info!(event = "job_cancelled", job = %id, "job {id} is cancelled");
    Ok(done)
}

/// Lists the jobs, oldest first
#[utoipa::path(get, path = "/v1/jobs", params(Newest), responses((status = 200, body = Vec<JobStatus>)))]
pub async fn jobs(
    State(api): Shared,
    Query(Newest { limit }): Query<Newest>,
) -> Handled<Json<Vec<JobStatus>>> {
    let mut views = ask!(api.node, Request::Jobs, Jobs);
    views.sort_by_key(|view| (matches!(view.phase, JobPhase::Active(_)), view.spec.submitted_unix_ms));
    let listed = stream::iter(views.into_iter().rev().take(limit.unwrap_or(usize::MAX)));
    let asked = listed.map(|view| api.with_progress(view)).buffer_unordered(STATUSES_AT_ONCE);
    let mut jobs = Vec::from_iter(asked.try_collect::<Vec<_>>().await?.into_iter().flatten());
    jobs.sort_by_key(|job| (job.submitted_unix_ms, job.id));
    Ok(Json(jobs))
}

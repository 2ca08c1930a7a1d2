//! Routes about jobs.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use mesh_actors::unix_ms;
use mesh_protocols::client::{JobFilter, JobPhase, JobView, Refusal, Request};
use mesh_protocols::extensions::Extensions;
use mesh_protocols::job::{
    Chain, Computation, ConcurrencyGroup, FurtherPacks, Incremental, JobSpec, JobState, Limits, MapParams,
    Open, QUEUED,
};
use mesh_protocols::{Digest, JobId};
use serde::{Deserialize, Serializer};
use utoipa::IntoParams;

use super::failure::{Failure, invalid};
use super::storage::Within;
use super::{Api, Handled, Shared};
use crate::api::{Cancelled, DEFAULT_REPLICAS, JobQuery, JobStatus, Submission, Submitted, TimelineBar};
use crate::daemon::ask::ask;

const MAX_WAIT: Duration = Duration::from_secs(30);
/// A listing asks the coordinators of this many unfinished jobs at once.
const STATUSES_AT_ONCE: usize = 64;
const OLDEST_ASKED: usize = 256;
const CANCELLED_AT_ONCE: usize = 1024;

#[derive(Deserialize, IntoParams)]
pub struct Wait {
    /// Answer when the job ends, or after this long; at most 30,000.
    #[serde(default)]
    wait_ms: u64,
}

impl Api {
    async fn submit(&self, within: Within, spec: JobSpec, id: Option<JobId>) -> Handled<Json<Submitted>> {
        let spec = JobSpec { submitted_unix_ms: unix_ms(), ..spec };
        spec.check().map_err(invalid)?;
        for pack in spec.packs() {
            self.pack_info(pack).await?;
        }
        let workload = spec.computation.workload.clone();
        let id =
            ask!(self.node, within.wrap(Request::Submit(spec.into(), Default::default(), id)), Submitted);
        tracing::info!(event = "job_submitted", job = %id, "job {id} of {workload:?} is submitted");
        Ok(Json(Submitted { id }))
    }

    pub(super) async fn job(&self, job: JobId, wait: Duration) -> Handled<JobView> {
        Ok(*ask!(self.node, Request::Status { job, wait }, Status))
    }

    /// In no order. Only the jobs that may have started are asked how far they are.
    async fn pick(&self, filter: JobFilter) -> Handled<Vec<JobView>> {
        let limit = filter.limit;
        let (states, mut views) = (filter.states.clone(), ask!(self.node, Request::Jobs(filter), Jobs));
        let started = Vec::from_iter(views.extract_if(.., |view| view.may_have_started).map(|view| view.id));
        for view in &mut views {
            if let JobPhase::Active(progress) = &mut view.phase {
                progress.waiting_for.get_or_insert_with(|| QUEUED.into());
            }
        }
        let ask = async |job| match self.job(job, Duration::ZERO).await {
            Err(Failure(StatusCode::NOT_FOUND, _)) => Ok(None),
            other => other.map(Some),
        };
        let asked = stream::iter(started).map(ask).buffer_unordered(STATUSES_AT_ONCE);
        views.extend(asked.try_collect::<Vec<_>>().await?.into_iter().flatten());
        views.retain(|view| states.is_empty() || states.contains(&view.phase.state()));
        if let Some(limit) = limit.filter(|&limit| limit < views.len()) {
            let rank = |view: &JobView| {
                (
                    view.may_have_started,
                    matches!(view.phase, JobPhase::Active(_)),
                    view.spec.submitted_unix_ms,
                )
            };
            views.sort_unstable_by_key(|view| std::cmp::Reverse(rank(view)));
            views.truncate(limit);
        }
        Ok(views)
    }
}

fn extensions(submission: &Submission) -> Extensions {
    let mut extensions = Extensions::default();
    if submission.incremental || submission.lease_ms.is_some() {
        extensions = extensions.with(&Incremental);
    }
    if let Some(lease_ms) = submission.lease_ms {
        extensions = extensions.with(&Open { lease_ms });
    }
    if !submission.packs.is_empty() {
        extensions = extensions.with(&FurtherPacks(submission.packs.clone()));
    }
    if !submission.chain.is_empty() {
        extensions = extensions.with(&Chain(submission.chain.clone()));
    }
    let uncached = &submission.uncached_params;
    if let Some(params) =
        submission.params.as_object().filter(|_| !submission.no_cache && !uncached.is_empty())
    {
        let kept = params.iter().filter(|(name, _)| !uncached.contains(name));
        let kept = Vec::from_iter(kept.map(|(name, value)| (name, value.to_string())));
        extensions = extensions.with(&MapParams(Digest::of_value("parameters", &kept)));
    }
    extensions
}

/// Submits a job, and answers once it is safe
#[utoipa::path(post, path = "/v1/jobs", params(Within), request_body = Submission, responses((status = 200, body = Submitted)))]
pub async fn submit(
    State(api): Shared,
    within: Within,
    Json(submission): Json<Submission>,
) -> Handled<Json<Submitted>> {
    let (scheduling, extensions) = (submission.scheduling().map_err(invalid)?, extensions(&submission));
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
        extensions,
    };
    api.submit(within, spec, submission.id).await
}

/// Submits a job that has ended again, with its result as `earlier`
#[utoipa::path(post, path = "/v1/jobs/{id}/retry", params(("id" = JobId, Path), Within), responses((status = 200, body = Submitted)))]
pub async fn retry(State(api): Shared, within: Within, Path(id): Path<JobId>) -> Handled<Json<Submitted>> {
    let mut view = api.job(id, Duration::ZERO).await?;
    if view.is_salvaging {
        view = api.job(id, MAX_WAIT).await?;
    }
    let JobView { mut spec, phase, is_salvaging, .. } = view;
    if is_salvaging {
        return Err(invalid(format!(
            "what job {id} had finished is still being merged: `meshctl status {id}` says what that waits for"
        )));
    } else if spec.open().is_some() {
        return Err(invalid(format!(
            "job {id} got its tasks from its client, which has to give them again: use `meshctl run` with --joblog and --resume-failed"
        )));
    }
    spec.extensions.remove::<ConcurrencyGroup>();
    let JobPhase::Ended(outcome) = phase else {
        return Err(invalid(format!("job {id} has not ended: wait for it, or cancel it")));
    };
    // Without a result, what it was to run is still to run.
    spec.computation.earlier = outcome.finish.map(|finish| finish.result.id).or(spec.computation.earlier);
    api.submit(within, spec, None).await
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

/// Stops the unfinished jobs that suit the filters, which with none is all of them
#[utoipa::path(post, path = "/v1/jobs/cancel", params(JobQuery), responses((status = 200, body = Cancelled)))]
pub async fn cancel_all(State(api): Shared, Query(query): Query<JobQuery>) -> Handled<Json<Cancelled>> {
    let mut filter = query.filter().map_err(invalid)?;
    if filter.states.is_empty() {
        filter.states = vec![JobState::Waiting, JobState::Running];
    }
    let unfinished =
        api.pick(filter).await?.into_iter().filter(|view| matches!(view.phase, JobPhase::Active(_)));
    let mut unfinished = Vec::from_iter(unfinished);
    unfinished.sort_by_key(|view| view.spec.submitted_unix_ms);
    let [mut queued, mut started] = [Vec::new(), Vec::new()];
    for (rank, view) in unfinished.into_iter().enumerate() {
        // One that is held up has no task on any node, and may yet have outputs to keep. Jobs start in turn.
        let may_have_outputs = view.may_have_started || rank < OLDEST_ASKED || view.spec.open().is_some();
        if may_have_outputs { &mut started } else { &mut queued }.push(view.id);
    }
    // These go first, or they would take the others' places.
    for batch in queued.chunks(CANCELLED_AT_ONCE) {
        api.act(Request::CancelQueued(batch.into())).await?;
    }
    let cancel = async |job| match api.node.request(Request::Cancel(job)).await {
        Err(Refusal::Invalid(_) | Refusal::NotFound(_)) => Ok(0),
        other => other.map(|_| 1),
    };
    let counts =
        stream::iter(started).map(cancel).buffer_unordered(STATUSES_AT_ONCE).try_collect::<Vec<u64>>();
    let jobs = queued.len() as u64 + counts.await?.iter().sum::<u64>();
    tracing::info!(event = "jobs_cancelled", "jobs cancelled together: {jobs}");
    Ok(Json(Cancelled { jobs }))
}

/// Lists the jobs, oldest first
#[utoipa::path(get, path = "/v1/jobs", params(JobQuery), responses((status = 200, body = Vec<JobStatus>)))]
pub async fn jobs(State(api): Shared, Query(query): Query<JobQuery>) -> Handled<Response> {
    let mut views = api.pick(query.filter().map_err(invalid)?).await?;
    // A long list would hold up the threads that move every message.
    let encode = move || {
        views.sort_by_cached_key(|view| (view.spec.submitted_unix_ms, view.id));
        let mut body = Vec::new();
        serde_json::Serializer::new(&mut body)
            .collect_seq(views.into_iter().map(|view| JobStatus { running: Vec::new(), ..view.into() }))
            .map(|()| body)
    };
    let body = tokio::task::spawn_blocking(encode).await.map_err(invalid)?.map_err(invalid)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

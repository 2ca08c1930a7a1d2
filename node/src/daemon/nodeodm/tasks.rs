//! The routes that follow, cancel, remove and restart a task.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, Request as HttpRequest, State};
use mesh_actors::Client;
use mesh_actors::unix_ms;
use mesh_protocols::client::{JobPhase, JobView, Refusal, Reply, Request};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::caller::Caller;
use super::failure::{Failure, Handled};
use super::intake::{Fields, MAX_FIELD_BYTES};
use super::labels;
use super::note::{Code, Note, Task};
use super::options::TaskOptions;
use super::{Asking, Service, Shared};
use crate::daemon::ask::ask;

/// A task that another node has just taken is given this long to be heard of.
const HEARSAY: (u32, Duration) = (20, Duration::from_millis(100));
const BODY_TIME: Duration = Duration::from_secs(30);

/// Its jobs, the current one last.
async fn jobs_of(node: &Client, caller: &Caller, uuid: &str) -> Result<Vec<JobView>, Refusal> {
    for _ in 0..HEARSAY.0 {
        match ask!(node, labels::jobs_of(Some(uuid.to_lowercase())), Jobs) {
            jobs if !jobs.last().is_some_and(|job| caller.sees_job(job)) => sleep(HEARSAY.1).await,
            jobs => return Ok(jobs),
        }
    }
    Err(Refusal::NotFound(format!("{uuid:.40} not found")))
}

/// With its progress, which its coordinators are asked for.
pub async fn find(node: &Client, caller: &Caller, uuid: &str) -> Handled<Task> {
    let mut job =
        jobs_of(node, caller, uuid).await.map_err(Failure::unsure)?.pop().ok_or("the task has no job")?;
    // If that fails, what this node knows is still true.
    if let JobPhase::Active(_) = job.phase
        && let Ok(Reply::Status(view)) =
            node.request(Request::Status { job: job.id, wait: Duration::ZERO }).await
    {
        job = *view;
    }
    Ok(Task::of(job)?)
}

pub async fn list(State(service): Shared, caller: Asking) -> Handled<Json<Vec<Value>>> {
    let jobs = ask!(service.node, labels::jobs_of(None), Jobs).into_iter().filter(|job| caller.sees_job(job));
    let current = BTreeMap::from_iter(
        jobs.filter_map(|job| Some((job.labels.get(labels::UUID)?.clone(), job.spec.submitted_unix_ms))),
    );
    let mut tasks = Vec::from_iter(current);
    tasks.sort_by_key(|&(_, submitted)| submitted);
    Ok(Json(tasks.into_iter().map(|(uuid, _)| json!({"uuid": uuid})).collect()))
}

pub async fn info(
    State(service): Shared,
    caller: Asking,
    Path(uuid): Path<String>,
    Query(query): Query<Fields>,
) -> Handled<Json<Value>> {
    let task = find(&service.node, &caller, &uuid).await?;
    let mut description = task.description();
    if let Some(line) = query.get("with_output") {
        description["output"] = json!(from_line(task.log(), line));
    }
    Ok(Json(description))
}

pub async fn output(
    State(service): Shared,
    caller: Asking,
    Path(uuid): Path<String>,
    Query(query): Query<Fields>,
) -> Handled<Json<Vec<String>>> {
    Ok(Json(from_line(
        find(&service.node, &caller, &uuid).await?.log(),
        query.get("line").map_or("0", String::as_str),
    )))
}

/// A negative number counts from the end.
fn from_line(mut lines: Vec<String>, number: &str) -> Vec<String> {
    let number = number.parse::<isize>().unwrap_or(0);
    lines.split_off(
        usize::try_from(number).unwrap_or(lines.len().saturating_add_signed(number)).min(lines.len()),
    )
}

/// Of a form, or of a JSON object.
pub async fn read_form(request: HttpRequest) -> Handled<Fields> {
    let body = timeout(BODY_TIME, axum::body::to_bytes(request.into_body(), 3 * MAX_FIELD_BYTES)).await;
    let body = body.ok().and_then(Result::ok).ok_or("the request is cut short, or too large")?;
    Ok(match serde_json::from_slice::<BTreeMap<String, Value>>(&body) {
        Ok(mut object) => {
            object.retain(|_, value| !value.is_null());
            object
                .into_iter()
                .map(|(name, value)| (name, mesh_drone_cli::odm_options::spelled(&value)))
                .collect()
        }
        Err(_) => url::form_urlencoded::parse(&body).into_owned().collect(),
    })
}

async fn read_action(request: HttpRequest) -> Handled<(String, Fields)> {
    let fields = read_form(request).await?;
    let uuid = fields.get("uuid").filter(|uuid| !uuid.is_empty()).ok_or("uuid param missing.")?;
    Ok((uuid.to_lowercase(), fields))
}

fn success(outcome: Handled<()>) -> Handled<Json<Value>> {
    outcome.map(|()| Json(json!({"success": true}))).map_err(Failure::of_action)
}

pub async fn cancel(State(service): Shared, caller: Asking, request: HttpRequest) -> Handled<Json<Value>> {
    success(service.cancel(&caller, &read_action(request).await?.0).await)
}

pub async fn remove(State(service): Shared, caller: Asking, request: HttpRequest) -> Handled<Json<Value>> {
    success(service.remove(&caller, &read_action(request).await?.0).await)
}

pub async fn restart(State(service): Shared, caller: Asking, request: HttpRequest) -> Handled<Json<Value>> {
    let (uuid, fields) = read_action(request).await?;
    success(service.restart(&caller, &uuid, fields.get("options")).await)
}

impl Service {
    async fn cancel(&self, caller: &Caller, uuid: &str) -> Handled<()> {
        for job in jobs_of(&self.node, caller, uuid).await? {
            match self.node.request(Request::Cancel(job.id)).await {
                Err(Refusal::Invalid(_)) => {
                    self.node.request(Request::AddLabels(job.id, labels::mark(labels::WITHDRAWN))).await?
                }
                other => other?,
            };
        }
        Ok(())
    }

    async fn remove(&self, caller: &Caller, uuid: &str) -> Handled<()> {
        if self.uploads.check(uuid, caller).is_ok() && self.abandon(uuid).await {
            return Ok(());
        }
        for job in jobs_of(&self.node, caller, uuid).await? {
            // It may have ended meanwhile, and if it has not the next request says so.
            drop(self.node.request(Request::Cancel(job.id)).await);
            self.node.request(Request::Remove(job.id.to_string())).await?;
        }
        Ok(())
    }

    async fn restart(&self, caller: &Caller, uuid: &str, options: Option<&String>) -> Handled<()> {
        let mut earlier = jobs_of(&self.node, caller, uuid).await?;
        let _turn = self.restarting.lock().await;
        let task = find(&self.node, caller, uuid).await?;
        if matches!(task.code(), Code::Queued | Code::Running) {
            return Err("Task cannot be restarted while it is queued or running: cancel it first".into());
        }
        let engine = self.settings.preferences().choose(&self.machines().await?)?;
        let options =
            options.map_or(Ok(task.note.options.clone()), |text| TaskOptions::parse(text, engine))?;
        let note = Note { options, created_unix_ms: unix_ms(), ..task.note };
        let input = *task.job.spec.computation.inputs.first().ok_or("the task has no input")?;
        let upload = ask!(self.node, Request::OpenUpload, Opened);
        let submitted = self.submit(uuid, note, input, upload).await;
        drop(self.node.request(Request::CloseUpload(upload)).await);
        // The last run stays, as its webhook may be on its way.
        earlier.pop();
        for job in earlier {
            drop(self.node.request(Request::Remove(job.id.to_string())).await);
        }
        submitted
    }
}

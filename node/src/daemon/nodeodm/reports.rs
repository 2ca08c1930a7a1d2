//! Copies tasks' archives to S3, and tells of their ends.
//!
//! Each end is reported at least once: if a node dies before it can label the job as reported, another does it again.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use mesh_actors::Client;
use mesh_drone_cli::{ARCHIVE_FILE, IMAGES_FILE};
use mesh_in_place::{Bucket, Location};
use mesh_protocols::client::{Reply, Request};
use mesh_protocols::job::Labels;
use mesh_protocols::membership::MemberState;
use mesh_protocols::pack::Key;
use mesh_protocols::{JobId, NodeId};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::labels;
use super::note::{Code, Task};
use super::outbound::Reach;
use crate::daemon::packs::Packs;

const LOOK_PERIOD: Duration = Duration::from_secs(1);
const MAX_AT_ONCE: usize = 64;
const TRIES: u32 = 6;
/// Each pause is this much longer than the last.
const PAUSE_STEP: Duration = Duration::from_secs(5);
const CALL_TIME: Duration = Duration::from_secs(30);
const MAX_IMAGES_BYTES: u64 = 16 << 20;

pub async fn report_ends(node: Client, packs: Packs) {
    let mut sending = BTreeMap::<JobId, JoinHandle<()>>::new();
    loop {
        sleep(LOOK_PERIOD).await;
        sending.retain(|_, report| !report.is_finished());
        let Ok(Reply::Jobs(jobs)) = node.request(labels::unreported()).await else { continue };
        if jobs.is_empty() {
            continue;
        }
        let Ok(Reply::Nodes(nodes)) = node.request(Request::Nodes).await else { continue };
        let up = nodes.iter().filter(|node| !matches!(node.state, MemberState::Dead | MemberState::Left));
        let (up, me) =
            (Vec::from_iter(up.map(|node| node.member.id)), nodes.first().map(|own| own.member.id));
        let jobs = jobs.into_iter().filter(|job| reporter(&job.labels, &up) == me);
        // A task that this node cannot read waits for its upgrade.
        let new = jobs.filter(|job| !sending.contains_key(&job.id)).flat_map(Task::of);
        for task in Vec::from_iter(new.take(MAX_AT_ONCE.saturating_sub(sending.len()))) {
            sending.insert(task.job.id, tokio::spawn(report(node.clone(), packs.clone(), task)));
        }
    }
}

/// The node that took a task is the likeliest to reach its client. While that is away, one other stands in.
fn reporter(of_job: &Labels, up: &[NodeId]) -> Option<NodeId> {
    let taker = of_job.get(labels::REPORTER).and_then(|id| id.parse().ok());
    taker.filter(|taker| up.contains(taker)).or(up.iter().copied().min())
}

async fn report(node: Client, packs: Packs, task: Task) {
    if let Some(place) = task.note.s3.as_ref().filter(|_| task.code() == Code::Completed)
        && let Err(cause) = persist(|| copy_archive(&packs, &task, place)).await
    {
        tracing::warn!(event = "s3_fault", job = %task.job.id, "task {} was not copied to S3: {cause}", task.uuid);
    }
    let mut description = task.description();
    description["images"] = images(&packs, &task).await.unwrap_or(json!([]));
    let (body, note) = (Bytes::from(description.to_string()), &task.note);
    let own = note.webhook.iter().filter(|&url| Some(url) != note.node_webhook.as_ref());
    let operators = note.reach.of_operator();
    let urls = own.map(|url| (&note.reach, url)).chain(note.node_webhook.iter().map(|url| (&operators, url)));
    let body = &body;
    for outcome in
        futures::future::join_all(urls.map(|(reach, url)| persist(move || post(reach, url, body)))).await
    {
        // A URL may hold a secret, so it is not logged.
        drop(outcome.inspect_err(|cause| {
            tracing::warn!(event = "webhook_fault", job = %task.job.id, "a webhook of task {} failed {TRIES} times: {cause}", task.uuid)
        }));
    }
    drop(node.request(Request::AddLabels(task.job.id, labels::mark(labels::REPORTED))).await);
}

/// Gives the last failure's cause.
async fn persist<F: Future<Output = Result<(), String>>>(attempt: impl Fn() -> F) -> Result<(), String> {
    let mut outcome = attempt().await;
    for failures in 1..TRIES {
        if outcome.is_err() {
            sleep(PAUSE_STEP * failures).await;
            outcome = attempt().await;
        }
    }
    outcome
}

async fn images(packs: &Packs, task: &Task) -> Option<Value> {
    let record =
        task.file(packs, IMAGES_FILE).await.ok()?.filter(|record| record.size() <= MAX_IMAGES_BYTES)?;
    serde_json::from_slice(&packs.read(move |source| record.read(source)).await.ok()?).ok()
}

async fn copy_archive(packs: &Packs, task: &Task, place: &str) -> Result<(), String> {
    // Each holds a reader of packs for long.
    static TURNS: Semaphore = Semaphore::const_new(2);
    let (_turn, location) = (TURNS.acquire().await, Location::parse(place));
    let (archive, key) =
        (task.file(packs, ARCHIVE_FILE).await, Key::new(format!("{}/{ARCHIVE_FILE}", task.uuid)));
    let copy = packs.read(move |source| {
        let Some((archive, location)) = archive?.zip(location) else { return Ok(()) };
        let mut spans = archive.spans.iter();
        Bucket::open(location?)?
            .write(&key, archive.size(), || spans.next().map(|span| span.read(source)).transpose())
    });
    copy.await.map_err(|error| error.to_string())
}

async fn post(reach: &Reach, url: &str, body: &Bytes) -> Result<(), String> {
    let (agent, url, body) = (reach.agent(CALL_TIME), url.to_owned(), body.clone());
    let call = move || {
        agent.post(url).config().max_redirects(0).build().content_type("application/json").send(&body[..])
    };
    match tokio::task::spawn_blocking(call).await.map_err(|error| error.to_string())? {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(format!("status {}", response.status())),
        Err(error) => Err(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_that_took_a_task_reports_it_and_all_agree_on_another_if_that_is_down() {
        let [a, b, c] = [1, 2, 3].map(|byte| NodeId([byte; 8]));
        let of_job = labels::of_task("uuid".into(), "note".into(), Some(c));
        assert_eq!(
            [&[a, b, c][..], &[a, b], &[b, a]].map(|up| reporter(&of_job, up)),
            [Some(c), Some(a), Some(a)]
        );
    }
}

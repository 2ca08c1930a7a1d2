//! Tells of tasks' ends. The node says which are this one's to tell, and every node learns which have been told.
//!
//! A webhook is sent at least once: if a node dies before it can say so, another sends it again.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use mesh_actors::Client;
use mesh_drone_front::IMAGES_FILE;
use mesh_protocols::JobId;
use mesh_protocols::client::{Course, Reply, Request};
use mesh_protocols::job::{Sequel, Verdict};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::note::Task;
use super::outbound::Reach;
use super::store;

const LOOK_PERIOD: Duration = Duration::from_secs(1);
const MAX_AT_ONCE: usize = 64;
const TRIES: u32 = 6;
/// Each pause is this much longer than the last.
const PAUSE_STEP: Duration = Duration::from_secs(5);
const CALL_TIME: Duration = Duration::from_secs(30);
const MAX_IMAGES_BYTES: u64 = 16 << 20;

pub async fn send_webhooks(node: Client) {
    let mut sending = BTreeMap::<JobId, JoinHandle<()>>::new();
    loop {
        sleep(LOOK_PERIOD).await;
        sending.retain(|_, report| !report.is_finished());
        let Ok(Reply::Jobs(jobs)) = node.request(Request::Unreported).await else { continue };
        for job in jobs.into_iter().take(MAX_AT_ONCE.saturating_sub(sending.len())) {
            sending.entry(job.id).or_insert_with(|| tokio::spawn(report(node.clone(), Task::of(job))));
        }
    }
}

async fn report(node: Client, task: Task) {
    let mut description = task.description();
    description["images"] = images(&node, &task).await.unwrap_or(json!([]));
    let (body, note) = (Bytes::from(description.to_string()), &task.note);
    let urls =
        note.webhook.iter().chain(note.node_webhook.iter().filter(|&url| Some(url) != note.webhook.as_ref()));
    for outcome in futures::future::join_all(urls.map(|url| post(&note.reach, url, &body))).await {
        // A URL may hold a secret, so it is not logged.
        drop(outcome.inspect_err(|cause| {
            tracing::warn!("a webhook of task {} failed {TRIES} times: {cause}", task.uuid)
        }));
    }
    drop(node.request(Request::AddSequel(task.job.id, Sequel::Reported)).await);
}

async fn images(node: &Client, task: &Task) -> Option<Value> {
    let Course::Ended(Verdict { finish: Some(finish), .. }) = &task.job.course else { return None };
    let (record, mut bytes) = (store::find(node, finish.result.id, IMAGES_FILE).await.ok()??, Vec::new());
    for span in record.spans.iter().filter(|_| record.size() <= MAX_IMAGES_BYTES) {
        bytes.extend(store::read(node, span).await.ok()?);
    }
    serde_json::from_slice(&bytes).ok()
}

async fn post(reach: &Reach, url: &str, body: &Bytes) -> Result<(), String> {
    let mut cause = String::new();
    for failures in 0..TRIES {
        sleep(PAUSE_STEP * failures).await;
        let (agent, url, body) = (reach.agent(CALL_TIME), url.to_owned(), body.clone());
        let call = move || {
            agent.post(url).config().max_redirects(0).build().content_type("application/json").send(&body[..])
        };
        cause = match tokio::task::spawn_blocking(call).await.map_err(|error| error.to_string())? {
            Ok(response) if response.status().is_success() => return Ok(()),
            Ok(response) => format!("status {}", response.status()),
            Err(error) => error.to_string(),
        };
    }
    Err(cause)
}

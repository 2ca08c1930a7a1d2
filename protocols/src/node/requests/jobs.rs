//! Requests about jobs: submitting, following, cancelling and removing.

use std::time::Duration;

use rand::RngExt;

use super::{NOTICE_COPIES, Next, Open, RequestHandler, check_room, checked, listing};
use crate::catalog::Mesh;
use crate::catalog::{Gossip, Item, JobRecord};
use crate::client::{Refusal, Reply};
use crate::job::{ConcurrencyGroup, Ending, JobSpec, Labels, Outcome, Progress};
use crate::machine::{Call, Tally};
use crate::machine::{Context, Signal, Waiter};
use crate::message::{Answer, Question};
use crate::storage::replication::{self, Copies};
use crate::testing::Sabotage;
use crate::{Effect, JobId, Time, codec};

/// A job taken by another node a moment ago is given this long to be heard of.
const GOSSIP_TIME: Duration = Duration::from_millis(1500);
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(1);
/// Every node keeps every label.
const MAX_LABEL_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) struct Watch {
    job: JobId,
    ask_at: Time,
    unknown_at: Time,
    cancels: bool,
    hides_reason: bool,
}

impl Watch {
    pub fn to_report(cx: &Context, job: JobId, wait: Duration) -> Self {
        let hides_reason = cx.is_sabotaged(Sabotage::WaitSilently);
        let ask_at = cx.now.saturating_add(wait);
        Self { job, ask_at, unknown_at: cx.now + GOSSIP_TIME, cancels: false, hides_reason }
    }

    pub fn to_cancel(cx: &Context, job: JobId) -> Self {
        Self { cancels: true, ..Self::to_report(cx, job, Duration::ZERO) }
    }

    /// Takes the coordinators' answer.
    pub fn conclude(self, mesh: &Mesh, tally: Tally) -> Result<Next, Refusal> {
        let mut progress = match tally.into_answer() {
            Some(Answer::Progress(progress)) => *progress,
            _ => {
                let absent = mesh.members.describe_all(mesh.members.absent());
                let cause = match absent {
                    Some(nodes) => format!("no node that keeps the job answers: start {nodes}"),
                    None if mesh.coordinators(self.job).is_empty()
                        && !mesh.members.ranking(self.job).is_empty() =>
                    {
                        "the job asks for something that only a newer meshd knows: upgrade a storing node"
                            .into()
                    }
                    None => "no node that keeps the job answers".into(),
                };
                Progress { waiting_for: Some(cause), ..Progress::default() }
            }
        };
        progress.waiting_for.take_if(|_| self.cancels || self.hides_reason);
        match mesh.catalog.active().get(&self.job).filter(|_| self.cancels) {
            Some(spec) => Ok(Next::Publish(
                Open::Stored,
                ended(self.job, spec, Ending::Cancelled, progress),
                NOTICE_COPIES,
            )),
            None => self.reply(mesh, progress).map(Next::Reply),
        }
    }

    fn reply(self, mesh: &Mesh, progress: Progress) -> Result<Reply, Refusal> {
        let job = self.job;
        let unknown = || {
            Refusal::NotFound(format!("there is no job {job}, or it has expired: `meshctl jobs` lists them"))
        };
        let record = mesh.catalog.job(job).ok_or_else(unknown)?;
        match &record.outcome {
            _ if !self.cancels => Ok(Reply::Status(Box::new(listing::view(mesh, record, progress)))),
            Some(Outcome { ending: Ending::Cancelled, .. }) => Ok(Reply::Done),
            _ => Err(Refusal::Invalid(format!("job {job} has already ended, so there is nothing to cancel"))),
        }
    }
}

impl RequestHandler {
    /// Moves on the requests that wait for a job.
    pub fn review_watches(&mut self, cx: &mut Context, mesh: &Mesh) {
        self.open.retain(|&id, open| {
            let Open::Watching(watch) = *open else { return true };
            if !mesh.catalog.active().contains_key(&watch.job) {
                let waits = !mesh.catalog.has_ended(watch.job) && cx.now < watch.unknown_at;
                if !waits {
                    cx.emit(Effect::Reply { id, result: watch.reply(mesh, Progress::default()) });
                }
                return waits;
            }
            if cx.now >= watch.ask_at {
                *open = Open::Asking(watch);
                let (question, candidates) = (Question::Progress(watch.job), mesh.coordinators(watch.job));
                let (patience, time_limit) = (COORDINATOR_PATIENCE, 3 * COORDINATOR_PATIENCE);
                let call =
                    Call { question, candidates, wanted: 1, enough: 0, spare: 0, patience, time_limit };
                cx.signal(Signal::Call(Waiter::Client(id), call));
            }
            true
        });
    }
}

pub(super) fn submit(
    cx: &mut Context,
    mesh: &Mesh,
    mut spec: JobSpec,
    labels: Labels,
    chosen: Option<JobId>,
) -> Result<Next, Refusal> {
    spec.check().map_err(Refusal::Invalid)?;
    let (id, copies) =
        (chosen.unwrap_or_else(|| JobId(cx.rng.random())), Copies::Required(checked(spec.replicas)?));
    let open = Open::Submitted(id, chosen.is_some());
    match mesh.catalog.get(Item::job_key(id)) {
        Some(known @ Item::Job(record)) if record.spec.computation == spec.computation => {
            return Ok(Next::Publish(open, known.clone(), copies));
        }
        Some(_) => return Err(Refusal::Invalid(format!("another job has the id {id}: choose a random one"))),
        None => {}
    }
    check_room(mesh)?;
    if let Some(group) = spec.group() {
        let turn = mesh.catalog.next_turn(&group.name);
        spec.extensions = spec.extensions.with(&ConcurrencyGroup { turn, ..group });
    }
    Ok(Next::Publish(open, labelled(JobRecord::new(id, spec, None), labels)?, copies))
}

/// It is answered once this node has synced them.
pub(super) fn cancel_queued(cx: &mut Context, mesh: &mut Mesh, jobs: &[JobId]) -> Next {
    let cancelled =
        |&job| Some(ended(job, mesh.catalog.active().get(&job)?, Ending::Cancelled, Progress::default()));
    let items = Vec::from_iter(jobs.iter().filter_map(cancelled));
    let Some(last) = items.last().cloned() else { return Next::Reply(Reply::Done) };
    Gossip::announce_all(cx, mesh, items);
    Next::Call(
        Open::Stored,
        Call::of_each(Question::Publish(last.into()), vec![cx.me], replication::TIME_LIMIT),
    )
}

pub(super) fn add_labels(mesh: &Mesh, job: JobId, labels: Labels) -> Result<Next, Refusal> {
    let record = mesh.catalog.job(job).ok_or_else(|| Refusal::NotFound(format!("there is no job {job}")))?;
    Ok(Next::Publish(Open::Stored, labelled(record.clone(), labels)?, NOTICE_COPIES))
}

fn labelled(mut record: JobRecord, labels: Labels) -> Result<Item, Refusal> {
    record.labels.extend(labels);
    match codec::encoded_len(&record.labels) {
        ..=MAX_LABEL_BYTES => Ok(Item::Job(Box::new(record))),
        bytes => Err(Refusal::Invalid(format!(
            "the job has {bytes} bytes of labels; the limit is {MAX_LABEL_BYTES}"
        ))),
    }
}

/// The client is told that the job was not taken, so it must not go on. It started while its copies were awaited, and
/// a user who submits it again should know that.
pub(super) fn withdraw(cx: &mut Context, mesh: &Mesh, job: JobId, cause: String) -> Refusal {
    let Some(spec) = mesh.catalog.active().get(&job) else {
        return Refusal::Unavailable(format!(
            "job {job} has run, and `meshctl wait {job}` gives its result, but it could yet be lost: {cause}"
        ));
    };
    let item = ended(job, spec, Ending::Failed(cause.clone()), Progress::default());
    cx.signal(Signal::Announce { item, replicas: 1 });
    Refusal::Unavailable(format!("job {job} is stopped, and some of its tasks may have run: {cause}"))
}

/// The tombstone of the job that `name` spells, since no pack has that name.
pub(super) fn expire(mesh: &Mesh, name: &str) -> Result<Item, Refusal> {
    let unknown = || {
        Refusal::NotFound(format!(
            "{name:?} is no name, unnamed pack or job: `meshctl ls --all` and `meshctl jobs` list them"
        ))
    };
    let record = name.parse().ok().and_then(|job| mesh.catalog.job(job)).ok_or_else(unknown)?;
    if record.outcome.is_none() {
        return Err(Refusal::Invalid(format!("job {name} has not ended: cancel it first")));
    }
    Ok(Item::Expired(record.id))
}

fn ended(job: JobId, spec: &JobSpec, ending: Ending, progress: Progress) -> Item {
    let outcome = Some(Outcome { ending, finish: None, progress });
    Item::Job(Box::new(JobRecord::new(job, spec.clone(), outcome)))
}

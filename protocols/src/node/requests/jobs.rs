//! Requests that change a job's record: submitting, labelling, withdrawing and removing.

use rand::RngExt;

use super::{NOTICE_COPIES, Next, Open, check_room, checked};
use crate::catalog::{Gossip, Item, JobRecord, Mesh};
use crate::client::{Refusal, Reply};
use crate::job::{ConcurrencyGroup, Ending, JobSpec, Labels, Outcome, Progress};
use crate::machine::{Call, Context, Signal};
use crate::message::Question;
use crate::storage::replication::{self, Copies};
use crate::{JobId, codec};

/// Every node keeps every label.
const MAX_LABEL_BYTES: usize = 64 << 10;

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
    // The packs that it waited for may have been filled in since.
    let is_same = |known: &JobSpec| {
        known.computation == spec.computation
            || !spec.is_complete() && known.computation.params == spec.computation.params
    };
    match mesh.catalog.get(Item::job_key(id)) {
        Some(known @ Item::Job(record)) if is_same(&record.spec) => {
            return Ok(Next::Publish(open, known.clone(), copies));
        }
        Some(_) => return Err(Refusal::Invalid(format!("another job has the id {id}: choose a random one"))),
        None => {}
    }
    check_room(mesh)?;
    if let Some(job) = spec.awaited().find(|&job| mesh.catalog.job(job).is_none()) {
        return Err(Refusal::NotFound(format!(
            "there is no job {job} to wait for: `meshctl jobs` lists them"
        )));
    }
    if let Some(group) = spec.group() {
        let turn = mesh.catalog.next_turn(&group.name);
        spec.extensions = spec.extensions.with(&ConcurrencyGroup { turn, ..group });
    }
    Ok(Next::Publish(open, labelled(JobRecord::new(id, spec, None), labels)?, copies))
}

/// It is answered once this node has synced them.
pub(super) fn cancel_queued(cx: &mut Context, mesh: &mut Mesh, jobs: &[JobId]) -> Next {
    let cancelled =
        |&job| Some(ended(job, mesh.catalog.unfinished(job)?, Ending::Cancelled, Progress::default()));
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
    let Some(spec) = mesh.catalog.unfinished(job) else {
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

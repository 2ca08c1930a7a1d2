//! Requests about jobs: submitting, following, cancelling and removing.

use std::time::Duration;

use rand::RngExt;

use super::{Desk, NOTICE_COPIES, Next, Open, check_forgetting, check_room, checked, views};
use crate::canvass::{Poll, Tally};
use crate::catalog::{Item, JobRecord};
use crate::client::{Refusal, Reply};
use crate::data::replication::Copies;
use crate::job::{Ending, JobSpec, Progress, Sequel, Verdict};
use crate::message::{Answer, Question};
use crate::node::{Asker, Context, Mesh, Signal};
use crate::testing::Sabotage;
use crate::{Effect, JobId, Time};

/// A job taken by another node a moment ago is given this long to be heard of.
const HEARSAY_TIME: Duration = Duration::from_millis(1500);
const KEEPER_PATIENCE: Duration = Duration::from_secs(1);
/// Every node looks at each of them ten times a second.
const MAX_ACTIVE_JOBS: usize = 2048;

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
        Self { job, ask_at, unknown_at: cx.now + HEARSAY_TIME, cancels: false, hides_reason }
    }

    pub fn to_cancel(cx: &Context, job: JobId) -> Self {
        Self { cancels: true, ..Self::to_report(cx, job, Duration::ZERO) }
    }

    /// Takes the keepers' answer.
    pub fn conclude(self, mesh: &Mesh, tally: Tally) -> Result<Next, Refusal> {
        let mut progress = match tally.into_answer() {
            Some(Answer::Progress(progress)) => *progress,
            _ => {
                let absent = mesh.members.describe_all(mesh.members.absent());
                let remedy = absent.map(|nodes| format!(": start {nodes}")).unwrap_or_default();
                Progress {
                    waiting_for: Some(format!("no node that keeps the job answers{remedy}")),
                    ..Progress::default()
                }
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
        match &record.verdict {
            _ if !self.cancels => Ok(Reply::Status(Box::new(views::job(mesh, record, progress)))),
            Some(Verdict { ending: Ending::Cancelled, .. }) => Ok(Reply::Done),
            _ => Err(Refusal::Invalid(format!("job {job} has already ended, so there is nothing to cancel"))),
        }
    }
}

impl Desk {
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
                let (question, candidates) = (Question::Progress(watch.job), mesh.members.keepers(watch.job));
                let (patience, time_limit) = (KEEPER_PATIENCE, 3 * KEEPER_PATIENCE);
                let poll =
                    Poll { question, candidates, wanted: 1, enough: 0, spare: 0, patience, time_limit };
                cx.signal(Signal::Poll(Asker::Client(id), poll));
            }
            true
        });
    }
}

pub(super) fn submit(cx: &mut Context, mesh: &Mesh, mut spec: JobSpec) -> Result<Next, Refusal> {
    spec.check().map_err(Refusal::Invalid)?;
    check_room(mesh)?;
    if mesh.catalog.active().len() >= MAX_ACTIVE_JOBS {
        return Err(Refusal::Unavailable(format!(
            "{MAX_ACTIVE_JOBS} jobs are unfinished: wait for some, or cancel them"
        )));
    }
    if let Some(docket) = &mut spec.docket {
        (docket.turn, docket.taker) = (mesh.catalog.next_turn(&docket.key), cx.me);
    }
    let (id, copies) = (JobId(cx.rng.random()), Copies::Required(checked(spec.replicas)?));
    Ok(Next::Publish(Open::Submitted(id), Item::Job(Box::new(JobRecord::new(id, spec, None))), copies))
}

pub(super) fn add_sequel(mesh: &Mesh, job: JobId, sequel: Sequel) -> Result<Next, Refusal> {
    let ended = mesh.catalog.job(job).filter(|record| record.verdict.is_some());
    let mut record = ended.ok_or_else(|| Refusal::NotFound(format!("no job {job} has ended")))?.clone();
    record.sequels.insert(sequel);
    Ok(Next::Publish(Open::Stored, Item::Job(Box::new(record)), NOTICE_COPIES))
}

/// The client is told that the job was not taken, so it must not go on.
pub(super) fn withdraw(cx: &mut Context, mesh: &Mesh, job: JobId, cause: String) -> Refusal {
    if let Some(spec) = mesh.catalog.active().get(&job) {
        let item = ended(job, spec, Ending::Failed(cause.clone()), Progress::default());
        cx.signal(Signal::Announce { item, replicas: 1 });
    }
    Refusal::Unavailable(cause)
}

/// The tombstone of the job that `name` spells, since no pack has that name.
pub(super) fn expire(mesh: &Mesh, name: &str) -> Result<Item, Refusal> {
    let unknown = || {
        Refusal::NotFound(format!(
            "{name:?} is no name, unnamed pack or job: `meshctl ls --all` and `meshctl jobs` list them"
        ))
    };
    let record = name.parse().ok().and_then(|job| mesh.catalog.job(job)).ok_or_else(unknown)?;
    if record.verdict.is_none() {
        return Err(Refusal::Invalid(format!("job {name} has not ended: cancel it first")));
    }
    check_forgetting(mesh, "a job can be removed")?;
    Ok(Item::Expired(record.id))
}

fn ended(job: JobId, spec: &JobSpec, ending: Ending, progress: Progress) -> Item {
    let verdict = Some(Verdict { ending, finish: None, progress });
    Item::Job(Box::new(JobRecord::new(job, spec.clone(), verdict)))
}

//! Requests that a job's coordinators answer.
//!
//! The job may have been taken by another node a moment ago, so each first waits to hear of it.

use std::time::Duration;

use super::{NOTICE_COPIES, Next, Open, RequestHandler, listing};
use crate::catalog::{Item, JobRecord, Mesh};
use crate::client::{JobView, Refusal, Reply};
use crate::job::{Addition, Cursor, Ending, Outcome, Progress, RunningRecord, StageKind};
use crate::machine::{Call, Context, Signal, Tally, Waiter};
use crate::message::{Answer, Nack, Question};
use crate::testing::Sabotage;
use crate::{Effect, JobId, Time};

const GOSSIP_TIME: Duration = Duration::from_millis(1500);
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(1);
/// Less than the time after which a question is repeated.
const MAX_OUTPUT_WAIT: Duration = Duration::from_secs(1);
/// Long enough for dead coordinators to be replaced.
const APPEND_TIME: Duration = Duration::from_secs(5);

pub(super) enum Purpose {
    /// With how long to wait for the job's end.
    Report(Duration),
    Cancel,
    Append(Addition),
    Read(Cursor, Duration),
}

pub(super) struct Watch {
    job: JobId,
    purpose: Purpose,
    ask_at: Time,
    unknown_at: Time,
    is_asking: bool,
    /// The job was waiting for its packs when its coordinators were to be asked, so it had none.
    is_early: bool,
}

impl Watch {
    pub fn new(cx: &Context, job: JobId, purpose: Purpose) -> Self {
        let wait = if let Purpose::Report(wait) = purpose { wait } else { Duration::ZERO };
        let (ask_at, unknown_at) = (cx.now.saturating_add(wait), cx.now + GOSSIP_TIME);
        Self { job, purpose, ask_at, unknown_at, is_asking: false, is_early: false }
    }

    fn call(&self, mesh: &Mesh) -> Call {
        let helper = mesh.catalog.unfinished(self.job).and_then(|spec| spec.helper(self.job));
        let (job, candidates) = match helper {
            Some((helper, _)) if matches!(self.purpose, Purpose::Report(_)) => {
                (helper, mesh.coordinators(helper))
            }
            _ if self.is_early => (self.job, Vec::new()),
            _ => (self.job, mesh.coordinators(self.job)),
        };
        let (patience, time_limit) = (COORDINATOR_PATIENCE, 3 * COORDINATOR_PATIENCE);
        let question = Question::Progress(job);
        let call = Call { question, candidates, wanted: 1, enough: 0, spare: 0, patience, time_limit };
        match &self.purpose {
            Purpose::Report(_) | Purpose::Cancel => call,
            Purpose::Append(addition) => {
                let replicas = mesh.catalog.active().get(&job).map_or(1, |spec| spec.replicas);
                let wanted = call.candidates.len().clamp(1, replicas.into());
                Call {
                    question: Question::Add(job, addition.clone()),
                    wanted,
                    enough: wanted,
                    time_limit: APPEND_TIME,
                    ..call
                }
            }
            Purpose::Read(cursor, wait) => {
                let wait = MAX_OUTPUT_WAIT.min(*wait);
                let question =
                    Question::Outputs { job, cursor: cursor.clone(), wait_ms: wait.as_millis() as u16 };
                Call { question, patience: patience + wait, time_limit: time_limit + 2 * wait, ..call }
            }
        }
    }

    /// Takes the coordinators' answer.
    pub fn conclude(self, cx: &Context, mesh: &Mesh, tally: Tally) -> Result<Next, Refusal> {
        let Some(spec) = mesh.catalog.unfinished(self.job) else {
            return match tally.into_answer() {
                Some(Answer::Outputs(last)) if !last.is_empty() => Ok(Reply::Outputs(Some(last))),
                Some(Answer::Kept) => Ok(Reply::Done),
                _ => self.reply_for_ended(mesh),
            }
            .map(Next::Reply);
        };
        if self.is_early && spec.is_complete() {
            return Ok(Next::Watch(Self { is_asking: false, ..self }));
        }
        if let Some((_, Nack::Refuses(cause))) =
            tally.no.iter().find(|(_, nack)| matches!(nack, Nack::Refuses(_)))
        {
            return Err(Refusal::Invalid(cause.clone()));
        }
        let is_safe = tally.succeeded();
        let (mut progress, running, has_begun) = match (&self.purpose, tally.into_answer()) {
            (Purpose::Append(_), _) if is_safe => return Ok(Next::Reply(Reply::Done)),
            (Purpose::Append(_), _) => return Err(Refusal::Unavailable(silence(mesh, self.job))),
            (_, Some(Answer::Outputs(outputs))) => return Ok(Next::Reply(Reply::Outputs(Some(outputs)))),
            (Purpose::Read(..), _) => return Ok(Next::Reply(Reply::Outputs(Some(Vec::new())))),
            // Of a helper's progress, only what holds it up is the job's.
            (_, answer) if self.is_early => {
                let waiting_for =
                    if let Some(Answer::Progress(helper, _)) = answer { helper.waiting_for } else { None };
                (Progress { waiting_for, ..Progress::default() }, Vec::new(), false)
            }
            (_, Some(Answer::Progress(progress, running))) => {
                let has_begun = progress.tasks.total > 0;
                (*progress, running, has_begun)
            }
            _ => (
                Progress { waiting_for: Some(silence(mesh, self.job)), ..Progress::default() },
                Vec::new(),
                true,
            ),
        };
        let cancels = matches!(self.purpose, Purpose::Cancel);
        progress.waiting_for.take_if(|_| cancels || cx.is_sabotaged(Sabotage::WaitSilently));
        if !cancels {
            return self.status(mesh, progress, running).map(Next::Reply);
        }
        let outcome = Outcome { ending: Ending::Cancelled, finish: None, progress };
        let record = JobRecord::new(self.job, spec.clone(), Some(outcome));
        let may_have_outputs = has_begun || mesh.catalog.as_ref().is_cancelled(self.job);
        let record = if may_have_outputs { record.with_salvage() } else { record };
        Ok(Next::Publish(Open::Stored, Item::Job(Box::new(record)), NOTICE_COPIES))
    }

    fn record<'a>(&self, mesh: &'a Mesh) -> Result<&'a JobRecord, Refusal> {
        let job = self.job;
        let unknown = || format!("there is no job {job}, or it has expired: `meshctl jobs` lists them");
        mesh.catalog.job(job).ok_or_else(|| Refusal::NotFound(unknown()))
    }

    fn status(&self, mesh: &Mesh, progress: Progress, running: Vec<RunningRecord>) -> Result<Reply, Refusal> {
        let view = listing::view(mesh, self.record(mesh)?, progress);
        let slots =
            mesh.working_profiles().map(|profile| profile.slots_for(&view.spec, StageKind::Map)).sum();
        Ok(Reply::Status(Box::new(JobView { slots, may_grow: mesh.autoscaler().is_some(), running, ..view })))
    }

    fn reply_for_ended(&self, mesh: &Mesh) -> Result<Reply, Refusal> {
        let (job, ending) = (self.job, self.record(mesh)?.outcome.as_ref().map(|outcome| &outcome.ending));
        match (&self.purpose, ending) {
            (Purpose::Report(_), _) => self.status(mesh, Progress::default(), Vec::new()),
            (Purpose::Read(..), _) => Ok(Reply::Outputs(None)),
            (Purpose::Cancel, Some(Ending::Cancelled)) => Ok(Reply::Done),
            (Purpose::Cancel, _) => {
                Err(Refusal::Invalid(format!("job {job} has already ended, so there is nothing to cancel")))
            }
            (Purpose::Append(_), _) => {
                Err(Refusal::Invalid(format!("job {job} has ended, and takes no more tasks")))
            }
        }
    }
}

fn silence(mesh: &Mesh, job: JobId) -> String {
    match mesh.members.describe_all(mesh.members.absent()) {
        Some(nodes) => format!("no node that keeps the job answers: start {nodes}"),
        None if mesh.coordinators(job).is_empty() && !mesh.members.ranking(job).is_empty() => {
            "the job asks for something that only a newer meshd knows: upgrade a storing node".into()
        }
        None => "no node that keeps the job answers".into(),
    }
}

impl RequestHandler {
    /// Moves on the requests that wait for a job.
    pub fn review_watches(&mut self, cx: &mut Context, mesh: &Mesh) {
        self.open.retain(|&id, open| {
            let Open::Watching(watch) = open else { return true };
            let (spec, has_ended) = (mesh.catalog.unfinished(watch.job), mesh.catalog.has_ended(watch.job));
            // The coordinators of a job that has ended may yet have its last outputs, or have taken its last tasks.
            let outlasts_job = watch.is_asking && matches!(watch.purpose, Purpose::Append(_))
                || matches!(watch.purpose, Purpose::Read(..));
            if spec.is_none() && !(has_ended && outlasts_job) {
                let waits = !has_ended && cx.now < watch.unknown_at;
                if !waits {
                    cx.emit(Effect::Reply { id, result: watch.reply_for_ended(mesh) });
                }
                return waits;
            }
            if matches!(watch.purpose, Purpose::Append(_)) && spec.is_some_and(|spec| spec.open().is_none()) {
                let cause = format!("job {} is not open: submit one with a lease", watch.job);
                cx.emit(Effect::Reply { id, result: Err(Refusal::Invalid(cause)) });
                return false;
            }
            let is_early = spec.is_some_and(|spec| !spec.is_complete());
            let pause = match watch.purpose {
                Purpose::Read(_, wait) if is_early => MAX_OUTPUT_WAIT.min(wait),
                _ => Duration::ZERO,
            };
            if cx.now >= watch.ask_at.saturating_add(pause) && !std::mem::replace(&mut watch.is_asking, true)
            {
                watch.is_early = is_early;
                cx.signal(Signal::Call(Waiter::Client(id), watch.call(mesh)));
            }
            true
        });
    }
}

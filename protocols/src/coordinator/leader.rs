//! Moves a job on: hands out the next step, reissues what nobody holds, and gives the outcome.
//!
//! A successor needs only the ledger and the holders' reports. It learns afresh which records and nodes are at fault.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngExt;
use roaring::RoaringBitmap;

use super::delay;
use super::election::Election;
use super::failures::{Failures, MAX_ATTEMPTS, Strike};
use super::leases::Leases;
use super::ledger::Frontier;
use super::replica::Replica;
use super::step::Step;
use crate::catalog::{Item, JobRecord};
use crate::coordinator::Mesh;
use crate::job::{Ending, Finish, JobSpec, Outcome, Stage, StageKind, Tail, Task};
use crate::job::{Fact, TaskId};
use crate::machine::Tally;
use crate::machine::{Context, Signal, Waiter};
use crate::message::TaskFailure;
use crate::pack::OUTAGE;
use crate::storage::replication;
use crate::testing::{Rare, Sabotage};
use crate::{Chunk, ChunkId, JobId, LogLine, NodeId, StageId, Time, codec};

/// A task must be unheld at two sweeps running, as a stolen one is briefly in neither node's report.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// Each try takes a slot from the jobs that have their data. The leader's search ends the pause early.
const DATA_PAUSE: Duration = Duration::from_secs(60);
const MAX_OUTAGE: Duration = Duration::from_secs(3600);
const RECOMPUTE_PAUSE: Duration = Duration::from_millis(500);
/// An obstacle is reported until this long after it was last met.
const OBSTACLE_LIFE: Duration = Duration::from_secs(60);
/// Every node keeps every outcome.
const OUTCOME_TAIL_BYTES: usize = 8 << 10;

/// The job that a leader works on.
pub(super) struct LedJob<'a> {
    pub mesh: &'a Mesh,
    pub job: JobId,
    pub spec: &'a JobSpec,
    pub replica: &'a mut Replica,
    pub leases: &'a mut Leases,
    pub stderr: &'a Tail,
    pub is_concluded: &'a mut bool,
}

/// The leader's own looking for a chunk that a task lacks.
struct Search {
    serial: u64,
    chunk: ChunkId,
    fetch_at: Time,
}

pub(super) struct Leader {
    pub since: Time,
    /// After a stop it waits for the holders' last reports, until then at most.
    pub settled_at: Time,
    act_at: Time,
    sweep_at: Time,
    pub step: Option<Step>,
    /// It has taken over, and has not swept yet. Tasks that look unheld may then be on their way to a thief.
    is_successor: bool,
    pub failures: Failures,
    search: Option<Search>,
    obstacle: Option<(Time, String)>,
    /// Progress since the obstacle was met means that it no longer holds the job up.
    undone_at_obstacle: u64,
    /// Since when a store has been down, with the stage and how many of its tasks were undone.
    outage: Option<(Time, (StageId, Option<u64>))>,
}

impl Leader {
    pub fn new(now: Time, takeover: Duration) -> Self {
        Self {
            since: now,
            settled_at: now,
            act_at: now + takeover,
            sweep_at: now + takeover,
            step: None,
            is_successor: !takeover.is_zero(),
            failures: Failures::default(),
            search: None,
            obstacle: None,
            undone_at_obstacle: 0,
            outage: None,
        }
    }

    pub fn advance(&mut self, cx: &mut Context, state: &mut LedJob<'_>) {
        let may_act = cx.now >= self.act_at && self.review_stop(cx, state);
        let ledger = state.replica.ledger();
        let frontier = ledger.frontier();
        let stage = match frontier {
            Frontier::Finished(finish) => {
                let failure = ledger.stop().map(|stop| &stop.cause).or(finish.failure.as_ref());
                let finish = Finish { failure: failure.cloned(), ..finish.clone() };
                let ending = finish.failure.clone().map_or(Ending::Done, Ending::Failed);
                return conclude(cx, state, ending, Some(finish));
            }
            Frontier::Broken(cause) => return conclude(cx, state, Ending::Failed(cause.into()), None),
            Frontier::Run(stage) if stage.is_open() && state.spec.open().is_none() => {
                let cause = "the job's parameters make it open, but it was submitted with no lease";
                return conclude(cx, state, Ending::Failed(cause.into()), None);
            }
            _ if !may_act => return,
            Frontier::Plan { previous } => Stage::plan_id(previous.map(|stage| stage.id)),
            Frontier::Run(stage) => stage.id,
        };
        if self.step.as_ref().is_none_or(|step| (step.stage.id, step.round) != (stage, ledger.round(stage))) {
            match Step::prepare(cx, state, &frontier) {
                Ok(step) => self.step = Some(step),
                Err(error) => return conclude(cx, state, Ending::Failed(error.to_string()), None),
            }
        }
        let Some(step) = self.step.as_mut().filter(|step| step.pages_awaited == 0) else { return };
        if step.stage.is_open() {
            let ready = ledger.undone(&step.stage) - &step.seen;
            step.seen |= &ready;
            if step.unheld.is_some() {
                step.issue(cx, state, &self.failures, state.leases.unheld(stage, ready));
            }
        }
        if step.unheld.is_some() && cx.now < self.sweep_at {
            if let Some(search) = self.search.as_mut().filter(|search| cx.now >= search.fetch_at) {
                search.fetch_at = Time::MAX;
                cx.signal(Signal::Fetch(Waiter::Leader(state.job, search.serial), search.chunk));
            }
            return;
        }
        (self.sweep_at, self.search) = (cx.now + SWEEP_PERIOD, None);
        let undone = state.replica.ledger().undone(&step.stage);
        debug_assert_eq!(step.stage.id, stage, "only the frontier is handed out");
        if undone.len() != self.undone_at_obstacle {
            self.obstacle = None;
        }
        self.failures.trust.keep_retries(|task| task.stage == stage && undone.contains(task.index));
        let unheld = state.leases.unheld(stage, undone.clone());
        if std::mem::take(&mut self.is_successor) {
            step.unheld = Some(RoaringBitmap::new());
        }
        let orphans = step.unheld.take().map(|before| before & &unheld);
        if orphans.as_ref().is_some_and(|orphans| !orphans.is_empty()) {
            cx.reach(Rare::TaskReissued);
        }
        step.issue(cx, state, &self.failures, orphans.unwrap_or_else(|| unheld.clone()));
        if self.obstacle.is_none() {
            step.duplicate_stragglers(cx, state, &self.failures, &(undone - &unheld));
        }
        step.unheld = Some(state.leases.unheld(stage, unheld));
    }

    pub fn handle_task_failure(
        &mut self,
        cx: &mut Context,
        state: &mut LedJob<'_>,
        from: NodeId,
        task: TaskId,
        attempt: u64,
        cause: TaskFailure,
    ) {
        if !state.replica.ledger().done_among(task.stage, &RoaringBitmap::from([task.index])).is_empty() {
            return;
        }
        match cause {
            TaskFailure::Job(cause) => self.fail(cx, state, cause),
            TaskFailure::Missing(chunks) => self.handle_missing(cx, state, &chunks),
            _ if !self.failures.note(task, attempt) => {}
            TaskFailure::Node(cause) => self.handle_failure(cx, state, from, task, &cause),
            TaskFailure::Record { position, error } => {
                self.handle_strike(cx, state, from, task, (position, &error))
            }
        }
    }

    pub fn handle_page_stored(&mut self, cx: &mut Context, state: &LedJob<'_>, serial: u64, tally: &Tally) {
        let Some(step) = self.step.as_mut().filter(|step| step.serial == serial) else { return };
        step.pages_awaited -= 1;
        if !tally.succeeded() {
            self.wait_for_space(cx, state, &replication::shortfall(&state.mesh.members, tally));
            self.retry_step(cx);
        }
    }

    pub fn handle_page_fetched(
        &mut self,
        cx: &mut Context,
        state: &mut LedJob<'_>,
        serial: u64,
        (id, chunk): (ChunkId, Option<Chunk>),
    ) {
        if let Some(search) = self.search.as_mut().filter(|search| search.serial == serial) {
            search.fetch_at = cx.now + SWEEP_PERIOD;
            match chunk {
                Some(_) => self.sweep_at = self.sweep_at.min(search.fetch_at),
                None => self.meet_obstacle(cx, state, delay::missing_data(state.mesh, id)),
            }
            return;
        }
        let Some(step) = self.step.as_mut().filter(|step| step.serial == serial) else { return };
        step.pages_awaited -= 1;
        let Some(chunk) = chunk else {
            self.handle_missing(cx, state, &[id]);
            return self.retry_step(cx);
        };
        let tasks: Vec<Task> = codec::decode(chunk.bytes()).unwrap_or_default();
        for page in step.stage.table.pages.iter().filter(|page| page.chunk.id == id) {
            let rows = (page.first_row..u32::MAX).zip(&tasks);
            step.costs.extend(rows.clone().map(|(index, task)| (index, task.cost)));
            let merges = rows.filter(|_| step.stage.kind == StageKind::Merge);
            step.inputs.extend(merges.map(|(index, task)| (index, task.inputs.clone())));
        }
        if step.pages_awaited == 0 && step.costs.len() != step.stage.table.len as usize {
            self.retry_step(cx);
            conclude(cx, state, Ending::Failed("the pages of a stage do not hold its tasks".into()), None);
        }
    }

    pub fn obstacle(&self, now: Time) -> Option<String> {
        self.obstacle
            .as_ref()
            .filter(|(met_at, _)| now < *met_at + OBSTACLE_LIFE)
            .map(|(_, cause)| cause.clone())
    }

    fn handle_failure(
        &mut self,
        cx: &mut Context,
        state: &mut LedJob<'_>,
        from: NodeId,
        task: TaskId,
        cause: &str,
    ) {
        let cause = format!("a task failed on node {}: {cause}", state.mesh.members.describe(from));
        state.replica.record(cx, Fact::Note(cause.clone()));
        if cause.contains(OUTAGE) && self.outlasts_outage(cx, state, task) {
            self.meet_obstacle(cx, state, cause);
        } else if !self.failures.count(task) {
            return self.fail(cx, state, format!("after {MAX_ATTEMPTS} attempts, {cause}"));
        }
        let Some(step) = self.step.as_mut().filter(|step| step.stage.id == task.stage) else { return };
        let tried = step.tried.entry(task.index).or_default();
        tried.insert(from);
        // With nowhere else to go, the task waits for a sweep, which gives the node time to recover.
        if Election::new(state.mesh, state.spec, step.stage.kind).has_candidate_beside(tried) {
            step.issue(cx, state, &self.failures, RoaringBitmap::from([task.index]));
        }
    }

    /// Whether the job still waits for a store that is down. Any progress starts the wait anew.
    fn outlasts_outage(&mut self, cx: &Context, state: &LedJob<'_>, task: TaskId) -> bool {
        let undone = self.step.as_ref().map(|step| state.replica.ledger().undone(&step.stage).len());
        self.outage.take_if(|(_, met_at)| *met_at != (task.stage, undone));
        cx.now < self.outage.get_or_insert((cx.now, (task.stage, undone))).0 + MAX_OUTAGE
    }

    fn handle_strike(
        &mut self,
        cx: &mut Context,
        state: &mut LedJob<'_>,
        from: NodeId,
        task: TaskId,
        record: (u32, &str),
    ) {
        let Some(step) = self.step.as_mut().filter(|step| step.stage.id == task.stage) else { return };
        let tried = BTreeSet::from([from]);
        let has_other = Election::new(state.mesh, state.spec, step.stage.kind).has_candidate_beside(&tried);
        let witnesses =
            if cx.is_sabotaged(Sabotage::CondemnAtFirstStrike) { 0 } else { 1 + usize::from(has_other) };
        match self.failures.strike(task, from, record, witnesses) {
            Strike::Unexplained => return self.handle_failure(cx, state, from, task, record.1),
            Strike::Condemned => cx.reach(Rare::RecordCondemned),
            Strike::Suspected | Strike::Outdated => {}
        }
        step.tried.insert(task.index, tried);
        step.issue(cx, state, &self.failures, RoaringBitmap::from([task.index]));
    }

    pub fn wait_for_space(&mut self, cx: &mut Context, state: &LedJob<'_>, cause: &str) {
        cx.reach(Rare::JobWaitsForSpace);
        self.meet_obstacle(cx, state, format!("the job's output cannot be stored: {cause}"));
    }

    fn handle_missing(&mut self, cx: &mut Context, state: &mut LedJob<'_>, chunks: &[ChunkId]) {
        // Its plan could not tell which records it then lacks.
        if let Some(stop) = state.replica.ledger().stop().filter(|_| !state.spec.is_incremental()) {
            return conclude(cx, state, Ending::Failed(stop.cause.clone()), None);
        }
        let mut voids = state.replica.ledger().lost_drafts(chunks);
        if !voids.is_empty() {
            cx.reach(Rare::DraftLost);
            voids.extend(state.replica.ledger().void_after_stop());
        }
        voids.extend(state.replica.ledger().voids_for(chunks));
        if !voids.is_empty() {
            cx.reach(Rare::OutputRecomputed);
            // A disk that loses all it is given must not keep the mesh spinning.
            self.act_at = self.act_at.max(cx.now + RECOMPUTE_PAUSE);
            state
                .replica
                .record(cx, Fact::Note("some tasks' outputs were lost, and are computed again".into()));
            return voids.into_iter().for_each(|void| state.replica.record(cx, void));
        }
        let Some(&first) = chunks.first() else { return };
        cx.reach(Rare::JobWaitsForData);
        self.meet_obstacle(cx, state, delay::missing_data(state.mesh, first));
        let is_own_page = |step: &Step| step.stage.table.pages.iter().any(|page| page.chunk.id == first);
        if self.step.as_ref().is_some_and(is_own_page) {
            self.retry_step(cx);
        } else if self.search.is_none() {
            self.search = Some(Search { serial: cx.rng.random(), chunk: first, fetch_at: cx.now });
            self.sweep_at = cx.now + DATA_PAUSE;
        }
    }

    fn meet_obstacle(&mut self, cx: &Context, state: &LedJob<'_>, cause: String) {
        self.obstacle = Some((cx.now, cause));
        self.undone_at_obstacle =
            self.step.as_ref().map_or(1, |step| state.replica.ledger().undone(&step.stage).len());
    }

    fn retry_step(&mut self, cx: &Context) {
        (self.step, self.act_at) = (None, cx.now + SWEEP_PERIOD);
    }
}

pub(super) fn conclude(cx: &mut Context, state: &mut LedJob<'_>, ending: Ending, finish: Option<Finish>) {
    if std::mem::replace(state.is_concluded, true) {
        return;
    }
    debug_assert!(ending != Ending::Done || finish.is_some(), "a job that is done has a result");
    let mut progress = state.replica.ledger().progress(state.replica.age(cx.now));
    progress.tasks.failed = u64::from(ending != Ending::Done && progress.tasks.done < progress.tasks.total);
    progress.stderr = state.stderr.clone();
    progress.stderr.shorten(OUTCOME_TAIL_BYTES);
    let profiles = progress.nodes.keys().filter_map(|&node| state.mesh.profiles.get(node));
    let abilities = profiles.flat_map(|profile| profile.serving(state.spec, StageKind::Plan));
    let libraries: BTreeSet<_> = abilities.map(|ability| ability.capability.libraries.as_str()).collect();
    if libraries.len() > 1 {
        let libraries = Vec::from_iter(libraries).join("; ");
        progress
            .notes
            .push(format!("the nodes' libraries differ ({libraries}), so a rerun may give other bytes"));
    }
    let (job, workload) = (state.job, &state.spec.computation.workload);
    let line = match &ending {
        _ if state.mesh.catalog.is_cancelled(job) => {
            LogLine::info("job_salvaged", format!("job {job} of {workload:?} has kept what it had finished"))
        }
        Ending::Failed(cause) => {
            LogLine::warning("job_failed", format!("job {job} of {workload:?} has failed: {cause:?}"))
        }
        _ => LogLine::info("job_done", format!("job {job} of {workload:?} is done")),
    };
    cx.log(line.of_job(job));
    let ending = if state.mesh.catalog.is_cancelled(job) { Ending::Cancelled } else { ending };
    let record = JobRecord::new(state.job, state.spec.clone(), Some(Outcome { ending, finish, progress }));
    cx.signal(Signal::Announce { item: Item::Job(Box::new(record)), replicas: state.spec.replicas });
}

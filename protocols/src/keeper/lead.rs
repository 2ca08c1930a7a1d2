//! Moves a job on: hands out the next step, reissues what nobody holds, and gives the verdict.
//!
//! A lead remembers nothing that the ledger and the holders' reports cannot tell its successor.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::RngExt;
use roaring::RoaringBitmap;

use super::delay;
use super::election::Election;
use super::leases::Leases;
use super::ledger::{Fact, Frontier, TaskId};
use super::replica::Replica;
use crate::canvass::Tally;
use crate::catalog::{Item, JobRecord};
use crate::chunk::MemoryChunks;
use crate::data::replication::{self, Copies};
use crate::job::{Ending, Finish, JobSpec, Stage, StageKind, TableWriter, Task, Verdict};
use crate::message::{Assignment, Message, Setback};
use crate::node::{Asker, Context, Mesh, Signal};
use crate::{Chunk, ChunkId, ChunkRef, DataError, JobId, NodeId, Time, codec};

/// A task must be unheld at two sweeps running, as a stolen one is briefly in neither node's report.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: usize = 5;
/// An obstacle is reported until this long after it was last met.
const OBSTACLE_LIFE: Duration = Duration::from_secs(60);

/// The job that a lead works on.
pub(super) struct Led<'a> {
    pub mesh: &'a Mesh,
    pub job: JobId,
    pub spec: &'a JobSpec,
    pub replica: &'a mut Replica,
    pub leases: &'a mut Leases,
}

/// The stage being handed out.
struct Step {
    stage: Stage,
    round: u32,
    serial: u64,
    /// A plan's pages are stored first, and a merge's are read, for the election.
    pages_awaited: usize,
    inputs: BTreeMap<u32, Vec<ChunkRef>>,
    /// At the last sweep. `None` before the first, which issues all of them.
    unheld: Option<RoaringBitmap>,
    /// The nodes that each task was elected to, or failed on.
    tried: BTreeMap<u32, BTreeSet<NodeId>>,
}

pub(super) struct Lead {
    act_at: Time,
    sweep_at: Time,
    step: Option<Step>,
    failures: BTreeMap<TaskId, BTreeSet<u64>>,
    obstacle: Option<(Time, String)>,
    /// Progress since the obstacle was met means that it no longer holds the job up.
    undone_at_obstacle: u64,
}

impl Lead {
    pub fn new(act_at: Time) -> Self {
        Self {
            act_at,
            sweep_at: act_at,
            step: None,
            failures: BTreeMap::new(),
            obstacle: None,
            undone_at_obstacle: 0,
        }
    }

    pub fn advance(&mut self, cx: &mut Context, state: &mut Led<'_>) {
        let ledger = state.replica.ledger();
        let frontier = ledger.frontier();
        let stage = match frontier {
            Frontier::Finished(finish) => return conclude(cx, state, Ending::Done, Some(finish.clone())),
            Frontier::Broken(cause) => return conclude(cx, state, Ending::Failed(cause.into()), None),
            _ if cx.now < self.act_at => return,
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
        if step.unheld.is_some() && cx.now < self.sweep_at {
            return;
        }
        self.sweep_at = cx.now + SWEEP_PERIOD;
        let undone = ledger.undone(&step.stage);
        if undone.len() != self.undone_at_obstacle {
            self.obstacle = None;
        }
        let unheld = state.leases.unheld(stage, undone);
        let orphans = step.unheld.take().map_or_else(|| unheld.clone(), |before| before & &unheld);
        step.issue(cx, state, orphans);
        step.unheld = Some(state.leases.unheld(stage, unheld));
    }

    pub fn handle_setback(
        &mut self,
        cx: &mut Context,
        state: &mut Led<'_>,
        from: NodeId,
        task: TaskId,
        attempt: u64,
        cause: Setback,
    ) {
        let tasks = RoaringBitmap::from([task.index]);
        if !state.replica.ledger().done_among(task.stage, &tasks).is_empty() {
            return;
        }
        let cause = match cause {
            Setback::Job(cause) => return conclude(cx, state, Ending::Failed(cause), None),
            Setback::Missing(chunks) => return self.handle_missing(cx, state, &chunks),
            Setback::Node(cause) => {
                format!("a task failed on node {}: {cause}", state.mesh.members.describe(from))
            }
        };
        let attempts = self.failures.entry(task).or_default();
        if !attempts.insert(attempt) {
            return;
        }
        state.replica.record(cx, Fact::Note(cause.clone()));
        if attempts.len() >= MAX_ATTEMPTS {
            return conclude(
                cx,
                state,
                Ending::Failed(format!("after {MAX_ATTEMPTS} attempts, {cause}")),
                None,
            );
        }
        if let Some(step) = self.step.as_mut().filter(|step| step.stage.id == task.stage) {
            let tried = step.tried.entry(task.index).or_default();
            tried.insert(from);
            // With nowhere else to go, the task waits for a sweep, which gives the node time to recover.
            if Election::new(state.mesh, state.spec, step.stage.kind).has_candidate_beside(tried) {
                step.issue(cx, state, tasks);
            }
        }
    }

    pub fn handle_page_stored(&mut self, cx: &Context, state: &Led<'_>, serial: u64, tally: &Tally) {
        let Some(step) = self.step.as_mut().filter(|step| step.serial == serial) else { return };
        step.pages_awaited -= 1;
        if !tally.succeeded() {
            self.meet_obstacle(cx, state, replication::shortfall(&state.mesh.members, tally));
            self.retry_step(cx);
        }
    }

    pub fn handle_page_fetched(
        &mut self,
        cx: &mut Context,
        state: &mut Led<'_>,
        serial: u64,
        (id, chunk): (ChunkId, Option<Chunk>),
    ) {
        let Some(step) = self.step.as_mut().filter(|step| step.serial == serial) else { return };
        step.pages_awaited -= 1;
        let Some(chunk) = chunk else {
            self.handle_missing(cx, state, &[id]);
            return self.retry_step(cx);
        };
        // A page that cannot be decoded fails the job when a winner reads it.
        let tasks: Vec<Task> = codec::decode(chunk.bytes()).unwrap_or_default();
        for page in step.stage.table.pages.iter().filter(|page| page.chunk.id == id) {
            step.inputs.extend((page.first_row..u32::MAX).zip(tasks.iter().map(|task| task.inputs.clone())));
        }
    }

    pub fn obstacle(&self, now: Time, mesh: &Mesh, spec: &JobSpec) -> Option<String> {
        let kind = self.step.as_ref().map_or(StageKind::Plan, |step| step.stage.kind);
        let recent = self.obstacle.as_ref().filter(|(met_at, _)| now < *met_at + OBSTACLE_LIFE);
        delay::no_able_node(mesh, spec, kind).or_else(|| recent.map(|(_, cause)| cause.clone()))
    }

    fn handle_missing(&mut self, cx: &mut Context, state: &mut Led<'_>, chunks: &[ChunkId]) {
        let voids = state.replica.ledger().voids_for(chunks);
        if !voids.is_empty() {
            state
                .replica
                .record(cx, Fact::Note("some tasks' outputs were lost, and are computed again".into()));
            return voids.into_iter().for_each(|void| state.replica.record(cx, void));
        }
        let Some(&first) = chunks.first() else { return };
        self.meet_obstacle(cx, state, delay::missing_data(state.mesh));
        let is_own_page = |step: &Step| step.stage.table.pages.iter().any(|page| page.chunk.id == first);
        if self.step.as_ref().is_some_and(is_own_page) {
            self.retry_step(cx);
        }
    }

    fn meet_obstacle(&mut self, cx: &Context, state: &Led<'_>, cause: String) {
        self.obstacle = Some((cx.now, cause));
        self.undone_at_obstacle =
            self.step.as_ref().map_or(0, |step| state.replica.ledger().undone(&step.stage).len());
    }

    fn retry_step(&mut self, cx: &Context) {
        (self.step, self.act_at) = (None, cx.now + SWEEP_PERIOD);
    }
}

impl Step {
    fn prepare(cx: &mut Context, state: &Led<'_>, frontier: &Frontier<'_>) -> Result<Self, DataError> {
        let (ledger, serial) = (state.replica.ledger(), cx.rng.random());
        let asker = Asker::Lead(state.job, serial);
        let mut signals = Vec::new();
        let stage = match *frontier {
            Frontier::Run(stage) => {
                let pages = stage.table.pages.iter().filter(|_| stage.kind == StageKind::Merge);
                signals.extend(pages.map(|page| Signal::Fetch(asker, page.chunk.id)));
                stage.clone()
            }
            Frontier::Plan { previous } => {
                let (mut outputs, mut pages) = (TableWriter::default(), MemoryChunks::default());
                for output in previous.iter().flat_map(|stage| ledger.outputs(stage.id)) {
                    outputs.push(&mut pages, output)?;
                }
                let stage = Stage::plan(previous, outputs.finish(&mut pages)?);
                let put =
                    |page| replication::put(&state.mesh.members, page, Copies::Wished(state.spec.replicas));
                signals.extend(pages.0.into_values().map(|page| Signal::Poll(asker, put(page))));
                stage
            }
            Frontier::Finished(_) | Frontier::Broken(_) => unreachable!("an ended job has no step"),
        };
        let mut inputs = BTreeMap::new();
        if stage.kind == StageKind::Plan {
            inputs.insert(0, stage.table.pages.iter().map(|page| page.chunk).collect());
        }
        let (round, pages_awaited) = (ledger.round(stage.id), signals.len());
        signals.into_iter().for_each(|signal| cx.signal(signal));
        Ok(Self { stage, round, serial, pages_awaited, inputs, unheld: None, tried: BTreeMap::new() })
    }

    /// Map tasks go to this node's queue, to be stolen from there. The others go to elected nodes.
    fn issue(&mut self, cx: &mut Context, state: &mut Led<'_>, tasks: RoaringBitmap) {
        if tasks.is_empty() {
            return;
        }
        let to_elect = match self.stage.kind {
            StageKind::Map => self.tried.keys().copied().collect::<RoaringBitmap>() & &tasks,
            StageKind::Plan | StageKind::Merge => tasks.clone(),
        };
        let mut shares = BTreeMap::from([((cx.me, false), tasks - &to_elect)]);
        let mut election = Election::new(state.mesh, state.spec, self.stage.kind);
        for index in to_elect {
            let (task, tried) =
                (TaskId { stage: self.stage.id, index }, self.tried.entry(index).or_default());
            if let Some(winner) =
                election.winner(task, self.inputs.get(&index).map_or(&[], Vec::as_slice), tried)
            {
                tried.insert(winner);
                shares.entry((winner, true)).or_default().insert(index);
            }
        }
        for ((node, elected), tasks) in shares.into_iter().filter(|(_, tasks)| !tasks.is_empty()) {
            state.leases.grant(cx.now, node, self.stage.id, &tasks);
            let (job, stage, round) = (state.job, self.stage.clone(), self.round);
            cx.send(node, Message::Assign(Assignment { job, stage, round, tasks, elected }));
        }
    }
}

fn conclude(cx: &mut Context, state: &Led<'_>, ending: Ending, finish: Option<Finish>) {
    let mut progress = state.replica.ledger().progress(state.replica.age(cx.now));
    progress.tasks.failed = u64::from(ending != Ending::Done && progress.tasks.done < progress.tasks.total);
    let profiles = progress.nodes.keys().filter_map(|&node| state.mesh.profiles.get(node));
    let abilities = profiles.flat_map(|profile| profile.serving(state.spec, StageKind::Plan));
    let libraries: BTreeSet<_> = abilities.map(|ability| ability.capability.libraries.as_str()).collect();
    if libraries.len() > 1 {
        let libraries = Vec::from_iter(libraries).join("; ");
        progress
            .notes
            .push(format!("the nodes' libraries differ ({libraries}), so a rerun may give other bytes"));
    }
    let record = JobRecord {
        id: state.job,
        spec: state.spec.clone(),
        verdict: Some(Verdict { ending, finish, progress }),
    };
    cx.signal(Signal::Announce { item: Item::Job(Box::new(record)), replicas: state.spec.replicas });
}

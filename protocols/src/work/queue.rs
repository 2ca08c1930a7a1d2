//! The ranges of tasks that this node holds: what it takes next, and what it gives a thief.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rand::RngExt;
use roaring::RoaringBitmap;

use super::Runner;
use crate::job::{JobSpec, Stage, StageKind, Task};
use crate::membership::{Backlog, Profile};
use crate::message::{Assignment, News, Past, Setback, TaskId};
use crate::node::{Asker, Context, Mesh, Signal};
use crate::testing::{Rare, TableSize};
use crate::worker::Work;
use crate::{Chunk, ChunkId, JobId, NodeId, StageId, codec};

/// A task that has left its queue for the runner.
pub(crate) struct Claim {
    pub job: JobId,
    pub task: TaskId,
    pub round: u32,
    pub elected: bool,
    pub work: Work,
    pub past: Past,
}

struct Queue {
    stage: Stage,
    round: u32,
    stealable: RoaringBitmap,
    elected: RoaringBitmap,
    claimed: RoaringBitmap,
    pasts: BTreeMap<u32, Past>,
    /// One page of the stage's table, and its first row.
    page: (u32, Vec<Task>),
    is_loading: bool,
    mean_cost: u64,
}

#[derive(Default)]
pub(crate) struct Queues {
    queues: BTreeMap<(JobId, StageId), Queue>,
    /// Jobs whose lead has told this node to start only what it is elected for.
    paused: BTreeSet<JobId>,
}

impl Queues {
    pub fn accept(&mut self, Assignment { job, stage, round, mut tasks, elected, pasts }: Assignment) {
        tasks.remove_range(stage.task_count()..);
        let queue = self.queues.entry((job, stage.id)).or_insert_with(|| Queue::new(stage.clone()));
        if round >= queue.round {
            // A plan of a later round reads other outputs under the same id.
            (queue.stage, queue.round) = (stage, round);
        }
        queue.pasts.extend(pasts);
        tasks -= &queue.claimed;
        if elected {
            queue.stealable -= &tasks;
            queue.elected |= tasks;
        } else {
            queue.stealable |= tasks - &queue.elected;
        }
    }

    pub fn handle_page(
        &mut self,
        cx: &mut Context,
        job: JobId,
        stage: StageId,
        id: ChunkId,
        chunk: Option<Chunk>,
    ) {
        let Some(queue) = self.queues.get_mut(&(job, stage)) else { return };
        queue.is_loading = false;
        let Some(index) = queue.next_index() else { return };
        let Some(page) = queue.stage.table.page_of(index).filter(|page| page.chunk.id == id) else { return };
        let cause = match chunk.map(|chunk| codec::decode::<Vec<Task>>(chunk.bytes())) {
            Some(Ok(tasks)) if tasks.len() > (index - page.first_row) as usize => {
                queue.mean_cost = tasks.iter().map(|task| task.cost / tasks.len() as u64).sum();
                queue.page = (page.first_row, tasks);
                return;
            }
            Some(Ok(_)) => Setback::Job("a page of tasks is shorter than its stage says".into()),
            Some(Err(error)) => Setback::Job(error.to_string()),
            None => Setback::Missing(vec![id]),
        };
        // The lead reissues them all, after mending what it can.
        queue.stealable.clear();
        queue.elected.clear();
        let attempt = cx.rng.random();
        cx.signal(Signal::News(job, News::Setback { task: TaskId { stage, index }, attempt, cause }));
    }

    /// The most urgent task that the runner has room for. Jobs of equal priority share the time.
    pub fn claim(&mut self, cx: &mut Context, mesh: &Mesh, runner: &Runner) -> Option<Claim> {
        let own = mesh.profiles.own();
        let mut ready = Vec::new();
        for (&(job, _), queue) in &mut self.queues {
            let (Some(spec), Some(index)) = (mesh.catalog.active().get(&job), queue.next_index()) else {
                continue;
            };
            let lanes = own.lanes(spec, queue.stage.kind);
            if lanes == 0 {
                // Elected on a stale profile. The lease lapses and the next in rank takes over.
                queue.elected.clear();
            } else if self.paused.contains(&job) && queue.elected.is_empty() {
                continue;
            } else if queue.load(cx, job, index) && runner.has_room(job, lanes) {
                let rank = (Reverse(spec.priority), queue.elected.is_empty(), runner.time_used(cx.now, job));
                ready.push((rank, job, index, queue));
            }
        }
        let (_, job, index, queue) = ready.into_iter().min_by_key(|(rank, ..)| *rank)?;

        queue.stealable.remove(index);
        queue.claimed.insert(index);
        let (stage, elected) = (&queue.stage, queue.elected.remove(index));
        let work = match stage.kind {
            StageKind::Plan => Work::Plan { carry: stage.carry.clone(), outputs: stage.table.clone() },
            StageKind::Map => Work::Map(queue.task(index)?.clone()),
            StageKind::Merge => Work::Merge(queue.task(index)?.clone()),
        };
        let (task, past) =
            (TaskId { stage: stage.id, index }, queue.pasts.remove(&index).unwrap_or_default());
        Some(Claim { job, task, round: queue.round, elected, work, past })
    }

    pub fn release(&mut self, job: JobId, task: TaskId) {
        if let Some(queue) = self.queues.get_mut(&(job, task.stage)) {
            queue.claimed.remove(task.index);
        }
    }

    pub fn drop_done(&mut self, job: JobId, stage: StageId, done: &RoaringBitmap) {
        if let Some(queue) = self.queues.get_mut(&(job, stage)) {
            queue.stealable -= done;
            queue.elected -= done;
        }
    }

    /// Lets go of the job's unclaimed tasks, which its lead then reissues.
    pub fn give_up(&mut self, job: JobId) {
        for (_, queue) in self.queues.iter_mut().filter(|((held, _), _)| *held == job) {
            queue.stealable.clear();
            queue.elected.clear();
        }
    }

    pub fn size(&self) -> TableSize {
        ("queues", self.queues.len() + self.paused.len())
    }

    pub fn drop_job(&mut self, job: JobId) {
        self.queues.retain(|&(held, _), _| held != job);
        self.paused.remove(&job);
    }

    pub fn set_paused(&mut self, job: JobId, is_paused: bool) {
        if is_paused {
            self.paused.insert(job)
        } else {
            self.paused.remove(&job)
        };
    }

    pub fn is_paused(&self, job: JobId) -> bool {
        self.paused.contains(&job)
    }

    pub fn drop_empty(&mut self) {
        self.queues.retain(|_, queue| queue.next_index().is_some() || !queue.claimed.is_empty());
    }

    pub fn has_unclaimed(&self, job: JobId) -> bool {
        self.of_job(job).any(|queue| queue.next_index().is_some())
    }

    pub fn holds_any(&self, job: JobId) -> bool {
        self.of_job(job).any(|queue| queue.next_index().is_some() || !queue.claimed.is_empty())
    }

    pub fn holding(&self, job: JobId) -> Vec<(StageId, RoaringBitmap)> {
        let held = self
            .of_job(job)
            .map(|queue| (queue.stage.id, &queue.stealable | &queue.elected | &queue.claimed));
        held.filter(|(_, tasks)| !tasks.is_empty()).collect()
    }

    pub fn backlog(&self, mesh: &Mesh, runner: &Runner) -> Vec<Backlog> {
        let own = mesh.profiles.own();
        let backlog = self.queues.iter().filter_map(|(&(job, stage), queue)| {
            let lanes = self.lanes(own, job, mesh.catalog.active().get(&job)?);
            let tasks = queue.spare(own, lanes) + runner.waiting(job, stage, lanes).count() as u64;
            (tasks > 0).then(|| Backlog { job, tasks, cost: tasks.saturating_mul(queue.mean_cost) })
        });
        backlog.collect()
    }

    /// Splits what is spare in proportion to the two nodes' speeds.
    pub fn grant(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        runner: &mut Runner,
        job: JobId,
        thief: &Profile,
    ) -> Option<Assignment> {
        let (spec, own) = (mesh.catalog.active().get(&job)?, mesh.profiles.own());
        let (lanes, thief_lanes) = (self.lanes(own, job, spec), thief.lanes(spec, StageKind::Map));
        let stages = (job, StageId([0; 16]))..=(job, StageId([u8::MAX; 16]));
        let queues = self.queues.range_mut(stages).map(|(_, queue)| queue);
        let queue = queues.max_by_key(|queue| (queue.stealable.len(), queue.claimed.len()))?;
        // The last tasks move only to a node that can start them now.
        let idle = thief_lanes.saturating_sub(thief.busy.into());
        let lacking = idle.saturating_sub(queue.stealable.len()) as usize;
        for index in runner.take_back(job, queue.stage.id, lanes, lacking) {
            cx.reach(Rare::TaskTakenBack);
            queue.claimed.remove(index);
            queue.stealable.insert(index);
        }
        let (theirs, ours) = match (thief.speed(spec), own.speed(spec)) {
            (Some(theirs), Some(ours)) if lanes > 0 => (theirs, ours),
            _ => (thief_lanes as f64, lanes as f64),
        };
        let spare = queue.spare(own, lanes);
        let count = ((spare as f64 * (theirs / (theirs + ours))) as u64).max(idle).min(spare);
        if count == 0 {
            return None;
        }
        let tasks = queue.choose_for(mesh, spec, thief.node, count);
        queue.stealable -= &tasks;
        let (stage, round) = (queue.stage.clone(), queue.round);
        Some(Assignment { job, stage, round, tasks, elected: false, pasts: BTreeMap::new() })
    }

    fn lanes(&self, own: &Profile, job: JobId, spec: &JobSpec) -> u64 {
        if self.is_paused(job) { 0 } else { own.lanes(spec, StageKind::Map) }
    }

    fn of_job(&self, job: JobId) -> impl Iterator<Item = &Queue> {
        self.queues.range((job, StageId([0; 16]))..=(job, StageId([u8::MAX; 16]))).map(|(_, queue)| queue)
    }
}

impl Queue {
    fn new(stage: Stage) -> Self {
        Self {
            stage,
            round: 0,
            stealable: RoaringBitmap::new(),
            elected: RoaringBitmap::new(),
            claimed: RoaringBitmap::new(),
            pasts: BTreeMap::new(),
            page: (0, Vec::new()),
            is_loading: false,
            mean_cost: 0,
        }
    }

    fn next_index(&self) -> Option<u32> {
        self.elected.min().or(self.stealable.min())
    }

    fn task(&self, index: u32) -> Option<&Task> {
        self.page.1.get(index.checked_sub(self.page.0)? as usize)
    }

    /// Returns whether the task can be claimed now, and fetches its page if not.
    fn load(&mut self, cx: &mut Context, job: JobId, index: u32) -> bool {
        if self.stage.kind == StageKind::Plan || self.task(index).is_some() {
            return true;
        }
        if let Some(page) = self.stage.table.page_of(index).filter(|_| !self.is_loading) {
            self.is_loading = true;
            cx.signal(Signal::Fetch(Asker::Queue(job, self.stage.id), page.chunk.id));
        }
        false
    }

    /// The stealable tasks, less those that this node's free lanes are about to take.
    fn spare(&self, own: &Profile, lanes: u64) -> u64 {
        self.stealable.len().saturating_sub(lanes.saturating_sub(own.busy.into()))
    }

    /// First the tasks whose input lies at the thief and not here, then the far end of the range.
    fn choose_for(&self, mesh: &Mesh, spec: &JobSpec, thief: NodeId, count: u64) -> RoaringBitmap {
        let bytes_at = |node, task: &Task| -> u64 {
            let at_home =
                task.inputs.iter().filter(|input| mesh.members.is_home(node, input.id, spec.replicas));
            at_home.map(|input| u64::from(input.size)).sum()
        };
        let me = mesh.profiles.own().node;
        let known =
            (self.page.0..u32::MAX).zip(&self.page.1).filter(|(index, _)| self.stealable.contains(*index));
        let nearer = known.filter(|(_, task)| bytes_at(thief, task) > bytes_at(me, task));
        let chosen: RoaringBitmap = nearer.map(|(index, _)| index).take(count as usize).collect();
        let mut rest = &self.stealable - &chosen;
        rest.remove_smallest(rest.len() - (count - chosen.len()));
        chosen | rest
    }
}

//! The tasks that this node holds, and which of them it takes next.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::RngExt;
use roaring::RoaringBitmap;

use super::Runner;
use super::locality::Locality;
use super::pending::PendingTasks;
use crate::coordinator::Mesh;
use crate::job::TaskId;
use crate::job::{Age, Class, JobSpec, Stage, StageKind, Task};
use crate::machine::{Context, Signal, Waiter};
use crate::membership::Profile;
use crate::message::{Assignment, News, Past, TaskFailure};
use crate::testing::TableSize;
use crate::worker::{DeviceKind, Work};
use crate::{Chunk, ChunkId, JobId, StageId, codec};

/// GPUs take the costly tasks, unless their advantage on the cheap ones is this many times greater.
const CLEAR_ADVANTAGE: f64 = 2.0;

/// A task that has left its queue for the runner.
pub(crate) struct Claim {
    pub job: JobId,
    pub task: TaskId,
    pub round: u32,
    pub recipe: u64,
    pub class: Class,
    pub elected: bool,
    /// The kind of device that it was picked for.
    pub earmark: Option<DeviceKind>,
    pub work: Work,
    pub past: Past,
    pub age: Age,
    pub is_stolen: bool,
}

pub(super) struct Queue {
    pub stage: Stage,
    pub round: u32,
    pub pending: PendingTasks,
    pub claimed: RoaringBitmap,
    pub age: Age,
    stolen: RoaringBitmap,
    pasts: BTreeMap<u32, Past>,
    pub locality: Locality,
    pub is_loading: bool,
    recipe: OnceCell<u64>,
    class: OnceCell<Class>,
    /// Looked up once a tick, as it takes every node's profile.
    is_mixed: OnceCell<bool>,
}

#[derive(Default)]
pub(crate) struct Queues {
    pub(super) queues: BTreeMap<(JobId, StageId), Queue>,
    /// Jobs whose leader has told this node to start only what it is elected for.
    paused: BTreeSet<JobId>,
}

impl Queues {
    pub fn accept(&mut self, cx: &Context, mesh: &Mesh, assignment: Assignment, is_stolen: bool) {
        let Assignment { job, stage, round, mut tasks, elected, for_gpu, pasts, mut listed, age_ms } =
            assignment;
        if stage.is_open() {
            tasks = listed.keys().collect();
        } else {
            tasks.remove_range(stage.task_count()..);
            listed.clear();
        }
        let queue = self.queues.entry((job, stage.id)).or_insert_with(|| Queue::new(stage.clone()));
        if round >= queue.round {
            // A plan of a later round reads other outputs under the same id.
            (queue.stage, queue.round) = (stage, round);
        }
        queue.pasts.extend(pasts);
        tasks -= &queue.claimed;
        queue.age = Age::new(Duration::from_millis(age_ms), cx.now);
        listed.retain(|&index, _| tasks.contains(index));
        if let Some(spec) = mesh.catalog.active().get(&job).filter(|_| !listed.is_empty()) {
            queue.locality.add(
                &mesh.members,
                spec.replicas,
                listed.iter().map(|(&index, task)| (index, task)),
            );
        }
        queue.locality.handle_gain(cx.me);
        if is_stolen {
            queue.stolen |= &tasks
        } else {
            queue.stolen -= &tasks
        }
        if elected {
            queue.pending.add_elected(tasks)
        } else {
            queue.pending.add_common(tasks, &for_gpu)
        }
        queue.pending.list(listed.into_iter());
    }

    /// Of a cancelled job, only what was handed out after its stop may run.
    pub fn drop_unstopped(&mut self, job: JobId) {
        for (_, queue) in self.queues.range_mut(stages_of(job)) {
            let stopped = queue.pasts.iter().filter(|(_, past)| past.stop.is_some()).map(|(index, _)| index);
            let held = queue.pending.common() | queue.pending.elected();
            queue.pending.remove_all(&(held - RoaringBitmap::from_iter(stopped)));
        }
    }

    pub fn handle_page(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        (job, stage): (JobId, StageId),
        id: ChunkId,
        chunk: Option<Chunk>,
    ) {
        let Some(queue) = self.queues.get_mut(&(job, stage)) else { return };
        queue.is_loading = false;
        let is_on_page =
            |&index: &u32| queue.stage.table.page_of(index).is_some_and(|page| page.chunk.id == id);
        let wanted =
            [queue.next_unknown(), queue.pending.unread().min()].into_iter().flatten().find(is_on_page);
        let Some((index, page)) = wanted.and_then(|index| Some((index, queue.stage.table.page_of(index)?)))
        else {
            return;
        };
        let cause = match chunk.map(|chunk| codec::decode::<Vec<Task>>(chunk.bytes())) {
            Some(Ok(tasks)) if tasks.len() == queue.stage.table.rows_of(page) => {
                if let Some(spec) =
                    mesh.catalog.active().get(&job).filter(|_| queue.stage.kind == StageKind::Map)
                {
                    queue.locality.add(&mesh.members, spec.replicas, (page.first_row..u32::MAX).zip(&tasks));
                }
                return queue.pending.add_page(page.first_row, tasks);
            }
            Some(Ok(_)) => TaskFailure::Job("a page of tasks is not as long as its stage says".into()),
            Some(Err(error)) => TaskFailure::Job(error.to_string()),
            None => TaskFailure::Missing(vec![id]),
        };
        // The leader reissues them all, after mending what it can.
        queue.pending = PendingTasks::default();
        let attempt = cx.rng.random();
        cx.signal(Signal::News(job, News::TaskFailure { task: TaskId { stage, index }, attempt, cause }));
    }

    /// The most urgent task that the runner has room for. Jobs of equal priority share the time.
    pub fn claim(&mut self, cx: &mut Context, mesh: &Mesh, runner: &Runner) -> Option<Claim> {
        let (own, mut ready) = (mesh.profiles.own(), Vec::new());
        for (&(job, _), queue) in &mut self.queues {
            let (Some(spec), Some(_)) = (mesh.catalog.active().get(&job), queue.pending.next_index()) else {
                continue;
            };
            let (slots, is_paused) = (own.slots_for(spec, queue.stage.kind), self.paused.contains(&job));
            if spec.is_static() && (slots == 0 || is_paused) {
                // Nobody may steal them, so the leader is to deal them again.
                queue.pending.clear_common();
            }
            if slots == 0 {
                // Elected on a stale profile. The lease lapses and the next in rank takes over.
                queue.pending.clear_elected();
                // Thieves are given tasks by what the pages say.
                queue.load(cx, job, queue.next_to_read());
            } else if is_paused && queue.pending.elected().is_empty() {
                continue;
            } else if let Some(choice) = queue.choose(cx, mesh, runner, job, spec, slots) {
                let is_common = queue.pending.elected().is_empty();
                let rank = (
                    Reverse(spec.priority),
                    is_common,
                    runner.time_used(cx.now, job),
                    spec.submitted_unix_ms,
                );
                ready.push((rank, job, choice, spec, queue));
            }
        }
        let (_, job, (index, earmark), spec, queue) = ready.into_iter().min_by_key(|(rank, ..)| *rank)?;
        let (recipe, class) = (queue.recipe(spec), queue.class(spec));

        debug_assert!(!queue.claimed.contains(index), "a task is pending or claimed, never both");
        queue.claimed.insert(index);
        let (stage, elected) = (&queue.stage, queue.pending.remove(index));
        let work = match stage.kind {
            StageKind::Plan => Work::Plan { state: stage.state.clone(), outputs: stage.table.clone() },
            StageKind::Map => Work::Map(queue.pending.task(index)?.clone()),
            StageKind::Merge => Work::Merge(queue.pending.task(index)?.clone()),
        };
        let (task, past) =
            (TaskId { stage: stage.id, index }, queue.pasts.remove(&index).unwrap_or_default());
        let (round, age, is_stolen) = (queue.round, queue.age, queue.stolen.contains(index));
        Some(Claim { job, task, round, recipe, class, elected, earmark, work, past, age, is_stolen })
    }

    pub fn release(&mut self, job: JobId, task: TaskId) {
        if let Some(queue) = self.queues.get_mut(&(job, task.stage))
            && queue.claimed.remove(task.index)
        {
            queue.pending.forget(task.index);
        }
    }

    pub fn drop_done(&mut self, job: JobId, stage: StageId, done: &RoaringBitmap) {
        if let Some(queue) = self.queues.get_mut(&(job, stage)) {
            queue.pending.remove_all(done);
        }
    }

    pub fn size(&self) -> TableSize {
        ("queues", self.queues.len() + self.paused.len())
    }

    pub fn drop_job(&mut self, job: JobId) {
        self.queues.extract_if(stages_of(job), |_, _| true).for_each(drop);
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

    pub fn tick(&mut self) {
        self.queues.retain(|_, queue| {
            queue.is_mixed.take();
            queue.pending.next_index().is_some() || !queue.claimed.is_empty()
        });
    }

    pub fn has_unclaimed(&self, job: JobId) -> bool {
        self.of_job(job).any(|queue| queue.pending.next_index().is_some())
    }

    /// The jobs that have unclaimed tasks here. One may come twice.
    pub fn unclaimed_jobs(&self) -> impl Iterator<Item = JobId> {
        self.queues.iter().filter(|(_, queue)| queue.pending.next_index().is_some()).map(|(&(job, _), _)| job)
    }

    pub fn holds_any(&self, job: JobId) -> bool {
        self.of_job(job).any(|queue| queue.pending.next_index().is_some() || !queue.claimed.is_empty())
    }

    pub fn holding(&self, job: JobId) -> Vec<(StageId, RoaringBitmap)> {
        let held = |queue: &Queue| {
            (queue.stage.id, queue.pending.common() | queue.pending.elected() | &queue.claimed)
        };
        self.of_job(job).map(held).filter(|(_, tasks)| !tasks.is_empty()).collect()
    }

    fn of_job(&self, job: JobId) -> impl Iterator<Item = &Queue> {
        self.queues.range(stages_of(job)).map(|(_, queue)| queue)
    }
}

pub(super) fn stages_of(job: JobId) -> std::ops::RangeInclusive<(JobId, StageId)> {
    (job, StageId([0; 16]))..=(job, StageId([u8::MAX; 16]))
}

impl Queue {
    fn new(stage: Stage) -> Self {
        let (pending, claimed, age, stolen, pasts, locality, recipe, class, is_mixed) = Default::default();
        Self {
            stage,
            round: 0,
            pending,
            claimed,
            age,
            stolen,
            pasts,
            locality,
            is_loading: false,
            recipe,
            class,
            is_mixed,
        }
    }

    pub fn recipe(&self, spec: &JobSpec) -> u64 {
        *self.recipe.get_or_init(|| self.stage.recipe(&spec.computation))
    }

    fn class(&self, spec: &JobSpec) -> Class {
        *self.class.get_or_init(|| spec.class())
    }

    /// Otherwise its tasks run in the order of the input.
    pub fn goes_by_cost(&self, mesh: &Mesh, spec: &JobSpec) -> bool {
        self.stage.kind == StageKind::Map
            && (spec.is_static() || *self.is_mixed.get_or_init(|| mesh.profiles.are_mixed(spec)))
    }

    /// Whether the GPUs of the two nodes gain more over their CPUs on costly tasks than on cheap ones.
    pub fn gpu_takes_costly(&self, spec: &JobSpec, nodes: [&Profile; 2]) -> bool {
        let time = |kind, cost| nodes.iter().find_map(|node| node.time(spec, self.recipe(spec), kind, cost));
        let advantage = |end: Option<(u64, u32)>| {
            Some(time(DeviceKind::Cpu, end?.0)?.div_duration_f64(time(DeviceKind::Gpu, end?.0)?))
        };
        let mut order = self.pending.by_cost(DeviceKind::Cpu);
        let ends = advantage(order.next()).zip(advantage(order.next_back()));
        ends.is_none_or(|(cheap, costly)| cheap < costly * CLEAR_ADVANTAGE)
    }

    /// A task that can be claimed now, and the kind of device that it is for.
    fn choose(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        runner: &Runner,
        job: JobId,
        spec: &JobSpec,
        slots: u64,
    ) -> Option<(u32, Option<DeviceKind>)> {
        let by_cost = self.pending.elected().is_empty() && self.goes_by_cost(mesh, spec);
        self.load(cx, job, if by_cost { self.pending.next_unread() } else { self.next_to_read() });
        runner.has_room(self.class(spec), self.stage.kind == StageKind::Map).then_some(())?;
        if !by_cost {
            runner.wants_more_of(job, None, slots).then_some(())?;
            let pending = &self.pending;
            let is_ready = |index| pending.common().contains(index) && pending.task(index).is_some();
            let own = self.locality.next_own(is_ready).filter(|_| pending.elected().is_empty());
            return Some((own.or(pending.next_index().filter(|_| self.next_unknown().is_none()))?, None));
        }
        let (own, pending) = (mesh.profiles.own(), &self.pending);
        let slots = own.map_slots(spec);
        let wanting = [DeviceKind::Gpu, DeviceKind::Cpu].into_iter();
        wanting.filter(|&kind| runner.wants_more_of(job, Some(kind), slots[kind])).find_map(|kind| {
            let (_, index) = if spec.is_static() {
                let orphans = pending.by_cost(kind.other()).next_back();
                pending.by_cost(kind).next_back().or(orphans.filter(|_| slots[kind.other()] == 0))
            } else if (kind == DeviceKind::Gpu) == self.gpu_takes_costly(spec, [own, own]) {
                pending.by_cost(DeviceKind::Cpu).next_back()
            } else {
                pending.by_cost(DeviceKind::Cpu).next()
            }?;
            Some((index, Some(kind)))
        })
    }

    /// Fetches the page of the task.
    fn load(&mut self, cx: &mut Context, job: JobId, index: Option<u32>) {
        if let Some(page) =
            index.and_then(|index| self.stage.table.page_of(index)).filter(|_| !self.is_loading)
        {
            self.is_loading = true;
            cx.signal(Signal::Fetch(Waiter::Queue(job, self.stage.id), page.chunk.id));
        }
    }

    fn next_to_read(&self) -> Option<u32> {
        self.next_unknown().or_else(|| self.pending.next_unread().filter(|_| self.locality.matters()))
    }

    /// The next task in the input's order, if its page has yet to be read.
    fn next_unknown(&self) -> Option<u32> {
        self.pending
            .next_index()
            .filter(|&index| self.stage.kind != StageKind::Plan && self.pending.task(index).is_none())
    }
}

//! Takes each claimed task through the cache, its inputs, a worker and the storing of its output.

use std::collections::BTreeMap;

use rand::RngExt;

use super::queue::Claim;
use super::run::{Phase, Run, Writes};
use super::{Devices, Results};
use crate::canvass::Tally;
use crate::data::Shelf;
use crate::data::replication::{self, Copies};
use crate::job::{Output, StageKind};
use crate::message::{Answer, Cached, Fact, News, Setback};
use crate::node::{Asker, Context, Mesh, Signal};
use crate::worker::{Death, Device, FromWorker, Order, TaskError, ToWorker, Work};
use crate::{Chunk, ChunkId, Effect, JobId, RunId};

const MAX_TEXT_BYTES: usize = 1000;
/// A slow disk stops new tasks once this many for each lane wait on their writes.
const STORING_PER_LANE: u64 = 4;

#[derive(Default)]
pub(crate) struct Runner {
    pub devices: Devices,
    /// In the order admitted. A retry gets a new id, so that answers to the old attempt reach nothing.
    runs: BTreeMap<RunId, Run>,
    admitted: u64,
}

/// Beyond those running, half as many again fetch their input.
fn with_lookahead(lanes: u64) -> u64 {
    lanes + lanes.div_ceil(2)
}

impl Runner {
    pub fn busy(&self) -> u64 {
        self.unfinished().count() as u64
    }

    pub fn wants_more_of(&self, job: JobId, lanes: u64) -> bool {
        (self.unfinished().filter(|run| run.claim.job == job).count() as u64) < with_lookahead(lanes)
    }

    pub fn has_room(&self, job: JobId, lanes: u64) -> bool {
        let (all_lanes, busy) = (self.devices.total_lanes(), self.busy());
        let storing = self.runs.len() as u64 - busy;
        busy < with_lookahead(all_lanes)
            && storing <= STORING_PER_LANE * all_lanes
            && self.wants_more_of(job, lanes)
    }

    pub fn admit(&mut self, cx: &mut Context, mesh: &Mesh, shelf: &Shelf, claim: Claim) {
        let Some(spec) = mesh.catalog.active().get(&claim.job) else { return };
        let mut run = Run::new(claim);
        let ability = mesh.profiles.own().serving(spec, run.kind()).next().filter(|_| spec.use_cache);
        run.cache_key = ability
            .zip(run.task())
            .map(|(able, task)| Results::key(&able.capability, &spec.computation, task));
        // After a loss, the cache may name the very output that is gone.
        let key = run.cache_key.filter(|_| run.claim.round == 0);
        let id = self.insert(run);
        match key {
            Some(key) => cx.signal(Signal::Poll(Asker::Preparing(id), Results::look_up(&mesh.members, key))),
            None => self.fetch_inputs(cx, shelf, id),
        }
    }

    /// Takes the cache's answer, and then a count of the copies of each chunk that it names.
    pub fn handle_looked_up(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        shelf: &Shelf,
        id: RunId,
        tally: Tally,
    ) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let replicas = mesh.catalog.active().get(&run.claim.job).map_or(1, |spec| spec.replicas);
        let Phase::Counting { cached, left } = &mut run.phase else {
            let had_enough_copies = |cached: &Cached| {
                usize::from(cached.copies)
                    >= mesh.members.best_present(cached.output.id, replicas.into()).len()
            };
            return match tally.into_answer() {
                Some(Answer::Cached(cached)) if had_enough_copies(&cached) => {
                    for &chunk in cached.wrote.iter().chain([&cached.output.id]) {
                        cx.signal(Signal::Poll(
                            Asker::Preparing(id),
                            replication::count(&mesh.members, chunk, replicas),
                        ));
                    }
                    run.phase = Phase::Counting { left: cached.wrote.len() + 1, cached };
                }
                _ => self.fetch_inputs(cx, shelf, id),
            };
        };
        (cached.copies, *left) = (cached.copies.min(tally.yes.len() as u8), *left - 1);
        match (*left, cached.copies) {
            (0, 0) => self.fetch_inputs(cx, shelf, id),
            (0, copies) => {
                let (output, wrote) = (Output::Chunk(cached.output), std::mem::take(&mut cached.wrote));
                let news = run.completed(output, None, copies, wrote);
                self.end(cx, id, news);
            }
            _ => {}
        }
    }

    pub fn handle_prefetched(&mut self, cx: &mut Context, id: RunId, chunk: ChunkId, found: bool) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Phase::Fetching { left, missing } = &mut run.phase else { return };
        *left -= 1;
        missing.extend((!found).then_some(chunk));
        if *left > 0 {
            return;
        }
        let missing = std::mem::take(missing);
        if missing.is_empty() {
            run.phase = Phase::Ready
        } else {
            self.give_up(cx, id, Setback::Missing(missing))
        }
    }

    /// Fills free lanes, GPUs first.
    pub fn start_ready(&mut self, cx: &mut Context, mesh: &Mesh) {
        let mut running = BTreeMap::<Device, u16>::new();
        for device in self.runs.values().filter_map(Run::device) {
            *running.entry(device).or_default() += 1;
        }
        for (&id, run) in self.runs.iter_mut().filter(|(_, run)| matches!(run.phase, Phase::Ready)) {
            let Some(spec) = mesh.catalog.active().get(&run.claim.job) else { continue };
            let own = mesh.profiles.own();
            // The GPU that it was claimed for has been set aside.
            run.cpu_only |= own.lanes(spec, StageKind::Map) == 0;
            let free = own
                .serving(spec, run.kind())
                .filter(|able| running.get(&able.device).is_none_or(|&n| n < able.lanes));
            let Some(device) = free.map(|ability| ability.device).max() else { continue };
            *running.entry(device).or_default() += 1;
            run.phase = Phase::Running { device, since: cx.now, record: None };
            let (computation, work) = (spec.computation.clone(), run.claim.work.clone());
            let message =
                ToWorker::Start(Box::new(Order { computation, work, poisoned: run.poisoned.clone() }));
            cx.emit(Effect::Worker { device, run: id, message });
        }
    }

    pub fn handle_worker(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId, message: FromWorker) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some(spec) = mesh.catalog.active().get(&run.claim.job) else { return };
        let Phase::Running { device, since, ref mut record } = run.phase else { return };
        match message {
            FromWorker::Read(chunk) => cx.signal(Signal::Fetch(Asker::Worker(id), chunk)),
            FromWorker::Write(chunk) => {
                run.writes.add(chunk.id());
                let poll = replication::put(&mesh.members, chunk, Copies::Wished(spec.replicas));
                cx.signal(Signal::Poll(Asker::Worker(id), poll));
            }
            FromWorker::AtRecord(position) => *record = position,
            FromWorker::Note(line) => note(cx, run.claim.job, line),
            FromWorker::Finished(Ok(output)) => {
                if let Work::Map(task) = &run.claim.work {
                    self.devices.record_success(
                        device,
                        &spec.computation.workload,
                        task.cost,
                        cx.now - since,
                    );
                }
                run.phase = Phase::Storing { output, device };
                self.end_if_stored(cx, mesh, id);
            }
            FromWorker::Finished(Err(TaskError::Gpu(cause))) if device != Device::Cpu => {
                self.retire_gpu(cx, id, device, &cause);
                self.retry(id, true);
            }
            FromWorker::Finished(Err(error)) => {
                let cause = match error {
                    TaskError::Job(cause) => Setback::Job(clipped(cause)),
                    TaskError::Node(cause) | TaskError::Gpu(cause) => Setback::Node(clipped(cause)),
                    TaskError::Missing(chunk) => Setback::Missing(vec![chunk]),
                };
                self.give_up(cx, id, cause);
            }
        }
    }

    pub fn handle_read(&self, cx: &mut Context, id: RunId, wanted: ChunkId, chunk: Option<Chunk>) {
        let refusal = ToWorker::Refused(TaskError::Missing(wanted));
        self.tell_worker(cx, id, chunk.map_or(refusal, |chunk| ToWorker::Chunk(chunk.bytes().clone())));
    }

    pub fn handle_written(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId, tally: &Tally) {
        let Some(Run { writes, .. }) = self.runs.get_mut(&id) else { return };
        writes.unanswered -= 1;
        let copies = tally.yes.len() as u8;
        writes.fewest_copies = Some(writes.fewest_copies.map_or(copies, |fewest| fewest.min(copies)));
        let answer = if tally.succeeded() {
            ToWorker::Written
        } else {
            let cause = writes.failure.insert(replication::shortfall(&mesh.members, tally));
            ToWorker::Refused(TaskError::Node(cause.clone()))
        };
        self.tell_worker(cx, id, answer);
        self.end_if_stored(cx, mesh, id);
    }

    pub fn handle_death(&mut self, cx: &mut Context, id: RunId, death: Death) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Phase::Running { device, record, .. } = run.phase else { return };
        if device != Device::Cpu {
            // Several runs share a GPU's worker, so only a CPU's can tell which record is to blame.
            if self.devices.record_gpu_death(device) {
                self.retire_gpu(cx, id, device, &death.cause);
            }
            return self.retry(id, true);
        }
        match run.blame(record, death) {
            Ok(()) => self.retry(id, false),
            Err(cause) => self.give_up(cx, id, cause),
        }
    }

    pub fn drop_job(&mut self, cx: &mut Context, job: JobId) {
        for (id, run) in self.runs.extract_if(.., |_, run| run.claim.job == job) {
            if let Some(device) = run.device() {
                cx.emit(Effect::Kill { device, run: id });
            }
        }
    }

    fn unfinished(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().filter(|run| !matches!(run.phase, Phase::Storing { .. }))
    }

    fn insert(&mut self, run: Run) -> RunId {
        self.admitted += 1;
        self.runs.insert(RunId(self.admitted), run);
        RunId(self.admitted)
    }

    fn fetch_inputs(&mut self, cx: &mut Context, shelf: &Shelf, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let mut left = 0;
        for input in run.task().iter().flat_map(|task| &task.inputs).filter(|input| !shelf.has(input.id)) {
            cx.signal(Signal::Fetch(Asker::Preparing(id), input.id));
            left += 1;
        }
        run.phase = if left == 0 { Phase::Ready } else { Phase::Fetching { left, missing: Vec::new() } };
    }

    fn tell_worker(&self, cx: &mut Context, id: RunId, message: ToWorker) {
        if let Some(device) = self.runs.get(&id).and_then(Run::device) {
            cx.emit(Effect::Worker { device, run: id, message });
        }
    }

    fn retire_gpu(&mut self, cx: &mut Context, id: RunId, device: Device, cause: &str) {
        if self.devices.retire(device) {
            let line =
                format!("{device} of node {} failed and is set aside until meshd restarts: {cause}", cx.me);
            if let Some(run) = self.runs.get(&id) {
                note(cx, run.claim.job, line.clone());
            }
            cx.log(line);
        }
    }

    fn retry(&mut self, id: RunId, cpu_only: bool) {
        if let Some(mut run) = self.runs.remove(&id) {
            (run.phase, run.writes) = (Phase::Ready, Writes::default());
            run.cpu_only |= cpu_only;
            self.insert(run);
        }
    }

    fn end_if_stored(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId) {
        let Some(run) = self.runs.get(&id).filter(|run| run.writes.unanswered == 0) else { return };
        let Phase::Storing { output, device } = &run.phase else { return };
        if let Some(cause) = run.writes.failure.clone() {
            return self.give_up(cx, id, Setback::Node(cause));
        }
        let (copies, wrote) = (run.writes.fewest_copies.unwrap_or(0), run.writes.beside(output));
        // A crash may be this node's fault, so what it cost is not cached.
        if let (Some(key), &Output::Chunk(output), true) = (run.cache_key, output, run.poisoned.is_empty()) {
            Results::remember(cx, &mesh.members, key, &Cached { output, copies, wrote: wrote.clone() });
        }
        let news = run.completed(output.clone(), Some((cx.me, *device)), copies, wrote);
        self.end(cx, id, news);
    }

    fn give_up(&mut self, cx: &mut Context, id: RunId, cause: Setback) {
        if let Some(run) = self.runs.get(&id) {
            let news = News::Setback { task: run.claim.task, attempt: cx.rng.random(), cause };
            self.end(cx, id, news);
        }
    }

    fn end(&mut self, cx: &mut Context, id: RunId, news: News) {
        if let Some(run) = self.runs.remove(&id) {
            cx.signal(Signal::News(run.claim.job, news));
        }
    }
}

fn note(cx: &mut Context, job: JobId, line: String) {
    cx.signal(Signal::News(job, News::Fact(Fact::Note(clipped(line)))));
}

/// A worker's words end up on every node.
fn clipped(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

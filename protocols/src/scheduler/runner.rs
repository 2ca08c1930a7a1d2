//! Takes each claimed task through the cache, its inputs, a worker and the storing of its output.
//!
//! A slot should never wait for the network. So more tasks are admitted than there are slots, and those fetch their input
//! while others run. A worker moves on to the next task while its last writes reach their nodes.
//!
//! Invariant: a task is reported done only when every chunk that it wrote has a synced copy.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;

use super::Devices;
use super::devices::Success;
use super::failures::{clipped, note};
use super::queue::Claim;
use super::run::{Phase, Run};
use super::shares::Shares;
use crate::coordinator::Mesh;
use crate::job::{Class, Fact, Output, RunningRecord, Task};
use crate::machine::{Context, Signal, Tally, Waiter};
use crate::message::{Answer, Cached, Keeping, News, Pinner, TaskFailure};
use crate::storage::ResultCache;
use crate::storage::replication::{self, Copies};
use crate::testing::{Rare, TableSize};
use crate::worker::{AttemptReport, DeviceKind, FromWorker, TaskError, ToWorker, Work};
use crate::{Blob, Chunk, ChunkId, Effect, JobId, RunId, Time};

const MAX_JOBS_LISTED: usize = 1024;
const MAX_RECORDS_LISTED: usize = 256;
const SLOW_RECORD_LIFE: Duration = Duration::from_secs(1);
const MAX_LINES_AT_ONCE: usize = 64;
/// A slow disk stops new tasks once this many for each slot wait on their writes.
const STORING_PER_SLOT: u64 = 4;
/// Each class of job has room of its own: this many that are as urgent as a newcomer, and this many in all.
const RIVAL_CLASSES: u64 = 4;
const MAX_CLASSES: u64 = 8;
/// For a search for an input that was in vain. Jobs that lack their data would otherwise always be next in turn.
const MISS_CHARGE: Duration = Duration::from_secs(10);

pub(crate) struct Runner {
    pub devices: Devices,
    /// In the order admitted. A retry gets a new id, so that answers to the old attempt reach nothing.
    pub(super) runs: BTreeMap<RunId, Run>,
    pub(super) shares: Shares,
    pub(super) memory_bytes: u64,
    pub(super) written: BTreeMap<JobId, u64>,
    admitted: u64,
}

/// Beyond those running, half as many again fetch their input.
fn with_lookahead(slots: u64) -> u64 {
    slots + slots.div_ceil(2)
}

fn replicas(mesh: &Mesh, run: &Run) -> u8 {
    mesh.catalog.active().get(&run.claim.job).map_or(1, |spec| spec.replicas)
}

fn keeping(run: &Run) -> Keeping {
    run.cache_key.map_or(Pinner::Job(run.claim.job).into(), |_| Keeping::cached_by(run.claim.job))
}

fn write(cx: &mut Context, mesh: &Mesh, (id, run): (RunId, &Run), (serial, chunk): (u64, Chunk)) {
    let copies = Copies::Wished(replicas(mesh, run));
    cx.signal(Signal::Call(
        Waiter::Write(id, serial),
        replication::put(&mesh.members, chunk, copies, keeping(run)),
    ));
}

impl Runner {
    pub fn new(memory_bytes: u64, gpu_count: Option<u16>) -> Self {
        Self {
            devices: Devices::new(gpu_count),
            runs: BTreeMap::new(),
            shares: Shares::default(),
            memory_bytes,
            written: BTreeMap::new(),
            admitted: 0,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn sizes(&self) -> [TableSize; 2] {
        [("runs", self.runs.len()), ("shares", self.shares.len())]
    }

    pub fn running_jobs(&self) -> Vec<JobId> {
        let mut jobs: Vec<_> =
            self.runs.values().filter(|run| run.running().is_some()).map(|run| run.claim.job).collect();
        jobs.sort();
        jobs.dedup();
        jobs.truncate(MAX_JOBS_LISTED);
        jobs
    }

    pub fn running_records(&self, cx: &Context, job: JobId) -> Vec<RunningRecord> {
        let record = |run: &Run| {
            let running = run.running().filter(|_| run.claim.job == job && run.is_map())?;
            let slow =
                running.slow_record.as_ref().filter(|(.., said_at)| cx.now < *said_at + SLOW_RECORD_LIFE);
            let elapsed_ms = (cx.now - slow.map_or(running.since, |(_, since, _)| *since)).as_millis() as u64;
            Some(RunningRecord {
                node: cx.me,
                task: run.claim.task.index,
                key: slow.map(|(key, ..)| key.clone()),
                elapsed_ms,
            })
        };
        self.runs.values().filter_map(record).take(MAX_RECORDS_LISTED).collect()
    }

    pub fn time_used(&self, now: Time, job: JobId) -> Duration {
        let running = self.runs.values().filter(|run| run.claim.job == job).filter_map(Run::running);
        self.shares.used(job) + running.map(|running| now - running.since).sum::<Duration>()
    }

    pub fn busy(&self) -> u64 {
        self.unfinished().count() as u64
    }

    /// With a kind, only the tasks picked for it count.
    pub fn wants_more_of(&self, job: JobId, kind: Option<DeviceKind>, slots: u64) -> bool {
        let counts = |run: &&Run| {
            let run_kind = run.running().map(|running| running.kind()).or(run.claim.earmark);
            run.claim.job == job && kind.is_none_or(|kind| kind == run_kind.unwrap_or(DeviceKind::Cpu))
        };
        (self.unfinished().filter(counts).count() as u64) < with_lookahead(slots)
    }

    /// Whether it would admit another map task of the class, or another plan or merge.
    pub fn has_room(&self, class: Class, is_map: bool) -> bool {
        let (all_slots, busy) = (self.devices.total_slots(), self.busy());
        let urgent = self.unfinished().filter(|run| run.claim.class.is_as_urgent_as(class));
        let rivals = urgent.clone().filter(|run| run.claim.class == class && run.is_map() == is_map);
        let own = rivals.count() as u64;
        // One job fills half of this, so a second has its tasks ready when a slot comes free.
        let room = 2 * with_lookahead(all_slots);
        own < room
            && (own == 0 || (urgent.count() as u64) < RIVAL_CLASSES * room)
            && busy < MAX_CLASSES * room
            && self.runs.len() as u64 - busy <= STORING_PER_SLOT * all_slots
    }

    /// What the job's last map task wrote here.
    pub fn bytes_written(&self, job: JobId) -> u64 {
        self.written.get(&job).copied().unwrap_or(0)
    }

    /// Of the job's task that has run longest here.
    pub fn longest_run(&self, now: Time, job: JobId) -> Duration {
        let running = self.runs.values().filter(|run| run.claim.job == job).filter_map(Run::running);
        running.map(|running| now - running.since).max().unwrap_or_default()
    }

    pub fn admit(&mut self, cx: &mut Context, mesh: &Mesh, claim: Claim) {
        let Some(spec) = mesh.catalog.active().get(&claim.job) else { return };
        if self.runs.values().all(|run| run.claim.job != claim.job) {
            self.shares.enter(claim.job, self.runs.values().map(|run| run.claim.job));
        }
        let mut run = Run::new(claim);
        let uses_cache = spec.use_cache && run.claim.past.stop.is_none();
        let ability = mesh.profiles.own().serving(spec, run.kind()).next().filter(|_| uses_cache);
        run.cache_key = ability
            .zip(run.task())
            .map(|(able, task)| ResultCache::key(&able.capability, spec, task, run.is_map()));
        // After a loss, the cache may name the very output that is gone.
        let key = run.cache_key.filter(|_| run.claim.round == 0);
        let id = self.insert(run);
        match key {
            Some(key) => {
                cx.signal(Signal::Call(Waiter::Preparing(id), ResultCache::look_up(&mesh.members, key)))
            }
            None => self.fetch_inputs(cx, id),
        }
    }

    /// Takes the cache's answer, and then a count of the copies of each chunk that it names.
    pub fn handle_looked_up(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId, tally: Tally) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let replicas = replicas(mesh, run);
        let Phase::Counting { cached, left } = &mut run.phase else {
            let Some(Answer::Cached(cached)) = tally.into_answer() else {
                return self.fetch_inputs(cx, id);
            };
            let chunks: Vec<_> =
                cached.wrote.iter().copied().chain(cached.output.chunk().map(|chunk| chunk.id)).collect();
            let Some(&last) = chunks.last() else { return self.take_cached(cx, mesh, id, cached) };
            if usize::from(cached.copies) < mesh.members.best_present(last, replicas.into()).len() {
                return self.fetch_inputs(cx, id);
            }
            for &chunk in &chunks {
                cx.signal(Signal::Call(
                    Waiter::Preparing(id),
                    replication::count(&mesh.members, chunk, replicas, Keeping::cached_by(run.claim.job)),
                ));
            }
            run.phase = Phase::Counting { left: chunks.len(), cached };
            return;
        };
        (cached.copies, *left) = (cached.copies.min(tally.yes.len() as u8), *left - 1);
        match (*left, cached.copies) {
            (0, 0) => {
                cx.reach(Rare::CachedOutputLost);
                self.fetch_inputs(cx, id);
            }
            (0, _) => {
                let cached = cached.clone();
                self.take_cached(cx, mesh, id, cached);
            }
            _ => {}
        }
    }

    fn take_cached(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId, cached: Cached) {
        if let Some(run) = self.runs.get(&id) {
            cx.reach(Rare::CacheHit);
            // It is now this job's, and of the newest generation.
            run.cache_key
                .inspect(|&key| ResultCache::remember(cx, &mesh.members, run.claim.job, key, &cached));
            let Cached { output, copies, wrote } = cached;
            let news = run.completed(Output::Data(output), None, copies, wrote);
            self.end(cx, id, news);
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
            self.shares.charge(run.claim.job, MISS_CHARGE);
            self.give_up(cx, id, TaskFailure::Missing(missing))
        }
    }

    pub fn handle_worker(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId, message: FromWorker) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some(spec) = mesh.catalog.active().get(&run.claim.job) else { return };
        let Phase::Running(running) = &mut run.phase else { return };
        running.moved_at = cx.now;
        match message {
            FromWorker::Read(chunk) => {
                running.awaits_chunk = true;
                cx.signal(Signal::Fetch(Waiter::Worker(id), chunk));
            }
            FromWorker::Write(chunk) => {
                let serial = run.writes.add(chunk.clone());
                write(cx, mesh, (id, run), (serial, chunk));
            }
            FromWorker::Keep(chunk) => {
                let count = replication::count(&mesh.members, chunk, spec.replicas, keeping(run));
                cx.signal(Signal::Call(Waiter::Write(id, run.writes.add_kept(chunk)), count));
            }
            // A record that is being skipped is not to blame.
            FromWorker::AtRecord(position) => {
                running.record = position.filter(|at| !run.claim.past.condemned.contains_key(at));
                running.program_bytes = 0;
            }
            FromWorker::SlowRecord(key, time) => {
                running.slow_record = Some((clipped(key), cx.now.saturating_sub(time), cx.now))
            }
            FromWorker::Checkpoint(draft) => {
                run.checkpoint = Some(draft).filter(|draft| {
                    draft.chunk().is_some() || draft.size() <= Blob::MAX_INLINE_OUTPUT as u64
                });
                self.end_if_stored(cx, mesh, id);
            }
            FromWorker::Note(line) => note(cx, run.claim.job, line),
            FromWorker::Said(lines) => {
                let lines = lines.into_iter().take(MAX_LINES_AT_ONCE).map(clipped).collect();
                cx.signal(Signal::News(run.claim.job, News::Said(lines)));
            }
            FromWorker::Memory(bytes) => running.program_bytes = bytes,
            FromWorker::Tried(report) => {
                run.report = Some(AttemptReport { error: clipped(report.error), ..report })
            }
            FromWorker::HostTime(time) => running.host_time = time,
            FromWorker::Finished(Ok(output)) => {
                let (device, kind, host_time) = (running.device, running.kind(), running.host_time);
                (run.started_at, run.took) = (running.since, cx.now - running.since);
                run.gpu = running.first_gpu().unwrap_or(0);
                run.busy = self.devices.clock(device, cx.now).saturating_sub(running.clock_at_start);
                self.shares.charge(run.claim.job, run.took);
                if let Work::Map(Task { cost, .. }) = run.claim.work {
                    self.written.insert(run.claim.job, run.writes.bytes);
                    let (workload, recipe, busy) = (&spec.computation.workload, run.claim.recipe, run.busy);
                    self.devices.record_success(&Success {
                        device,
                        kind,
                        workload,
                        recipe,
                        cost,
                        busy,
                        host_time,
                    });
                }
                run.phase = Phase::Storing { output, kind };
                self.end_if_stored(cx, mesh, id);
            }
            FromWorker::Finished(Err(error)) => self.handle_error(cx, id, error),
        }
    }

    pub fn handle_read(&mut self, cx: &mut Context, id: RunId, wanted: ChunkId, chunk: Option<Chunk>) {
        let refusal = ToWorker::Refused(TaskError::Missing(wanted));
        self.tell_worker(cx, id, chunk.map_or(refusal, |chunk| ToWorker::Chunk(chunk.bytes().clone())));
    }

    pub fn handle_written(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId, serial: u64, tally: &Tally) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let replicas = replicas(mesh, run);
        let lacks_copies = |&chunk: &ChunkId| {
            tally.yes.len() < mesh.members.best_present(chunk, replicas.into()).len().max(1)
        };
        if let Some(chunk) = run.writes.unchecked(serial).filter(lacks_copies) {
            return cx.signal(Signal::Fetch(Waiter::Write(id, serial), chunk));
        }
        if !tally.succeeded() {
            cx.reach(Rare::OutputWaits);
            run.writes.handle_refused(serial, cx.now);
            let cause = replication::shortfall(&mesh.members, tally);
            return cx.signal(Signal::News(run.claim.job, News::OutputWaits(cause)));
        }
        run.writes.handle_stored(serial, tally.yes.len() as u8);
        self.tell_worker(cx, id, ToWorker::Written);
        self.end_if_stored(cx, mesh, id);
    }

    pub fn handle_kept(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        (id, serial): (RunId, u64),
        (wanted, chunk): (ChunkId, Option<Chunk>),
    ) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some(chunk) = chunk else {
            run.device().inspect(|&device| cx.emit(Effect::Kill { device, run: id }));
            return self.give_up(cx, id, TaskFailure::Missing(vec![wanted]));
        };
        run.writes.rewrite(serial, chunk.clone());
        write(cx, mesh, (id, run), (serial, chunk));
    }

    pub(super) fn retry_writes(&mut self, cx: &mut Context, mesh: &Mesh) {
        for (&id, run) in &mut self.runs {
            run.writes.take_due(cx.now).into_iter().for_each(|due| write(cx, mesh, (id, run), due));
        }
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Run> + Clone {
        self.runs.values().filter(|run| !matches!(run.phase, Phase::Storing { .. }))
    }

    pub(super) fn insert(&mut self, run: Run) -> RunId {
        self.admitted += 1;
        self.runs.insert(RunId(self.admitted), run);
        RunId(self.admitted)
    }

    fn fetch_inputs(&mut self, cx: &mut Context, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let inputs = Vec::from_iter(run.task().iter().flat_map(|task| &task.inputs).map(|input| input.id));
        run.phase = Phase::Ready;
        if !inputs.is_empty() {
            run.phase = Phase::Fetching { left: inputs.len(), missing: Vec::new() };
            cx.signal(Signal::Prefetch(id, inputs));
        }
    }

    fn tell_worker(&mut self, cx: &mut Context, id: RunId, message: ToWorker) {
        if let Some(Run { phase: Phase::Running(running), .. }) = self.runs.get_mut(&id) {
            running.moved_at = cx.now;
            running.awaits_chunk &= message == ToWorker::Written;
            cx.emit(Effect::Worker { device: running.device, run: id, message });
        }
    }

    fn end_if_stored(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.writes.are_stored()) else { return };
        let Phase::Storing { output, kind } = &run.phase else {
            if let Some(news) = run.checkpoint.take().map(|draft| run.drafted(draft, cx.me)) {
                cx.signal(Signal::News(run.claim.job, news));
            }
            return;
        };
        let (output, kind, replicas) = (output.clone(), *kind, replicas(mesh, run));
        let (copies, wrote) = (run.writes.fewest_copies.unwrap_or(replicas), run.writes.beside(&output));
        if let (Some(report), Output::Data(output)) = (run.report.clone(), &output) {
            let (task, is_final) = (run.claim.task, report.is_final);
            let news = News::Tried { task, attempt: cx.rng.random(), report };
            if !is_final {
                let draft = run.drafted(output.clone(), cx.me);
                cx.signal(Signal::News(run.claim.job, draft));
                return self.end(cx, id, news);
            }
            cx.signal(Signal::News(run.claim.job, news));
        }
        // A failed record may yet be the nodes' fault, and a hit has to keep every chunk from collection.
        let is_clean = run.claim.past.condemned.is_empty() && run.failed_records() == 0;
        if let (Some(key), Output::Data(output), true) =
            (run.cache_key, &output, is_clean && run.writes.are_all_listed())
        {
            ResultCache::remember(
                cx,
                &mesh.members,
                run.claim.job,
                key,
                &Cached { output: output.clone(), copies, wrote: wrote.clone() },
            );
        }
        if let Some(stop) = run.claim.past.stop.clone() {
            cx.signal(Signal::News(run.claim.job, News::Fact(Fact::Stop(stop))));
        }
        debug_assert!(copies > 0 || replicas == 0, "an output is stored before it is reported");
        let news = run.completed(output, Some((cx.me, kind)), copies, wrote);
        self.end(cx, id, news);
    }

    pub(super) fn give_up(&mut self, cx: &mut Context, id: RunId, cause: TaskFailure) {
        if let Some(run) = self.runs.get(&id) {
            let news = News::TaskFailure { task: run.claim.task, attempt: cx.rng.random(), cause };
            self.end(cx, id, news);
        }
    }

    fn end(&mut self, cx: &mut Context, id: RunId, news: News) {
        if let Some(run) = self.runs.remove(&id) {
            cx.signal(Signal::News(run.claim.job, news));
        }
    }
}

//! The virtual workers: how long a task takes, and how it goes wrong.

use std::collections::BTreeSet;
use std::time::Duration;

use mesh_protocols::pack::OUTAGE;
use mesh_protocols::worker::{ByKind, Device, FromWorker, Order, TaskError, ToWorker, Work};
use mesh_protocols::{ChunkSink, Event, MAX_EXTRA_RUNS, RunId, TICK};
use rand::RngExt;

use super::{Action, Machine, World};
use crate::checks::Invariant;
use crate::workload::{Attempt, RecordFault, Step};

/// How long a worker tries a store that is down.
const OUTAGE_TIME: Duration = Duration::from_secs(5);

impl World {
    pub(super) fn tell_worker(&mut self, index: usize, device: Device, run: RunId, message: ToWorker) {
        if let ToWorker::Start(order) = &message {
            self.check_room(index, device, order);
        }
        let lacks_program = self.machines[index].shape.lacks_program;
        let Some(process) = &mut self.machines[index].process else { return };
        let attempt = match (message, process.attempts.get_mut(&run)) {
            (ToWorker::Start(order), _) => {
                process.attempts.entry(run).or_insert(Attempt::new(*order, device, lacks_program))
            }
            (ToWorker::Chunk(bytes), Some(attempt)) => attempt.receive(bytes),
            (ToWorker::Refused(error), Some(_)) => {
                return self.say(index, run, Duration::ZERO, FromWorker::Finished(Err(error)));
            }
            _ => return,
        };
        match attempt.step() {
            Step::Read(id) => self.say(index, run, Duration::ZERO, FromWorker::Read(id)),
            Step::Stumble { position, record_fault } => {
                self.stumble(index, device, run, Some(position), record_fault)
            }
            Step::Finish(finish) => {
                let input = attempt.input();
                self.maps_run += u64::from(matches!(attempt.order.work, Work::Map(_)));
                if self.has_outage && !finish.keys.is_empty() {
                    self.facts.jobs.note_injected(input, None);
                    let error = TaskError::Node(format!("the store {OUTAGE}"));
                    return self.say(index, run, OUTAGE_TIME, FromWorker::Finished(Err(error)));
                }
                if device != Device::Cpu && self.chance(self.weather.gpu_faults) {
                    return self.say(
                        index,
                        run,
                        TICK,
                        FromWorker::Finished(Err(TaskError::Gpu("it fell off the bus".into()))),
                    );
                }
                if self.chance(self.weather.task_faults) {
                    let record = self.pick((0..).zip(finish.keys).collect()).filter(|_| self.chance(0.8));
                    let record_fault = [RecordFault::Crash, RecordFault::Hang, RecordFault::Fail]
                        [self.rng.random_range(0..3u32) as usize];
                    self.facts.jobs.note_injected(input, record.as_ref().map(|(_, key)| key));
                    return self.stumble(
                        index,
                        device,
                        run,
                        record.map(|(position, _)| position),
                        record_fault,
                    );
                }
                let takes = self.occupy(index, device, finish.takes);
                if let Some(bytes) = finish.memory_bytes.filter(|_| device == Device::Cpu) {
                    self.schedule(index, takes / 2, Action::FromRun(run, Event::WorkerMemory { run, bytes }));
                }
                finish
                    .checkpoint
                    .into_iter()
                    .for_each(|draft| self.say(index, run, takes / 2, FromWorker::Checkpoint(draft)));
                for chunk in finish.writes {
                    drop(self.facts.jobs.written.write(chunk.clone()));
                    self.say(index, run, takes, FromWorker::Write(chunk));
                }
                if let Some((report, wronged)) = finish.report {
                    self.program_passes += u64::from(report.passed);
                    wronged.iter().for_each(|key| self.facts.jobs.note_injected(input, Some(key)));
                    self.say(index, run, takes, FromWorker::Said(vec![report.error.clone()]));
                    self.say(index, run, takes, FromWorker::Tried(report));
                }
                self.say(index, run, takes, FromWorker::Finished(finish.output.map_err(Into::into)));
            }
        }
    }

    /// Returns how long it is until the device has done the work.
    fn occupy(&mut self, index: usize, device: Device, work: ByKind<Duration>) -> Duration {
        let Machine { shape, slowness, process, .. } = &mut self.machines[index];
        let (Device::Gpu(ordinal), Some(process)) = (device, process) else { return work.cpu * *slowness };
        let free_at = process.gpu_free_at.entry(device).or_default();
        let gpu_slowness = if ordinal + 1 == shape.gpus { shape.gpu_slowness } else { 1 };
        *free_at = (*free_at).max(self.now) + work.gpu * *slowness * gpu_slowness;
        *free_at - self.now
    }

    /// A GPU that has runs takes a core. A few plans and merges need none.
    fn check_room(&mut self, index: usize, device: Device, order: &Order) {
        let machine = &self.machines[index];
        let attempts = machine.process.iter().flat_map(|process| process.attempts.values());
        let others = attempts.map(|other| (other.device, &other.order.attempt));
        let is_on = |device, gpus: &[u16]| matches!(device, Device::Gpu(gpu) if gpus.contains(&gpu));
        let shares_gpu = others.clone().any(|(its_device, other)| {
            other.gpus.iter().any(|gpu| order.attempt.gpus.contains(gpu))
                || is_on(its_device, &order.attempt.gpus)
                || is_on(device, &other.gpus)
        });
        let (on_cpu, on_gpus): (Vec<_>, Vec<_>) =
            others.chain([(device, &order.attempt)]).partition(|(device, _)| *device == Device::Cpu);
        let fed = BTreeSet::from_iter(on_gpus.iter().map(|(device, _)| device)).len() as u16;
        let orders =
            machine.process.iter().flat_map(|process| process.attempts.values()).map(|other| &other.order);
        let extra =
            orders.chain([order]).filter(|order| !matches!(order.work, Work::Map(_))).take(MAX_EXTRA_RUNS);
        if on_cpu.iter().map(|(_, attempt)| attempt.cores).sum::<u16>() + fed
            > machine.shape.slots + extra.count() as u16
            || shares_gpu
        {
            self.violate(
                Invariant::Bounded,
                format!("m{index} has handed out more slots or GPUs than it has"),
            );
        }
    }

    /// A GPU's runs share their worker.
    pub(super) fn kill_worker(&mut self, index: usize, device: Device, run: RunId, cause: &str) {
        let Some(process) = &mut self.machines[index].process else { return };
        if !process.attempts.contains_key(&run) {
            return;
        }
        let shares = |&other: &RunId, attempt: &mut Attempt| {
            other == run || (device != Device::Cpu && attempt.device == device)
        };
        let runs: Vec<_> = process.attempts.extract_if(.., shares).map(|(run, _)| run).collect();
        process.gpu_free_at.remove(&device);
        for run in runs {
            self.schedule(
                index,
                Duration::from_millis(1),
                Action::Event(Event::WorkerDied { run, cause: cause.into() }),
            );
        }
    }

    fn stumble(
        &mut self,
        index: usize,
        device: Device,
        run: RunId,
        position: Option<u32>,
        record_fault: RecordFault,
    ) {
        self.say(index, run, TICK / 2, FromWorker::AtRecord(position));
        let event = match record_fault {
            RecordFault::Hang => return,
            RecordFault::Leak if device == Device::Cpu => Event::WorkerMemory { run, bytes: u64::MAX },
            RecordFault::Crash | RecordFault::Leak => Event::WorkerDied { run, cause: "signal 11".into() },
            RecordFault::Fail => {
                Event::Worker { run, message: FromWorker::Finished(Err(TaskError::Node("it failed".into()))) }
            }
        };
        self.schedule(index, TICK, Action::FromRun(run, event));
    }

    fn say(&mut self, index: usize, run: RunId, after: Duration, message: FromWorker) {
        self.schedule(index, after, Action::FromRun(run, Event::Worker { run, message }));
    }
}

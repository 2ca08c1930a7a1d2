//! One task on its way through this node.

use std::time::Duration;

use super::queue::Claim;
use super::writes::Writes;
use crate::job::{Completion, Draft, Fact, Needs, Output, StageKind, Task};
use crate::message::{Cached, News};
use crate::worker::{AttemptReport, Device, DeviceKind, Work};
use crate::{Blob, ChunkId, Digest, NodeId, Time};

/// A merge that reads more takes a slot of its own.
const LIGHT_MERGE_BYTES: u64 = 16 << 20;

pub(super) enum Phase {
    LookingUp,
    /// The cache has an output, whose chunks may have been lost since. Its `copies` falls as they are counted.
    Counting {
        cached: Cached,
        left: usize,
    },
    Fetching {
        left: usize,
        missing: Vec<ChunkId>,
    },
    Ready,
    Running(Running),
    /// The worker has moved on, while the last writes reach their nodes.
    Storing {
        output: Output,
        kind: DeviceKind,
    },
}

pub(super) struct Running {
    pub device: Device,
    pub since: Time,
    /// The device's clock at that time.
    pub clock_at_start: Duration,
    pub host_time: Duration,
    /// When it last entered a record, read or wrote.
    pub moved_at: Time,
    pub record: Option<u32>,
    /// Its key, when it began, and when the worker last said so.
    pub slow_record: Option<(String, Time, Time)>,
    pub awaits_chunk: bool,
    /// Of the worker and its programs, at the last sample.
    pub memory_bytes: u64,
    pub program_bytes: u64,
    pub gpus: Vec<u16>,
    pub killed_for: Option<Excess>,
    /// It has been asked to wrap up, and is killed then.
    pub dropped_at: Option<Time>,
    /// It runs beside the slots, which were all taken.
    pub is_extra: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Excess {
    Time(Duration),
    Memory(u64),
    /// It is within its own limit, but the node's workers together are not.
    SharedMemory,
}

pub(super) struct Run {
    pub claim: Claim,
    pub phase: Phase,
    pub cache_key: Option<Digest>,
    pub writes: Writes,
    pub cpu_only: bool,
    /// It needs the node's memory to itself.
    pub runs_alone: bool,
    pub has_crashed: bool,
    /// It has been started a second time, here or elsewhere, on a faster device.
    pub is_rescued: bool,
    pub started_at: Time,
    pub took: Duration,
    pub gpu: u16,
    /// The part of a device's time that it had.
    pub busy: Duration,
    pub report: Option<AttemptReport>,
    /// It is reported once the chunks that it names are stored.
    pub checkpoint: Option<Blob>,
}

pub(super) fn kind_of(device: Device, gpus: &[u16]) -> DeviceKind {
    if device == Device::Cpu && gpus.is_empty() { DeviceKind::Cpu } else { DeviceKind::Gpu }
}

impl Running {
    pub fn new(device: Device, gpus: Vec<u16>, now: Time, clock_at_start: Duration) -> Self {
        Self {
            device,
            since: now,
            clock_at_start,
            host_time: Duration::ZERO,
            moved_at: now,
            record: None,
            slow_record: None,
            awaits_chunk: false,
            memory_bytes: 0,
            program_bytes: 0,
            gpus,
            killed_for: None,
            dropped_at: None,
            is_extra: false,
        }
    }

    pub fn kind(&self) -> DeviceKind {
        kind_of(self.device, &self.gpus)
    }

    pub fn first_gpu(&self) -> Option<u16> {
        if let Device::Gpu(ordinal) = self.device { Some(ordinal) } else { self.gpus.first().copied() }
    }
}

impl Run {
    pub fn new(claim: Claim) -> Self {
        Self {
            writes: Writes::after(claim.past.draft.as_ref()),
            claim,
            phase: Phase::LookingUp,
            cache_key: None,
            cpu_only: false,
            runs_alone: false,
            has_crashed: false,
            is_rescued: false,
            started_at: Time::ZERO,
            took: Duration::ZERO,
            gpu: 0,
            busy: Duration::ZERO,
            report: None,
            checkpoint: None,
        }
    }

    pub fn task(&self) -> Option<&Task> {
        match &self.claim.work {
            Work::Plan { .. } => None,
            Work::Map(task) | Work::Merge(task) => Some(task),
        }
    }

    /// Which devices it may use: only map tasks follow the job's choice.
    pub fn kind(&self) -> StageKind {
        match self.claim.work {
            Work::Plan { .. } => StageKind::Plan,
            Work::Map(_) if !self.cpu_only => StageKind::Map,
            _ => StageKind::Merge,
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.claim.work, Work::Map(_))
    }

    /// Whether it is likely to end within a moment, so that it need not wait for a slot.
    pub fn is_light(&self) -> bool {
        match &self.claim.work {
            Work::Plan { .. } => true,
            Work::Map(_) => false,
            Work::Merge(task) => {
                task.inputs.iter().map(|input| u64::from(input.size)).sum::<u64>() <= LIGHT_MERGE_BYTES
            }
        }
    }

    /// What it takes of its node.
    pub fn needs<'a>(&self, of_job: &'a Needs) -> Option<&'a Needs> {
        self.is_map().then_some(of_job)
    }

    /// Only then could any node or device run it as well.
    pub fn is_first_try(&self) -> bool {
        !(self.claim.elected || self.has_crashed || self.runs_alone || self.cpu_only)
    }

    pub fn failed_records(&self) -> u32 {
        self.report.as_ref().map_or(0, |report| report.given_up)
    }

    pub fn running(&self) -> Option<&Running> {
        if let Phase::Running(running) = &self.phase { Some(running) } else { None }
    }

    pub fn device(&self) -> Option<Device> {
        self.running().map(|running| running.device)
    }

    /// For how long its worker has shown no progress. Waiting for the mesh is not the worker's fault.
    pub fn still_for(&self, now: Time) -> Duration {
        let working = self.running().filter(|running| !running.awaits_chunk && self.writes.are_stored());
        working.map_or(Duration::ZERO, |running| now - running.moved_at)
    }

    /// Makes the output its draft, from which a later attempt goes on, here or elsewhere.
    pub fn drafted(&mut self, output: Blob, by: NodeId) -> News {
        let (wrote, past) = (self.writes.beside(&Output::Data(output.clone())), &mut self.claim.past);
        (past.serial, past.draft) = (past.serial.saturating_add(1), Some(Draft { output, wrote, by }));
        News::Fact(Fact::Draft { task: self.claim.task, serial: past.serial, draft: past.draft.clone() })
    }

    pub fn completed(
        &self,
        output: Output,
        by: Option<(NodeId, DeviceKind)>,
        copies: u8,
        wrote: Vec<ChunkId>,
    ) -> News {
        let completion = Completion {
            output,
            computed_by: by.map(|(node, _)| node),
            device: by.map_or(DeviceKind::Cpu, |(_, kind)| kind),
            records: self.task().map_or(0, |task| task.records),
            failed: self.failed_records(),
            copies,
            wrote,
            took_ms: self.took.as_millis().try_into().unwrap_or(u32::MAX),
            busy_us: self.busy.as_micros().try_into().unwrap_or(u64::MAX),
            start_ms: self.claim.age.ms_at(self.started_at),
            gpu: self.gpu,
            is_stolen: self.claim.is_stolen,
        };
        News::Fact(Fact::Task {
            task: self.claim.task,
            round: self.claim.round,
            completion: Some(completion),
        })
    }
}

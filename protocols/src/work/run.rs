//! One task on its way through this node.

use std::collections::BTreeMap;

use super::queue::Claim;
use crate::job::{Output, StageKind, Task};
use crate::message::{Cached, Completion, Fact, News, Setback};
use crate::worker::{Death, Device, Work};
use crate::{ChunkId, Digest, NodeId, Time};

/// One death may be bad luck; a second at the same place is not.
const DEATHS_TO_BLAME: u8 = 2;
const MAX_WRITES_LISTED: usize = 1024;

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
    Running {
        device: Device,
        since: Time,
        record: Option<u32>,
    },
    /// The worker has moved on, while the last writes reach their nodes.
    Storing {
        output: Output,
        device: Device,
    },
}

/// The chunks that one attempt has written.
#[derive(Default)]
pub(super) struct Writes {
    pub unanswered: usize,
    pub fewest_copies: Option<u8>,
    pub failure: Option<String>,
    ids: Vec<ChunkId>,
}

pub(super) struct Run {
    pub claim: Claim,
    pub phase: Phase,
    pub cache_key: Option<Digest>,
    pub writes: Writes,
    pub cpu_only: bool,
    pub poisoned: BTreeMap<u32, String>,
    deaths: BTreeMap<Option<u32>, u8>,
}

impl Writes {
    pub fn add(&mut self, id: ChunkId) {
        self.unanswered += 1;
        if self.ids.len() < MAX_WRITES_LISTED {
            self.ids.push(id);
        }
    }

    pub fn beside(&self, output: &Output) -> Vec<ChunkId> {
        let others = self.ids.iter().filter(|&&id| !matches!(output, Output::Chunk(chunk) if chunk.id == id));
        others.copied().collect()
    }
}

impl Run {
    pub fn new(claim: Claim) -> Self {
        let (poisoned, deaths) = Default::default();
        Self {
            claim,
            phase: Phase::LookingUp,
            cache_key: None,
            writes: Writes::default(),
            cpu_only: false,
            poisoned,
            deaths,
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
        if matches!(self.claim.work, Work::Map(_)) && !self.cpu_only {
            StageKind::Map
        } else {
            StageKind::Merge
        }
    }

    pub fn device(&self) -> Option<Device> {
        if let Phase::Running { device, .. } = self.phase { Some(device) } else { None }
    }

    pub fn completed(
        &self,
        output: Output,
        by: Option<(NodeId, Device)>,
        copies: u8,
        wrote: Vec<ChunkId>,
    ) -> News {
        let completion = Completion {
            output,
            computed_by: by.map(|(node, _)| node),
            on_gpu: by.is_some_and(|(_, device)| device != Device::Cpu),
            records: self.task().map_or(0, |task| task.records),
            copies,
            wrote,
        };
        News::Fact(Fact::Task {
            task: self.claim.task,
            round: self.claim.round,
            completion: Some(completion),
        })
    }

    /// Counts a CPU worker's death. The task is to run here again, unless this returns why not.
    pub fn blame(&mut self, record: Option<u32>, death: Death) -> Result<(), Setback> {
        let deaths = self.deaths.entry(record).or_default();
        *deaths += 1;
        match record {
            _ if *deaths < DEATHS_TO_BLAME => Ok(()),
            // A bigger node gets its chance at a record that uses up this one's memory.
            Some(record) if *deaths == DEATHS_TO_BLAME && (self.claim.elected || !death.from_outside) => {
                self.poisoned.insert(record, death.cause);
                Ok(())
            }
            _ => Err(Setback::Node(format!("its worker keeps dying ({})", death.cause))),
        }
    }
}

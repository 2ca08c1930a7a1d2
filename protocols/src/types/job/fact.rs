//! The entries of a job's ledger.

use serde::{Deserialize, Serialize};

use super::{Addition, Bar, BarKind, Output, StageKind, Track};
use crate::codec::Format;
use crate::worker::{Device, DeviceKind};
use crate::{Blob, ChunkId, JobId, NodeId, StageId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    pub stage: StageId,
    pub index: u32,
}

/// The order of the fields is the rule between rivals.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Completion {
    pub output: Output,
    /// Nobody, if the output came from the cache.
    pub computed_by: Option<NodeId>,
    pub device: DeviceKind,
    pub records: u32,
    /// Those of its records that it gave up.
    pub failed: u32,
    /// The fewest that any chunk it wrote was given.
    pub copies: u8,
    /// The other chunks it wrote, or the first thousand, to find whom to rerun when one is lost.
    pub wrote: Vec<ChunkId>,
    pub took_ms: u32,
    /// Less than it took if it shared a GPU.
    pub busy_us: u64,
    /// The job's age when it started.
    pub start_ms: u64,
    /// Which of the node's GPUs it had, if its device is one.
    pub gpu: u16,
    pub is_stolen: bool,
}

impl Completion {
    pub(crate) fn bar(&self, stage: StageKind) -> Option<(Track, Bar)> {
        let kind = match stage {
            StageKind::Plan => BarKind::Plan,
            StageKind::Map if self.is_stolen => BarKind::Stolen,
            StageKind::Map => BarKind::Map,
            StageKind::Merge => BarKind::Merge,
        };
        let device = if self.device == DeviceKind::Gpu { Device::Gpu(self.gpu) } else { Device::Cpu };
        let end_ms = self.start_ms.saturating_add(self.took_ms.into());
        Some(((self.computed_by?, device), Bar { kind, start_ms: self.start_ms, end_ms, tasks: 1 }))
    }
}

/// The output of an attempt that is under way, or that left some records to try again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Draft {
    pub output: Blob,
    /// As in [`Completion::wrote`].
    pub wrote: Vec<ChunkId>,
    pub by: NodeId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Task {
        task: TaskId,
        round: u32,
        completion: Option<Completion>,
    },
    /// A line of the job's log.
    Note(String),
    /// The greatest serial is the task's draft. `None` says that the last one was lost.
    Draft {
        task: TaskId,
        serial: u32,
        draft: Option<Draft>,
    },
    /// The stage ends here. The job goes on with the outputs and drafts that it has, and then fails for this cause.
    Stop(Stop),
    /// Tasks of the open stage.
    Added(Addition),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stop {
    pub stage: StageId,
    pub cause: String,
}

impl Format for (JobId, Fact) {
    const NAME: &'static str = "a ledger entry";
}

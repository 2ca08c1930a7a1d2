//! What is known of a job's progress and end.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Finish, Heading, Tail, Timeline};
use crate::NodeId;
use crate::worker::ByKind;

/// Every node keeps every outcome.
const MAX_STEPS: usize = 32;
const MAX_TITLE_BYTES: usize = 100;
/// Why a job has not started.
pub const QUEUED: &str = "it waits in the queue behind earlier jobs; one with a higher --priority goes first";
pub const IDLE: &str = "it is open, and its client has given it no more tasks";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobState {
    Waiting,
    Running,
    Done,
    Failed,
    Cancelled,
}

/// Map and merge tasks of the stages planned so far. `done` includes `cached`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct TaskCounts {
    pub total: u64,
    pub done: u64,
    pub cached: u64,
    pub failed: u64,
}

/// The map and merge tasks that one kind of device has computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceWork {
    pub tasks: u64,
    pub records: u64,
    /// Summed over CPU slots, or over GPUs.
    pub busy_us: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Progress {
    pub tasks: TaskCounts,
    pub records_total: u64,
    pub records_done: u64,
    pub records_cached: u64,
    /// Those that their tasks have given up. The result may list more.
    pub records_failed: u64,
    /// The titles of the stages so far, and how far the job is, if its stages have headings.
    pub steps: Vec<String>,
    pub percent: Option<u8>,
    /// How many tasks each node computed.
    pub nodes: BTreeMap<NodeId, u64>,
    pub devices: ByKind<DeviceWork>,
    /// The nodes that computed merges.
    pub merges: Vec<NodeId>,
    /// The fewest copies that a chunk of the last stage had when it was written.
    pub copies: u8,
    /// It has tasks, and nothing keeps nodes from running them.
    pub is_running: bool,
    /// Why the job is not moving, if it is not. A running job may be waiting for slow tasks.
    pub waiting_for: Option<String>,
    pub notes: Vec<String>,
    pub stderr: Tail,
    /// Since the first of its surviving coordinators heard of the job, or since its turn came.
    pub elapsed_ms: u64,
    pub timeline: Timeline,
}

impl Progress {
    pub(crate) fn add_step(
        &mut self,
        Heading { title, percents: [from, to] }: &Heading,
        done: u64,
        tasks: u32,
    ) {
        let title = &title[..title.floor_char_boundary(MAX_TITLE_BYTES)];
        if self.steps.len() < MAX_STEPS && self.steps.last().is_none_or(|last| last != title) {
            self.steps.push(title.into());
        }
        let gained = u64::from(to.saturating_sub(*from)) * done.min(tasks.into()) / u64::from(tasks.max(1));
        self.percent = self.percent.max(Some((from + gained as u8).min(100)));
    }
}

/// What a worker is busy with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RunningRecord {
    pub node: NodeId,
    pub task: u32,
    /// The record's key, if the workload has said it.
    pub key: Option<String>,
    pub elapsed_ms: u64,
}

/// Of two rival endings the later variant wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    Failed(String),
    Done,
    Cancelled,
}

/// How a job ended. Every node keeps it, and the ledger is then dropped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub finish: Option<Finish>,
    pub progress: Progress,
}

impl Outcome {
    /// Commutative, associative and idempotent. A result outlives a cancellation that races it, and a whole one
    /// beats that of a failure.
    pub fn join(self, other: Self) -> Self {
        let ranked = |finish: Option<Finish>, progress| {
            (finish.as_ref().map(|finish| finish.failure.is_none()), finish, progress)
        };
        let (_, finish, progress) =
            ranked(self.finish, self.progress).max(ranked(other.finish, other.progress));
        Self { ending: self.ending.max(other.ending), finish, progress }
    }

    pub fn state(&self) -> JobState {
        match self.ending {
            Ending::Failed(_) => JobState::Failed,
            Ending::Done => JobState::Done,
            Ending::Cancelled => JobState::Cancelled,
        }
    }
}

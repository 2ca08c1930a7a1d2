//! What a daemon and its `mesh-worker` children say to each other.
//!
//! Each message is framed by its length, as four little-endian bytes. A worker greets, then serves runs:
//! one at a time on a CPU, several at once on a GPU.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::{self, CodecError, Format};
use crate::job::{Computation, Output, Table, Task};
use crate::message::Condemned;
use crate::{Blob, Chunk, ChunkId, DataError, JobId, NodeId, RunId};

/// A run may have this many writes unanswered.
pub const WRITE_WINDOW: usize = 4;
/// The one part of the data folder that tasks may use. Each worker has a folder there, named by its process id.
pub const WORK_FOLDER: &str = "work";
/// Marks each warning that says how users' programs are confined. Such a node works all the same.
pub const SANDBOX_NOTE: &str = "sandbox: ";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Device {
    Cpu,
    /// By CUDA ordinal.
    Gpu(u16),
}

/// A task that holds GPUs of its own counts as a GPU's, though a CPU's worker runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DeviceKind {
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ByKind<T> {
    pub cpu: T,
    pub gpu: T,
}

/// A workload that a worker can run on its device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capability {
    pub workload: String,
    /// It runs jobs of earlier versions too, so that an upgrade strands none.
    pub version: u32,
    /// The versions of the libraries that results depend on. Task keys include it.
    pub libraries: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// On a GPU, only the workloads that passed their self-test there.
    pub capabilities: Vec<Capability>,
    /// The names of the machine's GPUs, by ordinal.
    pub gpus: Vec<String>,
    /// What the operator should hear, such as a failed self-test.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub computation: Computation,
    pub work: Work,
    pub condemned: Condemned,
    pub attempt: Attempt,
}

/// What a run is given beside its task. None of it may change what a sound program computes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub job: JobId,
    pub node: NodeId,
    pub cores: u16,
    /// The limit on the worker and its programs together.
    pub memory_bytes: Option<u64>,
    /// The ordinals of the GPUs that it has to itself.
    pub gpus: Vec<u16>,
    /// The output of the last attempt, if its [`AttemptReport`] was not final; or its last checkpoint.
    pub earlier: Option<Blob>,
    /// Why the job was stopped, if it was. The result is then made of only some tasks' outputs and drafts.
    pub stop: Option<String>,
}

/// How the records of one attempt fared under a user's program, which may fail on one node and pass on another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptReport {
    pub passed: u32,
    /// Those of `passed` that had failed before.
    pub mended: u32,
    /// Those that failed, and have tries left.
    pub failing: u32,
    /// Those that have used up their tries, in this attempt or before.
    pub given_up: u32,
    /// Otherwise the output is no result yet, and goes to another attempt as [`Attempt::earlier`].
    pub is_final: bool,
    /// The job is not to be stopped because its first records all fail.
    pub keeps_going: bool,
    /// Of one record that failed.
    pub error: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    Plan { state: Bytes, outputs: Table },
    Map(Task),
    Merge(Task),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToWorker {
    Start(Box<Order>),
    /// Answers [`FromWorker::Read`].
    Chunk(Bytes),
    /// Answers [`FromWorker::Write`] and [`FromWorker::Keep`].
    Written,
    /// Answers either; the run is to fail with this error.
    Refused(TaskError),
    /// The job has ended, so what was kept for it can go. It belongs to no run.
    Release(JobId),
    /// The job is stopped. The run has a moment to give a draft of what it has finished.
    WrapUp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromWorker {
    Read(ChunkId),
    Write(Chunk),
    /// The run is about to touch this record, so a failure can be blamed on it. `None` lifts the blame.
    AtRecord(Option<u32>),
    /// A line for the job's log.
    Note(String),
    Finished(Result<Output, TaskError>),
    /// Lines that a user's program wrote to standard error.
    Said(Vec<String>),
    /// What the run's programs have resident. It counts as progress, since the worker then times them itself.
    Memory(u64),
    /// Comes before `Finished`.
    Tried(AttemptReport),
    /// The processor time that feeding a GPU took. Comes before `Finished`.
    HostTime(Duration),
    /// As `Write`, for a chunk that an earlier task has written.
    Keep(ChunkId),
    /// A draft of the output, from which another attempt could go on.
    Checkpoint(Blob),
    /// The key of a record that is taking a while, and how long so far. It is repeated twice a second.
    SlowRecord(String, Duration),
}

/// Why a task gave no output, by whose fault it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum TaskError {
    /// It would fail the same way anywhere, so the job fails.
    #[error("{0}")]
    Job(String),
    /// The task is tried on another node.
    #[error("{0}")]
    Node(String),
    /// The GPU is set aside for a while, and the task goes to a CPU.
    #[error("{0}")]
    Gpu(String),
    /// The chunk is computed again if it can be, and awaited if not.
    #[error("no reachable node holds chunk {0}")]
    Missing(ChunkId),
    /// The task runs again with the node to itself.
    #[error("the system killed it for lack of memory, even with the node to itself: give the node more")]
    OutOfMemory,
}

impl From<DataError> for TaskError {
    fn from(error: DataError) -> Self {
        match error {
            DataError::Missing(id) => Self::Missing(id),
            DataError::Unavailable(cause) => Self::Node(cause),
            DataError::Invalid(cause) => Self::Job(cause),
        }
    }
}

impl From<CodecError> for TaskError {
    fn from(error: CodecError) -> Self {
        DataError::from(error).into()
    }
}

impl TaskError {
    pub fn gpu(error: impl std::fmt::Display) -> Self {
        Self::Gpu(error.to_string())
    }
}

impl Format for Greeting {
    const NAME: &'static str = "mesh-worker's greeting";
}

impl Format for (RunId, ToWorker) {
    const NAME: &'static str = "a message to mesh-worker";
}

impl Format for (RunId, FromWorker) {
    const NAME: &'static str = "a message from mesh-worker";
}

/// A message with its length before it.
pub fn frame<T: Format>(message: &T) -> Vec<u8> {
    codec::frame_as(T::VERSION, message)
}

/// The length that a frame's header gives, unless it is over the limit.
pub fn frame_len(header: [u8; 4]) -> Option<usize> {
    Some(u32::from_le_bytes(header) as usize).filter(|&len| len <= codec::MAX_ENCODED_BYTES)
}

impl std::fmt::Display for Device {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cpu => formatter.write_str("CPU"),
            Self::Gpu(ordinal) => write!(formatter, "GPU {ordinal}"),
        }
    }
}

impl DeviceKind {
    pub fn other(self) -> Self {
        if self == Self::Cpu { Self::Gpu } else { Self::Cpu }
    }
}

impl<T> Index<DeviceKind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: DeviceKind) -> &T {
        if kind == DeviceKind::Cpu { &self.cpu } else { &self.gpu }
    }
}

impl<T> IndexMut<DeviceKind> for ByKind<T> {
    fn index_mut(&mut self, kind: DeviceKind) -> &mut T {
        if kind == DeviceKind::Cpu { &mut self.cpu } else { &mut self.gpu }
    }
}

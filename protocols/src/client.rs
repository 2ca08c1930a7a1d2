//! What a client asks of its node, and gets back.

use std::time::Duration;

use crate::job::{JobSpec, JobState, Progress, Verdict};
use crate::membership::{Member, MemberState, Profile};
use crate::pack::PackInfo;
use crate::{Chunk, ChunkId, JobId};

#[derive(Clone, Debug)]
pub enum Request {
    /// Answered `Done` if enough nodes hold the chunk, and refused as `NotFound` if it has to be put.
    /// With `verify` the copies are read, not just looked up.
    Holds {
        id: ChunkId,
        replicas: u8,
        verify: bool,
    },
    Put {
        chunk: Chunk,
        replicas: u8,
    },
    Get(ChunkId),
    /// Pins a pack under a name, or under its id if it has none.
    Name {
        name: Option<String>,
        pack: PackInfo,
        replicas: u8,
    },
    /// Drops a name, or the pin of an unnamed pack.
    Remove(String),
    Submit(JobSpec),
    Cancel(JobId),
    /// Answered when the job ends, or after `wait`.
    Status {
        job: JobId,
        wait: Duration,
    },
    Nodes,
    Names,
    Jobs,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Chunk(Chunk),
    Submitted(JobId),
    Status(Box<JobView>),
    /// This node comes first.
    Nodes(Vec<NodeView>),
    Names(Vec<NameView>),
    /// Jobs that have not ended come without their progress.
    Jobs(Vec<JobView>),
}

/// The text is one line that names the cause and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    /// The same request may succeed later.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Clone, Debug)]
pub struct NodeView {
    pub member: Member,
    pub state: MemberState,
    pub profile: Option<Profile>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameView {
    pub name: Option<String>,
    pub pack: PackInfo,
}

#[derive(Clone, Debug)]
pub struct JobView {
    pub id: JobId,
    pub spec: JobSpec,
    pub course: Course,
}

#[derive(Clone, Debug)]
pub enum Course {
    Underway(Progress),
    Ended(Verdict),
}

impl Course {
    pub fn progress(&self) -> &Progress {
        match self {
            Self::Underway(progress) | Self::Ended(Verdict { progress, .. }) => progress,
        }
    }

    pub fn state(&self) -> JobState {
        match self {
            Self::Ended(verdict) => verdict.state(),
            Self::Underway(Progress { is_running: true, .. }) => JobState::Running,
            Self::Underway(_) => JobState::Waiting,
        }
    }
}

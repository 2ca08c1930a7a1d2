//! What a client asks of its node, and gets back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::member::{AdminState, Member, MemberState};
use super::profile::Profile;
use crate::job::{
    Addition, Cursor, JobSpec, JobState, Labels, Outcome, Progress, RunningRecord, Selector, TaskOutput,
};
use crate::message::{Checkup, Nack};
use crate::pack::PackInfo;
use crate::{Chunk, ChunkId, Digest, JobId, NodeId, PackId, Secret, UploadId};

#[derive(Clone, Debug)]
pub enum Request {
    /// An upload pins each chunk that is put or kept within it, until it is closed or lapses.
    OpenUpload,
    /// Refused if the upload has lapsed.
    Within(UploadId, Box<Request>),
    CloseUpload(UploadId),
    /// The chunk that is put or kept stays until the job ends. It is for an open job's tasks.
    For(JobId, Box<Request>),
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
    /// Has every copy of the chunk read and hashed.
    Copies {
        id: ChunkId,
        replicas: u8,
    },
    /// Pins a pack under a name, or under its id if it has none.
    Name {
        name: Option<String>,
        pack: PackInfo,
        replicas: u8,
    },
    /// Drops a name, the pin of an unnamed pack, or a job that has ended.
    Remove(String),
    /// With an id of the client's, it may be repeated through any node.
    Submit(Box<JobSpec>, Labels, Option<JobId>),
    /// Answered once the job's coordinators have synced the tasks. It renews the job's lease.
    Append(JobId, Addition),
    /// Answered once there is an output that the cursor has not passed, or after a second at most.
    Outputs {
        job: JobId,
        cursor: Cursor,
        wait: Duration,
    },
    Cancel(JobId),
    /// Cancels those that have not ended, without asking how far each is.
    CancelQueued(Vec<JobId>),
    /// Answered when the job ends, or after `wait`.
    Status {
        job: JobId,
        wait: Duration,
    },
    /// Drains a member, resumes it, has it leave, or removes it and gives up its copies.
    SetAdminState(NodeId, AdminState),
    /// Replaces the mesh's secret with one that has this key. Unless forced, every member must be up.
    Rekey {
        key: [u8; 32],
        forced: bool,
    },
    /// Gives them in their turns, if they are of a concurrency group.
    Labelled(Selector),
    AddLabels(JobId, Labels),
    AddToken {
        name: String,
        hash: Digest,
    },
    /// Gives the name of the token that has the hash, or is refused as `NotFound`.
    CheckToken(Digest),
    Revoke(String),
    Tokens,
    Nodes,
    Names,
    Jobs(JobFilter),
    JobCounts,
    Pins,
    /// Asks each member that is up.
    Checkup,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    Opened(UploadId),
    Chunk(Chunk),
    Copies(CopiesView),
    Submitted(JobId),
    Status(Box<JobView>),
    /// `None` once the job has ended. Its result then has them.
    Outputs(Option<Vec<TaskOutput>>),
    /// This node comes first.
    Nodes(Vec<NodeView>),
    Names(Vec<NameView>),
    /// Jobs that have not ended come without their progress.
    Jobs(Vec<JobView>),
    /// Jobs that have not ended count as waiting.
    JobCounts(BTreeMap<JobState, u64>),
    /// Every pack that a name or a job pins, with the most replicas that any of them asks.
    Pins(BTreeMap<PackId, u8>),
    Rekeyed(RekeyView),
    /// Their names.
    Tokens(BTreeSet<String>),
    /// Of the members that answered.
    Checkups(BTreeMap<NodeId, Checkup>),
}

/// Picks jobs for a listing. The default picks all.
#[derive(Clone, Debug, Default)]
pub struct JobFilter {
    /// Any, if there are none. Only its leader can tell a running job from a waiting one, so either may pick both.
    pub states: Vec<JobState>,
    pub workload: Option<String>,
    /// A part of the title.
    pub title: Option<String>,
    pub result: Option<PackId>,
    /// Jobs that may have started go first, then other unfinished ones, and among each the newest.
    pub limit: Option<usize>,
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
    pub admin_state: AdminState,
    pub profile: Option<Profile>,
}

#[derive(Clone, Debug)]
pub struct CopiesView {
    /// The replicas asked, or the number of storing members if that is less.
    pub wanted: u8,
    pub sound: Vec<NodeId>,
    /// The nodes with a bad copy, and those that should have one but did not answer.
    pub faults: Vec<(NodeId, Nack)>,
}

#[derive(Clone, Debug)]
pub struct RekeyView {
    pub secret: Secret,
    /// The members that may still have the old one.
    pub missed: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameView {
    pub name: Option<String>,
    pub pack: PackInfo,
    pub replicas: u8,
}

#[derive(Clone, Debug)]
pub struct JobView {
    pub id: JobId,
    pub spec: JobSpec,
    pub phase: JobPhase,
    /// It waits for its turn in its concurrency group.
    pub is_queued: bool,
    /// In a listing: its progress is worth asking for. Of many unfinished jobs, few are.
    pub may_have_started: bool,
    pub labels: Labels,
    /// It is cancelled, and what it had finished is being merged into a result.
    pub is_salvaging: bool,
    /// How many of its map tasks the nodes that are up could run at once. A listing has none.
    pub slots: u64,
    /// The mesh starts machines for tasks that wait. A listing does not say.
    pub may_grow: bool,
    /// The longest first.
    pub running: Vec<RunningRecord>,
}

#[derive(Clone, Debug)]
pub enum JobPhase {
    Active(Progress),
    Ended(Outcome),
}

impl JobPhase {
    pub fn progress(&self) -> &Progress {
        match self {
            Self::Active(progress) | Self::Ended(Outcome { progress, .. }) => progress,
        }
    }

    pub fn state(&self) -> JobState {
        match self {
            Self::Ended(outcome) => outcome.state(),
            Self::Active(Progress { is_running: true, .. }) => JobState::Running,
            Self::Active(_) => JobState::Waiting,
        }
    }
}

impl Refusal {
    pub fn stopping() -> Self {
        Self::Unavailable("the node is stopping: ask another, or start it again".into())
    }
}

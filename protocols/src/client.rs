//! What a client asks of its node, and gets back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::job::{JobSpec, JobState, Progress, Sequel, Verdict};
use crate::membership::{Member, MemberState, Profile, Standing};
use crate::message::{Checkup, Miss};
use crate::pack::PackInfo;
use crate::{Chunk, ChunkId, Digest, JobId, NodeId, PackId, Secret, UploadId};

#[derive(Clone, Debug)]
pub enum Request {
    /// While an upload is open, no chunk that was put or kept within it is collected.
    OpenUpload,
    /// Refused if the upload has lapsed.
    Within(UploadId, Box<Request>),
    CloseUpload(UploadId),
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
    Submit(Box<JobSpec>),
    Cancel(JobId),
    /// Answered when the job ends, or after `wait`.
    Status {
        job: JobId,
        wait: Duration,
    },
    /// Drains a member, resumes it, has it leave, or removes it and gives up its copies.
    Stand(NodeId, Standing),
    /// Replaces the mesh's secret with one that has this key. Unless forced, every member must be up.
    Rekey {
        key: [u8; 32],
        forced: bool,
    },
    /// The jobs whose dockets have this key, or all that have one; by key and then by turn.
    Docketed(Option<String>),
    /// The ended jobs that this node is to report.
    Unreported,
    AddSequel(JobId, Sequel),
    Grant {
        name: String,
        hash: Digest,
    },
    /// Gives the name of the grant that has the hash, or is refused as `NotFound`.
    CheckGrant(Digest),
    Revoke(String),
    Grants,
    Nodes,
    Names,
    Jobs,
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
    /// This node comes first.
    Nodes(Vec<NodeView>),
    Names(Vec<NameView>),
    /// Jobs that have not ended come without their progress.
    Jobs(Vec<JobView>),
    /// Every pack that a name or a job pins, with the most replicas that any of them asks.
    Pins(BTreeMap<PackId, u8>),
    Rekeyed(RekeyView),
    /// Their names.
    Grants(BTreeSet<String>),
    /// Of the members that answered.
    Checkups(BTreeMap<NodeId, Checkup>),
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
    pub standing: Standing,
    pub profile: Option<Profile>,
}

#[derive(Clone, Debug)]
pub struct CopiesView {
    /// The replicas asked, or the number of storing members if that is less.
    pub wanted: u8,
    pub sound: Vec<NodeId>,
    /// The nodes with a bad copy, and those that should have one but did not answer.
    pub faults: Vec<(NodeId, Miss)>,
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
    pub course: Course,
    /// It waits for its docket's turn.
    pub is_queued: bool,
    pub sequels: BTreeSet<Sequel>,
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

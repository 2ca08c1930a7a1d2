//! What nodes say to each other. Any message may be lost, repeated or overtaken.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::codec::{self, CodecError, Format};
use super::version::Versions;
use crate::job::{
    Addition, Cursor, Draft, Fact, Progress, RunningRecord, Stage, Stop, Task, TaskId, TaskOutput,
};
use crate::types::item::Item;
use crate::types::member::Introduction;
use crate::types::profile::{Profile, ProfileVersion};
use crate::worker::AttemptReport;
use crate::{Blob, Chunk, ChunkId, Digest, JobId, NodeId, Secret, StageId, UploadId};

const MAX_LISTED_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// A packet of the SWIM protocol.
    Swim(Bytes),
    Hello(Introduction),
    Welcome(Introduction),
    /// Answers a `Welcome` whose list lacks something.
    Members(Introduction),
    /// Answers an envelope of a version that is not among these. Its place and its form never change.
    Incompatible(Versions),
    Profiles {
        profiles: Vec<Profile>,
        /// The receiver is to send those that it has newer, and to ask for those that it has older.
        known: Vec<(NodeId, ProfileVersion)>,
    },
    Catalog(CatalogMessage),
    Ask {
        id: u64,
        question: Question,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
    /// Puts a task's output in the result cache, until the job is removed.
    Remember {
        job: JobId,
        key: Digest,
        cached: Cached,
    },
    /// From an upload's node, with the names and jobs that were written within it.
    UploadClosed {
        upload: UploadId,
        items: Vec<Item>,
    },
    /// From a job's leader.
    Assign(Box<Assignment>),
    Steal {
        job: JobId,
        thief: Box<Profile>,
    },
    /// Answers `Steal`.
    StolenWork {
        job: JobId,
        work: Option<Box<Assignment>>,
    },
    /// To a job's leader, from each node that holds tasks of it.
    Report(Report),
    /// Answers `Report`, and says which of the tasks held are done.
    Receipt {
        job: JobId,
        up_to: Mark,
        done: Vec<(StageId, RoaringBitmap)>,
        /// The node is to start only the tasks that it is elected for.
        pauses: bool,
        /// How long routine news is to wait for the next report.
        rest_ms: u16,
    },
    /// Between a job's coordinators.
    Append(Append),
    Appended {
        job: JobId,
        up_to: Mark,
    },
}

/// What one stream carries: the messages that had queued for a peer.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub version: u8,
    pub messages: Vec<Message>,
}

/// Every release reads a refusal in this version, so that both sides can name both versions.
const REFUSAL_VERSION: u8 = 1;

impl Envelope {
    /// With its length before it, which `decode` does not take.
    pub fn frame(&self) -> Vec<u8> {
        match self.messages.iter().find(|message| matches!(message, Message::Incompatible(_))) {
            Some(refusal) => codec::frame_as(REFUSAL_VERSION, &vec![refusal]),
            None => codec::frame_as(self.version, &self.messages),
        }
    }

    pub fn decode(bytes: &[u8], known: Versions) -> Result<Self, CodecError> {
        let decode = |versions| {
            let (version, messages) = codec::decode_within("a peer's message", versions, bytes)?;
            Ok(Self { version, messages })
        };
        let refusal = decode(REFUSAL_VERSION..=REFUSAL_VERSION).ok();
        let refusal = refusal.filter(|envelope| matches!(envelope.messages[..], [Message::Incompatible(_)]));
        refusal.map_or_else(|| decode(known.oldest..=known.newest), Ok)
    }
}

impl Message {
    pub fn encoded_len(&self) -> usize {
        codec::encoded_len(self)
    }

    /// Bulk messages queue apart from the others, so that they never hold up a probe.
    pub fn is_bulk(&self) -> bool {
        matches!(
            self,
            Self::Ask { question: Question::Put { .. } | Question::Probe(_), .. }
                | Self::Answer { answer: Answer::Chunk(_), .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CatalogMessage {
    News(Item),
    /// Of the whole catalog. Answered by `Buckets` if the receiver's differs.
    Checksum(u64),
    Buckets(Vec<u64>),
    /// The sender's items of some buckets that differ, and which buckets it wants in return.
    Items {
        items: Vec<Item>,
        wanted: Vec<u8>,
    },
    /// Tombstones that every member has had, and that the sender has erased.
    Forget(Vec<Item>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Get(ChunkId),
    /// As `Get`, but a node that has just sent the chunk to several may name one of those instead.
    Share {
        id: ChunkId,
        /// The receiver was so named, and may still be fetching it.
        is_referred: bool,
    },
    /// Is there a synced replica of the chunk?
    Holds(ChunkId),
    /// As `Holds`, but the replica is read and hashed.
    Verify(ChunkId),
    /// As `Holds`, or `Verify` if it `reads`, from a node that will count on the copy. Its grace period starts again.
    Keep {
        id: ChunkId,
        reads: bool,
        keeping: Keeping,
    },
    /// Sync a replica of the chunk.
    Put {
        chunk: Chunk,
        keeping: Keeping,
    },
    /// Sync the item.
    Publish(Box<Item>),
    Progress(JobId),
    Cached(Digest),
    /// Sync the catalog, and describe it.
    Barrier,
    /// Sync the mesh's new secret, and change to it shortly.
    Rekey(Secret),
    /// Describe your health. It gives the caller's time of day.
    Checkup {
        unix_ms: u64,
    },
    /// Say yes. The caller times its link by it.
    Probe(Bytes),
    /// Sync the tasks in the job's ledger.
    Add(JobId, Addition),
    /// Give outputs that the cursor has not passed. If there are none, wait this long for one.
    Outputs {
        job: JobId,
        cursor: Cursor,
        wait_ms: u16,
    },
}

/// What needs a replica that no name or job's record may pin yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pinner {
    Job(JobId),
    Upload(NodeId, UploadId),
    /// Its repairs, and its clients outside of uploads.
    Node(NodeId),
}

/// Why a replica is to be kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keeping {
    pub pinners: Vec<Pinner>,
    pub cache: CacheUse,
}

impl From<Pinner> for Keeping {
    fn from(pinner: Pinner) -> Self {
        Self { pinners: vec![pinner], cache: CacheUse::None }
    }
}

impl Keeping {
    pub(crate) fn cached_by(job: JobId) -> Self {
        Self { cache: CacheUse::By(job), ..Pinner::Job(job).into() }
    }
}

/// Whether the result cache names a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CacheUse {
    #[default]
    None,
    /// It was cached in a data folder of format 1, which does not say by which job.
    Unowned,
    /// The last job that wrote or reused it.
    By(JobId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Chunk(Chunk),
    Referred(NodeId),
    Kept,
    Progress(Box<Progress>, Vec<RunningRecord>),
    Cached(Cached),
    Barrier(BarrierAck),
    No(Nack),
    /// Ask again shortly.
    Busy,
    Checkup(Box<Checkup>),
    Outputs(Vec<TaskOutput>),
}

/// Why a node did not say yes, worded to follow its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Nack {
    #[error("has no copy")]
    Lacks,
    #[error("has a damaged copy")]
    Damaged,
    #[error("has used up its --storage")]
    OverQuota,
    #[error("has a full disk")]
    DiskFull,
    #[error("cannot use its disk ({0})")]
    Disk(String),
    #[error("is leaving the mesh")]
    Leaving,
    #[error("gave a wrong answer")]
    Wrong,
    #[error("is unreachable")]
    Unreachable,
    #[error("did not answer in time")]
    Silent,
    /// Any other node would too.
    #[error("refuses: {0}")]
    Refuses(String),
}

impl Nack {
    pub fn is_answer(&self) -> bool {
        !matches!(self, Self::Unreachable | Self::Silent)
    }
}

impl Answer {
    /// Whether this is what `question` asks for. A chunk is believed only if it has the hash that was asked for.
    pub(crate) fn satisfies(&self, question: &Question) -> bool {
        match question {
            Question::Share { .. } if matches!(self, Self::Referred(_)) => true,
            Question::Get(id) | Question::Share { id, .. } => {
                matches!(self, Self::Chunk(chunk) if chunk.id() == *id)
            }
            Question::Progress(_) => matches!(self, Self::Progress(..)),
            Question::Outputs { .. } => matches!(self, Self::Outputs(_)),
            Question::Cached(_) => matches!(self, Self::Cached(_)),
            Question::Barrier => matches!(self, Self::Barrier(_)),
            Question::Checkup { .. } => matches!(self, Self::Checkup(_)),
            Question::Holds(_)
            | Question::Verify(_)
            | Question::Keep { .. }
            | Question::Put { .. }
            | Question::Publish(_)
            | Question::Probe(_)
            | Question::Add(..)
            | Question::Rekey(_) => *self == Self::Kept,
        }
    }
}

/// What a member knows that bears on collection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BarrierAck {
    /// A checksum of its catalog and its list of members.
    pub checksum: u64,
    pub open_uploads: BTreeSet<UploadId>,
}

/// What a member can say of its own health. It is for people, and decides nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkup {
    /// Over the caller's. It includes the time that the question took.
    pub clock_ahead_ms: i64,
    pub free_disk: u64,
    /// The members that it cannot reach.
    pub out_of_reach: Vec<NodeId>,
    pub file_server: Option<String>,
    /// What its workers and GPUs have complained of.
    pub warnings: Vec<String>,
}

/// An entry of the result cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cached {
    pub output: Blob,
    pub copies: u8,
    /// As in [`crate::job::Completion::wrote`].
    pub wrote: Vec<ChunkId>,
}

impl Format for Cached {
    const NAME: &'static str = "a cached result";
}

/// A place in a sender's numbered list. Numbering restarts with the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub boot: u32,
    pub count: u64,
}

/// Records that a task keeps failing at, by position, with the error to list for each.
pub type Condemned = BTreeMap<u32, String>;

/// What a task's next attempt must know of earlier work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Past {
    pub condemned: Condemned,
    /// As in [`Fact::Draft`], or 0.
    pub serial: u32,
    pub draft: Option<Draft>,
    /// The task reports it too, as its output must never be taken for part of a whole result.
    pub stop: Option<Stop>,
}

/// Tasks that the receiver is to hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub job: JobId,
    pub stage: Stage,
    /// Above zero once outputs of the stage have been lost.
    pub round: u32,
    pub tasks: RoaringBitmap,
    /// The receiver was elected for them, so they may not be stolen.
    pub elected: bool,
    /// Those of them that a dealing policy means for its GPUs.
    pub for_gpu: RoaringBitmap,
    /// Of the tasks that have one.
    pub pasts: BTreeMap<u32, Past>,
    /// What the tasks are, if the stage is open.
    pub listed: BTreeMap<u32, Task>,
    /// The job's, so that tasks are timed on one scale though no clocks are compared.
    pub age_ms: u64,
}

impl Assignment {
    /// Lists an open stage's tasks, and drops those that cannot be listed or that one message would not hold.
    pub(crate) fn list(&mut self, is_sent: bool, mut describe: impl FnMut(u32) -> Option<Task>) {
        if !self.stage.is_open() {
            return;
        }
        let mut bytes = 0;
        for (index, task) in self.tasks.iter().filter_map(|index| Some((index, describe(index)?))) {
            if is_sent && bytes >= MAX_LISTED_BYTES {
                break;
            }
            bytes += codec::encoded_len(&task);
            self.listed.insert(index, task);
        }
        self.tasks = self.listed.keys().collect();
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub job: JobId,
    /// Renews the sender's lease on these tasks, and ends it on all others.
    pub holding: Vec<(StageId, RoaringBitmap)>,
    /// One of them has shown no progress for some seconds.
    pub is_stalled: bool,
    pub running: Vec<RunningRecord>,
    /// Repeated until a receipt covers `up_to`.
    pub news: Vec<News>,
    pub up_to: Mark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Append {
    pub job: JobId,
    pub facts: Vec<Fact>,
    pub up_to: Mark,
    /// How long the job has been known to its coordinators.
    pub age_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    Fact(Fact),
    /// The sender has given the task up. `attempt` is random, so that a repeat counts once.
    TaskFailure {
        task: TaskId,
        attempt: u64,
        cause: TaskFailure,
    },
    /// Unless the report is final, the sender has given the task up, and its draft came before this.
    Tried {
        task: TaskId,
        attempt: u64,
        report: AttemptReport,
    },
    /// Lines for the job's [`crate::job::Tail`]. They are dropped if the leader lags.
    Said(Vec<String>),
    /// Why no node takes a task's output, which the sender keeps until one does.
    OutputWaits(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaskFailure {
    Job(String),
    Node(String),
    Missing(Vec<ChunkId>),
    /// It failed at one record, which may be the record's fault or the node's.
    Record {
        position: u32,
        error: String,
    },
}

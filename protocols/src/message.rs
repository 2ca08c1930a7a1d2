//! What nodes say to each other. Any message may be lost, repeated or overtaken.

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::catalog::{CatalogMessage, Item};
use crate::codec::Format;
use crate::job::{Progress, Stage};
pub use crate::keeper::ledger::{Completion, Fact, TaskId};
use crate::membership::{Introduction, Profile};
use crate::{Chunk, ChunkId, ChunkRef, Digest, JobId, StageId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// A packet of the SWIM protocol.
    Swim(Bytes),
    Hello(Introduction),
    Welcome(Introduction),
    Profiles {
        profiles: Vec<Profile>,
        wants_reply: bool,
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
    /// Puts a task's output in the result cache.
    Remember {
        key: Digest,
        cached: Cached,
    },
    /// From a job's lead.
    Assign(Assignment),
    Steal {
        job: JobId,
        thief: Box<Profile>,
    },
    /// Answers `Steal`.
    Grant {
        job: JobId,
        work: Option<Assignment>,
    },
    /// To a job's lead, from each node that holds tasks of it.
    Report(Report),
    /// Answers `Report`, and says which of the tasks held are done.
    Receipt {
        job: JobId,
        up_to: Mark,
        done: Vec<(StageId, RoaringBitmap)>,
    },
    /// Between a job's keepers.
    Append(Append),
    Appended {
        job: JobId,
        up_to: Mark,
    },
}

/// What one stream carries: the messages that had queued for a peer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope(pub Vec<Message>);

impl Format for Envelope {
    const NAME: &'static str = "a peer's message";
}

impl Message {
    pub fn encoded_len(&self) -> usize {
        crate::codec::encoded_len(self)
    }

    /// Bulk messages queue apart from the others, so that they never hold up a probe.
    pub fn is_bulk(&self) -> bool {
        matches!(
            self,
            Self::Ask { question: Question::Put(_), .. } | Self::Answer { answer: Answer::Chunk(_), .. }
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Get(ChunkId),
    /// Is there a synced replica of the chunk?
    Holds(ChunkId),
    /// As `Holds`, but the replica is read and hashed.
    Verify(ChunkId),
    /// Sync a replica of the chunk.
    Put(Chunk),
    /// Sync the item.
    Publish(Box<Item>),
    Progress(JobId),
    Cached(Digest),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Chunk(Chunk),
    Kept,
    Progress(Box<Progress>),
    Cached(Cached),
    /// With the reason, worded to follow the node's name.
    No(String),
    /// Ask again shortly.
    Busy,
}

impl Answer {
    /// Whether this is what `question` asks for. A chunk is believed only if it has the hash that was asked for.
    pub(crate) fn satisfies(&self, question: &Question) -> bool {
        match (question, self) {
            (Question::Get(id), Self::Chunk(chunk)) => chunk.id() == *id,
            (
                Question::Holds(_) | Question::Verify(_) | Question::Put(_) | Question::Publish(_),
                Self::Kept,
            )
            | (Question::Progress(_), Self::Progress(_))
            | (Question::Cached(_), Self::Cached(_)) => true,
            _ => false,
        }
    }
}

/// An entry of the result cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cached {
    pub output: ChunkRef,
    pub copies: u8,
    /// As in [`Completion::wrote`].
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub job: JobId,
    /// Renews the sender's lease on these tasks, and ends it on all others.
    pub holding: Vec<(StageId, RoaringBitmap)>,
    /// Repeated until a receipt covers `up_to`.
    pub news: Vec<News>,
    pub up_to: Mark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Append {
    pub job: JobId,
    pub facts: Vec<Fact>,
    pub up_to: Mark,
    /// How long the job has been known to its keepers.
    pub age_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    Fact(Fact),
    /// The sender has given the task up. `attempt` is random, so that a repeat counts once.
    Setback {
        task: TaskId,
        attempt: u64,
        cause: Setback,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Setback {
    Job(String),
    Node(String),
    Missing(Vec<ChunkId>),
}

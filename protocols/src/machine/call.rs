//! A quorum call, its result, and who waits for it.

use std::time::Duration;

use crate::message::{Answer, Nack, Question};
use crate::{ChunkId, JobId, NodeId, RequestId, RunId, StageId};

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub question: Question,
    pub candidates: Vec<NodeId>,
    /// The call ends as soon as this many say yes.
    pub wanted: usize,
    /// With this many, silent nodes are not waited for beyond their patience.
    pub enough: usize,
    /// How many more than are still wanted are asked at once.
    pub spare: usize,
    pub patience: Duration,
    pub time_limit: Duration,
}

impl Call {
    /// Asks all of the nodes at once.
    pub fn of_each(question: Question, candidates: Vec<NodeId>, time_limit: Duration) -> Self {
        Self {
            question,
            wanted: candidates.len(),
            candidates,
            enough: 0,
            spare: 0,
            patience: time_limit,
            time_limit,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub yes: Vec<(NodeId, Answer)>,
    /// The others that were asked, with their reasons.
    pub no: Vec<(NodeId, Nack)>,
    pub enough: usize,
}

impl Tally {
    pub fn succeeded(&self) -> bool {
        self.yes.len() >= self.enough.max(1)
    }

    pub fn agreed(&self) -> impl Iterator<Item = NodeId> {
        self.yes.iter().map(|(node, _)| *node)
    }

    pub fn into_answer(mut self) -> Option<Answer> {
        self.yes.pop().map(|(_, answer)| answer)
    }
}

/// Who is waiting for a fetch or a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Waiter {
    Client(RequestId),
    /// A run, before it starts.
    Preparing(RunId),
    /// A run's worker.
    Worker(RunId),
    /// With the serial number of the run's write.
    Write(RunId, u64),
    Link,
    Queue(JobId, StageId),
    /// With the serial number of the step being prepared.
    Leader(JobId, u64),
    Fetcher(ChunkId),
    Repair(RepairTask),
    Nobody,
}

/// Which part of repair waits for a fetch or a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RepairTask {
    Barrier(NodeId),
    Handover(NodeId),
    Walk,
    Search,
    Review(ChunkId),
    Scrub,
    Restore,
}

/// Where to send the answer to a question.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub node: NodeId,
    pub id: u64,
}

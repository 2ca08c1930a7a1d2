//! How a machine reaches another. `node/routes.rs` says which gets each, and in which service.

use std::sync::Arc;

use super::{Call, Caller, Tally, Waiter};
use crate::job::{JobSpec, TaskId};
use crate::message::{Answer, Message, News};
use crate::types::item::Item;
use crate::types::member::AdminState;
use crate::types::profile::{LinkSpeed, Profile};
use crate::{Chunk, ChunkId, JobId, NodeId, PackId, RunId, Secret};

#[derive(Clone, Debug)]
pub(crate) enum Signal {
    /// A message from this node to itself.
    Loopback(Message),
    Call(Waiter, Call),
    Returned(Waiter, Tally),

    /// The two nodes are to compare their lists of members.
    Greet(NodeId),
    /// The two nodes are to compare their profiles and catalogs.
    Met(NodeId),
    /// A node that was unreachable has sent something.
    Heard(NodeId),
    /// The node will not answer what it has been asked.
    Lost(NodeId),
    /// Other nodes' profiles that are news.
    Profiles(Vec<Arc<Profile>>),
    /// The node itself has just said that it has tasks to steal.
    Offered(Arc<Profile>),
    /// This node's, which the scheduler alone writes.
    OwnProfile(Arc<Profile>),
    StorageFigures(StorageFigures),
    /// Whether the scheduler has no task, and will take none.
    Drained(bool),
    /// The mesh's newest secret.
    Rekeyed(Secret),

    Fetch(Waiter, ChunkId),
    Fetched(Waiter, ChunkId, Option<Chunk>),
    /// Brings a run's inputs to this node's disk. Each is answered by `Prefetched`, with whether it was found.
    Prefetch(RunId, Vec<ChunkId>),
    Prefetched(RunId, ChunkId, bool),
    /// A chunk came from another node.
    Arrived(Chunk),
    /// A replica has been synced.
    Stored(ChunkId),
    /// A replica is rotten, gone or unreadable.
    Damaged(ChunkId),
    /// Sends the answer once the rows saved so far are on disk.
    AnswerOnceSynced(Caller, Answer),

    /// Adds an item to the catalog and sends it to `replicas` nodes, or to as many as answer.
    Announce {
        item: Item,
        replicas: u8,
    },
    /// As `Announce`, unless the member is in that state already.
    SetAdminState {
        node: NodeId,
        state: AdminState,
        replicas: u8,
    },
    AdminStateChanged(NodeId, AdminState),
    /// A name or a job has been removed.
    Unpinned,
    /// `fresh` is set when the news came straight from its source, not from catching up.
    JobChanged {
        job: JobId,
        fresh: bool,
    },
    /// The same, for the scheduler. A job that has ended comes with no spec.
    ActiveJob {
        job: JobId,
        spec: Option<Box<JobSpec>>,
        is_cancelled: bool,
        fresh: bool,
    },

    /// For the job's leader. If it names a task, this node is done with that task.
    News(JobId, News),
    /// This node will not run a task that it had claimed.
    HandedBack(JobId, TaskId),
}

/// Storage's part of the node's profile.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StorageFigures {
    pub stored_bytes: u64,
    pub free_bytes: u64,
    pub repair_waits_for: Option<String>,
    pub damaged_pack: Option<PackId>,
    pub link: LinkSpeed,
}

impl StorageFigures {
    pub fn write_to(self, profile: &mut Profile) {
        (profile.stored_bytes, profile.free_storage) = (self.stored_bytes, self.free_bytes);
        profile.repair_waits_for = self.repair_waits_for;
        (profile.damaged_pack, profile.link) = (self.damaged_pack, self.link);
    }
}

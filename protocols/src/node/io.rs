//! A node's whole contact with the world: what it starts from, the events it takes and the effects it asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::client::{Refusal, Reply, Request};
use crate::membership::Member;
use crate::message::Message;
use crate::worker::{Death, Device, FromWorker, Greeting, ToWorker};
use crate::{Chunk, ChunkId, ChunkRef, NodeId, RequestId, RunId};

/// Monotonic time since this node started. It is never sent to another node.
pub type Time = Duration;

/// How often the driver sends [`Event::Tick`], which serves every timer.
pub const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Settings {
    pub me: Member,
    pub slots: u16,
    /// The limit on chunks kept only because they were fetched.
    pub cache_bytes: u64,
    pub labels: BTreeMap<String, String>,
    /// Of every random choice. It must differ between nodes and between starts.
    pub seed: u64,
}

/// What the disk holds at the start.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub chunks: Vec<(ChunkRef, Role)>,
    /// The values of every table but [`RowTable::Results`].
    pub rows: Vec<(RowTable, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A copy that may be dropped at any time.
    Cached,
    /// A copy that the mesh counts on.
    Replica,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowTable {
    Members,
    Catalog,
    Ledgers,
    Results,
}

#[derive(Clone, Debug)]
pub enum Event {
    Tick,
    Gauges {
        free_disk: u64,
        free_memory: u64,
    },
    Request {
        id: RequestId,
        request: Request,
    },

    /// A connection was made to an address of a ticket.
    Introduced(NodeId),
    Received {
        from: NodeId,
        message: Message,
    },
    /// A connection to the node could not be made.
    Unreachable(NodeId),

    /// The bytes found under the id, whatever their hash, or why none were.
    ChunkRead {
        id: ChunkId,
        result: Result<Option<Chunk>, String>,
    },
    ChunkWritten {
        id: ChunkId,
        role: Role,
        result: Result<(), String>,
    },
    /// Answers every waiting [`RowOp::Sync`] whose token is not greater.
    RowsSynced {
        token: u64,
        result: Result<(), String>,
    },
    RowLoaded {
        token: u64,
        value: Option<Vec<u8>>,
    },

    /// The device has a worker, or has none if the greeting lists no capability.
    Greeted {
        device: Device,
        greeting: Greeting,
    },
    Worker {
        run: RunId,
        message: FromWorker,
    },
    WorkerDied {
        run: RunId,
        death: Death,
    },
}

#[derive(Clone, Debug)]
pub enum Effect {
    Reply {
        id: RequestId,
        result: Result<Reply, Refusal>,
    },
    /// Says how to reach a member.
    Route(Member),
    Send {
        to: NodeId,
        message: Message,
    },
    Disk(DiskOp),
    Rows(RowOp),
    Worker {
        device: Device,
        run: RunId,
        message: ToWorker,
    },
    /// Ends the run's worker. Its other runs get [`Event::WorkerDied`].
    Kill {
        device: Device,
        run: RunId,
    },
    /// A line for the operator.
    Log(String),
}

/// Operations on one chunk happen in the order given.
#[derive(Clone, Debug)]
pub enum DiskOp {
    Read {
        id: ChunkId,
        role: Role,
    },
    /// A replica is synced before [`Event::ChunkWritten`].
    Write {
        chunk: Chunk,
        role: Role,
    },
    Delete {
        id: ChunkId,
        role: Role,
    },
}

/// These happen in the order given, and a crash keeps a prefix of them that includes every answered `Sync`.
#[derive(Clone, Debug)]
pub enum RowOp {
    Save { table: RowTable, key: Vec<u8>, value: Vec<u8> },
    Erase { table: RowTable, prefix: Vec<u8> },
    Sync { token: u64 },
    Load { table: RowTable, key: Vec<u8>, token: u64 },
}

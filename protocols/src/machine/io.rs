//! A node's whole contact with the world: what it starts from, the events it takes and the effects it asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::client::{Refusal, Reply, Request};
use crate::connections::{MAX_CONNECTIONS, USUAL_PEERS};
use crate::extensions::Tag;
use crate::message::Message;
use crate::testing::Rare;
use crate::types::member::Member;
use crate::types::provider::{Growth, ProviderCall, ProviderReply};
use crate::worker::{Device, FromWorker, Greeting, ToWorker};
use crate::{Chunk, ChunkId, ChunkRef, JobId, LogLine, NodeId, RequestId, Role, RunId, Secret};

/// How often the driver sends [`Event::Tick`], which serves every timer.
pub const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Settings {
    pub me: Member,
    pub secret: Secret,
    /// It has yet to meet its mesh, so it must not take itself for the whole of it.
    pub is_joining: bool,
    pub slots: u16,
    /// How many GPUs tasks can ask for, if not all that the workers find.
    pub gpus: Option<u16>,
    /// The most that all workers together may have resident.
    pub memory_bytes: u64,
    /// The limit on chunks kept only because they were fetched.
    pub cache_bytes: u64,
    pub labels: BTreeMap<String, String>,
    /// The host that its data folder is mounted from, if any.
    pub file_server: Option<String>,
    /// The required extensions of a job that it obeys.
    pub known_tags: Vec<Tag>,
    /// Of every random choice. It must differ between nodes and between starts.
    pub seed: u64,
    pub pace: Pace,
    /// Set if it can start and stop machines.
    pub growth: Option<Growth>,
    /// How long a rented node stays while it is idle or cut off.
    pub idle_limit: Duration,
}

/// How quickly a node repairs, and how long it keeps what nothing pins.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// How long a member is dead before its copies are made again elsewhere.
    pub repair_delay: Duration,
    /// The least time that an unpinned chunk stays after it was last put or kept.
    pub grace: Duration,
    /// How long a member is dead before collection goes on without it.
    pub absence: Duration,
    /// Of jobs that have ended, cached results and fetched chunks.
    pub retention: Duration,
    pub repair_bytes_per_second: u64,
    /// Zero switches scrubbing off.
    pub scrub_bytes_per_second: u64,
    /// The least time between two rounds of scrubbing.
    pub scrub_rest: Duration,
    /// How many are asked at once when every member must be.
    pub round_members: usize,
    /// How many jobs of one class a leader starts beyond those that the slots call for.
    pub spare_jobs: usize,
}

impl Pace {
    pub const USUAL: Self = Self {
        repair_delay: Duration::from_secs(600),
        grace: Duration::from_secs(600),
        absence: Duration::from_secs(12 * 3600),
        retention: Duration::from_secs(7 * 24 * 3600),
        repair_bytes_per_second: 32 << 20,
        scrub_bytes_per_second: 4 << 20,
        scrub_rest: Duration::from_secs(20),
        // Leaves room for the usual peers, and as many again.
        round_members: MAX_CONNECTIONS as usize - 2 * USUAL_PEERS,
        spare_jobs: 16,
    };
}

impl Default for Pace {
    fn default() -> Self {
        Self::USUAL
    }
}

/// What the disk holds at the start.
#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub chunks: Vec<(ChunkRef, Role)>,
    /// The values of every table but [`RowTable::Results`].
    pub rows: Vec<(RowTable, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowTable {
    Members,
    Catalog,
    Ledgers,
    Results,
    /// Which replicas the result cache names for no job. Only folders of format 1 brought any.
    Outputs,
    /// Which replicas it names, each with its job.
    OwnedOutputs,
    /// Which replicas the open jobs and uploads need.
    TempPins,
    /// The node's uptime, and a secret that it has yet to change to.
    Own,
}

#[derive(Clone, Debug)]
pub enum Event {
    Tick,
    /// The daemon is about to exit. The node hands its tasks back, says so, and takes no more events.
    Stop,
    Gauges {
        free_disk: u64,
        free_memory: u64,
        unix_ms: u64,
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
    /// The node has sent an envelope in a version of the protocol that this one does not read.
    Unreadable {
        from: NodeId,
        version: u8,
    },
    /// A connection to the node could not be made.
    Unreachable(NodeId),
    /// The node's own addresses have changed to these.
    Moved(Vec<String>),
    /// These members now pass connections on to this node.
    Relayed(Vec<NodeId>),
    /// Answers one [`Effect::Provide`].
    Provided(ProviderReply),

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
    /// What the run's worker has resident, a few times a second.
    WorkerMemory {
        run: RunId,
        bytes: u64,
    },
    /// The cause may end up in a result, so it says nothing of the node.
    WorkerDied {
        run: RunId,
        cause: String,
    },
}

#[derive(Clone, Debug)]
pub enum Effect {
    Reply {
        id: RequestId,
        result: Result<Reply, Refusal>,
    },
    /// Says how to reach a member, and in which version of the protocol.
    Route {
        member: Member,
        version: u8,
    },
    /// Says through whom to reach a member that cannot be dialled.
    Relays {
        node: NodeId,
        relays: Vec<NodeId>,
    },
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
    /// Ends the run's worker. Each of its runs gets [`Event::WorkerDied`].
    Kill {
        device: Device,
        run: RunId,
    },
    /// The job has ended. Workers that ran it get [`ToWorker::Release`].
    Release(JobId),
    Provide(ProviderCall),
    Log(LogLine),
    Reached(Rare),
    /// The driver is to send [`Event::Stop`].
    Exit(Exit),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// The node is no member any more.
    Left,
    /// The mesh knows a later start of it, so its disk is a copy or a backup. Its writes would be taken for old ones.
    Outdated,
    /// It is to start again with this secret.
    Rekeyed(Secret),
    /// It is rented, and could not reach the mesh to leave it.
    CutOff,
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

//! The invariants, each with its checker. They see every disk and every message, which no node does.

pub(crate) mod bounds;
pub(crate) mod catalog;
pub(crate) mod chunks;
pub(crate) mod jobs;
pub(crate) mod service;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Invariant {
    /// Promise 1: in a healed part of the mesh that has its data, a job finishes.
    JobsFinish,
    /// Promise 2: what is acknowledged is synced on enough disks, and a name is not lost.
    AcknowledgedIsKept,
    /// Promise 3: a result has the bytes that its input determines.
    SameBytes,
    /// Promise 4: a result lists each record once.
    EveryRecord,
    /// Promise 5: a node that has been removed is not let back in.
    Closed,
    /// Promise 6: a job that stands still says why, and every request is answered in time.
    NoSilentWait,
    SoundBytes,
    PinnedStays,
    CancelledStays,
    RemovedStays,
    /// No table grows without bound, and all that is unused goes in the end.
    Bounded,
    /// Promise 7: removed data goes within three grace periods, beside an open job, an open upload and a dead member.
    SpaceComesBack,
    /// Members find each other again, and every pinned chunk gets its sound copies back.
    Heals,
    /// No node is sent, and none stores, what a member cannot read.
    Versions,
    /// The mesh grows for waiting work, keeps to its names, and in the end has no rented machine or member left.
    Machines,
    NoPanic,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Violation {
    pub invariant: Invariant,
    pub what: String,
}

/// A condition that must come to hold, and does not yet.
pub(crate) type Pending = Result<(), (Invariant, String)>;

/// What users have been promised, and which faults excuse what.
#[derive(Default)]
pub struct Facts {
    pub(crate) chunks: chunks::Debts,
    pub(crate) catalog: catalog::Names,
    pub(crate) jobs: jobs::Jobs,
}

//! What every node keeps a whole copy of: names, jobs, tokens, and the admin state of members.
//!
//! Any node must take a write while others are away, so there is no order of writes to agree on. Two copies of an item
//! are joined instead, by a rule that is commutative, associative and idempotent: a state-based CRDT. News is pushed at
//! once, and a periodic comparison of checksums with a random peer finds whatever the pushes missed.
//!
//! Invariant: an item only moves up its order, and its tombstone is erased only once every member has synced it.

mod active;
mod chains;
mod store;
mod sync;

pub(crate) use active::ActiveJobs;
pub(crate) use chains::Chains;
pub(crate) use store::Catalog;
pub(crate) use sync::Gossip;

pub use crate::types::item::{Item, JobRecord, PinsEverything, StoredItem, Token};
pub use crate::types::names::{NameRecord, Pin, Writer, check_name};

pub(crate) type Mesh = crate::membership::Mesh<Catalog>;

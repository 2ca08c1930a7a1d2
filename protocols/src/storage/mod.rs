//! Chunks at rest and on the move.
//!
//! A chunk is named by its hash, so any copy is as good as another, and a bad one is noticed by its reader. Rendezvous
//! hashing ranks the members for each chunk: a write goes down that ranking until it has its copies, and a read goes
//! down it until it finds one. No index is kept, so none can be lost or stale.
//!
//! Invariant: a node says that it keeps a replica only once that is synced, and drops one only through [`repair`].

mod chunk_store;
mod fetcher;
mod inventory;
mod link;
mod referrals;
pub(crate) mod repair;
pub(crate) mod replication;
mod result_cache;
mod temp_pins;

pub(crate) use chunk_store::ChunkStore;
pub(crate) use fetcher::Fetcher;
pub use inventory::{CachedOutput, OwnedOutput};
pub(crate) use inventory::{Entry, Inventory};
pub(crate) use link::Link;
pub(crate) use referrals::Referrals;
pub use result_cache::CacheOwner;
pub(crate) use result_cache::ResultCache;
pub use temp_pins::TempPin;
pub(crate) use temp_pins::TempPins;

//! Chunks at rest and on the move.

mod fetcher;
mod inventory;
mod referrals;
pub(crate) mod replication;
mod shelf;

pub(crate) use fetcher::Fetcher;
pub use inventory::{CachedOutput, OwnedOutput};
pub(crate) use inventory::{Entry, Inventory};
pub(crate) use referrals::Referrals;
pub(crate) use shelf::Shelf;

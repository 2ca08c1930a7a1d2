//! Chunks at rest and on the move.

mod fetcher;
pub(crate) mod replication;
mod shelf;

pub(crate) use fetcher::Fetcher;
pub(crate) use shelf::Shelf;

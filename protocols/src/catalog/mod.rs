//! What every node keeps a whole copy of: names, jobs, tokens, and the standing of members.
//!
//! Copies of an item merge in any order. News is pushed at once, and a periodic comparison of checksums with a
//! random peer finds whatever the pushes missed.

mod dockets;
mod item;
mod names;
mod store;
mod sync;

pub use item::{Grant, Item, JobRecord, StoredItem};
pub use names::{NameRecord, Pin, Writer, check_name};
pub(crate) use store::Catalog;
pub use sync::CatalogMessage;
pub(crate) use sync::Gossip;

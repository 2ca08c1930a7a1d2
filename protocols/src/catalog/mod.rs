//! What every node keeps a whole copy of: names and jobs.
//!
//! Copies of an item merge in any order. News is pushed at once, and a periodic comparison of checksums with a
//! random peer finds whatever the pushes missed.

mod item;
mod names;
mod sync;

pub use item::{Item, JobRecord};
pub use names::{NameRecord, check_name};
pub(crate) use sync::Catalog;
pub use sync::CatalogMessage;

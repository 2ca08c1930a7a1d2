//! Planning and merging for workloads that treat each record alone.
//!
//! [`plan`] cuts the input into batches. A map task reads its [`batch`] and fills a [`Fragment`] of the result.
//! [`merge`] joins fragments in a tree, and the last merge writes the result pack. Files of one name are
//! concatenated in key order, which is how `errors.jsonl` grows.

mod fragment;
mod merge;
mod plan;

pub use fragment::{ERRORS_FILE, Fragment};
pub use merge::merge;
pub use plan::{BatchRecord, Batching, batch, plan};

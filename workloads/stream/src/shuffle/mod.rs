//! The external sort between mappers and reducers.
//!
//! A map task counts equal lines, sorts the distinct ones, and stores them by partition in chunks, which the
//! mesh places and replicates. A reducer merges its partition of every map task's chunks. Values are sorted as
//! well as keys, so what a reducer reads depends on neither memory nor splits.

mod buffer;
mod index;
mod merge;
mod record;
mod run;
mod sorter;

use std::path::PathBuf;

pub use index::Index;
pub use merge::Merge;
pub use record::Record;
pub use run::Run;
pub use sorter::{Scheme, Sorted, Sorter};

/// What one sort or merge may use.
#[derive(Clone, Debug)]
pub struct SortLimits {
    /// A line that is longer still has to fit.
    pub memory_bytes: usize,
    /// The task's own, on its node's disk.
    pub folder: PathBuf,
}

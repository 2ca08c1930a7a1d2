//! What a front end uses to queue the jobs that it submits for its own clients, and to find them again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::extensions::{Extension, Tag};

/// Only their writers read them. They may be added after a job's end, and are never removed.
pub type Labels = BTreeMap<String, String>;

/// Jobs that start in turn, a few at a time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConcurrencyGroup {
    pub name: String,
    /// The job starts once fewer than this many unfinished jobs of the group have earlier turns.
    pub width: u16,
    /// Filled in by the node that takes the job. No clock is shared, so turns are counted.
    pub turn: u64,
}

impl Extension for ConcurrencyGroup {
    const TAG: Tag = Tag::CONCURRENCY_GROUP;
}

/// Picks jobs by their labels.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    pub label: String,
    /// Any, if there is none.
    pub value: Option<String>,
    /// A label that they must lack.
    pub without: Option<String>,
    pub ended_only: bool,
}

//! Reading the outputs of a job's first stage as they come.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::codec::Format;
use crate::extensions::{Extension, Tag};
use crate::{Blob, NodeId};

/// The most that one answer has, each of a kibibyte at most.
pub const OUTPUTS_AT_ONCE: usize = 1024;

/// Marks a job whose first stage's outputs are of use by themselves. They are reported as soon as the leader allows, and
/// merged even if the job is cancelled or fails. The plan then gets an empty output for each task that has none.
#[derive(Serialize, Deserialize)]
pub struct Incremental;

impl Extension for Incremental {
    const TAG: Tag = Tag::INCREMENTAL;
}

/// What a reader has had. It is a set and not a place in one node's log, so any coordinator can go on from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) done: RoaringBitmap,
    /// The serial numbers of the drafts of other tasks.
    pub(crate) drafts: BTreeMap<u32, u32>,
}

impl Format for Cursor {
    const NAME: &'static str = "the cursor";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskOutput {
    pub index: u32,
    pub output: Blob,
    /// The serial number, if it is a draft. A later draft or the output includes it.
    pub draft: Option<u32>,
    /// Nobody, if it came from the cache.
    pub by: Option<NodeId>,
}

impl Cursor {
    pub fn pass(&mut self, outputs: &[TaskOutput]) {
        for &TaskOutput { index, draft, .. } in outputs {
            match draft {
                Some(serial) => drop(self.drafts.insert(index, serial)),
                None => drop((self.done.insert(index), self.drafts.remove(&index))),
            }
        }
        self.done.optimize();
    }
}

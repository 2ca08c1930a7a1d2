//! Open jobs, whose client appends tasks while they run.

use std::time::Duration;

use bytes::Bytes;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::Task;
use crate::codec::{self, Format};
use crate::extensions::{Extension, Tag};
use crate::{Blob, Digest};

/// Three coordinators keep every task in memory.
pub const MAX_APPENDED_TASKS: u32 = 10_000_000;
const MAX_ADDITION_BYTES: usize = 1 << 20;
/// Each of their outputs may travel with the task.
const MAX_DEPENDENCIES: u64 = 4096;

/// Marks an open job. Its workload's first plan gives [`super::Stage::open`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Open {
    /// Until it is sealed, the job is stopped if nothing is appended for this long. Appending no tasks counts.
    pub lease_ms: u64,
}

impl Extension for Open {
    const TAG: Tag = Tag::OPEN;
}

impl Open {
    pub(super) const LEASES_MS: std::ops::RangeInclusive<u64> = 5_000..=7 * 24 * 3_600_000;

    pub(crate) fn lease(self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Appended {
    pub task: Task,
    /// The earlier tasks whose outputs it reads.
    pub after: RoaringBitmap,
}

/// Tasks with consecutive indexes. The client chooses those, so it may repeat an addition through any node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Addition {
    pub first: u32,
    pub tasks: Vec<Appended>,
    /// No task follows these.
    pub seals: bool,
}

/// The payload with which a worker gets an appended task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assembled {
    pub payload: Bytes,
    /// Of the tasks that it comes after, by index.
    pub outputs: Vec<(u32, Blob)>,
}

impl Format for Assembled {
    const NAME: &'static str = "an appended task";
}

impl Appended {
    pub(crate) fn assemble(&self, outputs: Vec<(u32, Blob)>) -> Task {
        let chunks = outputs.iter().filter_map(|(_, output)| output.chunk());
        let inputs =
            self.task.inputs.iter().copied().chain(chunks).take(Task::MAX_PREFETCHED_CHUNKS).collect();
        let payload = codec::encode(&Assembled { payload: self.task.payload.clone(), outputs });
        Task { identity: Digest::of(&payload), inputs, payload: payload.into(), ..self.task }
    }
}

impl Addition {
    /// The index after its last task.
    pub fn end(&self) -> u32 {
        self.first.saturating_add(self.tasks.len() as u32)
    }

    pub fn check(&self) -> Result<(), String> {
        let bytes = codec::encoded_len(self);
        if bytes > MAX_ADDITION_BYTES {
            return Err(format!(
                "the tasks have {bytes} bytes, over {MAX_ADDITION_BYTES}: append fewer at once"
            ));
        } else if self.end() > MAX_APPENDED_TASKS {
            return Err(format!("a job has at most {MAX_APPENDED_TASKS} tasks: open another"));
        }
        for (index, Appended { after, .. }) in (self.first..).zip(&self.tasks) {
            if let Some(later) = after.max().filter(|&other| other >= index) {
                return Err(format!("task {index} is to come after task {later}: name only earlier tasks"));
            } else if after.len() > MAX_DEPENDENCIES {
                return Err(format!(
                    "task {index} names over {MAX_DEPENDENCIES} others: join those in steps"
                ));
            }
        }
        Ok(())
    }
}

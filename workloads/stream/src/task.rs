//! What tasks are given, and what they give back.

use mesh_protocols::Blob;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Row, Table};
use mesh_protocols::pack::PackInfo;
use mesh_workload::{Host, TaskError};
use serde::{Deserialize, Serialize};

use crate::contract::Counters;
use crate::shuffle::Index;
use crate::splits::Split;
use crate::unread::UnreadSplit;

/// A task's payload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskPayload {
    Map(Vec<Split>),
    /// The table lists each map task's [`Outcome`].
    Reduce {
        partition: u32,
        mapped: Table,
    },
    /// The table lists each [`Files`].
    Join(Table),
    /// Likewise, for a result that lacks some input, and so gets no `_SUCCESS`.
    JoinIncomplete(Table),
}

impl Format for TaskPayload {
    const NAME: &'static str = "a task of stream";
}

/// Some files of the result.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Files(pub PackInfo);

impl Row for Files {
    const PAGE_NAME: &'static str = "a page of a result's packs";
}

/// A task's output.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub sorted: Index,
    pub packs: Vec<PackInfo>,
    pub totals: Totals,
    pub unread: Vec<UnreadSplit>,
}

impl Format for Outcome {
    const NAME: &'static str = "the output of a task of stream";
    const VERSION: u8 = 2;
    const ADDED_FIELDS: Option<&'static [u8]> = Some(&[0]);
}

impl Outcome {
    pub fn store(&self, host: &mut dyn Host) -> Result<Blob, TaskError> {
        Ok(Blob::write(host, codec::encode(self), Blob::MAX_INLINE_OUTPUT)?)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub input_lines: u64,
    pub output_lines: u64,
    pub counters: Counters,
}

impl Totals {
    pub fn absorb(&mut self, other: Self) {
        self.input_lines = self.input_lines.saturating_add(other.input_lines);
        self.output_lines = self.output_lines.saturating_add(other.output_lines);
        self.counters.absorb(other.counters);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_of_version_1_is_read() {
        let outcome: Outcome = codec::decode(&[1, 0, 0, 0, 3, 2, 0, 0]).unwrap();
        assert_eq!(
            (outcome.totals.input_lines, outcome.totals.output_lines, outcome.unread.len()),
            (3, 2, 0)
        );
    }
}

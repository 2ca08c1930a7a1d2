//! Merges any number of runs in bounded memory.

use std::collections::VecDeque;

use mesh_workload::{Host, TaskError};

use super::run::{RunReader, RunWriter};
use super::{Record, Run, SortLimits};

/// Bounds the open files.
const MAX_FAN_IN: usize = 128;

/// A tournament: each inner node holds the reader that lost there, and node 0 the winner.
pub struct Merge {
    readers: Vec<RunReader>,
    tree: Vec<usize>,
    has_begun: bool,
}

impl Merge {
    /// Runs that do not fit in memory together are first merged into longer ones on disk.
    pub fn new(runs: Vec<Run>, limits: &SortLimits, host: &mut dyn Host) -> Result<Self, TaskError> {
        let mut runs = VecDeque::from(runs);
        loop {
            let mut bytes = 0;
            let fitting = runs.iter().take(MAX_FAN_IN).take_while(|run| {
                bytes += run.reader_bytes();
                bytes <= limits.memory_bytes
            });
            let fan_in = fitting.count().max(2);
            if runs.len() <= fan_in {
                return Self::open(runs.into_iter(), host);
            }
            // Merging no more than it takes spares the other runs a trip to the disk.
            let mut pass = Self::open(runs.drain(..fan_in.min(runs.len() - fan_in + 1)), host)?;
            let mut longer = RunWriter::new(limits)?;
            while let Some(record) = pass.next(host)? {
                longer.push(record, host)?;
            }
            runs.push_back(longer.finish()?);
        }
    }

    fn open(runs: impl Iterator<Item = Run>, host: &mut dyn Host) -> Result<Self, TaskError> {
        let readers = runs.map(|run| RunReader::open(run, host)).collect::<Result<Vec<_>, _>>()?;
        let mut merge = Self { tree: vec![0; readers.len()], readers, has_begun: false };
        if !merge.readers.is_empty() {
            merge.tree[0] = merge.play(1);
        }
        Ok(merge)
    }

    pub fn next(&mut self, host: &mut dyn Host) -> Result<Option<Record<'_>>, TaskError> {
        let Some(mut winner) = self.tree.first().copied() else { return Ok(None) };
        if std::mem::replace(&mut self.has_begun, true) {
            self.readers[winner].advance(host)?;
            let mut node = (self.readers.len() + winner) / 2;
            while node > 0 {
                if self.beats(self.tree[node], winner) {
                    std::mem::swap(&mut self.tree[node], &mut winner);
                }
                node /= 2;
            }
            self.tree[0] = winner;
        }
        Ok(self.readers[winner].record())
    }

    /// Fills the tree below `node`, and returns the winner there.
    fn play(&mut self, node: usize) -> usize {
        if let Some(reader) = node.checked_sub(self.readers.len()) {
            return reader;
        }
        let (left, right) = (self.play(2 * node), self.play(2 * node + 1));
        let (winner, loser) = if self.beats(right, left) { (right, left) } else { (left, right) };
        self.tree[node] = loser;
        winner
    }

    fn beats(&self, one: usize, other: usize) -> bool {
        let (one, other) = (&self.readers[one], &self.readers[other]);
        one.lead < other.lead || (one.lead == other.lead && one.record() < other.record())
    }
}

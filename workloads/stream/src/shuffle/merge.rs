//! Merges any number of runs in bounded memory.

use std::collections::VecDeque;

use mesh_workload::{Host, LoserTree, TaskError};

use super::run::{RunReader, RunWriter};
use super::{Record, Run, SortLimits};

/// Bounds the open files.
const MAX_FAN_IN: usize = 128;

pub struct Merge {
    readers: Vec<RunReader>,
    tree: LoserTree,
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
        let tree = LoserTree::new(readers.len(), precedes(&readers));
        Ok(Self { readers, tree, has_begun: false })
    }

    pub fn next(&mut self, host: &mut dyn Host) -> Result<Option<Record<'_>>, TaskError> {
        if let Some(winner) = self.tree.winner()
            && std::mem::replace(&mut self.has_begun, true)
        {
            self.readers[winner].advance(host)?;
            self.tree.replay(precedes(&self.readers));
        }
        Ok(self.tree.winner().and_then(|winner| self.readers[winner].record()))
    }
}

fn precedes(readers: &[RunReader]) -> impl Fn(usize, usize) -> bool {
    |one, other| {
        let (one, other) = (&readers[one], &readers[other]);
        one.prefix < other.prefix || (one.prefix == other.prefix && one.record() < other.record())
    }
}

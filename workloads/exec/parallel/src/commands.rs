//! Cuts the rows of arguments into batches, and makes a command of each.

use std::collections::VecDeque;

use crate::Error;
use crate::error::excerpt;
use crate::lines::MAX_LINE_BYTES;
use crate::product::Product;
use crate::spool::Row;
use crate::template::Template;

/// How full a command of several rows may be. It is short of the limit, since the size is an estimate.
const PACKED_BYTES: usize = 120_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// From 1.
    pub number: u64,
    /// What `bash -c` runs, and what `--dry-run` and the job log show.
    pub script: Vec<u8>,
    /// What `--tag` prints, without the tab.
    pub tag: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Batching {
    /// From `-n` or `-N`. With 0, a command uses up a row but is not given it.
    pub rows: Option<usize>,
    /// With `-X`, commands are filled, and what is left for the last is shared among this many.
    pub slots: Option<u64>,
}

/// Waits for a pipe only as long as the next command needs. Ends after an error.
pub struct Commands {
    product: Product,
    template: Template,
    batching: Batching,
    /// Rows that were read for a command and did not go into it.
    held: VecDeque<Row>,
    number: u64,
    total: Option<u64>,
    has_failed: bool,
}

impl Commands {
    pub(crate) fn new(product: Product, template: Template, batching: Batching) -> Result<Self, Error> {
        let total = product.count().map(|rows| rows.div_ceil(batching.rows.unwrap_or(1).max(1) as u64));
        let mut commands =
            Self { product, template, batching, held: VecDeque::new(), number: 0, total, has_failed: false };
        // Where a batch ends depends on its arguments' lengths.
        if total.is_some() && (batching.slots.is_some() || batching.rows > Some(1)) {
            let mut count = 0;
            while !commands.batch()?.is_empty() {
                count += 1;
            }
            commands.product.rewind()?;
            (commands.total, commands.batching) = (Some(count), batching);
        }
        Ok(commands)
    }

    /// None if the arguments come from a pipe.
    pub fn total(&self) -> Option<u64> {
        self.total
    }

    fn batch(&mut self) -> Result<Vec<Row>, Error> {
        let Batching { rows, slots } = self.batching;
        let rows_max = rows.unwrap_or(if slots.is_some() { usize::MAX } else { 1 }).max(1);
        let fixed_bytes = if rows_max > 1 { self.template.fill(&[], 1)?.len() } else { 0 };
        let (mut batch, mut bytes) = (Vec::new(), fixed_bytes);
        while batch.len() < rows_max {
            let row = if self.held.is_empty() { self.product.next()? } else { self.held.pop_front() };
            let Some(row) = row else {
                if let Some(slots) = slots.filter(|_| !batch.is_empty() && rows != Some(0)) {
                    let share = (batch.len() as u64).div_ceil(slots) as usize;
                    self.held.extend(batch.drain(share..));
                    self.batching = Batching { rows: Some(share), slots: None };
                }
                break;
            };
            if rows_max > 1 {
                bytes += self.template.fill(&row, 1)?.len().saturating_sub(fixed_bytes)
                    + self.template.slot_count();
                if bytes > PACKED_BYTES && !batch.is_empty() {
                    self.held.push_front(row);
                    break;
                }
            }
            batch.push(row);
        }
        Ok(batch)
    }

    fn make(&mut self) -> Result<Option<Command>, Error> {
        let batch = self.batch()?;
        if batch.is_empty() {
            return Ok(None);
        }
        self.number += 1;
        let number = self.number;
        let arguments = Vec::from_iter(batch.into_iter().flatten().filter(|_| self.batching.rows != Some(0)));
        let script = self.template.fill(&arguments, number)?;
        if script.len() > MAX_LINE_BYTES {
            return Err(Error::Input(format!(
                "command {number}, {}, is over the limit of 128 KiB: put long data in files, and give their names",
                excerpt(&script)
            )));
        }
        Ok(Some(Command { number, script, tag: arguments.join(&b' '), arguments }))
    }
}

impl Iterator for Commands {
    type Item = Result<Command, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        let command = self.make();
        self.has_failed = command.is_err();
        command.transpose()
    }
}

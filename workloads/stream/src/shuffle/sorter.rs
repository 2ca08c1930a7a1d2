//! Sorts one map task's output, through the disk if it outgrows memory.

use mesh_workload::{Host, TaskError};

use super::buffer::Buffer;
use super::run::RunWriter;
use super::{Merge, Record, Run, SortLimits};
use crate::contract::{Fields, KeyOrder, Partitioner};

/// How lines become records, and where those go.
#[derive(Clone, Debug)]
pub struct Scheme {
    pub fields: Fields,
    pub order: KeyOrder,
    pub partitioner: Partitioner,
    pub reducers: u32,
}

pub struct Sorter<'a> {
    limits: &'a SortLimits,
    buffer: Buffer<'a>,
    spills: Vec<Run>,
}

impl<'a> Sorter<'a> {
    pub fn new(scheme: &'a Scheme, limits: &'a SortLimits) -> Self {
        Self { limits, buffer: Buffer::new(scheme), spills: Vec::new() }
    }

    pub fn push(&mut self, line: &[u8], host: &mut dyn Host) -> Result<(), TaskError> {
        self.buffer.push(line);
        if self.buffer.used_bytes() >= self.limits.memory_bytes { self.spill(host) } else { Ok(()) }
    }

    pub fn is_empty(&self) -> bool {
        self.spills.is_empty() && self.buffer.used_bytes() == 0
    }

    pub fn finish(mut self, host: &mut dyn Host) -> Result<Sorted<'a>, TaskError> {
        if self.spills.is_empty() {
            self.buffer.sort();
            return Ok(Sorted(Source::Memory(self.buffer, 0)));
        }
        self.spill(host)?;
        drop(self.buffer);
        Ok(Merge::new(self.spills, self.limits, host)?.into())
    }

    fn spill(&mut self, host: &mut dyn Host) -> Result<(), TaskError> {
        self.buffer.sort();
        let mut run = RunWriter::new(self.limits)?;
        (0..).map_while(|place| self.buffer.get(place)).try_for_each(|record| run.push(record, host))?;
        self.spills.push(run.finish()?);
        self.buffer.clear();
        Ok(())
    }
}

/// Records in order. Equal ones are adjacent, but may not be counted as one.
pub struct Sorted<'a>(Source<'a>);

enum Source<'a> {
    Memory(Buffer<'a>, usize),
    Merge(Merge),
}

impl From<Merge> for Sorted<'_> {
    fn from(merge: Merge) -> Self {
        Self(Source::Merge(merge))
    }
}

impl Sorted<'_> {
    pub fn next(&mut self, host: &mut dyn Host) -> Result<Option<Record<'_>>, TaskError> {
        match &mut self.0 {
            Source::Memory(buffer, place) => Ok(buffer.get(std::mem::replace(place, *place + 1))),
            Source::Merge(merge) => merge.next(host),
        }
    }
}

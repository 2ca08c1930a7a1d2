//! Joins fragments, holding one page of each in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::vec;

use mesh_protocols::chunk::{read_value, write_value};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Finish, Task};
use mesh_protocols::pack::PackBuilder;
use mesh_protocols::worker::TaskError;
use mesh_protocols::{ChunkRef, ChunkSource, DataError};
use serde::{Deserialize, Serialize};

use super::fragment::{Counts, FragmentWriter, Part, StoredFragment};
use crate::Host;

/// What the tasks of a stage make. It is the stage's carry, and each merge's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Product {
    Fragments,
    Result,
}

impl Format for Product {
    const NAME: &'static str = "a stage's product";
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredFinish(pub Finish);

impl Format for StoredFinish {
    const NAME: &'static str = "a last merge's output";
}

/// Runs a merge task that [`super::plan`] made.
pub fn merge(task: &Task, host: &mut dyn Host) -> Result<ChunkRef, TaskError> {
    let (mut parts, counts) = MergedParts::open(host, &task.inputs)?;
    if codec::decode::<Product>(&task.payload).map_err(DataError::from)? == Product::Fragments {
        let mut writer = FragmentWriter::default();
        while let Some(part) = parts.next(host)? {
            writer.push(host, part)?;
        }
        return Ok(writer.finish(host, counts)?);
    }
    let mut pack = PackBuilder::default();
    while let Some(Part { key, body }) = parts.next(host)? {
        let bytes = body.read(host)?;
        pack.append(host, &key, &bytes)?;
    }
    let Counts { failed_records, tallies } = counts;
    let finish = Finish { result: pack.finish(host)?, failed_records, tallies };
    Ok(write_value(host, &StoredFinish(finish))?)
}

struct FragmentReader {
    page: vec::IntoIter<Part>,
    later_pages: vec::IntoIter<ChunkRef>,
    tail: Vec<Part>,
}

impl FragmentReader {
    fn peek(&mut self, source: &mut dyn ChunkSource) -> Result<Option<&Part>, DataError> {
        while self.page.len() == 0
            && let Some(page) = self.later_pages.next()
        {
            self.page = read_value::<Vec<Part>>(source, page.id)?.into_iter();
        }
        if self.page.len() == 0 {
            self.page = std::mem::take(&mut self.tail).into_iter();
        }
        Ok(self.page.as_slice().first())
    }
}

/// The parts of all the fragments, by key and then by fragment.
struct MergedParts {
    readers: Vec<FragmentReader>,
    heads: BinaryHeap<Reverse<(mesh_protocols::pack::Key, usize)>>,
}

impl MergedParts {
    fn open(source: &mut dyn ChunkSource, inputs: &[ChunkRef]) -> Result<(Self, Counts), DataError> {
        let mut merged = Self { readers: Vec::new(), heads: BinaryHeap::new() };
        let mut total = Counts::default();
        for (index, input) in inputs.iter().enumerate() {
            let StoredFragment { pages, tail, counts } = read_value(source, input.id)?;
            total.failed_records = total.failed_records.saturating_add(counts.failed_records);
            for (name, count) in counts.tallies {
                let tally = total.tallies.entry(name).or_default();
                *tally = tally.saturating_add(count);
            }
            merged.readers.push(FragmentReader {
                page: Vec::new().into_iter(),
                later_pages: pages.into_iter(),
                tail,
            });
            merged.queue_head(source, index)?;
        }
        Ok((merged, total))
    }

    fn next(&mut self, source: &mut dyn ChunkSource) -> Result<Option<Part>, DataError> {
        let Some(Reverse((_, index))) = self.heads.pop() else { return Ok(None) };
        let part = self.readers[index].page.next();
        self.queue_head(source, index)?;
        Ok(part)
    }

    fn queue_head(&mut self, source: &mut dyn ChunkSource, index: usize) -> Result<(), DataError> {
        if let Some(part) = self.readers[index].peek(source)? {
            self.heads.push(Reverse((part.key.clone(), index)));
        }
        Ok(())
    }
}

//! Joins fragments, holding one page of each in memory.

use std::vec;

use mesh_protocols::chunk::read_value;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Finish, Table, Task};
use mesh_protocols::pack::PackBuilder;
use mesh_protocols::worker::TaskError;
use mesh_protocols::{Blob, ChunkRef, ChunkSink, ChunkSource, DataError};
use serde::{Deserialize, Serialize};

use super::fragment::{Counts, FragmentWriter, Part, StoredFragment, Tag};
use super::plan::MAX_FAN_IN;
use crate::{Host, LoserTree};

/// What the tasks of a stage make. It is the stage's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Product {
    Fragments,
    Result,
}

impl Format for Product {
    const NAME: &'static str = "a stage's product";
}

/// A merge's payload.
#[derive(Serialize, Deserialize)]
pub(super) struct Merge {
    pub product: Product,
    pub fragments: Vec<Blob>,
}

impl Format for Merge {
    const NAME: &'static str = "a merge of partial results";
}

#[derive(Serialize, Deserialize)]
struct StoredFinish(Finish);

impl Format for StoredFinish {
    const NAME: &'static str = "a last merge's output";
}

/// As a last merge's output.
pub fn write_finish(sink: &mut dyn ChunkSink, finish: Finish) -> Result<Blob, DataError> {
    Blob::write(sink, codec::encode(&StoredFinish(finish)), Blob::MAX_INLINE_OUTPUT)
}

/// From the outputs of a stage that was one last merge.
pub fn read_finish(source: &mut dyn ChunkSource, outputs: &Table) -> Result<Finish, DataError> {
    let page = outputs.page_of(0).map(|page| page.read::<Blob>(source)).transpose()?.unwrap_or_default();
    let last = page.first().ok_or_else(|| DataError::Invalid("the last merge has no output".into()))?;
    Ok(last.decode::<StoredFinish>(source)?.0)
}

/// Runs a merge task that [`super::plan`] made.
pub fn merge(task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
    merge_with::<()>(task, host, write_result)
}

/// The result of the fragments that a running job has so far.
pub fn merge_so_far(fragments: Vec<Blob>, host: &mut dyn Host) -> Result<Finish, TaskError> {
    write_result(&narrow::<()>(fragments, host)?, host)
}

/// The lines of `errors.jsonl` in one fragment.
pub fn failures_in(fragment: Blob, source: &mut dyn ChunkSource) -> Result<Vec<u8>, DataError> {
    let ((mut parts, counts), mut lines) = (MergedParts::<()>::open(source, &[fragment])?, Vec::new());
    while counts.failed_records > 0
        && let Some(Part { key, body, .. }) = parts.next(source)?
    {
        if key == super::ERRORS_FILE.into() {
            lines.extend(body.read(source)?);
        }
    }
    Ok(lines)
}

/// Joins fragments until they are few enough for a last merge.
pub fn narrow<T: Tag>(mut fragments: Vec<Blob>, host: &mut dyn Host) -> Result<Vec<Blob>, DataError> {
    while fragments.len() > MAX_FAN_IN as usize {
        fragments = fragments
            .chunks(MAX_FAN_IN as usize)
            .map(|group| join::<T>(group, host))
            .collect::<Result<_, _>>()?;
    }
    Ok(fragments)
}

fn write_result(fragments: &[Blob], host: &mut dyn Host) -> Result<Finish, TaskError> {
    let (mut parts, Counts { failed_records, tallies }) = MergedParts::<()>::open(host, fragments)?;
    let mut pack = PackBuilder::default();
    while let Some(Part { key, body, .. }) = parts.next(host)? {
        let bytes = body.read(host)?;
        pack.append(host, &key, &bytes)?;
    }
    Ok(Finish { result: pack.finish(host)?, failed_records, tallies, failure: None })
}

/// As [`merge`], but `last` makes the result of the last merge's fragments.
pub fn merge_with<T: Tag>(
    task: &Task,
    host: &mut dyn Host,
    last: impl FnOnce(&[Blob], &mut dyn Host) -> Result<Finish, TaskError>,
) -> Result<Blob, TaskError> {
    let Merge { product, fragments } = codec::decode(&task.payload)?;
    if product == Product::Result {
        let finish = last(&fragments, host)?;
        return Ok(write_finish(host, finish)?);
    }
    Ok(join::<T>(&fragments, host)?)
}

fn join<T: Tag>(fragments: &[Blob], host: &mut dyn Host) -> Result<Blob, DataError> {
    let (mut parts, counts) = MergedParts::<T>::open(host, fragments)?;
    let mut writer = FragmentWriter::default();
    while let Some(part) = parts.next(host)? {
        writer.push(host, part)?;
    }
    writer.finish(host, counts, Blob::MAX_INLINE_OUTPUT)
}

struct FragmentReader<T> {
    page: vec::IntoIter<Part<T>>,
    later_pages: vec::IntoIter<ChunkRef>,
    tail: Vec<Part<T>>,
}

impl<T: Tag> FragmentReader<T> {
    /// Leaves the page empty only at the end.
    fn fill(&mut self, source: &mut dyn ChunkSource) -> Result<(), DataError> {
        while self.page.len() == 0
            && let Some(page) = self.later_pages.next()
        {
            self.page = read_value::<Vec<Part<T>>>(source, page.id)?.into_iter();
        }
        if self.page.len() == 0 {
            self.page = std::mem::take(&mut self.tail).into_iter();
        }
        Ok(())
    }
}

/// The parts of all the fragments, by key and then by fragment.
pub struct MergedParts<T> {
    readers: Vec<FragmentReader<T>>,
    tree: LoserTree,
}

impl<T: Tag> MergedParts<T> {
    pub fn open(source: &mut dyn ChunkSource, inputs: &[Blob]) -> Result<(Self, Counts), DataError> {
        let mut readers = Vec::new();
        let mut total = Counts::default();
        for input in inputs {
            let StoredFragment { pages, tail, counts } = input.decode(source)?;
            total.failed_records = total.failed_records.saturating_add(counts.failed_records);
            for (name, count) in counts.tallies {
                let tally = total.tallies.entry(name).or_default();
                *tally = tally.saturating_add(count);
            }
            let mut reader =
                FragmentReader { page: Vec::new().into_iter(), later_pages: pages.into_iter(), tail };
            reader.fill(source)?;
            readers.push(reader);
        }
        let tree = LoserTree::new(readers.len(), precedes(&readers));
        Ok((Self { readers, tree }, total))
    }

    pub fn next(&mut self, source: &mut dyn ChunkSource) -> Result<Option<Part<T>>, DataError> {
        let Some(winner) = self.tree.winner() else { return Ok(None) };
        let part = self.readers[winner].page.next();
        self.readers[winner].fill(source)?;
        self.tree.replay(precedes(&self.readers));
        Ok(part)
    }
}

fn precedes<T>(readers: &[FragmentReader<T>]) -> impl Fn(usize, usize) -> bool {
    LoserTree::by_head(|index| readers[index].page.as_slice().first().map(|part| &part.key))
}

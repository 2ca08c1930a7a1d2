//! Sorts more items than fit in memory, through files under `$TMPDIR` that have no name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::marker::PhantomData;

use mesh_protocols::codec::{self, Format};
use mesh_protocols::worker::{frame, frame_len};
use mesh_workload::LoserTree;

const MEMORY_BYTES: usize = 32 << 20;
/// This many runs of one level are merged into one of the next, which bounds the open files and their buffers.
const FAN_IN: usize = 64;
const BUFFER_BYTES: usize = 64 << 10;

pub trait Item: Ord + Format {
    /// Its size in memory, roughly.
    fn weight(&self) -> usize;
}

pub struct Sorter<T> {
    memory_bytes: usize,
    held: Vec<T>,
    held_bytes: usize,
    levels: Vec<Vec<File>>,
}

/// Files of items, each in order.
pub struct Runs<T>(Vec<File>, PhantomData<T>);

impl<T> Default for Sorter<T> {
    fn default() -> Self {
        Self { memory_bytes: MEMORY_BYTES, held: Vec::new(), held_bytes: 0, levels: Vec::new() }
    }
}

impl<T: Item> Sorter<T> {
    pub fn push(&mut self, item: T) -> io::Result<()> {
        self.held_bytes += item.weight();
        self.held.push(item);
        if self.held_bytes >= self.memory_bytes { self.spill() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<Runs<T>> {
        if !self.held.is_empty() {
            self.spill()?;
        }
        Ok(Runs(self.levels.into_iter().flatten().collect(), PhantomData))
    }

    fn spill(&mut self) -> io::Result<()> {
        self.held.sort_unstable();
        self.held_bytes = 0;
        let mut run = write_run(self.held.drain(..).map(Ok))?;
        for level in &mut self.levels {
            level.push(run);
            if level.len() < FAN_IN {
                return Ok(());
            }
            run = write_run(Runs::<T>(std::mem::take(level), PhantomData).merged()?)?;
        }
        self.levels.push(vec![run]);
        Ok(())
    }
}

impl<T: Item> Runs<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Every item in order. It moves the files' positions, so use one at a time.
    pub fn merged(&self) -> io::Result<impl Iterator<Item = io::Result<T>>> {
        let (mut inputs, mut heads) = (Vec::new(), Vec::<Option<T>>::new());
        for mut run in &self.0 {
            run.rewind()?;
            let mut input = BufReader::with_capacity(BUFFER_BYTES, run);
            heads.push(read_item(&mut input)?);
            inputs.push(input);
        }
        let mut tree = LoserTree::new(heads.len(), LoserTree::by_head(|index| heads[index].as_ref()));
        Ok(std::iter::from_fn(move || {
            let winner = tree.winner()?;
            let least = heads[winner].take()?;
            let refilled = read_item(&mut inputs[winner]).map(|next| heads[winner] = next);
            tree.replay(LoserTree::by_head(|index| heads[index].as_ref()));
            Some(refilled.map(|()| least))
        }))
    }
}

fn write_run<T: Item>(items: impl Iterator<Item = io::Result<T>>) -> io::Result<File> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?);
    for item in items {
        out.write_all(&frame(&item?))?;
    }
    Ok(out.into_inner()?)
}

fn read_item<T: Item>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut header = [0; 4];
    input.read_exact(&mut header)?;
    let mut bytes = vec![0; frame_len(header).ok_or(io::ErrorKind::InvalidData)?];
    input.read_exact(&mut bytes)?;
    codec::decode(&bytes).map(Some).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
    struct Number(u32);

    impl Format for Number {
        const NAME: &'static str = "a number";
    }

    impl Item for Number {
        fn weight(&self) -> usize {
            4
        }
    }

    #[test]
    fn items_come_back_in_order_from_several_levels_of_few_files() {
        let mut numbers: Vec<_> =
            (0..13_000u32).map(|index| Number(index.wrapping_mul(2_654_435_761) % 5000)).collect();
        let mut sorter = Sorter { memory_bytes: 12, ..Sorter::default() };
        numbers.iter().for_each(|&number| sorter.push(number).unwrap());
        assert_eq!(sorter.levels.len(), 3);
        let runs = sorter.finish().unwrap();
        assert!(runs.0.len() < 3 * FAN_IN);
        numbers.sort();
        for _ in 0..2 {
            assert_eq!(runs.merged().unwrap().collect::<io::Result<Vec<_>>>().unwrap(), numbers);
        }
    }
}

//! Packs whose trees have any shape, and jobs whose chunks are not what their planner wrote.

use bytes::Bytes;
use mesh_fuzz::copier::{self, Copier, Workbench};
use mesh_fuzz::{Rng, fuzz, mutate, pick, within_memory};
use mesh_protocols::chunk::{MemoryChunks, write_bytes};
use mesh_protocols::codec;
use mesh_protocols::job::{Computation, Output, Table, Task};
use mesh_protocols::pack::{Key, PackCursor};
use mesh_protocols::worker::{Capability, Device, TaskError};
use mesh_protocols::{Blob, Chunk, ChunkId, ChunkRef, ChunkSink, ChunkSource, DataError, Digest, PackId};
use mesh_workload::{Host, Mapper, Workload, run_alone};
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::nodes::MEMORY;

/// The layout of a manifest, whose own fields are private.
#[derive(Serialize, serde::Deserialize)]
pub enum Forged {
    Leaf(Vec<(ChunkRef, Vec<Piece>)>),
    Branch(Vec<(ChunkRef, Key, [u64; 3])>),
}

/// The key, offset, length and hash, and whether it ends its record.
type Piece = (Key, u64, u32, Digest, bool);

impl codec::Format for Forged {
    const NAME: &'static str = "a forged manifest";
}

fn key(number: u32) -> Key {
    Key::new(format!("{number:04}"))
}

/// A sound tree, but for rare faults. `next_key` counts its records.
fn tree(rng: &mut Rng, depth: u32, next_key: &mut u32, chunks: &mut MemoryChunks) -> ChunkRef {
    let mut children = Vec::new();
    let node = if depth == 0 {
        let (data, mut pieces) = (write_bytes(chunks, vec![7; 16]).unwrap(), Vec::new());
        for _ in 0..rng.random_range(1..4) {
            pieces.push((key(*next_key), 0, 2, Digest::default(), false));
            pieces.push((key(*next_key), 2, 2, Digest::default(), true));
            *next_key += 1;
        }
        Forged::Leaf(vec![(data, pieces)])
    } else {
        for _ in 0..if depth > 3 { 1 } else { rng.random_range(1..4) } {
            let first_key = key(*next_key);
            children.push((tree(rng, depth - 1, next_key, chunks), first_key, [0, 1, 1]));
        }
        match rng.random_range(0..40) {
            0 => children.reverse(),
            1 => children.clear(),
            2 => children = vec![children[0].clone(); 1000],
            _ => {}
        }
        Forged::Branch(children)
    };
    let bytes = codec::encode(&node);
    let bytes = if rng.random_ratio(1, 8) && depth <= 3 { mutate::bytes(rng, &bytes, &bytes) } else { bytes };
    write_bytes(chunks, bytes).unwrap()
}

/// Returns how many records there are from a key on.
fn read_all(source: &mut dyn ChunkSource, pack: PackId, from: &Key) -> Result<usize, DataError> {
    let (mut cursor, mut keys) = (PackCursor::seek(source, pack, from)?, Vec::new());
    while let Some(record) = cursor.next(source)? {
        assert!(keys.last() < Some(&record.key), "keys ascend");
        assert_eq!(record.read(source)?.len() as u64, record.size());
        keys.push(record.key);
    }
    Ok(keys.len())
}

#[test]
fn a_cursor_gives_sound_records_or_an_error() {
    fuzz(1000, 0.2, |rng| {
        let (mut chunks, mut records) = (MemoryChunks::default(), 0);
        let depth = *pick(rng, &[0, 1, 1, 2, 2, 3, 39, 41]);
        let pack = PackId(tree(rng, depth, &mut records, &mut chunks).id.0);
        let (nodes, mut bench) = (chunks.0.len(), Workbench::new(&mut chunks));
        let from = if rng.random() { Key::default() } else { key(rng.random_range(0..=records)) };
        let read = within_memory(MEMORY, || read_all(&mut bench, pack, &from));
        assert!(bench.reads.len() <= 2 * (nodes + 2 * records as usize), "a repeated node is not followed");
        read.is_ok_and(|count| count > 0)
    });
}

/// Runs [`Copier`] on a host that changes some of what it reads.
struct Misled(u64);

struct Misleader<'a> {
    host: &'a mut dyn Host,
    seed: u64,
}

impl Misleader<'_> {
    /// The same bytes are always changed in the same way.
    fn changed(&self, bytes: Bytes) -> Bytes {
        let rng = &mut Rng::seed_from_u64(self.seed ^ Digest::of(&bytes).draw());
        if rng.random_ratio(1, 6) { mutate::bytes(rng, &bytes, &bytes).into() } else { bytes }
    }

    fn task(&self, task: &Task) -> Task {
        Task { payload: self.changed(task.payload.clone()), ..task.clone() }
    }
}

impl ChunkSource for Misleader<'_> {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.host.read(id).map(|bytes| self.changed(bytes))
    }
}

impl ChunkSink for Misleader<'_> {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.host.write(chunk)
    }
}

impl Host for Misleader<'_> {
    fn note(&mut self, _line: &str) {}

    fn enter_record(&mut self, _position: u32) -> Result<(), String> {
        Ok(())
    }

    fn leave_records(&mut self) {}
}

impl Workload for Misled {
    fn capability(&self) -> Capability {
        copier::workload().capability()
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        copier::workload().plan(job, state, outputs, &mut Misleader { host, seed: self.0 })
    }

    fn mapper(&self, _: &Computation, _: Device, _: &mut dyn Host) -> Result<Box<dyn Mapper>, TaskError> {
        Ok(Box::new(Self(self.0)))
    }

    fn merge(&self, job: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let mut host = Misleader { host, seed: self.0 };
        copier::workload().merge(job, &host.task(task), &mut host)
    }
}

impl Mapper for Misled {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let mut host = Misleader { host, seed: self.0 };
        Copier.map(&host.task(task), &mut host)
    }
}

#[test]
fn a_job_on_changed_batches_and_fragments_ends() {
    fuzz(1000, 0.1, |rng| {
        let mut chunks = MemoryChunks::default();
        let job = copier::computation(copier::input(rng.random_range(0..8), &mut chunks).id);
        within_memory(MEMORY, || run_alone(&Misled(rng.random()), &job, Device::Cpu, &mut chunks)).is_ok()
    });
}

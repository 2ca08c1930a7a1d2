//! A machine's virtual disk. It fills up, rots, and in a crash loses or tears what was not synced.

use std::collections::BTreeMap;

use mesh_protocols::catalog::{Item, StoredItem};
use mesh_protocols::{Chunk, ChunkId, ChunkRef, Digest, DiskOp, Event, Role, RowOp, RowTable, Stored, codec};
use rand::{Rng, RngExt};

const FREE_BYTES: u64 = 1 << 40;
const NO_SPACE: &str = "No space left on device";

type RowKey = (RowTable, Vec<u8>);

#[derive(Default)]
pub struct Disk {
    /// It takes no chunk.
    pub is_full: bool,
    /// Nor any row.
    pub is_brimful: bool,
    /// A file that cannot be read has no chunk.
    files: BTreeMap<(ChunkId, Role), Option<Chunk>>,
    writing: BTreeMap<(ChunkId, Role), Chunk>,
    /// Since the last sync. A crash may bring them back.
    deleted: Vec<((ChunkId, Role), Option<Chunk>)>,
    rows: BTreeMap<RowKey, Vec<u8>>,
    /// What each change since the last sync replaced.
    undo: Vec<(RowKey, Option<Vec<u8>>)>,
}

fn damaged(chunk: &Chunk) -> Option<Chunk> {
    Chunk::new([&chunk.bytes()[..chunk.bytes().len() / 2], b"rot"].concat()).ok()
}

fn item_of(value: &[u8]) -> Item {
    codec::decode::<StoredItem>(value).expect("a node reads what it stores").item
}

impl Disk {
    pub fn free_bytes(&self) -> u64 {
        if self.is_full { 0 } else { FREE_BYTES }
    }

    pub fn replicas(&self) -> impl Iterator<Item = ChunkId> {
        self.files.keys().filter(|(_, role)| *role == Role::Replica).map(|(id, _)| *id)
    }

    pub fn chunk_count(&self) -> usize {
        self.files.len()
    }

    pub fn has_sound_replica(&self, id: ChunkId) -> bool {
        matches!(self.files.get(&(id, Role::Replica)), Some(Some(chunk)) if chunk.id() == id)
    }

    pub fn has_fetched_copy(&self, id: ChunkId) -> bool {
        self.files.contains_key(&(id, Role::Cached))
    }

    pub fn items(&self) -> impl Iterator<Item = Item> {
        self.rows
            .iter()
            .filter(|((table, _), _)| *table == RowTable::Catalog)
            .map(|(_, value)| item_of(value))
    }

    pub fn pinned_roots(&self) -> Vec<ChunkId> {
        self.items().flat_map(|item| item.pins()).map(|(pack, _)| pack.root()).collect()
    }

    pub fn row_count(&self, wanted: RowTable) -> usize {
        self.rows.keys().filter(|(table, _)| *table == wanted).count()
    }

    /// What no crash can take.
    pub fn synced_item(&self, key: Digest) -> Option<Item> {
        let key = (RowTable::Catalog, key.0.to_vec());
        let before = self.undo.iter().find(|(changed, _)| *changed == key).map(|(_, value)| value.as_ref());
        before.unwrap_or_else(|| self.rows.get(&key)).map(|value| item_of(value))
    }

    /// Flips a replica's bytes, or makes it unreadable.
    pub fn rot(&mut self, id: ChunkId, is_unreadable: bool) {
        if let Some(file) = self.files.get_mut(&(id, Role::Replica)) {
            *file = file.as_ref().and_then(damaged).filter(|_| !is_unreadable);
        }
    }

    /// Returns the replicas that were torn.
    pub(super) fn crash(&mut self, rng: &mut impl Rng) -> Vec<ChunkId> {
        let kept = rng.random_range(0..=self.undo.len() as u32) as usize;
        for (key, before) in self.undo.split_off(kept).into_iter().rev() {
            match before {
                Some(value) => self.rows.insert(key, value),
                None => self.rows.remove(&key),
            };
        }
        self.undo.clear();
        for (name, file) in std::mem::take(&mut self.deleted).into_iter().filter(|_| rng.random_bool(0.5)) {
            self.files.entry(name).or_insert(file);
        }
        self.files.retain(|&(_, role), file| {
            if role == Role::Cached && rng.random_bool(0.3) {
                *file = file.as_ref().and_then(damaged);
            }
            role == Role::Replica || rng.random_bool(0.7)
        });
        let mut torn = Vec::new();
        for (name, chunk) in std::mem::take(&mut self.writing) {
            match rng.random_range(0..3u8) {
                0 => drop(self.files.insert(name, Some(chunk))),
                1 if !self.files.contains_key(&name) => {
                    self.files.insert(name, damaged(&chunk));
                    torn.push(name.0);
                }
                _ => {}
            }
        }
        torn
    }

    pub(super) fn close(&mut self) {
        self.writing.clear();
        self.sync();
    }

    pub(super) fn stored(&self) -> Stored {
        let size = |file: &Option<Chunk>| file.as_ref().map_or(1, |chunk| chunk.reference().size);
        Stored {
            chunks: self
                .files
                .iter()
                .map(|(&(id, role), file)| (ChunkRef { id, size: size(file) }, role))
                .collect(),
            rows: self.rows.iter().map(|((table, _), value)| (*table, value.clone())).collect(),
        }
    }

    pub(super) fn begin(&mut self, op: &DiskOp) {
        if let DiskOp::Write { chunk, role } = op {
            self.writing.insert((chunk.id(), *role), chunk.clone());
        }
    }

    pub(super) fn chunk_op(&mut self, op: DiskOp) -> Option<Event> {
        match op {
            DiskOp::Read { id, role } => {
                let file = self.files.get(&(id, role)).cloned();
                Some(Event::ChunkRead {
                    id,
                    result: file.map(|chunk| chunk.ok_or("Input/output error".into())).transpose(),
                })
            }
            DiskOp::Write { chunk, role } => {
                let id = chunk.id();
                self.writing.remove(&(id, role));
                let result = if self.is_full { Err(NO_SPACE.into()) } else { Ok(()) };
                self.files.extend(result.is_ok().then_some(((id, role), Some(chunk))));
                Some(Event::ChunkWritten { id, role, result })
            }
            DiskOp::Delete { id, role } => {
                self.deleted.extend(self.files.remove_entry(&(id, role)));
                None
            }
        }
    }

    pub(super) fn row_op(&mut self, op: RowOp) -> Option<Event> {
        match op {
            RowOp::Save { table, key, value } => {
                let before = self.rows.insert((table, key.clone()), value);
                self.undo.push(((table, key), before));
            }
            RowOp::Erase { table, prefix } => {
                let erased = self.rows.extract_if((table, prefix.clone()).., |(of, key), _| {
                    *of == table && key.starts_with(&prefix)
                });
                self.undo.extend(erased.map(|(key, value)| (key, Some(value))));
            }
            RowOp::Load { table, key, token } => {
                return Some(Event::RowLoaded { token, value: self.rows.get(&(table, key)).cloned() });
            }
            RowOp::Sync { token } if self.is_brimful && !self.undo.is_empty() => {
                return Some(Event::RowsSynced { token, result: Err(NO_SPACE.into()) });
            }
            RowOp::Sync { token } => {
                self.sync();
                return Some(Event::RowsSynced { token, result: Ok(()) });
            }
        }
        None
    }

    fn sync(&mut self) {
        self.undo.clear();
        self.deleted.clear();
    }
}

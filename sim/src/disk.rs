//! A node's virtual disk. A crash loses whatever was not synced.

use std::collections::BTreeMap;

use mesh_protocols::{Chunk, ChunkId, DiskOp, Event, Role, RowOp, RowTable, Stored};

type Rows = BTreeMap<(RowTable, Vec<u8>), Vec<u8>>;

#[derive(Default)]
pub struct Disk {
    chunks: BTreeMap<(ChunkId, Role), Chunk>,
    rows: Rows,
    synced_rows: Rows,
}

impl Disk {
    pub fn crash(&mut self) {
        self.chunks.retain(|&(_, role), _| role == Role::Replica);
        self.rows = self.synced_rows.clone();
    }

    pub fn stored(&self) -> Stored {
        Stored {
            chunks: self.chunks.iter().map(|(&(_, role), chunk)| (chunk.reference(), role)).collect(),
            rows: self.rows.iter().map(|((table, _), value)| (*table, value.clone())).collect(),
        }
    }

    pub fn holds_replica(&self, id: ChunkId) -> bool {
        self.chunks.contains_key(&(id, Role::Replica))
    }

    pub fn chunk_op(&mut self, op: DiskOp) -> Option<Event> {
        match op {
            DiskOp::Read { id, role } => {
                Some(Event::ChunkRead { id, result: Ok(self.chunks.get(&(id, role)).cloned()) })
            }
            DiskOp::Write { chunk, role } => {
                let id = chunk.id();
                self.chunks.insert((id, role), chunk);
                Some(Event::ChunkWritten { id, role, result: Ok(()) })
            }
            DiskOp::Delete { id, role } => {
                self.chunks.remove(&(id, role));
                None
            }
        }
    }

    pub fn row_op(&mut self, op: RowOp) -> Option<Event> {
        match op {
            RowOp::Save { table, key, value } => drop(self.rows.insert((table, key), value)),
            RowOp::Erase { table, prefix } => {
                self.rows.retain(|(of, key), _| *of != table || !key.starts_with(&prefix))
            }
            RowOp::Load { table, key, token } => {
                return Some(Event::RowLoaded { token, value: self.rows.get(&(table, key)).cloned() });
            }
            RowOp::Sync { token } => {
                self.synced_rows = self.rows.clone();
                return Some(Event::RowsSynced { token, result: Ok(()) });
            }
        }
        None
    }
}

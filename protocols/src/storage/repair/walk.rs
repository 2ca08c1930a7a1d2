//! Reads the manifest of every pinned pack, and notes on this node's replicas how many copies each should have.

use std::collections::{BTreeMap, BTreeSet};

use crate::machine::RepairTask;
use crate::machine::{Context, Signal, Waiter};
use crate::pack::Manifest;
use crate::storage::Inventory;
use crate::{Chunk, ChunkId, PackId, codec};

/// Far more than the unread siblings on the way down any real tree.
const MAX_UNREAD: usize = 1 << 18;

pub(super) struct Walk {
    packs: BTreeMap<PackId, u8>,
    /// The pack being read, and its replicas.
    pack: (PackId, u8),
    unread: Vec<ChunkId>,
    /// The pack's nodes so far. A forged tree that repeats them could unfold without end.
    met: BTreeSet<ChunkId>,
    is_reading: bool,
    /// A pack that could not be read whole. Any replica might belong to it.
    pub unreadable: Option<PackId>,
    /// The fetched copies that are to go unless a pack turns out to have them.
    pub unpinned: BTreeSet<ChunkId>,
}

impl Walk {
    pub fn new(packs: BTreeMap<PackId, u8>, unpinned: BTreeSet<ChunkId>, inventory: &mut Inventory) -> Self {
        inventory.forget_pins();
        let (pack, unread, met) = Default::default();
        Self { packs, pack, unread, met, is_reading: false, unreadable: None, unpinned }
    }

    pub fn is_done(&self) -> bool {
        !self.is_reading && self.unread.is_empty() && self.packs.is_empty()
    }

    pub fn read_next(&mut self, cx: &mut Context, inventory: &mut Inventory) {
        if self.is_reading {
            return;
        }
        if self.unread.is_empty()
            && let Some(pack) = self.packs.pop_first()
        {
            self.pack = pack;
            self.met.clear();
            self.unread.push(pack.0.root());
        }
        if let Some(id) = self.unread.pop() {
            self.is_reading = true;
            self.pin(inventory, id);
            cx.signal(Signal::Fetch(Waiter::Repair(RepairTask::Walk), id));
        }
    }

    pub fn handle_manifest(&mut self, inventory: &mut Inventory, chunk: Option<Chunk>) {
        self.is_reading = false;
        let manifest = chunk.and_then(|chunk| codec::decode::<Manifest>(chunk.bytes()).ok());
        let Some(manifest) = manifest.filter(|_| self.unread.len() < MAX_UNREAD) else {
            self.unreadable = Some(self.pack.0);
            return;
        };
        let (nodes, data) = manifest.references();
        self.unread.extend(nodes.into_iter().map(|node| node.id).filter(|&id| self.met.insert(id)));
        data.into_iter().for_each(|chunk| self.pin(inventory, chunk.id));
    }

    fn pin(&mut self, inventory: &mut Inventory, id: ChunkId) {
        self.unpinned.remove(&id);
        inventory.edit(id, |entry| entry.pinned = entry.pinned.max(self.pack.1));
    }
}

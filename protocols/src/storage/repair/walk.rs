//! Reads the manifest of every pinned pack, and notes on this node's replicas how many copies each should have.
//!
//! A chunk with no copy left has no holder to miss it. So the walk also searches for each that this node ranks first
//! for and lacks, or has found damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::machine::{Call, Context, RepairTask, Signal, Tally, Waiter};
use crate::membership::Members;
use crate::message::Question;
use crate::pack::Manifest;
use crate::storage::{Inventory, fetcher};
use crate::{Chunk, ChunkId, PackId, codec};

/// Far more than the unread siblings on the way down any real tree.
const MAX_UNREAD: usize = 1 << 18;
const PATIENCE: Duration = Duration::from_secs(1);
const SEARCH_TIME: Duration = Duration::from_secs(10);

pub(super) struct Walk {
    packs: BTreeMap<PackId, u8>,
    /// The pack being read, and its replicas.
    pack: (PackId, u8),
    unread: Vec<ChunkId>,
    /// The pack's nodes so far. A forged tree that repeats them could unfold without end.
    met: BTreeSet<ChunkId>,
    /// The replicas that this node has failed to restore.
    unrestored: BTreeSet<ChunkId>,
    /// Of the last manifest's chunks, those that it has yet to search for.
    lacking: Vec<ChunkId>,
    is_waiting: bool,
    /// A pack that could not be read whole. Any replica might belong to it.
    pub unreadable: Option<PackId>,
    /// A pack with a chunk that no member has.
    pub damaged: Option<PackId>,
    /// The fetched copies that are to go unless a pack turns out to have them.
    pub unpinned: BTreeSet<ChunkId>,
}

impl Walk {
    pub fn new(
        packs: BTreeMap<PackId, u8>,
        unpinned: BTreeSet<ChunkId>,
        unrestored: BTreeSet<ChunkId>,
        inventory: &mut Inventory,
    ) -> Self {
        inventory.forget_pins();
        let (pack, unread, met, lacking, unreadable, damaged) = Default::default();
        Self {
            packs,
            pack,
            unread,
            met,
            unrestored,
            lacking,
            is_waiting: false,
            unreadable,
            damaged,
            unpinned,
        }
    }

    pub fn is_done(&self) -> bool {
        !self.is_waiting && self.lacking.is_empty() && self.unread.is_empty() && self.packs.is_empty()
    }

    pub fn step(&mut self, cx: &mut Context, members: &Members, inventory: &mut Inventory) {
        if self.is_waiting {
            return;
        }
        if let Some(id) = self.lacking.pop() {
            self.is_waiting = true;
            let search = Call::of_each(Question::Holds(id), fetcher::holders(members, id), SEARCH_TIME);
            let call = Call { wanted: 1, patience: PATIENCE, ..search };
            return cx.signal(Signal::Call(Waiter::Repair(RepairTask::Search), call));
        }
        if self.unread.is_empty()
            && let Some(pack) = self.packs.pop_first()
        {
            self.pack = pack;
            self.met.clear();
            self.unread.push(pack.0.root());
        }
        if let Some(id) = self.unread.pop() {
            self.is_waiting = true;
            self.pin(inventory, id);
            cx.signal(Signal::Fetch(Waiter::Repair(RepairTask::Walk), id));
        }
    }

    pub fn handle_manifest(&mut self, members: &Members, inventory: &mut Inventory, chunk: Option<Chunk>) {
        self.is_waiting = false;
        let manifest = chunk.and_then(|chunk| codec::decode::<Manifest>(chunk.bytes()).ok());
        let Some(manifest) = manifest.filter(|_| self.unread.len() < MAX_UNREAD) else {
            self.unreadable = Some(self.pack.0);
            return;
        };
        let (nodes, data) = manifest.references();
        self.unread.extend(nodes.into_iter().map(|node| node.id).filter(|&id| self.met.insert(id)));
        for id in data.into_iter().map(|chunk| chunk.id) {
            self.pin(inventory, id);
            if self.damaged.is_none()
                && inventory.replica(id).is_none_or(|entry| entry.is_unreadable)
                && (self.unrestored.contains(&id) || members.is_home(members.me().id, id, 1))
            {
                self.lacking.push(id);
            }
        }
    }

    /// A member that does not answer may have a copy, and shows as a fault by itself.
    pub fn handle_search(&mut self, tally: &Tally) {
        self.is_waiting = false;
        if tally.yes.is_empty() {
            self.damaged =
                self.damaged.or(tally.no.iter().all(|(_, nack)| nack.is_answer()).then_some(self.pack.0));
            self.lacking.clear();
        }
    }

    fn pin(&mut self, inventory: &mut Inventory, id: ChunkId) {
        self.unpinned.remove(&id);
        inventory.edit(id, |entry| entry.pinned = entry.pinned.max(self.pack.1));
    }
}

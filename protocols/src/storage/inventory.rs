//! Which chunks this node's disk has, and what is known of each replica's worth.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::{TempPin, TempPins};
use crate::catalog::Catalog;
use crate::codec::Format;
use crate::machine::Context;
use crate::message::{CacheUse, Pinner};
use crate::{ChunkId, ChunkRef, DiskOp, Effect, JobId, Role, RowTable, Time};

/// Says that the result cache named a replica during one of its generations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CachedOutput {
    pub id: ChunkId,
    pub generation: u32,
}

impl Format for CachedOutput {
    const NAME: &'static str = "the mark of a cached output";
}

/// As [`CachedOutput`], with the last job that wrote or reused the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnedOutput {
    pub output: CachedOutput,
    pub job: JobId,
}

impl Format for OwnedOutput {
    const NAME: &'static str = "the mark of a job's cached output";
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub size: u32,
    /// The era in which a node last counted on this copy.
    pub era: u32,
    /// The last generation of the result cache that named it, or 0.
    pub generation: u32,
    pub cache: CacheUse,
    /// The most replicas that a pin asked at the last walk, or 0 if none did.
    pub pinned: u8,
    /// A hash of its places, when they were last found to have their copies.
    pub settled: u32,
    /// Its last read failed, so it counts as no copy until it is read or written again.
    pub is_unreadable: bool,
}

impl Entry {
    /// The cache lets go of it once its generation or its job has gone.
    pub fn cache_use(self, cx: &Context, catalog: &Catalog) -> CacheUse {
        let is_orphan = matches!(self.cache, CacheUse::By(job) if catalog.job(job).is_none());
        if cx.retention.keeps(self.generation) && !is_orphan { self.cache } else { CacheUse::None }
    }
}

#[derive(Default)]
pub(crate) struct Inventory {
    pub temp_pins: TempPins,
    replicas: BTreeMap<ChunkId, Entry>,
    replica_bytes: u64,
    cached: BTreeMap<ChunkId, u32>,
    cached_bytes: u64,
    /// Oldest first, with when each came. It may name chunks that have since gone or become replicas.
    cached_order: VecDeque<(ChunkId, Time)>,
    /// Each barrier starts a new one.
    era: u32,
    /// When a node last counted on any replica.
    pub touched_at: Time,
}

impl Inventory {
    pub fn new(
        cx: &mut Context,
        mut chunks: Vec<(ChunkRef, Role)>,
        unowned: Vec<CachedOutput>,
        owned: Vec<OwnedOutput>,
    ) -> Self {
        let cached = Vec::from_iter(chunks.extract_if(.., |(_, role)| *role == Role::Cached));
        // Built in one pass, the map is ready sooner than by insertions, and smaller because its nodes are full.
        let entry = |(ChunkRef { id, size }, _)| (id, Entry { size, ..Entry::default() });
        let replicas = BTreeMap::from_iter(chunks.into_iter().map(entry));
        let replica_bytes = replicas.values().map(|entry| u64::from(entry.size)).sum();
        let mut inventory = Self { replicas, replica_bytes, ..Self::default() };
        cached.into_iter().for_each(|(chunk, role)| inventory.add(cx, chunk, role));
        let unowned = unowned.into_iter().map(|output| (output, CacheUse::Unowned));
        let owned = owned.into_iter().map(|OwnedOutput { output, job }| (output, CacheUse::By(job)));
        for (CachedOutput { id, generation }, cache) in unowned.chain(owned) {
            inventory.edit(id, |entry| {
                (entry.generation, entry.cache) = (entry.generation, entry.cache).max((generation, cache))
            });
        }
        inventory
    }

    pub fn role(&self, id: ChunkId) -> Option<Role> {
        let cached = || self.cached.contains_key(&id).then_some(Role::Cached);
        self.replicas.contains_key(&id).then_some(Role::Replica).or_else(cached)
    }

    pub fn replica(&self, id: ChunkId) -> Option<Entry> {
        self.replicas.get(&id).copied()
    }

    pub fn replica_count(&self) -> usize {
        self.replicas.len()
    }

    /// The next replica, going round from the last to the first.
    pub fn replica_after(&self, id: ChunkId) -> Option<(ChunkId, Entry)> {
        let next = self.replicas.range((Bound::Excluded(id), Bound::Unbounded)).next();
        next.or(self.replicas.first_key_value()).map(|(&id, &entry)| (id, entry))
    }

    pub fn replica_bytes(&self) -> u64 {
        self.replica_bytes
    }

    pub fn cached_bytes(&self) -> u64 {
        self.cached_bytes
    }

    pub fn edit(&mut self, id: ChunkId, change: impl FnOnce(&mut Entry)) {
        self.replicas.get_mut(&id).map(change);
    }

    pub fn forget_pins(&mut self) {
        self.replicas.values_mut().for_each(|entry| entry.pinned = 0);
    }

    /// Returns the new era.
    pub fn start_era(&mut self) -> u32 {
        self.era += 1;
        self.era
    }

    pub fn pin(&mut self, cx: &mut Context, id: ChunkId, pinners: &[Pinner]) {
        pinners.iter().for_each(|&pinner| self.temp_pins.add(cx, TempPin { id, pinner }, self.era));
    }

    /// Its replicas become young, as a pass that is under way has not walked the pins that it has left.
    pub fn release_now(&mut self, cx: &mut Context, pinner: Pinner) {
        for id in self.temp_pins.release(cx, pinner) {
            self.replicas.entry(id).and_modify(|entry| entry.era = self.era);
        }
    }

    /// Notes that a node counts on the replica.
    pub fn touch(&mut self, cx: &mut Context, id: ChunkId, cache: CacheUse) {
        let Some(entry) = self.replicas.get_mut(&id) else { return };
        let generation = cx.retention.generation();
        (entry.era, self.touched_at) = (self.era, cx.now);
        if cache == CacheUse::None || (entry.generation, entry.cache) == (generation, cache) {
            return;
        }
        (entry.generation, entry.cache) = (generation, cache);
        let (key, output) =
            ([&generation.to_be_bytes()[..], &id.0].concat(), CachedOutput { id, generation });
        match cache {
            CacheUse::By(job) => cx.save(RowTable::OwnedOutputs, key, &OwnedOutput { output, job }),
            _ => cx.save(RowTable::Outputs, key, &output),
        }
    }

    pub fn cached_ids(&self) -> impl Iterator<Item = ChunkId> {
        self.cached.keys().copied()
    }

    pub fn add(&mut self, cx: &mut Context, ChunkRef { id, size }: ChunkRef, role: Role) {
        match (role, self.role(id)) {
            (Role::Cached, Some(Role::Replica)) => cx.emit(Effect::Disk(DiskOp::Delete { id, role })),
            (Role::Cached, Some(Role::Cached)) => {}
            (Role::Cached, None) => {
                self.cached.insert(id, size);
                self.cached_bytes += u64::from(size);
                self.cached_order.push_back((id, cx.now));
            }
            (Role::Replica, _) => {
                self.delete(cx, id, Role::Cached);
                let entry = self.replicas.entry(id).or_default();
                self.replica_bytes = self.replica_bytes + u64::from(size) - u64::from(entry.size);
                (entry.size, entry.era, entry.is_unreadable) = (size, self.era, false);
            }
        }
        debug_assert!(
            self.replicas.contains_key(&id) != self.cached.contains_key(&id),
            "a chunk has one role"
        );
    }

    /// Returns the chunk's size, if it was there in that role.
    pub fn delete(&mut self, cx: &mut Context, id: ChunkId, role: Role) -> Option<u64> {
        let (size, total) = match role {
            Role::Cached => (self.cached.remove(&id)?, &mut self.cached_bytes),
            Role::Replica => (self.replicas.remove(&id)?.size, &mut self.replica_bytes),
        };
        *total -= u64::from(size);
        if self.cached_order.len() > 2 * self.cached.len() + 16 {
            self.cached_order.retain(|(id, _)| self.cached.contains_key(id));
        }
        cx.emit(Effect::Disk(DiskOp::Delete { id, role }));
        Some(size.into())
    }

    pub fn take_oldest_cached(&mut self, came_by: Time) -> Option<ChunkId> {
        self.cached_order.pop_front_if(|(_, came_at)| *came_at <= came_by).map(|(id, _)| id)
    }
}

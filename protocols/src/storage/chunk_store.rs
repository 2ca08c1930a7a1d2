//! This node's disk: what may be added to it, and what a read is worth.
//!
//! A disk may be full, slow or rotten, and a peer must never count on a copy that is not there. So a write is answered
//! only once it is synced, a read is hashed before it is served, and whatever finds no room is told to ask again.
//!
//! Invariant: the bytes and the number of operations that wait for the disk are bounded.

use std::collections::BTreeMap;

use super::Inventory;
use crate::machine::{Caller, Context, Signal};
use crate::message::{Answer, CacheUse, Keeping, Nack};
use crate::testing::{Rare, Sabotage, TableSize};
use crate::{Chunk, ChunkId, DiskOp, Effect, LogLine, Role};

/// Bounds the memory of writes that the disk has yet to take.
const MAX_WRITING_BYTES: u64 = 32 << 20;
const MAX_WRITES: usize = 256;
const MAX_READS: usize = 32;
/// In one tick.
const MAX_EXPIRIES: usize = 32;
const MAX_CALLERS: usize = 1024;
/// Space is short when less is free than this share of what is stored.
const SHORT_SHARE: u64 = 10;

struct Write {
    chunk: Chunk,
    callers: Vec<Caller>,
    cache: CacheUse,
}

struct Reader {
    caller: Caller,
    wish: Wish,
}

#[derive(Clone, Copy)]
enum Wish {
    Bytes,
    /// To know that the copy is sound.
    Proof,
    /// The same, and to count on it.
    Pin,
}

impl Reader {
    fn affirm(self, cx: &mut Context) {
        match self.wish {
            Wish::Pin => cx.signal(Signal::AnswerOnceSynced(self.caller, Answer::Kept)),
            Wish::Bytes | Wish::Proof => cx.answer(self.caller, Answer::Kept),
        }
    }
}

pub(crate) struct ChunkStore {
    pub inventory: Inventory,
    /// Nobody may then count on it for a copy.
    pub is_leaving: bool,
    quota_bytes: u64,
    cache_limit_bytes: u64,
    /// As last measured, less what has been written since.
    free_disk: u64,
    writes: BTreeMap<(ChunkId, Role), Write>,
    writing_bytes: u64,
    reads: BTreeMap<ChunkId, (Role, Vec<Reader>)>,
}

impl ChunkStore {
    pub fn new(inventory: Inventory, quota_bytes: u64, cache_limit_bytes: u64) -> Self {
        let (writes, reads) = Default::default();
        Self {
            inventory,
            is_leaving: false,
            quota_bytes,
            cache_limit_bytes,
            free_disk: u64::MAX,
            writes,
            writing_bytes: 0,
            reads,
        }
    }

    pub fn has(&self, id: ChunkId) -> bool {
        self.inventory.role(id).is_some() || self.unwritten(id).is_some()
    }

    pub fn is_bare(&self) -> bool {
        self.inventory.replica_count() == 0 && self.writes.keys().all(|&(_, role)| role == Role::Cached)
    }

    /// Room for more replicas. The cache gives way to them.
    pub fn free_bytes(&self) -> u64 {
        let on_disk = self.free_disk.saturating_add(self.inventory.cached_bytes());
        self.quota_bytes.saturating_sub(self.inventory.replica_bytes()).min(on_disk)
    }

    pub fn is_short_of_space(&self) -> bool {
        self.free_bytes() <= self.inventory.replica_bytes() / SHORT_SHARE
    }

    pub fn set_free_disk(&mut self, bytes: u64) {
        self.free_disk = bytes;
    }

    /// Fetched copies would otherwise outlast the data that they are copies of.
    pub fn tick(&mut self, cx: &mut Context) {
        let Some(came_by) = cx.now.checked_sub(cx.pace.retention) else { return };
        for _ in 0..MAX_EXPIRIES {
            let Some(oldest) = self.inventory.take_oldest_cached(came_by) else { return };
            self.delete(cx, oldest, Role::Cached);
        }
    }

    pub fn sizes(&self) -> [TableSize; 2] {
        [("disk writes", self.writes.len()), ("disk reads", self.reads.len())]
    }

    pub fn handle_get(&mut self, cx: &mut Context, caller: Caller, id: ChunkId) {
        if let Some(chunk) = self.unwritten(id) {
            return cx.answer(caller, Answer::Chunk(chunk.clone()));
        }
        self.read(cx, Reader { caller, wish: Wish::Bytes }, id);
    }

    pub fn handle_holds(&mut self, cx: &mut Context, caller: Caller, id: ChunkId, reads: bool) {
        self.check(cx, Reader { caller, wish: Wish::Proof }, id, reads);
    }

    fn check(&mut self, cx: &mut Context, reader: Reader, id: ChunkId, reads: bool) {
        match self.inventory.replica(id) {
            None => cx.answer(reader.caller, Answer::No(Nack::Lacks)),
            Some(_) if reads => self.read(cx, reader, id),
            Some(entry) if entry.is_unreadable => cx.answer(reader.caller, Answer::No(Nack::Damaged)),
            Some(_) => reader.affirm(cx),
        }
    }

    pub fn handle_keep(
        &mut self,
        cx: &mut Context,
        caller: Caller,
        id: ChunkId,
        reads: bool,
        keeping: &Keeping,
    ) {
        if self.is_leaving {
            return cx.answer(caller, Answer::No(Nack::Leaving));
        }
        if self.inventory.replica(id).is_some() {
            self.inventory.pin(cx, id, &keeping.pinners);
            self.inventory.touch(cx, id, keeping.cache);
        }
        self.check(cx, Reader { caller, wish: Wish::Pin }, id, reads);
    }

    pub fn handle_read(&mut self, cx: &mut Context, id: ChunkId, result: Result<Option<Chunk>, String>) {
        let Some((role, readers)) = self.reads.remove(&id) else { return };
        if role == Role::Replica {
            self.inventory.edit(id, |entry| entry.is_unreadable = result.is_err());
        }
        let answer = match result {
            Ok(Some(chunk)) if chunk.id() == id || cx.is_sabotaged(Sabotage::SkipDiskHash) => {
                Answer::Chunk(chunk)
            }
            Ok(_) => {
                if self.delete(cx, id, role) && role == Role::Replica {
                    cx.reach(Rare::RotFound);
                    cx.log(LogLine::warning(
                        "chunk_damaged",
                        format!("the copy of chunk {id} on this disk is damaged or gone; fetching another"),
                    ));
                    cx.signal(Signal::Damaged(id));
                }
                Answer::No(Nack::Damaged)
            }
            // The copy may be sound, so it stays until another is written over it.
            Err(cause) => {
                match role {
                    Role::Replica => cx.signal(Signal::Damaged(id)),
                    Role::Cached => drop(self.delete(cx, id, role)),
                }
                Answer::No(Nack::Disk(cause))
            }
        };
        for reader in readers {
            match (&answer, reader.wish) {
                (Answer::Chunk(_), Wish::Proof | Wish::Pin) => reader.affirm(cx),
                _ => cx.answer(reader.caller, answer.clone()),
            }
        }
    }

    pub fn handle_put(&mut self, cx: &mut Context, caller: Caller, chunk: Chunk, keeping: &Keeping) {
        if self.inventory.replica(chunk.id()).is_some_and(|entry| !entry.is_unreadable) {
            return self.handle_keep(cx, caller, chunk.id(), false, keeping);
        }
        let id = chunk.id();
        let answer = match self.write_replica(cx, chunk).map(|()| self.writes.get_mut(&(id, Role::Replica))) {
            Ok(_) if cx.is_sabotaged(Sabotage::AcknowledgeChunkBeforeSync) => Answer::Kept,
            Ok(Some(write)) if write.callers.len() < MAX_CALLERS => {
                write.cache = write.cache.max(keeping.cache);
                self.inventory.pin(cx, id, &keeping.pinners);
                return write.callers.push(caller);
            }
            Ok(_) | Err(None) => Answer::Busy,
            Err(Some(nack)) => Answer::No(nack),
        };
        cx.answer(caller, answer);
    }

    /// Starts the write, unless it is under way. It fails with no reason if the disk is busy.
    pub fn write_replica(&mut self, cx: &mut Context, chunk: Chunk) -> Result<(), Option<Nack>> {
        let size = chunk.bytes().len() as u64;
        let replaced = self.inventory.replica(chunk.id()).map_or(0, |entry| entry.size.into());
        if self.is_leaving {
            Err(Some(Nack::Leaving))
        } else if self.writes.contains_key(&(chunk.id(), Role::Replica)) {
            Ok(())
        } else if !self.can_write(size) {
            Err(None)
        } else if self.inventory.replica_bytes() - replaced + self.writing_bytes + size > self.quota_bytes {
            Err(Some(Nack::OverQuota))
        } else if !self.make_room(cx, size, self.cache_limit_bytes) {
            cx.reach(Rare::DiskFull);
            Err(Some(Nack::DiskFull))
        } else {
            self.write(cx, chunk, Role::Replica);
            Ok(())
        }
    }

    /// Keeps a fetched chunk, if that costs nothing that matters.
    pub fn cache(&mut self, cx: &mut Context, chunk: Chunk) {
        let size = chunk.bytes().len() as u64;
        let Some(cache_limit) = self.cache_limit_bytes.checked_sub(size) else { return };
        if !self.has(chunk.id()) && self.can_write(size) && self.make_room(cx, size, cache_limit) {
            self.write(cx, chunk, Role::Cached);
        }
    }

    pub fn handle_written(&mut self, cx: &mut Context, id: ChunkId, role: Role, result: Result<(), String>) {
        let Some(Write { chunk, callers, cache }) = self.writes.remove(&(id, role)) else { return };
        self.writing_bytes -= chunk.bytes().len() as u64;
        if let Err(cause) = result {
            return callers
                .into_iter()
                .for_each(|caller| cx.answer(caller, Answer::No(Nack::Disk(cause.clone()))));
        }
        self.inventory.add(cx, chunk.reference(), role);
        if role == Role::Replica {
            self.inventory.touch(cx, id, cache);
            cx.signal(Signal::Stored(id));
        }
        callers.into_iter().for_each(|caller| Reader { caller, wish: Wish::Pin }.affirm(cx));
    }

    /// Returns whether the chunk was there in that role. One that is being written again stays.
    pub fn delete(&mut self, cx: &mut Context, id: ChunkId, role: Role) -> bool {
        let freed =
            (!self.writes.contains_key(&(id, role))).then(|| self.inventory.delete(cx, id, role)).flatten();
        self.free_disk = self.free_disk.saturating_add(freed.unwrap_or(0));
        freed.is_some()
    }

    fn read(&mut self, cx: &mut Context, reader: Reader, id: ChunkId) {
        let Some(role) = self.inventory.role(id) else {
            return cx.answer(reader.caller, Answer::No(Nack::Lacks));
        };
        let has_room = self.reads.len() < MAX_READS;
        match self.reads.get_mut(&id) {
            // A sound cached copy says nothing of a replica.
            Some((read_as, readers)) if *read_as == role && readers.len() < MAX_CALLERS => {
                readers.push(reader)
            }
            None if has_room => {
                self.reads.insert(id, (role, vec![reader]));
                cx.emit(Effect::Disk(DiskOp::Read { id, role }));
            }
            _ => cx.answer(reader.caller, Answer::Busy),
        }
    }

    fn unwritten(&self, id: ChunkId) -> Option<&Chunk> {
        self.writes.range((id, Role::Cached)..=(id, Role::Replica)).next().map(|(_, write)| &write.chunk)
    }

    fn can_write(&self, size: u64) -> bool {
        self.writes.len() < MAX_WRITES && self.writing_bytes + size <= MAX_WRITING_BYTES
    }

    fn write(&mut self, cx: &mut Context, chunk: Chunk, role: Role) {
        let size = chunk.bytes().len() as u64;
        self.writing_bytes += size;
        self.free_disk = self.free_disk.saturating_sub(size);
        self.writes.insert(
            (chunk.id(), role),
            Write { chunk: chunk.clone(), callers: Vec::new(), cache: CacheUse::None },
        );
        debug_assert!(self.writes.len() <= MAX_WRITES && self.writing_bytes <= MAX_WRITING_BYTES);
        debug_assert_eq!(
            self.writing_bytes,
            self.writes.values().map(|write| write.chunk.bytes().len() as u64).sum::<u64>()
        );
        cx.emit(Effect::Disk(DiskOp::Write { chunk, role }));
    }

    /// Drops cached chunks until the disk has `size` free and the cache is within `cache_limit`.
    fn make_room(&mut self, cx: &mut Context, size: u64, cache_limit: u64) -> bool {
        while (self.free_disk < size || self.inventory.cached_bytes() > cache_limit)
            && let Some(oldest) = self.inventory.take_oldest_cached(cx.now)
        {
            self.delete(cx, oldest, Role::Cached);
        }
        self.free_disk >= size
    }
}

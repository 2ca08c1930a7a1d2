//! The chunks on this node's disk: what is there, what may be added, and what a read is worth.

use std::collections::{BTreeMap, VecDeque};

use crate::message::Answer;
use crate::node::{Asker, Caller, Context, Signal};
use crate::{Chunk, ChunkId, ChunkRef, DiskOp, Effect, Role};

/// Bounds the memory of writes that the disk has yet to take.
const MAX_WRITING_BYTES: u64 = 32 << 20;
const MAX_WRITES: usize = 256;
const MAX_READS: usize = 32;
const MAX_CALLERS: usize = 1024;

struct Write {
    chunk: Chunk,
    callers: Vec<Caller>,
}

struct Reader {
    caller: Caller,
    /// Otherwise it only wants to know that the copy is sound.
    wants_bytes: bool,
}

pub(crate) struct Shelf {
    quota_bytes: u64,
    cache_limit_bytes: u64,
    /// As last measured, less what has been written since.
    free_disk: u64,
    chunks: BTreeMap<ChunkId, (u32, Role)>,
    replica_bytes: u64,
    cached_bytes: u64,
    /// Oldest first. It may name chunks that have since gone or become replicas.
    cached_order: VecDeque<ChunkId>,
    writes: BTreeMap<(ChunkId, Role), Write>,
    writing_bytes: u64,
    reads: BTreeMap<ChunkId, (Role, Vec<Reader>)>,
}

impl Shelf {
    pub fn new(
        cx: &mut Context,
        quota_bytes: u64,
        cache_limit_bytes: u64,
        stored: Vec<(ChunkRef, Role)>,
    ) -> Self {
        let mut shelf = Self {
            quota_bytes,
            cache_limit_bytes,
            free_disk: u64::MAX,
            chunks: BTreeMap::new(),
            replica_bytes: 0,
            cached_bytes: 0,
            cached_order: VecDeque::new(),
            writes: BTreeMap::new(),
            writing_bytes: 0,
            reads: BTreeMap::new(),
        };
        for (chunk, role) in stored {
            shelf.add(cx, chunk, role);
        }
        shelf
    }

    pub fn has(&self, id: ChunkId) -> bool {
        self.chunks.contains_key(&id) || self.unwritten(id).is_some()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.replica_bytes
    }

    /// Room for more replicas. The cache gives way to them.
    pub fn free_bytes(&self) -> u64 {
        self.quota_bytes
            .saturating_sub(self.replica_bytes)
            .min(self.free_disk.saturating_add(self.cached_bytes))
    }

    pub fn set_free_disk(&mut self, bytes: u64) {
        self.free_disk = bytes;
    }

    pub fn handle_holds(&self, cx: &mut Context, caller: Caller, id: ChunkId) {
        cx.answer(caller, if self.has_replica(id) { Answer::Kept } else { lacks() });
    }

    pub fn handle_get(&mut self, cx: &mut Context, caller: Caller, id: ChunkId) {
        if let Some(chunk) = self.unwritten(id) {
            return cx.answer(caller, Answer::Chunk(chunk.clone()));
        }
        self.read(cx, Reader { caller, wants_bytes: true }, id);
    }

    pub fn handle_verify(&mut self, cx: &mut Context, caller: Caller, id: ChunkId) {
        if self.has_replica(id) {
            self.read(cx, Reader { caller, wants_bytes: false }, id)
        } else {
            cx.answer(caller, lacks())
        }
    }

    fn read(&mut self, cx: &mut Context, reader: Reader, id: ChunkId) {
        let Some(&(_, role)) = self.chunks.get(&id) else { return cx.answer(reader.caller, lacks()) };
        let has_room = self.reads.len() < MAX_READS;
        match self.reads.get_mut(&id) {
            Some((_, readers)) if readers.len() < MAX_CALLERS => readers.push(reader),
            None if has_room => {
                self.reads.insert(id, (role, vec![reader]));
                cx.emit(Effect::Disk(DiskOp::Read { id, role }));
            }
            _ => cx.answer(reader.caller, Answer::Busy),
        }
    }

    pub fn handle_read(&mut self, cx: &mut Context, id: ChunkId, result: Result<Option<Chunk>, String>) {
        let Some((role, readers)) = self.reads.remove(&id) else { return };
        let answer = match result {
            Ok(Some(chunk)) if chunk.id() == id => Answer::Chunk(chunk),
            Ok(_) => {
                self.discard_rotten(cx, id, role);
                lacks()
            }
            // The copy may be sound, so it stays.
            Err(cause) => Answer::No(format!("cannot read its copy ({cause})")),
        };
        for Reader { caller, wants_bytes } in readers {
            let is_sound = matches!(answer, Answer::Chunk(_));
            cx.answer(caller, if is_sound && !wants_bytes { Answer::Kept } else { answer.clone() });
        }
    }

    pub fn handle_put(&mut self, cx: &mut Context, caller: Option<Caller>, chunk: Chunk) {
        let size = chunk.bytes().len() as u64;
        let answer = if self.has_replica(chunk.id()) {
            Answer::Kept
        } else if let Some(write) = self.writes.get_mut(&(chunk.id(), Role::Replica)) {
            if write.callers.len() < MAX_CALLERS {
                return write.callers.extend(caller);
            }
            Answer::Busy
        } else if !self.can_write(size) {
            Answer::Busy
        } else if self.replica_bytes + self.writing_bytes + size > self.quota_bytes {
            Answer::No("has used up its --storage".into())
        } else if !self.make_room(cx, size, self.cache_limit_bytes) {
            Answer::No("has a full disk".into())
        } else {
            return self.write(cx, chunk, Role::Replica, caller);
        };
        if let Some(caller) = caller {
            cx.answer(caller, answer);
        }
    }

    /// Keeps a fetched chunk, if that costs nothing that matters.
    pub fn cache(&mut self, cx: &mut Context, chunk: Chunk) {
        let size = chunk.bytes().len() as u64;
        let Some(cache_limit) = self.cache_limit_bytes.checked_sub(size) else { return };
        if !self.has(chunk.id()) && self.can_write(size) && self.make_room(cx, size, cache_limit) {
            self.write(cx, chunk, Role::Cached, None);
        }
    }

    pub fn handle_written(&mut self, cx: &mut Context, id: ChunkId, role: Role, result: Result<(), String>) {
        let Some(Write { chunk, callers }) = self.writes.remove(&(id, role)) else { return };
        self.writing_bytes -= chunk.bytes().len() as u64;
        let answer = match result {
            Ok(()) => {
                self.add(cx, chunk.reference(), role);
                Answer::Kept
            }
            Err(cause) => Answer::No(format!("cannot write to its disk ({cause})")),
        };
        for caller in callers {
            cx.answer(caller, answer.clone());
        }
    }

    fn has_replica(&self, id: ChunkId) -> bool {
        self.chunks.get(&id).is_some_and(|&(_, role)| role == Role::Replica)
    }

    fn unwritten(&self, id: ChunkId) -> Option<&Chunk> {
        self.writes.range((id, Role::Cached)..=(id, Role::Replica)).next().map(|(_, write)| &write.chunk)
    }

    fn can_write(&self, size: u64) -> bool {
        self.writes.len() < MAX_WRITES && self.writing_bytes + size <= MAX_WRITING_BYTES
    }

    fn write(&mut self, cx: &mut Context, chunk: Chunk, role: Role, caller: Option<Caller>) {
        let size = chunk.bytes().len() as u64;
        self.writing_bytes += size;
        self.free_disk = self.free_disk.saturating_sub(size);
        self.writes.insert(
            (chunk.id(), role),
            Write { chunk: chunk.clone(), callers: caller.into_iter().collect() },
        );
        cx.emit(Effect::Disk(DiskOp::Write { chunk, role }));
    }

    /// Drops cached chunks until the disk has `size` free and the cache is within `cache_limit`.
    fn make_room(&mut self, cx: &mut Context, size: u64, cache_limit: u64) -> bool {
        while (self.free_disk < size || self.cached_bytes > cache_limit)
            && let Some(oldest) = self.cached_order.pop_front()
        {
            self.remove(cx, oldest, Role::Cached);
        }
        self.free_disk >= size
    }

    fn add(&mut self, cx: &mut Context, chunk: ChunkRef, role: Role) {
        if self.has_replica(chunk.id) {
            if role == Role::Cached {
                cx.emit(Effect::Disk(DiskOp::Delete { id: chunk.id, role }));
            }
            return;
        }
        self.remove(cx, chunk.id, Role::Cached);
        self.chunks.insert(chunk.id, (chunk.size, role));
        *self.bytes_of(role) += u64::from(chunk.size);
        if role == Role::Cached {
            self.cached_order.push_back(chunk.id);
        }
    }

    /// Returns whether the chunk was there in that role.
    fn remove(&mut self, cx: &mut Context, id: ChunkId, role: Role) -> bool {
        let Some(&(size, _)) = self.chunks.get(&id).filter(|(_, held_as)| *held_as == role) else {
            return false;
        };
        self.chunks.remove(&id);
        *self.bytes_of(role) -= u64::from(size);
        self.free_disk = self.free_disk.saturating_add(size.into());
        cx.emit(Effect::Disk(DiskOp::Delete { id, role }));
        true
    }

    fn bytes_of(&mut self, role: Role) -> &mut u64 {
        match role {
            Role::Cached => &mut self.cached_bytes,
            Role::Replica => &mut self.replica_bytes,
        }
    }

    fn discard_rotten(&mut self, cx: &mut Context, id: ChunkId, role: Role) {
        if self.remove(cx, id, role) && role == Role::Replica {
            cx.log(format!("the copy of chunk {id} on this disk is damaged or gone; fetching another"));
            cx.signal(Signal::Fetch(Asker::Mender, id));
        }
    }
}

fn lacks() -> Answer {
    Answer::No("lacks the chunk".into())
}

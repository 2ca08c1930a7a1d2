//! Replaces damaged replicas with copies from other nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::machine::RepairTask;
use crate::machine::{Context, Signal, Waiter};
use crate::storage::ChunkStore;
use crate::testing::Rare;
use crate::{Chunk, ChunkId, Time};

/// What goes beyond these is left to the passes of the other holders.
const MAX_DAMAGED: usize = 4096;
const MAX_TRIES: u32 = 10;
const MAX_FETCHES: usize = 4;

#[derive(Default)]
pub(crate) struct Restorer {
    /// How often each has been tried, and when it is next.
    damaged: BTreeMap<ChunkId, (u32, Time)>,
    fetches: usize,
}

impl Restorer {
    pub fn handle_damaged(&mut self, cx: &mut Context, id: ChunkId) {
        if self.damaged.len() < MAX_DAMAGED {
            self.damaged.entry(id).or_insert((0, cx.now));
            self.tick(cx);
        }
    }

    pub fn handle_stored(&mut self, cx: &mut Context, id: ChunkId) {
        if self.damaged.remove(&id).is_some() {
            cx.reach(Rare::RotMended);
        }
    }

    pub(super) fn handle_fetched(
        &mut self,
        cx: &mut Context,
        store: &mut ChunkStore,
        id: ChunkId,
        chunk: Option<Chunk>,
    ) {
        self.fetches -= 1;
        let Some((tries, next)) = self.damaged.get_mut(&id) else { return };
        (*tries, *next) = (*tries + 1, cx.now + Duration::from_secs(1 << *tries));
        if *tries >= MAX_TRIES {
            self.damaged.remove(&id);
        }
        // If the write fails, the next try comes.
        drop(chunk.map(|chunk| store.write_replica(cx, chunk)));
        self.tick(cx);
    }

    pub(super) fn unrestored(&self) -> BTreeSet<ChunkId> {
        self.damaged.keys().copied().collect()
    }

    /// A holder may have come back.
    pub(super) fn hasten(&mut self, cx: &Context) {
        self.damaged
            .values_mut()
            .filter(|(_, next)| *next != Time::MAX)
            .for_each(|attempt| *attempt = (0, cx.now));
    }

    pub(super) fn tick(&mut self, cx: &mut Context) {
        let now = cx.now;
        let due = self.damaged.iter_mut().filter(|(_, (_, next))| now >= *next);
        for (&id, (_, next)) in due.take(MAX_FETCHES - self.fetches) {
            (*next, self.fetches) = (Time::MAX, self.fetches + 1);
            cx.signal(Signal::Fetch(Waiter::Repair(RepairTask::Restore), id));
        }
    }
}

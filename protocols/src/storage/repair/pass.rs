//! One pass of repair: the walk, and then a review of every replica, a few at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::RngExt;

use super::collector::Permit;
use super::review::{Review, Settled, Terms};
use super::throttle::Throttle;
use super::walk::Walk;
use crate::catalog::Mesh;
use crate::machine::Context;
use crate::machine::Tally;
use crate::storage::ChunkStore;
use crate::{Chunk, ChunkId, PackId, Role, Time};

const MAX_REVIEWS: usize = 4;
const MAX_DROPS_AT_ONCE: usize = 32;
/// Most replicas need no message, and this many of them take about a millisecond.
const MAX_CHECKS_AT_ONCE: usize = 256;
/// Beyond this, a read was waiting for an absent node, which is no work to rest from.
const MAX_STEP_TIME: Duration = Duration::from_millis(200);

pub(super) struct Pass {
    walk: Walk,
    terms: Terms,
    throttle: Throttle,
    walk_time: Duration,
    stepped_at: Time,
    /// Each node starts somewhere else, so that two holders rarely copy one chunk at once.
    start: ChunkId,
    /// `None` once it has gone round.
    cursor: Option<ChunkId>,
    reviews: BTreeMap<ChunkId, Review>,
    short: Option<(u64, String)>,
}

impl Pass {
    pub fn new(
        cx: &mut Context,
        mesh: &Mesh,
        store: &mut ChunkStore,
        permit: Option<Permit>,
        old_before: u32,
        has_removals: &mut bool,
        unrestored: BTreeSet<ChunkId>,
    ) -> Self {
        permit.iter().for_each(|permit| permit.release(cx, &mut store.inventory.temp_pins));
        let (mut packs, start) = (mesh.catalog.pins(), ChunkId(cx.rng.random()));
        let terms = Terms { old_before, may_drop: permit.is_some(), is_leaving: store.is_leaving };
        // Fetched copies of removed data go with its replicas.
        let is_current = |permit: &Permit| permit.pins.keys().all(|pack| packs.contains_key(pack));
        let sweeps = permit.as_ref().is_some_and(is_current) && std::mem::take(has_removals);
        let unpinned = BTreeSet::from_iter(store.inventory.cached_ids().take_while(|_| sweeps));
        for (pack, replicas) in permit.into_iter().flat_map(|permit| permit.pins) {
            packs.insert(pack, replicas.max(packs.get(&pack).copied().unwrap_or(1)));
        }
        if store.inventory.replica_count() == 0
            && unpinned.is_empty()
            && !mesh.members.is_storing(mesh.members.me())
        {
            packs.clear();
        }
        Self {
            walk: Walk::new(packs, unpinned, unrestored, &mut store.inventory),
            terms,
            throttle: Throttle::new(cx.pace.repair_bytes_per_second),
            walk_time: Duration::ZERO,
            stepped_at: cx.now,
            start,
            cursor: Some(start),
            reviews: BTreeMap::new(),
            short: None,
        }
    }

    pub fn walk_time(&self) -> Duration {
        self.walk_time
    }

    /// While a member is away, a manifest that cannot be read may be there.
    pub fn damaged_pack(&self, mesh: &Mesh) -> Option<PackId> {
        let unreadable = self.walk.unreadable.filter(|_| mesh.members.absent().next().is_none());
        self.walk.damaged.or(unreadable).filter(|pack| mesh.catalog.pins().contains_key(pack))
    }

    pub fn shortfall(self) -> Option<String> {
        let short = self
            .short
            .map(|(count, cause)| format!("{count} of its chunks have too few copies elsewhere: {cause}"));
        let unreadable = |pack| {
            format!("collection waits for pack {pack}, which cannot be read: `meshctl verify` says more")
        };
        short.or(self.walk.unreadable.map(unreadable))
    }

    pub fn handle_search(&mut self, cx: &Context, tally: &Tally) {
        self.throttle.charge(cx.now, 0);
        self.stepped_at = cx.now;
        self.walk.handle_search(tally);
    }

    pub fn handle_manifest(
        &mut self,
        cx: &Context,
        mesh: &Mesh,
        store: &mut ChunkStore,
        chunk: Option<Chunk>,
    ) {
        self.throttle.charge(cx.now, chunk.as_ref().map_or(0, |chunk| chunk.bytes().len() as u64));
        self.walk_time += MAX_STEP_TIME.min(cx.now - std::mem::replace(&mut self.stepped_at, cx.now));
        self.walk.handle_manifest(&mesh.members, &mut store.inventory, chunk);
    }

    pub fn handle_bytes(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        store: &ChunkStore,
        id: ChunkId,
        chunk: Option<Chunk>,
    ) {
        let Some(review) = self.reviews.get_mut(&id) else { return };
        self.throttle.charge(cx.now, chunk.as_ref().map_or(0, |chunk| chunk.bytes().len() as u64));
        let outcome = review.handle_bytes(cx, mesh, store, chunk);
        self.settle(id, outcome);
    }

    pub fn handle_tally(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        store: &mut ChunkStore,
        id: ChunkId,
        tally: &Tally,
    ) {
        let Some(review) = self.reviews.get_mut(&id) else { return };
        let outcome = review.handle_tally(cx, mesh, store, tally);
        self.throttle.charge(cx.now, review.bytes_vouched());
        self.settle(id, outcome);
    }

    /// Returns whether the pass goes on.
    pub fn advance(&mut self, cx: &mut Context, mesh: &Mesh, store: &mut ChunkStore) -> bool {
        if !self.walk.is_done() {
            if self.throttle.allows(cx.now) {
                self.walk.step(cx, &mesh.members, &mut store.inventory);
            }
            return true;
        }

        if self.walk.unreadable.is_some() {
            (self.terms.old_before, self.terms.may_drop) = (0, false);
        }
        for id in std::iter::from_fn(|| self.walk.unpinned.pop_first()).take(MAX_DROPS_AT_ONCE) {
            store.delete(cx, id, Role::Cached);
        }
        for _ in 0..MAX_CHECKS_AT_ONCE {
            let has_room = self.reviews.len() < MAX_REVIEWS && self.throttle.allows(cx.now);
            let Some(last) = self.cursor.filter(|_| has_room) else { break };
            let turn = |id: ChunkId| (id <= self.start, id);
            let next = store
                .inventory
                .replica_after(last)
                .filter(|&(id, _)| last == self.start || turn(id) > turn(last));
            self.cursor = next.map(|(id, _)| id).filter(|&id| id != self.start);
            if let Some((id, entry)) = next {
                self.reviews
                    .extend(Review::begin(cx, mesh, store, self.terms, id, entry).map(|review| (id, review)));
            }
        }
        self.cursor.is_some() || !self.reviews.is_empty() || !self.walk.unpinned.is_empty()
    }

    fn settle(&mut self, id: ChunkId, outcome: Settled) {
        match outcome {
            Settled::Pending => return,
            Settled::Done => {}
            Settled::Short(cause) => self.short.get_or_insert((0, cause)).0 += 1,
        }
        self.reviews.remove(&id);
    }
}

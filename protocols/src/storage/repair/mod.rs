//! What a node does for its replicas in the background: repair, rebalancing, collection, scrubbing and leaving.
//!
//! No node has a table of all chunks, so each looks after its own. A pass walks every pinned pack to learn how many copies
//! each replica here should have, and then reviews the replicas against their places.
//!
//! Invariant: any pass may copy, but only one that follows a barrier may collect.

mod barrier;
mod collector;
mod departure;
mod pass;
mod restorer;
mod review;
mod scrubber;
mod throttle;
mod walk;

use std::time::Duration;

pub(crate) use self::barrier::checksum;
use self::collector::Collector;
use self::departure::Departure;
use self::pass::Pass;
use self::restorer::Restorer;
use self::scrubber::Scrubber;
use crate::catalog::Mesh;
use crate::machine::Tally;
use crate::machine::{Context, RepairTask};
use crate::membership::AdminState;
use crate::storage::{ChunkStore, replication};
use crate::testing::{Rare, Sabotage};
use crate::{Chunk, ChunkId, NodeId, PackId, Time};

const LOOK_PERIOD: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const DAMAGE_RETRY: Duration = Duration::from_secs(5);
/// Walks take at most this share of a node's time when there is something to repair, and less when not.
const REPAIR_REST: u32 = 4;
const ROUTINE_REST: u32 = 20;

pub(crate) struct Repair {
    pub restorer: Restorer,
    /// What holds up its repairs, its collection or its leaving.
    pub waits_for: Option<String>,
    /// As the last pass found.
    pub damaged_pack: Option<PackId>,
    collector: Collector,
    scrubber: Scrubber,
    departure: Departure,
    pass: Option<Pass>,
    pass_at: Time,
    rest_until: Time,
    retry_after: Duration,
    /// What the last pass could not do.
    shortfall: Option<String>,
    /// All that decides where chunks belong: the members, how many are lost, and this node's admin state.
    placement: (u64, usize, AdminState),
    look_at: Time,
    /// Something may have been removed since fetched copies were last looked through.
    has_removals: bool,
}

impl Repair {
    pub fn new(cx: &mut Context, is_joining: bool, store: &ChunkStore) -> Self {
        Self {
            restorer: Restorer::default(),
            waits_for: None,
            damaged_pack: None,
            collector: Collector::new(cx, is_joining),
            scrubber: Scrubber::new(cx),
            departure: Departure::default(),
            pass: None,
            pass_at: Time::ZERO,
            rest_until: FIRST_RETRY,
            retry_after: FIRST_RETRY,
            shortfall: None,
            placement: Default::default(),
            look_at: Time::ZERO,
            has_removals: store.inventory.cached_bytes() > 0,
        }
    }

    pub fn handle_unpinned(&mut self) {
        self.has_removals = true;
        self.collector.hasten();
    }

    pub fn handle_tally(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        store: &mut ChunkStore,
        task: RepairTask,
        tally: Tally,
    ) {
        match task {
            RepairTask::Barrier(node) => self.collector.handle_ack(cx, mesh, node, tally),
            RepairTask::Handover(node) => self.departure.handle_ack(cx, mesh, node, tally),
            RepairTask::Review(id) => {
                self.pass.iter_mut().for_each(|pass| pass.handle_tally(cx, mesh, store, id, &tally))
            }
            RepairTask::Search => self.pass.iter_mut().for_each(|pass| pass.handle_search(cx, &tally)),
            RepairTask::Scrub => self.scrubber.handle_read(cx, store),
            RepairTask::Walk | RepairTask::Restore => {}
        }
        self.advance_pass(cx, mesh, store);
    }

    pub fn handle_fetched(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        store: &mut ChunkStore,
        task: RepairTask,
        (id, chunk): (ChunkId, Option<Chunk>),
    ) {
        match (task, &mut self.pass) {
            (RepairTask::Restore, _) => {
                // Only a walk can tell whether a pack needs it.
                self.pass_at = self.pass_at.min(if chunk.is_none() { cx.now } else { Time::MAX });
                self.restorer.handle_fetched(cx, store, id, chunk);
            }
            (RepairTask::Walk, Some(pass)) => pass.handle_manifest(cx, mesh, store, chunk),
            (RepairTask::Review(_), Some(pass)) => pass.handle_bytes(cx, mesh, store, id, chunk),
            _ => {}
        }
        self.advance_pass(cx, mesh, store);
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &mut Mesh, store: &mut ChunkStore, is_idle: bool) {
        self.collector.tick(cx, mesh, store);
        self.scrubber.advance(cx, store);
        self.restorer.tick(cx);
        self.departure.tick(cx, mesh, is_idle && store.is_bare());
        if cx.due(&mut self.look_at, LOOK_PERIOD) {
            self.look_around(cx, mesh, store);
        }
        let is_due = cx.now >= self.pass_at || self.collector.has_permit();
        if self.pass.is_none()
            && is_due
            && !is_counted_on(cx, store)
            && cx.now >= self.rest_until
            && !cx.is_sabotaged(Sabotage::NeverRepair)
        {
            self.pass_at = Time::MAX;
            let (permit, old_before) = (self.collector.take_permit(), self.collector.old_before());
            self.pass = Some(Pass::new(
                cx,
                mesh,
                store,
                permit,
                old_before,
                &mut self.has_removals,
                self.restorer.unrestored(),
            ));
        }
        self.advance_pass(cx, mesh, store);
    }

    fn look_around(&mut self, cx: &Context, mesh: &Mesh, store: &ChunkStore) {
        let members = &mesh.members;
        let is_lost = |&node: &NodeId| {
            let stores = members.get(node).is_some_and(|member| member.storage_bytes > 0);
            stores && mesh.is_dead_for(node, cx.now, cx.pace.repair_delay)
        };
        let placement =
            (members.placement(), members.absent().filter(is_lost).count(), members.admin_state(cx.me));
        if std::mem::replace(&mut self.placement, placement) != placement {
            (self.pass_at, self.retry_after) = (cx.now, FIRST_RETRY);
            self.restorer.hasten(cx);
        }
        let settling = is_counted_on(cx, store).then(|| "it lets the latest writes to it end first".into());
        let waits_for = settling.or(self.shortfall.clone()).or_else(|| self.departure.waits_for(mesh));
        self.waits_for = waits_for.or_else(|| self.collector.waits_for(cx, mesh));
    }

    fn advance_pass(&mut self, cx: &mut Context, mesh: &Mesh, store: &mut ChunkStore) {
        let Some(pass) = self.pass.take_if(|pass| !pass.advance(cx, mesh, store)) else { return };
        let (walk_time, grace) = (pass.walk_time(), cx.pace.grace);
        self.damaged_pack = pass.damaged_pack(mesh).inspect(|_| cx.reach(Rare::PackDamaged));
        let damage =
            |pack| format!("part of pack {pack} has no sound copy: store it again, or remove what pins it");
        self.shortfall = self.damaged_pack.map(damage).or(pass.shortfall());
        // A barrier is normally sooner, but a dead member holds it up.
        let routine = (2 * grace).max(2 * ROUTINE_REST * walk_time);
        let next = if self.shortfall.is_some() || store.is_leaving { self.retry_after } else { routine };
        self.retry_after =
            if self.shortfall.is_some() { (2 * self.retry_after).min(grace) } else { FIRST_RETRY };
        // The user may mend the damage at any moment, and then looks for the alarm to end.
        let next = self.damaged_pack.map_or(next, |_| next.min(DAMAGE_RETRY.max(ROUTINE_REST * walk_time)));
        self.pass_at = self.pass_at.min(cx.now + next);
        self.rest_until = cx.now + LOOK_PERIOD.max(REPAIR_REST * walk_time);
        // Freeing a chunk may take three passes, and should take three grace periods at most.
        let rest = (ROUTINE_REST * walk_time).min(grace / 3);
        self.collector.rest_until(cx.now + rest.max(REPAIR_REST * walk_time));
    }
}

/// A write that is still gathering its copies has counted this node's. If that moved meanwhile to a node that the
/// write asks next, it would be counted twice.
fn is_counted_on(cx: &Context, store: &ChunkStore) -> bool {
    store.is_leaving && !store.is_bare() && cx.now < store.inventory.touched_at + replication::TIME_LIMIT
}

//! What a node does for its replicas in the background: repair, rebalancing, collection, scrubbing and leaving.
//!
//! A pass walks every pinned pack to learn how many copies each replica here should have, and then reviews the
//! replicas. Any pass may copy, but only one that follows a census of all members may collect.

mod census;
mod collector;
mod departure;
mod mender;
mod pass;
mod review;
mod scrubber;
mod throttle;
mod walk;

use std::time::Duration;

pub(crate) use self::census::checksum;
use self::collector::Collector;
use self::departure::Departure;
use self::mender::Mender;
use self::pass::Pass;
use self::scrubber::Scrubber;
use crate::canvass::Tally;
use crate::data::{Shelf, replication};
use crate::membership::Standing;
use crate::node::{Context, Mesh};
use crate::testing::Sabotage;
use crate::{Chunk, ChunkId, NodeId, Time};

const LOOK_PERIOD: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// Walks take at most this share of a node's time when there is something to repair, and less when not.
const REPAIR_REST: u32 = 4;
const ROUTINE_REST: u32 = 20;

/// Which part of upkeep waits for a fetch or a poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Chore {
    Census(NodeId),
    Handover(NodeId),
    Walk,
    Review(ChunkId),
    Scrub,
    Mend,
}

pub(crate) struct Upkeep {
    pub mender: Mender,
    collector: Collector,
    scrubber: Scrubber,
    departure: Departure,
    pass: Option<Pass>,
    pass_at: Time,
    rest_until: Time,
    retry_after: Duration,
    /// What the last pass could not do.
    shortfall: Option<String>,
    /// All that decides where chunks belong: the members, how many are lost, and this node's standing.
    placement: (u64, usize, Standing),
    look_at: Time,
    /// Something may have been removed since fetched copies were last looked through.
    has_removals: bool,
}

impl Upkeep {
    pub fn new(cx: &mut Context, is_joining: bool, shelf: &Shelf) -> Self {
        Self {
            mender: Mender::default(),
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
            has_removals: shelf.inventory.cached_bytes() > 0,
        }
    }

    pub fn handle_unpinned(&mut self) {
        self.has_removals = true;
        self.collector.hasten();
    }

    pub fn handle_polled(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        shelf: &mut Shelf,
        chore: Chore,
        tally: Tally,
    ) {
        match chore {
            Chore::Census(node) => self.collector.handle_return(cx, mesh, node, tally),
            Chore::Handover(node) => self.departure.handle_return(cx, mesh, node, tally),
            Chore::Review(id) => {
                self.pass.iter_mut().for_each(|pass| pass.handle_polled(cx, mesh, shelf, id, &tally))
            }
            Chore::Scrub => self.scrubber.handle_read(cx, shelf),
            Chore::Walk | Chore::Mend => {}
        }
        self.advance_pass(cx, mesh, shelf);
    }

    pub fn handle_fetched(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        shelf: &mut Shelf,
        chore: Chore,
        (id, chunk): (ChunkId, Option<Chunk>),
    ) {
        match (chore, &mut self.pass) {
            (Chore::Mend, _) => self.mender.handle_fetched(cx, shelf, id, chunk),
            (Chore::Walk, Some(pass)) => pass.handle_manifest(cx, shelf, chunk),
            (Chore::Review(_), Some(pass)) => pass.handle_bytes(cx, mesh, id, chunk),
            _ => {}
        }
        self.advance_pass(cx, mesh, shelf);
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &mut Mesh, shelf: &mut Shelf, is_idle: bool) {
        self.collector.tick(cx, mesh, shelf);
        self.scrubber.advance(cx, shelf);
        self.mender.tick(cx);
        self.departure.tick(cx, mesh, is_idle && shelf.is_bare());
        if cx.due(&mut self.look_at, LOOK_PERIOD) {
            self.look_around(cx, mesh, shelf);
        }
        let is_due = cx.now >= self.pass_at || self.collector.has_permit();
        if self.pass.is_none()
            && is_due
            && !is_counted_on(cx, shelf)
            && cx.now >= self.rest_until
            && !cx.is_sabotaged(Sabotage::NeverRepair)
        {
            self.pass_at = Time::MAX;
            let (permit, old_before) = (self.collector.take_permit(), self.collector.old_before());
            self.pass = Some(Pass::new(cx, mesh, shelf, permit, old_before, &mut self.has_removals));
        }
        self.advance_pass(cx, mesh, shelf);
    }

    fn look_around(&mut self, cx: &Context, mesh: &mut Mesh, shelf: &Shelf) {
        let members = &mesh.members;
        let is_lost = |&node: &NodeId| {
            let stores = members.get(node).is_some_and(|member| member.storage_bytes > 0);
            stores && members.is_dead_for(node, cx.now, cx.pace.repair_delay)
        };
        let placement =
            (members.placement(), members.absent().filter(is_lost).count(), members.standing(cx.me));
        if std::mem::replace(&mut self.placement, placement) != placement {
            (self.pass_at, self.retry_after) = (cx.now, FIRST_RETRY);
            self.mender.hasten(cx);
        }
        let settling = is_counted_on(cx, shelf).then(|| "it lets the latest writes to it end first".into());
        let waits_for = settling.or(self.shortfall.clone()).or_else(|| self.departure.waits_for(mesh));
        let waits_for = waits_for.or_else(|| self.collector.waits_for(mesh));
        if waits_for != mesh.profiles.own().upkeep_waits_for {
            mesh.profiles.edit_own().upkeep_waits_for = waits_for;
        }
    }

    fn advance_pass(&mut self, cx: &mut Context, mesh: &Mesh, shelf: &mut Shelf) {
        let Some(pass) = self.pass.take_if(|pass| !pass.advance(cx, mesh, shelf)) else { return };
        let (walk_time, grace) = (pass.walk_time(), cx.pace.grace);
        self.shortfall = pass.shortfall();
        // A census is normally sooner, but a dead member holds it up.
        let routine = (2 * grace).max(2 * ROUTINE_REST * walk_time);
        let next = if self.shortfall.is_some() || shelf.is_leaving { self.retry_after } else { routine };
        self.retry_after =
            if self.shortfall.is_some() { (2 * self.retry_after).min(grace) } else { FIRST_RETRY };
        self.pass_at = self.pass_at.min(cx.now + next);
        self.rest_until = cx.now + LOOK_PERIOD.max(REPAIR_REST * walk_time);
        self.collector.rest_until(cx.now + ROUTINE_REST * walk_time);
    }
}

/// A write that is still gathering its copies has counted this node's. If that moved meanwhile to a node that the
/// write asks next, it would be counted twice.
fn is_counted_on(cx: &Context, shelf: &Shelf) -> bool {
    shelf.is_leaving && !shelf.is_bare() && cx.now < shelf.inventory.touched_at + replication::TIME_LIMIT
}

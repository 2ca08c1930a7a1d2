//! Decides when unpinned replicas may go, with no clock shared between nodes.
//!
//! A replica stays while an open job or upload pins it, and for a grace period after it was last counted on. One barrier
//! shows that a pinner has ended, and the next brings the pins that it left.
//!
//! A member that has long been dead is not waited for. It may be alive beyond a partition, and still run a job that this
//! side has ended. So such a barrier releases only the jobs that have been removed, and the uploads of those that it heard.
//!
//! Invariant: a tombstone is erased only after a barrier of all members.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::RngExt;

use super::barrier::Barrier;
use crate::catalog::{JobRecord, Mesh, PinsEverything};
use crate::machine::{Context, RepairTask, Tally};
use crate::message::Pinner;
use crate::storage::{ChunkStore, TempPins};
use crate::testing::{Rare, Sabotage};
use crate::{NodeId, PackId, Time};

/// After a removal, the next barrier waits only this share of the grace period.
const HASTY_SHARE: u32 = 20;

/// Allows one pass to collect.
pub(super) struct Permit {
    /// As at the start of the barrier. A later removal is not yet safe on every member.
    pub pins: BTreeMap<PackId, u8>,
    era: u32,
    ended: BTreeSet<Pinner>,
}

struct Round {
    barrier: Barrier,
    era: u32,
    began: Time,
    uptime: Duration,
    pins: BTreeMap<PackId, u8>,
}

pub(super) struct Collector {
    is_joining: bool,
    round: Option<Round>,
    /// The era and the start of the barrier from which the grace period is being counted.
    baseline: Option<(u32, Time)>,
    /// The era of a baseline whose grace period has passed.
    expired: Option<u32>,
    old_before: u32,
    /// As the last barrier found.
    ended: BTreeSet<Pinner>,
    permit: Option<Permit>,
    barrier_at: Time,
    rest_until: Time,
    held_by: Option<String>,
}

impl Permit {
    /// Call as its pass begins. An earlier pass has not walked what these have left.
    pub fn release(&self, cx: &mut Context, pins: &mut TempPins) {
        for pinner in Vec::from_iter(pins.quiet_since(self.era).filter(|pinner| self.ended.contains(pinner)))
        {
            pins.release(cx, pinner);
        }
    }
}

fn is_awaited(cx: &Context, mesh: &Mesh, node: NodeId) -> bool {
    !mesh.is_dead_for(node, cx.now, cx.pace.absence)
}

impl Collector {
    pub fn new(cx: &mut Context, is_joining: bool) -> Self {
        // Nodes that start together should not all ask at once.
        let barrier_at = cx.pace.grace / HASTY_SHARE * cx.rng.random_range(100..400) / 100;
        let (round, baseline, expired, ended, permit, held_by) = Default::default();
        Self {
            is_joining,
            round,
            baseline,
            expired,
            old_before: 0,
            ended,
            permit,
            barrier_at,
            rest_until: barrier_at,
            held_by,
        }
    }

    /// A replica of an earlier era has had its grace period.
    pub fn old_before(&self) -> u32 {
        self.old_before
    }

    pub fn has_permit(&self) -> bool {
        self.permit.is_some()
    }

    pub fn take_permit(&mut self) -> Option<Permit> {
        self.permit.take()
    }

    pub fn hasten(&mut self) {
        self.barrier_at = Time::ZERO;
    }

    pub fn rest_until(&mut self, time: Time) {
        self.rest_until = self.rest_until.max(time);
    }

    pub fn waits_for(&self, cx: &Context, mesh: &Mesh) -> Option<String> {
        let absent = mesh.members.absent().filter(|&node| self.round.is_some() && is_awaited(cx, mesh, node));
        let remedy =
            "to come back, to be removed by `meshctl leave`, or to be dead for longer than --absence";
        (mesh.members.describe_all(absent).map(|nodes| format!("{nodes} {remedy}")))
            .or_else(|| self.round.as_ref()?.barrier.waits_for(mesh))
            .or_else(|| self.held_by.clone())
            .map(|cause| format!("collection waits for {cause}"))
    }

    pub fn handle_ack(&mut self, cx: &mut Context, mesh: &Mesh, node: NodeId, tally: Tally) {
        if let Some(round) = &mut self.round {
            round.barrier.handle_ack(cx, mesh, node, tally);
        }
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &mut Mesh, store: &mut ChunkStore) {
        // One other member is enough, as a barrier compares member lists.
        self.is_joining &= mesh.members.count() == 1;
        if self.is_joining {
            return;
        }
        if self.round.is_none() && (self.expired.is_some() || cx.now >= self.barrier_at.max(self.rest_until))
        {
            self.barrier_at = cx.now + cx.pace.grace;
            let (barrier, era, pins) = (Barrier::default(), store.inventory.start_era(), mesh.catalog.pins());
            self.round = Some(Round { barrier, era, began: cx.now, uptime: cx.uptime(), pins });
        }
        let is_complete = |round: &mut Round| {
            let (now, absence) = (cx.now, cx.pace.absence);
            let members = mesh.members.all().map(|member| member.id);
            let awaited = members.filter(|&node| !mesh.is_dead_for(node, now, absence));
            round.barrier.advance(cx, mesh, awaited, RepairTask::Barrier)
        };
        if let Some(round) = self.round.take_if(is_complete) {
            self.conclude(cx, mesh, &store.inventory.temp_pins, round);
        }
        if cx.is_sabotaged(Sabotage::EraseTombstoneUnheard) {
            mesh.catalog.erase_tombstones(cx, cx.uptime().saturating_sub(Duration::from_secs(2)));
        }
    }

    fn conclude(&mut self, cx: &mut Context, mesh: &mut Mesh, pins: &TempPins, round: Round) {
        debug_assert!(
            self.expired.is_none_or(|expired| (self.old_before..round.era).contains(&expired)),
            "eras only grow"
        );
        let is_whole = mesh.members.all().all(|member| round.barrier.acks.contains_key(&member.id));
        let has_ended = |&pinner: &Pinner| has_ended(cx, mesh, &round.barrier, is_whole, pinner);
        let ended = BTreeSet::from_iter(pins.quiet_since(round.era).filter(has_ended));
        let ended = &std::mem::replace(&mut self.ended, ended) & &self.ended;
        if is_whole {
            mesh.catalog.erase_tombstones(cx, round.uptime);
        } else {
            cx.reach(Rare::CollectedWithoutMember);
        }
        self.old_before = self.expired.take().unwrap_or(self.old_before);
        self.rest_until(cx.now + cx.pace.grace / HASTY_SHARE);
        if self.baseline.is_some_and(|(_, began)| round.began >= began + cx.pace.grace) {
            let holds_all = |job: &&JobRecord| {
                job.extensions.get::<PinsEverything>().is_some() || cx.is_sabotaged(Sabotage::WaitForEveryJob)
            };
            let job = mesh.catalog.jobs().filter(|job| job.outcome.is_none()).find(holds_all);
            self.held_by = job.map(|job| format!("job {}, which began before the upgrade, to end", job.id));
            self.expired = self.baseline.take_if(|_| job.is_none()).map(|(era, _)| era);
        }
        let (_, began) = *self.baseline.get_or_insert((round.era, round.began));
        if self.held_by.is_none() {
            self.barrier_at = self.barrier_at.min(began + cx.pace.grace);
        }
        // One that waited out an absence has old pins, and its pass would repair what has been removed since.
        let is_stale = !is_whole && cx.now >= round.began + cx.pace.absence;
        if self.expired.is_none() && self.old_before > 0 && !is_stale {
            self.permit = Some(Permit { pins: round.pins, era: round.era, ended });
        }
    }
}

/// For a pinner that has counted on nothing since the barrier began.
fn has_ended(cx: &Context, mesh: &Mesh, barrier: &Barrier, is_whole: bool, pinner: Pinner) -> bool {
    let is_whole = is_whole || cx.is_sabotaged(Sabotage::CollectUnheard);
    match pinner {
        Pinner::Job(job) if is_whole => !mesh.catalog.active().contains_key(&job),
        Pinner::Job(job) => mesh.catalog.is_removed(job),
        Pinner::Upload(..) if cx.is_sabotaged(Sabotage::CollectDuringUploads) => true,
        // A node that has left may have named its upload to members that are yet to be heard.
        Pinner::Upload(node, upload) => {
            barrier.acks.get(&node).map_or(is_whole, |ack| !ack.open_uploads.contains(&upload))
        }
        Pinner::Node(node) => barrier.acks.contains_key(&node) || is_whole || mesh.members.has_left(node),
    }
}

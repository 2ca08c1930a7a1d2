//! Decides when unpinned replicas may go, with no clock shared between nodes.
//!
//! A replica that nobody has counted on since before one barrier is needed only by the jobs and uploads that were
//! open at it. A later barrier shows that all of those have ended, and the next brings the pins that they left.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;

use super::barrier::Barrier;
use crate::catalog::Mesh;
use crate::machine::Context;
use crate::machine::RepairTask;
use crate::machine::Tally;
use crate::storage::ChunkStore;
use crate::testing::{Rare, Sabotage};
use crate::{JobId, NodeId, PackId, Time, UploadId};

/// After a removal, the next barrier waits only this share of the grace period.
const HASTY_SHARE: u32 = 20;

/// Allows one pass to collect.
pub(super) struct Permit {
    /// As at the start of the barrier. A later removal is not yet safe on every member.
    pub pins: BTreeMap<PackId, u8>,
}

struct Round {
    barrier: Barrier,
    era: u32,
    began: Time,
    uptime: Duration,
    pins: BTreeMap<PackId, u8>,
}

/// What was open at a barrier.
struct Baseline {
    era: u32,
    began: Time,
    jobs: Vec<JobId>,
    next_uploads: BTreeMap<NodeId, UploadId>,
}

pub(super) struct Collector {
    is_joining: bool,
    round: Option<Round>,
    baseline: Option<Baseline>,
    /// The era of a baseline whose jobs and uploads have ended.
    expired: Option<u32>,
    old_before: u32,
    permit: Option<Permit>,
    barrier_at: Time,
    rest_until: Time,
    held_by: Option<String>,
}

impl Collector {
    pub fn new(cx: &mut Context, is_joining: bool) -> Self {
        // Nodes that start together should not all ask at once.
        let barrier_at = cx.pace.grace / HASTY_SHARE * cx.rng.random_range(100..400) / 100;
        let (round, baseline, expired, permit, held_by) = Default::default();
        Self {
            is_joining,
            round,
            baseline,
            expired,
            old_before: 0,
            permit,
            barrier_at,
            rest_until: barrier_at,
            held_by,
        }
    }

    /// Every pin on a replica of an earlier era is in the catalog.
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

    pub fn waits_for(&self, mesh: &Mesh) -> Option<String> {
        let absent = self.round.as_ref().and_then(|_| mesh.members.describe_all(mesh.members.absent()));
        let absent = absent.map(|nodes| format!("{nodes} to come back, or to be removed by `meshctl leave`"));
        absent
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
            let skips_absent = cx.is_sabotaged(Sabotage::CollectUnheard);
            let members = mesh.members.all().map(|member| member.id);
            let members = members.filter(|&node| !skips_absent || mesh.members.is_present(node));
            round.barrier.advance(cx, mesh, members, RepairTask::Barrier)
        };
        if let Some(round) = self.round.take_if(is_complete) {
            self.conclude(cx, mesh, round);
        }
        if cx.is_sabotaged(Sabotage::EraseTombstoneUnheard) {
            mesh.catalog.erase_tombstones(cx, cx.uptime().saturating_sub(Duration::from_secs(2)));
        }
    }

    fn conclude(&mut self, cx: &mut Context, mesh: &mut Mesh, round: Round) {
        debug_assert!(
            self.expired.is_none_or(|expired| (self.old_before..round.era).contains(&expired)),
            "eras only grow"
        );
        mesh.catalog.erase_tombstones(cx, round.uptime);
        self.old_before = self.expired.take().unwrap_or(self.old_before);
        self.rest_until(cx.now + cx.pace.grace / HASTY_SHARE);
        let due = self.baseline.as_ref().filter(|baseline| round.began >= baseline.began + cx.pace.grace);
        if let Some(baseline) = due {
            self.held_by = baseline.still_open(cx, mesh, &round.barrier);
            match self.held_by {
                Some(_) => cx.reach(Rare::CollectionHeldBack),
                None => self.expired = self.baseline.take().map(|baseline| baseline.era),
            }
        }
        let baseline = self.baseline.get_or_insert_with(|| Baseline {
            era: round.era,
            began: round.began,
            jobs: mesh.catalog.active().keys().copied().collect(),
            next_uploads: round
                .barrier
                .acks
                .iter()
                .map(|(&node, answer)| (node, answer.next_upload))
                .collect(),
        });
        if self.held_by.is_none() {
            self.barrier_at = self.barrier_at.min(baseline.began + cx.pace.grace);
        }
        if self.expired.is_none() && self.old_before > 0 {
            self.permit = Some(Permit { pins: round.pins });
        }
    }
}

impl Baseline {
    fn still_open(&self, cx: &Context, mesh: &Mesh, barrier: &Barrier) -> Option<String> {
        if let Some(job) = self.jobs.iter().find(|job| mesh.catalog.active().contains_key(job)) {
            return Some(format!("job {job} to end"));
        }
        let is_open = |&(node, next): &(&NodeId, &UploadId)| {
            barrier.acks.get(node).is_some_and(|now| now.oldest_upload < *next)
        };
        let (&node, _) = self
            .next_uploads
            .iter()
            .find(is_open)
            .filter(|_| !cx.is_sabotaged(Sabotage::CollectDuringUploads))?;
        Some(format!("an upload through node {} to end", mesh.members.describe(node)))
    }
}

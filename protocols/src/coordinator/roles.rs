//! Which jobs this node leads, and when each starts.
//!
//! Leaders change with the members. Looking at every job for that would cost more the more there are, so each tick
//! looks at the started ones, and at a few of the others in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use super::leader::Leader;
use super::{Coordinator, Mesh, delay, leases};
use crate::job::StageKind;
use crate::machine::Context;
use crate::testing::{Rare, Sabotage};
use crate::{Effect, JobId, RowOp, RowTable};

/// A new leader listens this long for reports and ledger copies before it hands out work.
const TAKEOVER: Duration = Duration::from_secs(2);
/// In a large mesh it also waits, at most this long, for resting holders to hear that it leads.
const MAX_WAKING_TIME: Duration = Duration::from_secs(8);
const JOBS_A_TICK: usize = 256;

fn takeover_time(mesh: &Mesh) -> Duration {
    TAKEOVER + leases::rest_for(mesh.members.count()).min(MAX_WAKING_TIME)
}

fn has_able_node(mesh: &Mesh, job: JobId) -> bool {
    let spec = mesh.catalog.active().get(&job);
    spec.is_some_and(|spec| delay::no_able_node(mesh, spec, StageKind::Map).is_none())
}

/// Goes on from `cursor`, and round.
fn next_few<T>(jobs: &BTreeMap<JobId, T>, cursor: &mut JobId) -> Vec<JobId> {
    let round = jobs.range((Bound::Excluded(*cursor), Bound::Unbounded)).chain(jobs.range(..=*cursor));
    let few = Vec::from_iter(round.map(|(&job, _)| job).take(JOBS_A_TICK));
    *cursor = few.last().copied().unwrap_or_default();
    few
}

impl Coordinator {
    /// No other node has led a job that is `fresh`.
    pub fn handle_job_changed(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId, fresh: bool) {
        if mesh.catalog.active().contains_key(&job) {
            self.review_role(cx, mesh, job, fresh);
        } else {
            self.admission.remove(job);
            if !cx.is_sabotaged(Sabotage::KeepEndedLedger)
                && let Some(ended) = self.jobs.remove(&job)
            {
                self.lingering.add(cx, job, ended.replica.into_ledger(), ended.readers);
                cx.emit(Effect::Rows(RowOp::Erase { table: RowTable::Ledgers, prefix: job.0.to_vec() }));
            }
        }
        self.has_news = true;
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh) {
        self.lingering.tick(cx.now);
        let [with_ledger, any] = &mut self.cursors;
        let in_turn =
            next_few(&self.jobs, with_ledger).into_iter().chain(next_few(mesh.catalog.active(), any));
        for job in BTreeSet::from_iter(in_turn.chain(self.admission.started())) {
            self.review_role(cx, mesh, job, false);
        }
        if self.admission.begin_review(cx, mesh) {
            self.park_blocked(cx, mesh);
        }
        self.has_news = true;
    }

    /// Starts the queued jobs that there is room for.
    pub fn admit(&mut self, cx: &mut Context, mesh: &Mesh) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        for class in self.admission.classes_to_try() {
            while let Some(job) = self.admission.next_of(cx, class)
                && self.may_start(cx, mesh, job)
                && self.start(cx, mesh, job)
            {
                if !has_able_node(mesh, job) {
                    self.admission.mark_blocked(job);
                }
            }
            if self.admission.has_queued(class) {
                cx.reach(Rare::JobQueued);
            }
        }
    }

    pub(super) fn review_role(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId, fresh: bool) {
        let Some(spec) = mesh.catalog.active().get(&job) else { return };
        let coordinators = mesh.coordinators(job);
        if coordinators.first() == Some(&cx.me) {
            let act_at = if fresh { cx.now } else { cx.now + takeover_time(mesh) };
            if self.admission.enqueue(job, spec, act_at) && !fresh {
                cx.reach(Rare::LeaderTakenOver);
            }
            // Its tasks are out there already.
            let is_parked = self.admission.queued(job).is_some_and(|queued| queued.parked_for.is_some());
            if (self.has_begun(job) && !is_parked) || mesh.catalog.is_cancelled(job) {
                self.start(cx, mesh, job);
            }
        } else {
            self.admission.remove(job);
            self.jobs.entry(job).and_modify(|coordinated| coordinated.leader = None);
        }
        let Some(coordinated) = self.jobs.get_mut(&job) else { return };
        if !cx.is_sabotaged(Sabotage::ForgetLeaseExpiry) {
            coordinated.leases.expire(cx.now, &mesh.members);
        }
        coordinated.readers.serve(cx, coordinated.replica.ledger());
        coordinated.replica.push(cx, &mesh.members, &coordinators);
        self.with_leader(cx, mesh, job, |_, _, _| {});
    }

    fn may_start(&self, cx: &Context, mesh: &Mesh, job: JobId) -> bool {
        (self.has_begun(job) || !mesh.catalog.is_queued(job))
            && (self.admission.has_room_for_blocked(cx) || has_able_node(mesh, job))
    }

    /// Returns whether it did.
    fn start(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId) -> bool {
        let Some(queued) = self.admission.start(cx, job) else { return false };
        let takeover =
            if self.has_begun(job) { takeover_time(mesh) } else { queued.act_at.saturating_sub(cx.now) };
        self.coordinated(cx, job).leader = Some(Leader::new(cx.now, takeover));
        self.with_leader(cx, mesh, job, |_, _, _| {});
        true
    }

    fn park_blocked(&mut self, cx: &mut Context, mesh: &Mesh) {
        for job in Vec::from_iter(self.admission.started()) {
            let (Some(coordinated), Some(spec)) = (self.jobs.get_mut(&job), mesh.catalog.active().get(&job))
            else {
                continue;
            };
            if coordinated.is_idle() {
                self.admission.mark_blocked(job);
                continue;
            }
            let unable = delay::no_able_node(mesh, spec, coordinated.stage_kind());
            let Some(cause) = unable.or_else(|| coordinated.leader.as_ref()?.obstacle(cx.now)) else {
                continue;
            };
            // The rest of a concurrency group would wait for it, and it behind them.
            if self.admission.has_room_for_blocked(cx) || spec.group().is_some() {
                self.admission.mark_blocked(job);
            } else {
                cx.reach(Rare::JobParked);
                coordinated.leader = None;
                self.admission.park(cx.now, job, cause);
            }
        }
    }
}

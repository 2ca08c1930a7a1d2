//! What this node has to spare, and which of it a thief gets.
//!
//! Both nodes should run out at the same time, so the spare tasks are split by their speeds. The thief gets first the tasks
//! that suit its kind of device, or whose input lies with it.
//!
//! Invariant: tasks that this node was elected for are never given away.

use std::time::Duration;

use roaring::RoaringBitmap;

use super::queue::{Queue, stages_of};
use super::{Queues, Runner, locality};
use crate::JobId;
use crate::coordinator::Mesh;
use crate::job::{JobSpec, StageKind};
use crate::machine::Context;
use crate::membership::{Backlog, Profile};
use crate::message::Assignment;
use crate::testing::Rare;
use crate::worker::DeviceKind;

/// Of the tasks whose input lies elsewhere, a thief gets this part of its share at a time.
const FOREIGN_SHARE: u64 = 32;
/// About as many as one message lists.
const MAX_APPENDED_SHARE: usize = 4096;
/// A thief on a slow link gets only what that carries in this part of the time left, after some round trips.
const LINK_MARGIN: f64 = 4.0;
const SLOW_LATENCY: Duration = Duration::from_millis(500);

impl Queues {
    pub fn backlog(&self, mesh: &Mesh, runner: &Runner) -> Vec<Backlog> {
        let own = mesh.profiles.own();
        let backlog = self.queues.iter().filter_map(|(&(job, stage), queue)| {
            let slots =
                self.slots_for(own, job, mesh.catalog.active().get(&job).filter(|spec| !spec.is_static())?);
            let tasks = queue.spare(own, slots) + runner.waiting(job, stage, slots).count() as u64;
            (tasks > 0).then(|| Backlog { job, tasks, cost: tasks.saturating_mul(queue.pending.mean_cost()) })
        });
        backlog.collect()
    }

    /// Splits what is spare in proportion to the two nodes' speeds.
    pub fn give_to_thief(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        runner: &mut Runner,
        job: JobId,
        thief: &Profile,
    ) -> Option<Assignment> {
        let (spec, own) =
            (mesh.catalog.active().get(&job).filter(|spec| !spec.is_static())?, mesh.profiles.own());
        let (slots, thief_slots) = (self.slots_for(own, job, spec), thief.slots_for(spec, StageKind::Map));
        let queues = self.queues.range_mut(stages_of(job)).map(|(_, queue)| queue);
        let queue = queues.max_by_key(|queue| (queue.pending.common().len(), queue.claimed.len()))?;
        let most = queue.most_for(cx, mesh, runner, (job, spec), slots, thief);
        if most == 0 {
            return None;
        }
        // The last tasks move only to a node that can start them now.
        let idle = thief_slots.saturating_sub(thief.busy.into());
        let lacking = idle.saturating_sub(queue.pending.common().len()) as usize;
        for index in runner.take_back(job, queue.stage.id, slots, lacking) {
            cx.reach(Rare::TaskTakenBack);
            queue.claimed.remove(index);
            queue.pending.add_common([index].into(), &RoaringBitmap::new());
        }
        let (theirs, ours) = match [thief, own].map(|node| node.speed(spec, queue.recipe(spec))) {
            [Some(theirs), Some(ours)] if slots > 0 => (theirs, ours),
            _ => (thief_slots as f64, slots as f64),
        };
        let spare = queue.spare(own, slots);
        let count = ((spare as f64 * (theirs / (theirs + ours))) as u64).max(idle).min(spare).min(most);
        let tasks = if count > 0 {
            queue.choose_for(mesh, spec, thief, count, idle)
        } else {
            runner.rescue_by(cx, own, spec, (job, queue.stage.id), thief)
        };
        let (stage, round, (for_gpu, pasts, listed)) = (queue.stage.clone(), queue.round, Default::default());
        let (elected, age_ms) = (count == 0, queue.age.ms_at(cx.now));
        let mut work = Assignment { job, stage, round, tasks, elected, for_gpu, pasts, listed, age_ms };
        work.list(true, |index| queue.pending.task(index).cloned());
        queue.pending.remove_all(&work.tasks);
        Some(work).filter(|work| !work.tasks.is_empty())
    }

    fn slots_for(&self, own: &Profile, job: JobId, spec: &JobSpec) -> u64 {
        if self.is_paused(job) { 0 } else { own.slots_for(spec, StageKind::Map) }
    }
}

impl Queue {
    /// The stealable tasks, less those that this node's free slots are about to take.
    fn spare(&self, own: &Profile, slots: u64) -> u64 {
        self.pending.common().len().saturating_sub(slots.saturating_sub(own.busy.into()))
    }

    /// How many tasks the thief's link carries well before this node would have finished without it.
    fn most_for(
        &self,
        cx: &Context,
        mesh: &Mesh,
        runner: &Runner,
        (job, spec): (JobId, &JobSpec),
        slots: u64,
        thief: &Profile,
    ) -> u64 {
        let is_rival = |other: &Profile| !other.link.is_slow && other.slots_for(spec, StageKind::Map) > 0;
        if !thief.link.is_slow || !mesh.working_profiles().any(is_rival) {
            return u64::MAX;
        }
        // It may be the only node that can run them.
        if slots == 0 {
            return thief.slots_for(spec, StageKind::Map).saturating_sub(thief.busy.into());
        }
        let Some(task) = self.pending.common().min().and_then(|index| self.pending.task(index)) else {
            return 0;
        };
        let timed = mesh.profiles.own().time(spec, self.recipe(spec), DeviceKind::Cpu, task.cost);
        let rounds = self.pending.common().len().div_ceil(slots) as f64;
        let time_left = rounds * timed.unwrap_or(runner.longest_run(cx.now, job)).as_secs_f64();
        let read: u64 = task.inputs.iter().map(|input| u64::from(input.size)).sum();
        let bytes = read + runner.bytes_written(job) * u64::from(spec.replicas);
        let carrying = bytes as f64 / thief.link.bytes_per_second.max(1) as f64;
        ((time_left / LINK_MARGIN - SLOW_LATENCY.as_secs_f64()) / carrying) as u64
    }

    /// About `count` tasks' worth of cost, and one for each of the thief's `idle` slots.
    fn choose_for(
        &self,
        mesh: &Mesh,
        spec: &JobSpec,
        thief: &Profile,
        count: u64,
        idle: u64,
    ) -> RoaringBitmap {
        let (own, order) = (mesh.profiles.own(), self.pending.by_cost(DeviceKind::Cpu));
        let by_cost = self.goes_by_cost(mesh, spec) && self.pending.unread().is_empty();
        // From 0 for a node of CPUs alone to 2 for one of GPUs alone.
        let leaning = |node: &Profile| {
            let slots = node.map_slots(spec);
            u8::from(slots.gpu > 0) + u8::from(slots.cpu == 0)
        };
        if by_cost && leaning(thief) != leaning(own) && count < self.pending.common().len() {
            let mut budget = count.saturating_mul(self.pending.mean_cost());
            let affordable = |&(taken, (cost, _)): &(u64, (u64, u32))| {
                let is_within = taken < idle.clamp(1, count) || (cost <= budget && cost > 0);
                budget = budget.saturating_sub(cost);
                is_within
            };
            let takes_costly = (leaning(thief) > leaning(own)) == self.gpu_takes_costly(spec, [own, thief]);
            let order = if takes_costly { Vec::from_iter(order.rev()) } else { Vec::from_iter(order) };
            return (0..).zip(order).take_while(affordable).map(|(_, (_, index))| index).collect();
        }
        let mut rest = self.pending.common().clone();
        let (mut wanted, left) = (count, rest.len());
        let is_unread = self.is_loading && self.pending.unread().len() == left;
        if mesh.members.get(thief.node).is_some_and(|member| mesh.members.is_storing(member))
            && (self.locality.matters() || (is_unread && locality::can_pay(&mesh.members, spec.replicas)))
        {
            let own = self.locality.for_thief(thief.node, &rest, count);
            if !own.is_empty() {
                return own;
            }
            // Another node may yet have some of its own for it.
            let share = if is_unread { 0 } else { count / FOREIGN_SHARE };
            wanted = share.max(2 * thief.slots_for(spec, StageKind::Map)).min(count);
        }
        if by_cost {
            // Both nodes are left with tasks of every size.
            let ranked = (0..).zip(order).filter(|(rank, _)| rank * wanted % left < wanted);
            return ranked.map(|(_, (_, index))| index).collect();
        }
        // An open job's client waits for the oldest tasks, so both nodes get some of those.
        if self.stage.is_open() {
            let spread = (1..).zip(rest).filter(|(rank, _)| rank * wanted % left < wanted);
            return spread.map(|(_, index)| index).take(MAX_APPENDED_SHARE).collect();
        }
        rest.remove_smallest(left - wanted);
        rest
    }
}

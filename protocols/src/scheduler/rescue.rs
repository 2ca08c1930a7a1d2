//! Starts a long task again on a much faster device that has nothing else to do, so that no job waits for it.

use std::time::Duration;

use roaring::RoaringBitmap;

use super::Runner;
use super::run::{Run, Running};
use crate::coordinator::Mesh;
use crate::job::{JobSpec, StageKind};
use crate::machine::Context;
use crate::membership::{Ability, Profile};
use crate::testing::Rare;
use crate::worker::{Device, DeviceKind};
use crate::{Effect, JobId, StageId, Time};

/// Timings are rough, so the other device must need less than half of the time that is left, and save this much.
const MIN_SAVING: Duration = Duration::from_millis(500);

/// The time that the run has left, if starting afresh on `rescuer` clearly beats it.
fn time_left(
    now: Time,
    own: &Profile,
    spec: &JobSpec,
    run: &Run,
    rescuer: (&Profile, DeviceKind),
) -> Option<Duration> {
    let is_movable = spec.restarts_slow_tasks() && run.is_first_try() && !run.is_rescued;
    let running = run.running().filter(|_| is_movable && run.kind() == StageKind::Map)?;
    let (cost, recipe, spent) = (run.task()?.cost, run.claim.recipe, now - running.since);
    // Another node's GPU may have had no task to be timed on, and a second copy loses nothing.
    let is_worth_a_try = running.kind() < rescuer.1 && rescuer.0.node != own.node;
    let afresh = rescuer.0.time(spec, recipe, rescuer.1, cost).or(is_worth_a_try.then_some(Duration::ZERO))?;
    let left = match own.time(spec, recipe, running.kind(), cost) {
        Some(whole) => whole.saturating_sub(spent),
        // A CPU that has yet to finish a task is taken to be halfway.
        None => Some(spent).filter(|_| running.kind() < rescuer.1)?,
    };
    (left > afresh.saturating_add(afresh.max(MIN_SAVING))).then_some(left)
}

impl Runner {
    /// Moves one task from a CPU to a GPU of this node. Returns whether it did.
    pub fn move_to_idle_gpu(&mut self, cx: &mut Context, mesh: &Mesh) -> bool {
        let own = mesh.profiles.own();
        let is_for_gpu =
            |run: &&Run| run.running().map(Running::kind).or(run.claim.earmark) == Some(DeviceKind::Gpu);
        let busy_slots = self.unfinished().filter(is_for_gpu).count() as u64;
        let commands_gpus = || self.runs.values().filter_map(Run::running).flat_map(|running| &running.gpus);
        let has_waiting = |job| self.unfinished().any(|run| run.claim.job == job && run.running().is_none());
        let movable = self.runs.iter().filter_map(|(&id, run)| {
            let spec = mesh.catalog.active().get(&run.claim.job)?;
            // A command has its GPU to itself, and so fills all of a kernel's slots there.
            let is_held = |able: &&Ability| commands_gpus().any(|&gpu| able.device == Device::Gpu(gpu));
            let held = own
                .serving(spec, StageKind::Map)
                .filter(is_held)
                .map(|able| u64::from(able.slots).saturating_sub(1));
            let has_room = run.running()?.kind() == DeviceKind::Cpu
                && busy_slots + held.sum::<u64>() < own.map_slots(spec).gpu;
            let left = has_room.then(|| time_left(cx.now, own, spec, run, (own, DeviceKind::Gpu)))??;
            (!has_waiting(run.claim.job)).then_some((left, id))
        });
        let Some((_, id)) = movable.max() else { return false };
        cx.reach(Rare::TaskMovedToGpu);
        cx.emit(Effect::Kill { device: Device::Cpu, run: id });
        self.runs
            .entry(id)
            .and_modify(|run| (run.is_rescued, run.claim.earmark) = (true, Some(DeviceKind::Gpu)));
        self.retry(id, false);
        true
    }

    /// The tasks that an idle thief is to run as well. The first to finish wins.
    pub(super) fn rescue_by(
        &mut self,
        cx: &mut Context,
        own: &Profile,
        spec: &JobSpec,
        stage: (JobId, StageId),
        thief: &Profile,
    ) -> RoaringBitmap {
        let slots = thief.map_slots(spec);
        let kind = if slots.gpu > 0 { DeviceKind::Gpu } else { DeviceKind::Cpu };
        let of_stage = self.runs.values_mut().filter(|run| (run.claim.job, run.claim.task.stage) == stage);
        let mut slow = Vec::from_iter(
            of_stage.filter_map(|run| Some((time_left(cx.now, own, spec, run, (thief, kind))?, run))),
        );
        slow.sort_by_key(|(left, _)| *left);
        let rescued = slow.into_iter().rev().take(slots[kind].saturating_sub(thief.busy.into()) as usize);
        let index_of = |(_, run): (_, &mut Run)| {
            cx.reach(Rare::TaskRescued);
            run.is_rescued = true;
            run.claim.task.index
        };
        rescued.map(index_of).collect()
    }
}

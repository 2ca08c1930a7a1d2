//! Ends the runs that are no longer wanted.
//!
//! An incremental job loses nothing by that: a run that is storing its output goes on, and one that is amid a batch gets a
//! moment to give a draft.

use std::time::Duration;

use roaring::RoaringBitmap;

use super::Runner;
use super::run::{Phase, Run, Running};
use crate::coordinator::Mesh;
use crate::job::JobSpec;
use crate::machine::{Context, Signal};
use crate::worker::{Device, ToWorker};
use crate::{Effect, JobId, StageId};

/// A worker looks twice a second.
const WRAP_UP_TIME: Duration = Duration::from_millis(1500);

impl Runner {
    /// For tasks that another node has finished, or whose stage is stopped. Those on a GPU share a worker, so they run on.
    pub fn drop_done(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        job: JobId,
        stage: StageId,
        done: &RoaringBitmap,
    ) {
        let is_done = |run: &Run| {
            (run.claim.job, run.claim.task.stage) == (job, stage)
                && done.contains(run.claim.task.index)
                && run.device().is_none_or(|device| device == Device::Cpu)
        };
        match mesh.catalog.active().get(&job).is_some_and(JobSpec::is_incremental) {
            true => self.wrap_up(cx, is_done),
            false => self.drop_where(cx, is_done),
        }
    }

    /// See [`super::Queues::drop_unstopped`].
    pub fn drop_unstopped(&mut self, cx: &mut Context, job: JobId) {
        self.wrap_up(cx, |run| run.claim.job == job && run.claim.past.stop.is_none());
    }

    pub fn drop_job(&mut self, cx: &mut Context, job: JobId) {
        self.drop_where(cx, |run| run.claim.job == job);
        self.written.remove(&job);
        if self.shares.forget(job) {
            cx.emit(Effect::Release(job));
        }
    }

    pub fn drop_all(&mut self, cx: &mut Context) {
        self.drop_where(cx, |_| true);
    }

    pub(super) fn drop_overdue(&mut self, cx: &mut Context) {
        let now = cx.now;
        let is_overdue = |run: &Run| {
            run.running().is_some_and(|running| running.dropped_at.is_some_and(|at| now >= at))
                && run.writes.are_stored()
        };
        self.drop_where(cx, is_overdue);
    }

    fn wrap_up(&mut self, cx: &mut Context, is_unwanted: impl Fn(&Run) -> bool) {
        for (&id, run) in self.runs.iter_mut().filter(|(_, run)| is_unwanted(run)) {
            let is_batch = run.is_map() && run.task().is_some_and(|task| task.records > 1);
            if let (Phase::Running(running @ Running { dropped_at: None, .. }), true) =
                (&mut run.phase, is_batch)
            {
                running.dropped_at = Some(cx.now + WRAP_UP_TIME);
                cx.emit(Effect::Worker { device: running.device, run: id, message: ToWorker::WrapUp });
            }
        }
        self.drop_where(cx, |run| {
            let is_ending = match &run.phase {
                Phase::Running(running) => running.dropped_at.is_some(),
                other => matches!(other, Phase::Storing { .. }),
            };
            is_unwanted(run) && !is_ending
        });
    }

    fn drop_where(&mut self, cx: &mut Context, is_dropped: impl Fn(&Run) -> bool) {
        for (id, run) in self.runs.extract_if(.., |_, run| is_dropped(run)) {
            cx.signal(Signal::HandedBack(run.claim.job, run.claim.task));
            if let Some(device) = run.device() {
                cx.emit(Effect::Kill { device, run: id });
            }
        }
    }
}

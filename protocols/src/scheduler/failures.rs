//! What the runner does when a task fails, its worker dies, or it goes over a limit.
//!
//! A failure at a record is only reported. The job's leader condemns the record, once another node has failed at it too.

use std::time::Duration;

use super::Runner;
use super::devices::RESTING;
use super::run::{Excess, Phase, Run};
use super::writes::Writes;
use crate::coordinator::Mesh;
use crate::job::Fact;
use crate::machine::{Context, Signal};
use crate::message::{News, TaskFailure};
use crate::testing::Rare;
use crate::worker::{Device, TaskError};
use crate::{Effect, JobId, RunId, Time};

const MAX_TEXT_BYTES: usize = 1000;
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// A new worker must load its libraries before its first word, however short the job's limit is.
const START_TIME: Duration = Duration::from_secs(60);
const MIB: u64 = 1 << 20;

impl Runner {
    pub fn is_stalled(&self, now: Time, job: JobId) -> bool {
        self.runs.values().any(|run| run.claim.job == job && run.still_for(now) >= STALLED_AFTER)
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh) {
        self.devices.end_rests(cx.now);
        self.retry_writes(cx, mesh);
        self.drop_overdue(cx);
        for (&id, run) in &mut self.runs {
            let Some(spec) = mesh.catalog.active().get(&run.claim.job) else { continue };
            let limit = Duration::from_millis(spec.limits.time_ms);
            let is_starting = run.running().is_some_and(|running| running.moved_at == running.since);
            if run.still_for(cx.now) > if is_starting { limit.max(START_TIME) } else { limit } {
                kill(cx, id, run, Excess::Time(limit));
            }
        }
    }

    pub fn handle_memory(&mut self, cx: &mut Context, mesh: &Mesh, id: RunId, bytes: u64) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let (Phase::Running(running), Some(spec)) =
            (&mut run.phase, mesh.catalog.active().get(&run.claim.job))
        else {
            return;
        };
        let bytes = bytes.saturating_add(running.program_bytes);
        running.memory_bytes = bytes;
        let limit = spec.limits.memory_bytes.unwrap_or(u64::MAX).min(self.memory_bytes);
        if bytes > limit {
            return kill(cx, id, run, Excess::Memory(limit));
        }
        let living = |run: &Run| {
            run.running()
                .filter(|running| running.killed_for.is_none())
                .map_or(0, |running| running.memory_bytes)
        };
        if self.runs.values().map(living).fold(0, u64::saturating_add) > self.memory_bytes
            && let Some((&id, run)) = self.runs.iter_mut().max_by_key(|(_, run)| living(run))
        {
            kill(cx, id, run, Excess::SharedMemory);
        }
    }

    pub fn handle_death(&mut self, cx: &mut Context, id: RunId, cause: &str) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Phase::Running(running) = &run.phase else { return };
        let (device, record, excess) = (running.device, running.record, running.killed_for);
        self.shares.charge(run.claim.job, cx.now - running.since);
        if device != Device::Cpu {
            // Several runs share a GPU's worker, so only a CPU's can tell which record is to blame.
            if (self.devices.record_gpu_death(device) || excess.is_some()) && self.devices.retire(device) {
                let cause = if excess.is_some() { "a task hung on it" } else { cause };
                self.tell_of_gpu(
                    cx,
                    id,
                    device,
                    &format!("failed and is set aside until meshd restarts: {cause}"),
                );
            }
            return self.retry(id, true);
        }
        // One crash may be bad luck.
        let error = match excess {
            None if !std::mem::replace(&mut run.has_crashed, true) => return self.retry(id, false),
            Some(Excess::SharedMemory) => return self.retry_alone(id),
            None if record.is_some() => format!("it crashes the worker that reads it ({cause})"),
            None => format!("its worker keeps dying ({cause})"),
            Some(Excess::Time(limit)) => {
                format!("it takes longer than the --timeout of {} s", limit.as_secs_f64())
            }
            Some(Excess::Memory(limit)) => format!(
                "it needs more than the {} MiB that the job's --memory or --task-memory, and the node's --memory, allow",
                limit / MIB
            ),
        };
        self.give_up(cx, id, blamed(record, error).unwrap_or_else(TaskFailure::Node));
    }

    pub(super) fn handle_error(&mut self, cx: &mut Context, id: RunId, error: TaskError) {
        let Some(run) = self.runs.get(&id) else { return };
        let Some(running) = run.running() else { return };
        let (device, record) = (running.device, running.record);
        self.shares.charge(run.claim.job, cx.now - running.since);
        let cause = match error {
            TaskError::Gpu(cause) if device != Device::Cpu => {
                if let Some(length) = self.devices.rest(device, cx.now) {
                    self.tell_of_gpu(cx, id, device, &format!("{RESTING} {} s: {cause}", length.as_secs()));
                }
                return self.retry(id, true);
            }
            TaskError::OutOfMemory if !run.runs_alone => return self.retry_alone(id),
            TaskError::OutOfMemory => blamed(record, error.to_string()).unwrap_or_else(TaskFailure::Node),
            TaskError::Missing(chunk) => TaskFailure::Missing(vec![chunk]),
            TaskError::Job(cause) => blamed(record, cause).unwrap_or_else(TaskFailure::Job),
            TaskError::Node(cause) | TaskError::Gpu(cause) => {
                blamed(record, cause).unwrap_or_else(TaskFailure::Node)
            }
        };
        self.give_up(cx, id, cause);
    }

    fn tell_of_gpu(&mut self, cx: &mut Context, id: RunId, device: Device, fate: &str) {
        cx.reach(Rare::GpuRetired);
        if let Some(run) = self.runs.get(&id) {
            note(cx, run.claim.job, format!("{device} of node {} {fate}", cx.me));
        }
        self.devices.warn(cx, device, fate);
    }

    fn retry_alone(&mut self, id: RunId) {
        self.runs.entry(id).and_modify(|run| run.runs_alone = true);
        self.retry(id, false);
    }

    pub(super) fn retry(&mut self, id: RunId, cpu_only: bool) {
        if let Some(mut run) = self.runs.remove(&id) {
            (run.phase, run.writes, run.report) =
                (Phase::Ready, Writes::after(run.claim.past.draft.as_ref()), None);
            run.checkpoint = None;
            run.cpu_only |= cpu_only;
            run.claim.earmark.take_if(|_| cpu_only);
            self.insert(run);
        }
    }
}

fn kill(cx: &mut Context, id: RunId, run: &mut Run, excess: Excess) {
    if let Phase::Running(running) = &mut run.phase
        && running.killed_for.is_none()
    {
        running.killed_for = Some(excess);
        cx.reach(match excess {
            Excess::Time(_) => Rare::OverTimeLimit,
            Excess::Memory(_) => Rare::OverMemoryLimit,
            Excess::SharedMemory => Rare::MemoryShared,
        });
        cx.emit(Effect::Kill { device: running.device, run: id });
    }
}

/// Gives the error back if no record was being touched.
fn blamed(record: Option<u32>, error: String) -> Result<TaskFailure, String> {
    let error = clipped(error);
    match record {
        Some(position) => Ok(TaskFailure::Record { position, error }),
        None => Err(error),
    }
}

pub(super) fn note(cx: &mut Context, job: JobId, line: String) {
    cx.signal(Signal::News(job, News::Fact(Fact::Note(clipped(line)))));
}

/// A worker's words end up on every node.
pub(super) fn clipped(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}

//! Which ready runs start, and with which of the node's slots, memory and GPUs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Runner;
use super::run::{Phase, Run, Running};
use crate::job::{JobSpec, Needs, StageKind};
use crate::membership::Profile;
use crate::node::{Context, Mesh, Signal};
use crate::testing::Rare;
use crate::worker::{Attempt, Device, Order, ToWorker, Work};
use crate::{Effect, JobId, RunId, StageId};

/// What the running tasks have taken.
#[derive(Default)]
struct Taken {
    lanes: BTreeMap<Device, u32>,
    memory_bytes: u64,
    gpus: BTreeSet<u16>,
    /// A run waits for several slots or for memory. Smaller ones must not take each as it comes free.
    is_cpu_reserved: bool,
}

fn cores(needs: Option<&Needs>) -> u16 {
    needs.map_or(1, |needs| needs.cores.max(1))
}

impl Taken {
    fn add(&mut self, running: &Running, needs: Option<&Needs>) {
        *self.lanes.entry(running.device).or_default() += u32::from(cores(needs));
        self.memory_bytes = self.memory_bytes.saturating_add(needs.map_or(0, |needs| needs.memory_bytes));
        self.gpus.extend(&running.gpus);
    }

    /// The device to run on, a GPU if one is free, and the GPUs to hand to the task.
    fn find_room(&mut self, own: &Profile, spec: &JobSpec, run: &Run) -> Option<(Device, Vec<u16>)> {
        let needs = run.needs(&spec.needs);
        let wanted = needs.map_or(0, |needs| usize::from(needs.gpus));
        let mut gpus: Vec<_> =
            (0..own.gpu_count).filter(|gpu| !self.gpus.contains(gpu)).take(wanted).collect();
        if gpus.len() < wanted {
            gpus.clear();
            if !spec.needs.gpus_are_optional {
                return None;
            }
        }
        let memory_bytes = self.memory_bytes.saturating_add(needs.map_or(0, |needs| needs.memory_bytes));
        let free = own.serving(spec, run.kind()).filter(|able| {
            let lanes = self.lanes.get(&able.device).unwrap_or(&0) + u32::from(cores(needs));
            lanes <= able.lanes.into()
                && memory_bytes <= own.memory_bytes
                && !(self.is_cpu_reserved && able.device == Device::Cpu)
        });
        let device = free.map(|ability| ability.device).max();
        self.is_cpu_reserved |=
            device.is_none() && needs.is_some_and(|needs| needs.cores > 1 || needs.memory_bytes > 0);
        Some((device?, gpus))
    }
}

impl Runner {
    /// Fills free lanes. Returns whether anything changed.
    pub fn start_ready(&mut self, cx: &mut Context, mesh: &Mesh) -> bool {
        let (mut ready, mut has_changed) = (Vec::new(), false);
        let (mut taken, mut used) = (Taken::default(), BTreeMap::new());
        for (&id, run) in &self.runs {
            let job = run.claim.job;
            match (&run.phase, mesh.catalog.active().get(&job)) {
                (Phase::Running(_), _) if run.runs_alone => return false,
                (Phase::Running(running), spec) => {
                    taken.add(running, spec.and_then(|spec| run.needs(&spec.needs)))
                }
                (Phase::Ready, Some(spec)) => {
                    let used = *used.entry(job).or_insert_with(|| self.time_used(cx.now, job));
                    ready.push(((Reverse(spec.priority), !run.claim.elected, used, id), spec));
                }
                _ => {}
            }
        }
        ready.sort_by_key(|(rank, _)| *rank);
        let own = mesh.profiles.own();
        for ((.., id), spec) in ready {
            let Some(run) = self.runs.get_mut(&id) else { continue };
            // The GPU that it was claimed for has been set aside.
            run.cpu_only |= own.serving(spec, StageKind::Map).next().is_none();
            if own.lanes(spec, run.kind()) == 0 {
                cx.reach(Rare::TaskHandedBack);
                cx.signal(Signal::HandedBack(run.claim.job, run.claim.task));
                self.runs.remove(&id);
                continue;
            }
            if run.runs_alone && !taken.lanes.is_empty() {
                break;
            }
            let Some((device, gpus)) = taken.find_room(own, spec, run) else { continue };
            let running = Running::new(device, gpus, cx.now);
            taken.add(&running, run.needs(&spec.needs));
            let message = ToWorker::Start(Box::new(order(own, spec, run, &running)));
            cx.emit(Effect::Worker { device, run: id, message });
            (run.phase, has_changed) = (Phase::Running(running), true);
            if run.runs_alone {
                break;
            }
        }
        has_changed
    }

    /// The runs that were claimed ahead and must wait for a lane, newest first. An idle node may have them.
    pub fn waiting(&self, job: JobId, stage: StageId, lanes: u64) -> impl Iterator<Item = RunId> {
        let unstarted = self.runs.iter().rev().filter(move |(_, run)| {
            (run.claim.job, run.claim.task.stage) == (job, stage)
                && matches!(run.claim.work, Work::Map(_))
                && matches!(run.phase, Phase::LookingUp | Phase::Fetching { .. } | Phase::Ready)
                && !(run.claim.elected || run.has_crashed || run.runs_alone || run.cpu_only)
        });
        unstarted.map(|(&id, _)| id).take(self.busy().saturating_sub(lanes) as usize)
    }

    /// Drops up to `count` waiting runs, and returns the indexes of their tasks.
    pub fn take_back(&mut self, job: JobId, stage: StageId, lanes: u64, count: usize) -> Vec<u32> {
        let ids: Vec<_> = self.waiting(job, stage, lanes).take(count).collect();
        ids.iter().filter_map(|id| self.runs.remove(id)).map(|run| run.claim.task.index).collect()
    }
}

fn order(own: &Profile, spec: &JobSpec, run: &Run, running: &Running) -> Order {
    let attempt = Attempt {
        job: run.claim.job,
        node: own.node,
        cores: cores(run.needs(&spec.needs)),
        memory_bytes: Some(spec.limits.memory_bytes.unwrap_or(u64::MAX).min(own.memory_bytes)),
        gpus: running.gpus.clone(),
        earlier: run.claim.past.draft.as_ref().map(|draft| draft.output.clone()),
    };
    let (computation, work) = (spec.computation.clone(), run.claim.work.clone());
    Order { computation, work, condemned: run.claim.past.condemned.clone(), attempt }
}

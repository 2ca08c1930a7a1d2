//! Which ready runs start, and with which of the node's slots, memory and GPUs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::run::{Phase, Run, Running, kind_of};
use super::{Queues, Runner};
use crate::coordinator::Mesh;
use crate::job::{JobSpec, Needs, StageKind};
use crate::machine::{Context, Signal};
use crate::membership::{Ability, Profile};
use crate::testing::Rare;
use crate::worker::{Attempt, Device, DeviceKind, Order, ToWorker};
use crate::{Effect, JobId, RunId, StageId};

/// How many plans and light merges may run beside full slots. Each would otherwise wait out a whole task of another job.
pub const MAX_EXTRA_RUNS: usize = 2;

/// What the running tasks have taken.
#[derive(Default)]
struct Taken {
    /// By runs on the CPU's worker.
    cores: u32,
    /// For each job that runs there, those that its map tasks have.
    cores_by_job: BTreeMap<JobId, u32>,
    extra_runs: usize,
    /// For each GPU, its runs, and the most cores that they keep busy.
    slots: BTreeMap<Device, (u32, u32)>,
    memory_bytes: u64,
    /// Those that commands have to themselves.
    gpus: BTreeSet<u16>,
    /// A run waits for several slots or for memory. Smaller ones must not take each as it comes free.
    is_cpu_reserved: bool,
    /// Likewise for a command that waits for several GPUs, or for built-in kernels to leave one.
    are_gpus_reserved: bool,
    /// A run waits for cores that all feed GPUs.
    is_gpu_held_back: bool,
}

/// A ready run, with what decides where it may start.
struct Request<'a> {
    spec: &'a JobSpec,
    run: &'a Run,
    /// It may start on no other kind of device.
    bound_to: Option<DeviceKind>,
    /// Its job has tasks for the GPUs, whose cores must be left free.
    spares_feeders: bool,
}

fn cores(needs: Option<&Needs>) -> u16 {
    needs.map_or(1, |needs| needs.cores.max(1))
}

impl Taken {
    fn add(&mut self, own: &Profile, spec: Option<&JobSpec>, run: &Run, running: &Running) {
        let needs = spec.and_then(|spec| run.needs(&spec.needs));
        if running.device == Device::Cpu {
            self.cores += if running.is_extra { 0 } else { cores(needs).into() };
            self.extra_runs += usize::from(running.is_extra);
            *self.cores_by_job.entry(run.claim.job).or_default() += needs.map_or(0, |_| cores(needs).into());
        } else {
            let mut abilities = spec.into_iter().flat_map(|spec| own.serving(spec, StageKind::Map));
            let feeders = abilities.find(|able| able.device == running.device).map_or(1, |able| able.feeders);
            let (runs, most) = self.slots.entry(running.device).or_default();
            (*runs, *most) = (*runs + 1, (*most).max(feeders.into()));
        }
        self.memory_bytes = self.memory_bytes.saturating_add(needs.map_or(0, |needs| needs.memory_bytes));
        self.gpus.extend(&running.gpus);
    }

    fn runs_on(&self, gpu: Device) -> u32 {
        self.slots.get(&gpu).map_or(0, |(runs, _)| *runs)
    }

    /// Whether it is a GPU that a command has, or waits for.
    fn is_commands(&self, device: Device) -> bool {
        matches!(device, Device::Gpu(ordinal) if self.are_gpus_reserved || self.gpus.contains(&ordinal))
    }

    /// The GPUs on which nothing runs.
    fn free_gpus(&self, own: &Profile) -> impl Iterator<Item = u16> {
        (0..own.gpu_count).filter(|&gpu| !self.gpus.contains(&gpu) && self.runs_on(Device::Gpu(gpu)) == 0)
    }

    /// Whether the job has kernels, and commands have every GPU that could run them.
    fn is_shut_out(&self, own: &Profile, spec: &JobSpec) -> bool {
        let mut gpus = own.serving(spec, StageKind::Map).filter(|able| able.device != Device::Cpu).peekable();
        gpus.peek().is_some() && gpus.all(|able| self.is_commands(able.device))
    }

    fn feeders(&self) -> u32 {
        self.slots.values().map(|&(runs, most)| runs.min(most)).sum()
    }

    fn has_slot(&self, own: &Profile, able: &Ability, request: &Request<'_>, gpus: &[u16]) -> bool {
        let (cpu_slots, runs) = (u32::from(own.slots), self.runs_on(able.device));
        if able.device != Device::Cpu {
            let has_core = runs >= able.feeders.into() || self.cores + self.feeders() < cpu_slots;
            let is_withheld = self.is_gpu_held_back || self.is_commands(able.device);
            return runs < able.slots.into() && has_core && !is_withheld;
        }
        let spared = own
            .serving(request.spec, StageKind::Map)
            .filter(|able| request.spares_feeders && !self.is_commands(able.device));
        let feeders = self.feeders().max(spared.map(|able| u32::from(able.feeders)).sum());
        let cores = u32::from(cores(request.run.needs(&request.spec.needs)));
        let free_gpus = self.free_gpus(own).count() as u32;
        let on_gpus = free_gpus
            .checked_div(request.spec.needs.gpus.into())
            .filter(|_| request.spares_feeders && gpus.is_empty());
        self.cores.saturating_add(cores.saturating_mul(1 + on_gpus.unwrap_or(0))).saturating_add(feeders)
            <= cpu_slots
            && !self.is_cpu_reserved
    }

    /// A job never overfills the slots by itself.
    fn allows_extra(&self, run: &Run) -> bool {
        run.is_light() && self.extra_runs < MAX_EXTRA_RUNS && !self.cores_by_job.contains_key(&run.claim.job)
    }

    /// The quickest device that is free, the GPUs to hand to the task, and whether it runs beside the slots.
    fn find_room(&mut self, own: &Profile, request: &Request<'_>) -> Option<(Device, Vec<u16>, bool)> {
        let Request { spec, run, bound_to, .. } = *request;
        let needs = run.needs(&spec.needs);
        let together = self.cores_by_job.get(&run.claim.job).unwrap_or(&0) + u32::from(cores(needs));
        if needs.and_then(|needs| needs.max_cores).is_some_and(|most| together > most.into()) {
            return None;
        }
        let does_without = spec.needs.gpus_are_optional && bound_to == Some(DeviceKind::Cpu);
        let wanted = needs.filter(|_| !does_without).map_or(0, |needs| usize::from(needs.gpus));
        let mut gpus = Vec::from_iter(self.free_gpus(own).filter(|_| !self.are_gpus_reserved).take(wanted));
        if gpus.len() < wanted {
            gpus.clear();
            if !spec.needs.gpus_are_optional || bound_to == Some(DeviceKind::Gpu) {
                self.are_gpus_reserved |= wanted > 1 || !self.slots.is_empty();
                return None;
            }
        }
        let memory_bytes = self.memory_bytes.saturating_add(needs.map_or(0, |needs| needs.memory_bytes));
        let suited = || {
            own.serving(spec, run.kind())
                .filter(|able| bound_to.is_none_or(|kind| kind == kind_of(able.device, &gpus)))
        };
        let free = suited()
            .filter(|able| memory_bytes <= own.memory_bytes && self.has_slot(own, able, request, &gpus));
        // A GPU that has yet to be timed is tried first, and a CPU last.
        let time = |able: &Ability| {
            let timing = able.timings.iter().find(|timing| timing.recipe == run.claim.recipe);
            let time = timing.zip(run.task()).map(|(timing, task)| timing.time(task.cost));
            time.unwrap_or(if able.device == Device::Cpu { Duration::MAX } else { Duration::ZERO })
        };
        let device = free.min_by_key(|able| (time(able), self.runs_on(able.device))).map(|able| able.device);
        if device.is_none() && self.allows_extra(run) {
            return Some((Device::Cpu, gpus, true));
        } else if device.is_none() {
            let is_large = needs.is_some_and(|needs| needs.cores > 1 || needs.memory_bytes > 0);
            let needs_cpu = own.serving(spec, run.kind()).all(|able| able.device == Device::Cpu);
            // A task that only waits for a GPU gains nothing from idle cores.
            let lacks_room =
                memory_bytes > own.memory_bytes || suited().any(|able| able.device == Device::Cpu);
            self.is_cpu_reserved |= is_large && lacks_room;
            self.is_gpu_held_back |= needs_cpu && self.cores == 0;
        }
        Some((device?, gpus, false))
    }
}

impl Runner {
    /// Fills free slots. Returns whether anything changed.
    pub fn start_ready(&mut self, cx: &mut Context, mesh: &Mesh, queues: &Queues) -> bool {
        let own = mesh.profiles.own();
        let (mut taken, mut has_changed) = (Taken::default(), false);
        for (run, running) in self.runs.values().filter_map(|run| Some((run, run.running()?))) {
            taken.add(own, mesh.catalog.active().get(&run.claim.job), run, running);
        }
        let for_gpu = self.unfinished().filter(|run| run.claim.earmark == Some(DeviceKind::Gpu));
        let feeding = BTreeSet::from_iter(for_gpu.map(|run| run.claim.job));
        for (id, spec, crosses) in self.offers(cx, mesh, queues) {
            let Some(run) = self.runs.get_mut(&id).filter(|run| matches!(run.phase, Phase::Ready)) else {
                continue;
            };
            // The GPU that it was claimed for has been set aside.
            run.cpu_only |= own.serving(spec, StageKind::Map).next().is_none();
            if own.slots_for(spec, run.kind()) == 0 {
                cx.reach(Rare::TaskHandedBack);
                cx.signal(Signal::HandedBack(run.claim.job, run.claim.task));
                self.runs.remove(&id);
                continue;
            }
            if run.runs_alone && taken.cores + taken.feeders() > 0 {
                break;
            }
            run.claim.earmark.take_if(|kind| own.map_slots(spec)[*kind] == 0);
            let bound_to = run.claim.earmark.filter(|_| !crosses && !taken.is_shut_out(own, spec));
            let spares_feeders = run.kind() == StageKind::Map && feeding.contains(&run.claim.job);
            let Some((device, gpus, is_extra)) =
                taken.find_room(own, &Request { spec, run, bound_to, spares_feeders })
            else {
                continue;
            };
            debug_assert!(
                gpus.iter().all(|gpu| !taken.gpus.contains(gpu)),
                "a command has its GPUs to itself"
            );
            if is_extra {
                cx.reach(Rare::SlotExceeded);
            }
            let running = Running {
                is_extra,
                ..Running::new(device, gpus, cx.now, self.devices.clock(device, cx.now))
            };
            taken.add(own, Some(spec), run, &running);
            debug_assert!(taken.cores <= own.slots.into(), "no more slots are taken than there are");
            let message = ToWorker::Start(Box::new(order(own, spec, run, &running)));
            cx.emit(Effect::Worker { device, run: id, message });
            run.claim.earmark = run.claim.earmark.map(|_| running.kind());
            (run.phase, has_changed) = (Phase::Running(running), true);
            if run.runs_alone {
                break;
            }
        }
        self.devices.count_runs(cx.now, |gpu| taken.runs_on(gpu));
        has_changed
    }

    /// The ready runs, most urgent first. A job's last ones come again, then to cross to the other kind of device.
    fn offers<'a>(&self, cx: &Context, mesh: &'a Mesh, queues: &Queues) -> Vec<(RunId, &'a JobSpec, bool)> {
        let (mut offers, mut used) = (Vec::new(), BTreeMap::new());
        for (&id, run) in &self.runs {
            let job = run.claim.job;
            match (&run.phase, mesh.catalog.active().get(&job)) {
                (Phase::Running(_), _) if run.runs_alone => return Vec::new(),
                (Phase::Ready, Some(spec)) => {
                    let used = *used.entry(job).or_insert_with(|| self.time_used(cx.now, job));
                    // A plan can run beside the slots. A stream of them must not keep tasks out.
                    let rank = (Reverse(spec.priority), run.task().is_none(), !run.claim.elected, used);
                    offers.push((rank, false, id, spec));
                    if run.claim.earmark.is_some()
                        && !(run.is_rescued || spec.is_static() || queues.has_unclaimed(job))
                    {
                        offers.push((rank, true, id, spec));
                    }
                }
                _ => {}
            }
        }
        offers.sort_by_key(|&(rank, crosses, id, _)| (rank, crosses, id));
        offers.into_iter().map(|(_, crosses, id, spec)| (id, spec, crosses)).collect()
    }

    /// The runs that were claimed ahead and must wait for a slot, newest first. An idle node may have them.
    pub fn waiting(&self, job: JobId, stage: StageId, slots: u64) -> impl Iterator<Item = RunId> {
        let unstarted = self.runs.iter().rev().filter(move |(_, run)| {
            (run.claim.job, run.claim.task.stage) == (job, stage)
                && run.is_map()
                && matches!(run.phase, Phase::LookingUp | Phase::Fetching { .. } | Phase::Ready)
                && run.is_first_try()
                && !run.is_rescued
        });
        unstarted.map(|(&id, _)| id).take(self.busy().saturating_sub(slots) as usize)
    }

    /// Drops up to `count` waiting runs, and returns the indexes of their tasks.
    pub fn take_back(&mut self, job: JobId, stage: StageId, slots: u64, count: usize) -> Vec<u32> {
        let ids: Vec<_> = self.waiting(job, stage, slots).take(count).collect();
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
        stop: run.claim.past.stop.as_ref().map(|stop| stop.cause.clone()),
    };
    let (computation, work) = (spec.computation.clone(), run.claim.work.clone());
    Order { computation, work, condemned: run.claim.past.condemned.clone(), attempt }
}

//! What a node can run, and how loaded it is.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::extensions::{Extensions, Tag};
use super::timing::{Pool, Timing};
use crate::job::{DeviceChoice, JobSpec, StageKind};
use crate::worker::{ByKind, Capability, Device, DeviceKind};
use crate::{JobId, NodeId, PackId};

/// The node's boot, and a count of changes since.
pub type ProfileVersion = (u32, u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub node: NodeId,
    pub version: ProfileVersion,
    pub slots: u16,
    pub gpus: Vec<String>,
    /// How many GPUs tasks can ask for.
    pub gpu_count: u16,
    /// How much memory tasks can ask for.
    pub memory_bytes: u64,
    pub labels: BTreeMap<String, String>,
    pub abilities: Vec<Ability>,
    pub free_memory: u64,
    pub free_storage: u64,
    pub stored_bytes: u64,
    /// Tasks running, or about to.
    pub busy: u32,
    /// Some of the jobs whose tasks are on its workers.
    pub running: Vec<JobId>,
    /// What can be stolen.
    pub backlog: Vec<Backlog>,
    /// What holds up its repairs, its collection or its leaving.
    pub repair_waits_for: Option<String>,
    /// A pinned pack that has a chunk with no sound copy.
    pub damaged_pack: Option<PackId>,
    pub link: LinkSpeed,
    /// The members that pass connections on to it, for those that cannot dial it.
    pub relays: Vec<NodeId>,
    /// It can start and stop machines.
    pub grows_mesh: bool,
    /// What it is doing about waiting work, if it is the one elected to.
    pub growth: Option<String>,
    /// What `growth` says needs a person.
    pub is_growth_failing: bool,
    /// The required extensions of a job that it obeys.
    pub known_tags: Vec<Tag>,
    pub extensions: Extensions,
}

/// How fast a node has sent to the nearest of a few peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkSpeed {
    /// 0 until it is measured.
    pub bytes_per_second: u64,
    /// It is far slower than most members'.
    pub is_slow: bool,
}

/// A workload that a device of the node can run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ability {
    pub capability: Capability,
    pub device: Device,
    /// How many tasks the device runs at once.
    pub slots: u16,
    /// How many of the node's slots it takes to keep a GPU busy.
    pub feeders: u16,
    /// The latest comes first.
    pub timings: Vec<Timing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    pub job: JobId,
    pub tasks: u64,
    /// Estimated from the tasks that the node has read.
    pub cost: u64,
}

impl Ability {
    /// Plans and merges run on CPUs, whatever device the job asks for.
    pub(crate) fn serves(&self, spec: &JobSpec, kind: StageKind) -> bool {
        let on_cpu = self.device == Device::Cpu;
        let device_suits = match (kind, spec.device) {
            (StageKind::Map, DeviceChoice::Auto) => true,
            (StageKind::Map, DeviceChoice::Gpu) => !on_cpu,
            _ => on_cpu,
        };
        let (capability, computation) = (&self.capability, &spec.computation);
        device_suits
            && capability.workload == computation.workload
            && capability.version >= computation.version
    }
}

impl Profile {
    pub(crate) fn understands(&self, spec: &JobSpec) -> bool {
        spec.extensions.required().all(|tag| self.known_tags.contains(&tag))
    }

    pub(crate) fn serving(&self, spec: &JobSpec, kind: StageKind) -> impl Iterator<Item = &Ability> {
        let is_wanted =
            self.understands(spec) && (kind == StageKind::Plan || spec.needs.accepts(&self.labels));
        self.abilities.iter().filter(move |ability| is_wanted && ability.serves(spec, kind))
    }

    /// How many of the job's tasks the node can run at once.
    pub(crate) fn slots_for(&self, spec: &JobSpec, kind: StageKind) -> u64 {
        if kind != StageKind::Map {
            return self.serving(spec, kind).map(|ability| u64::from(ability.slots)).sum();
        }
        let slots = self.map_slots(spec);
        slots.cpu + slots.gpu
    }

    pub(crate) fn map_slots(&self, spec: &JobSpec) -> ByKind<u64> {
        let (mut cpu_slots, mut gpu_slots, mut feeders) = (0u64, 0, 0);
        for able in self.serving(spec, StageKind::Map) {
            *(if able.device == Device::Cpu { &mut cpu_slots } else { &mut gpu_slots }) +=
                u64::from(able.slots);
            feeders += u64::from(able.feeders);
        }
        let needs = &spec.needs;
        let slots = cpu_slots.saturating_sub(feeders) / u64::from(needs.cores.max(1)) + gpu_slots;
        let slots = slots.min(needs.fit(u64::MAX, self.memory_bytes, self.gpu_count));
        let gpu = gpu_slots.max(self.gpu_count.checked_div(needs.gpus).unwrap_or(0).into()).min(slots);
        ByKind { cpu: slots - gpu, gpu }
    }

    /// The devices that have been timed on such tasks.
    pub(crate) fn pools(&self, spec: &JobSpec, recipe: u64) -> impl Iterator<Item = Pool> {
        let slots = self.map_slots(spec);
        self.serving(spec, StageKind::Map).flat_map(move |able| {
            let slots_of =
                move |kind| if able.device == Device::Cpu { slots[kind] } else { able.slots.into() };
            let timings = able.timings.iter().filter(move |timing| timing.recipe == recipe);
            timings
                .map(move |&timing| Pool { slots: slots_of(timing.kind), timing })
                .filter(|pool| pool.slots > 0)
        })
    }

    /// Of the quickest device of the kind.
    pub(crate) fn time(&self, spec: &JobSpec, recipe: u64, kind: DeviceKind, cost: u64) -> Option<Duration> {
        self.pools(spec, recipe)
            .filter(|pool| pool.timing.kind == kind)
            .map(|pool| pool.timing.time(cost))
            .min()
    }

    /// Of the whole node, once every device has been timed.
    pub(crate) fn speed(&self, spec: &JobSpec, recipe: u64) -> Option<f64> {
        let add = |(slots, speed), pool: Pool| (slots + pool.slots, speed + pool.speed());
        let (slots, speed) = self.pools(spec, recipe).fold((0, 0.0), add);
        (slots >= self.slots_for(spec, StageKind::Map).max(1)).then_some(speed)
    }

    /// The cost of what can be stolen, which is 0 only if nothing can.
    pub(crate) fn backlog_of(&self, job: JobId) -> u64 {
        let backlog = self.backlog.iter().find(|backlog| backlog.job == job);
        backlog.map_or(0, |backlog| backlog.cost.max(backlog.tasks))
    }
}

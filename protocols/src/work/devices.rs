//! What this node's CPUs and GPUs can run, and how fast they have proved.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::membership::{Ability, Profile};
use crate::node::Context;
use crate::worker::{Device, Greeting};

/// Each lane of a GPU takes a core to decode its input. Two keep it busy while one copies.
const GPU_LANES: std::ops::RangeInclusive<u16> = 2..=12;
/// The weight of history in a measured speed.
const MEMORY: f64 = 0.9;

#[derive(Default)]
pub(crate) struct Devices {
    /// The node then claims to run nothing.
    is_drained: bool,
    has_changed: bool,
    abilities: Vec<Ability>,
    gpus: Vec<String>,
    /// The operator's word on how many of them tasks can ask for.
    gpu_count: Option<u16>,
    /// Decaying sums of cost and seconds, by workload.
    timings: BTreeMap<(Device, String), (f64, f64)>,
    /// Runs that have died on a GPU since one succeeded there.
    deaths: BTreeMap<Device, u16>,
}

impl Devices {
    pub fn new(gpu_count: Option<u16>) -> Self {
        Self { gpu_count, ..Self::default() }
    }
    pub fn describe_in(&self, profile: &mut Profile) {
        profile.abilities = if self.is_drained { Vec::new() } else { self.abilities.clone() };
        profile.gpus.clone_from(&self.gpus);
        profile.gpu_count = self.gpu_count.unwrap_or(self.gpus.len().try_into().unwrap_or(u16::MAX));
    }

    /// Whether the description has changed since the last call.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn set_drained(&mut self, is_drained: bool) {
        self.has_changed |= std::mem::replace(&mut self.is_drained, is_drained) != is_drained;
    }

    pub fn total_lanes(&self) -> u64 {
        let lanes: BTreeMap<_, _> =
            self.abilities.iter().map(|ability| (ability.device, ability.lanes)).collect();
        lanes.into_values().map(u64::from).sum()
    }

    pub fn handle_greeted(&mut self, cx: &mut Context, slots: u16, device: Device, greeting: Greeting) {
        self.has_changed = true;
        let lanes = match device {
            Device::Cpu => {
                self.gpus = greeting.gpus;
                slots
            }
            Device::Gpu(_) => slots.clamp(*GPU_LANES.start(), *GPU_LANES.end()),
        };
        for warning in greeting.warnings {
            cx.log(format!("{device}: {warning}"));
        }
        self.abilities.retain(|ability| ability.device != device);
        let able = |capability| Ability { capability, device, lanes, speed: None };
        self.abilities.extend(greeting.capabilities.into_iter().map(able));
    }

    pub fn record_success(&mut self, device: Device, workload: &str, cost: u64, took: Duration) {
        self.has_changed = true;
        self.deaths.remove(&device);
        let (costs, seconds) = self.timings.entry((device, workload.into())).or_default();
        (*costs, *seconds) = (*costs * MEMORY + cost as f64, *seconds * MEMORY + took.as_secs_f64());
        let speed = (*costs / seconds.max(1e-6)).max(1.0) as u64;
        for ability in &mut self.abilities {
            if ability.device == device && ability.capability.workload == workload {
                ability.speed = Some(speed);
            }
        }
    }

    /// Returns whether the GPU now looks at fault. One bad record takes all of its lanes down once.
    pub fn record_gpu_death(&mut self, device: Device) -> bool {
        let deaths = self.deaths.entry(device).or_default();
        *deaths = deaths.saturating_add(1);
        *deaths > 2 * GPU_LANES.end()
    }

    /// Returns whether the device was still in use.
    pub fn retire(&mut self, device: Device) -> bool {
        self.has_changed = true;
        let before = self.abilities.len();
        self.abilities.retain(|ability| ability.device != device);
        self.abilities.len() < before
    }
}

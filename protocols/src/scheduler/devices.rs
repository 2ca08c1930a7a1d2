//! What this node's CPUs and GPUs can run, and how fast they have proved.

use std::collections::BTreeMap;
use std::time::Duration;

use super::failures::clipped;
use super::fit::Fit;
use crate::LogLine;
use crate::Time;
use crate::machine::Context;
use crate::membership::{Ability, Profile, Timing};
use crate::worker::{Device, DeviceKind, Greeting};

/// A GPU has a slot for each core that feeds it, and one more, which waits for it.
const MAX_FEEDERS: u16 = 11;
/// The part of a core that is not worth a slot.
const FEEDING_SLACK: f64 = 0.1;
const FEEDING_MEMORY: f64 = 0.8;
/// For each device and workload. Every node hears them.
const MAX_TIMINGS: usize = 4;

const MAX_WARNINGS: usize = 32;
/// A GPU rests after an error, and for twice as long after each further one, until a task succeeds on it.
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(600);
/// Starts the warning that lasts as long as a rest.
pub(super) const RESTING: &str = "failed and is tried again in";

/// A map task that has succeeded.
pub(super) struct Success<'a> {
    pub device: Device,
    pub kind: DeviceKind,
    pub workload: &'a str,
    pub recipe: u64,
    pub cost: u64,
    pub busy: Duration,
    pub host_time: Duration,
}

#[derive(Default)]
struct Learnt {
    /// By recipe and kind. The latest comes first.
    fits: Vec<((u64, DeviceKind), Fit)>,
    /// Decaying sums.
    host_seconds: f64,
    busy_seconds: f64,
}

/// Splits a GPU's time evenly between the runs that are on it.
#[derive(Clone, Copy, Default)]
struct SharedClock {
    reading: Duration,
    read_at: Time,
    runs: u32,
}

/// A GPU that is set aside for a while, or was so last.
#[derive(Default)]
struct Rest {
    length: Duration,
    ends_at: Time,
    /// What it gets back then.
    abilities: Vec<Ability>,
}

#[derive(Default)]
pub(crate) struct Devices {
    /// The node then claims to run nothing.
    is_drained: bool,
    has_changed: bool,
    cpu_slots: u16,
    abilities: Vec<Ability>,
    pub warnings: Vec<String>,
    gpus: Vec<String>,
    /// The operator's word on how many of them tasks can ask for.
    gpu_count: Option<u16>,
    learnt: BTreeMap<(Device, String), Learnt>,
    clocks: BTreeMap<Device, SharedClock>,
    /// Runs that have died on a GPU since one succeeded there.
    deaths: BTreeMap<Device, u16>,
    rests: BTreeMap<Device, Rest>,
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

    pub fn total_slots(&self) -> u64 {
        let slots: BTreeMap<_, _> =
            self.abilities.iter().map(|ability| (ability.device, ability.slots)).collect();
        slots.into_values().map(u64::from).sum()
    }

    pub fn handle_greeted(&mut self, cx: &mut Context, cpu_slots: u16, device: Device, greeting: Greeting) {
        (self.has_changed, self.cpu_slots) = (true, cpu_slots);
        let (slots, feeders) = match device {
            Device::Cpu => {
                self.gpus = greeting.gpus;
                (cpu_slots, 0)
            }
            Device::Gpu(_) => {
                self.clocks.entry(device).or_default();
                (2, 1)
            }
        };
        self.rests.remove(&device);
        self.warnings.retain(|line| !line.starts_with(&format!("{device}: ")));
        for warning in greeting.warnings {
            self.warn(cx, device, &warning);
        }
        self.abilities.retain(|ability| ability.device != device);
        let able = |capability| Ability { capability, device, slots, feeders, timings: Vec::new() };
        self.abilities.extend(greeting.capabilities.into_iter().map(able));
    }

    pub fn warn(&mut self, cx: &mut Context, device: Device, warning: &str) {
        let line = format!("{device}: {warning}");
        self.warnings.extend((self.warnings.len() < MAX_WARNINGS).then(|| clipped(line.clone())));
        cx.log(LogLine::warning("device_fault", line));
    }

    /// The difference of two readings is the device's time that a run has had between them.
    pub fn clock(&self, device: Device, now: Time) -> Duration {
        self.clocks.get(&device).map_or(now, |clock| clock.at(now))
    }

    pub fn count_runs(&mut self, now: Time, runs_on: impl Fn(Device) -> u32) {
        for (&device, clock) in &mut self.clocks {
            *clock = SharedClock { reading: clock.at(now), read_at: now, runs: runs_on(device) };
        }
    }

    pub(super) fn record_success(&mut self, success: &Success<'_>) {
        let Success { device, workload, .. } = *success;
        self.has_changed = true;
        self.deaths.remove(&device);
        self.rests.retain(|&other, rest| other != device || !rest.abilities.is_empty());
        let learnt = self.learnt.entry((device, workload.into())).or_default();
        learnt.add(success);
        let is_it = |able: &&mut Ability| able.device == device && able.capability.workload == workload;
        let Some(able) = self.abilities.iter_mut().find(is_it) else { return };
        if device != Device::Cpu {
            let most = (self.cpu_slots / self.clocks.len().max(1) as u16).clamp(1, MAX_FEEDERS);
            able.feeders = learnt.feeders().clamp(1, most);
            able.slots = able.feeders + 1;
        }
        able.timings = learnt.timings(if device == Device::Cpu { 1 } else { able.slots });
    }

    /// Returns whether the GPU now looks at fault. One bad record takes all of its slots down once.
    pub fn record_gpu_death(&mut self, device: Device) -> bool {
        let deaths = self.deaths.entry(device).or_default();
        *deaths = deaths.saturating_add(1);
        *deaths > 2 * (MAX_FEEDERS + 1)
    }

    /// Returns whether the device was still in use, or would have come back.
    pub fn retire(&mut self, device: Device) -> bool {
        let was_resting = self.rests.remove(&device).is_some_and(|rest| !rest.abilities.is_empty());
        !self.withdraw(device).is_empty() || was_resting
    }

    /// Returns for how long, if the device was in use. Most errors pass, as when another program frees its memory.
    pub fn rest(&mut self, device: Device, now: Time) -> Option<Duration> {
        let abilities = Some(self.withdraw(device)).filter(|abilities| !abilities.is_empty())?;
        let rest = self.rests.entry(device).or_default();
        let length = (2 * rest.length).clamp(FIRST_REST, LONGEST_REST);
        *rest = Rest { length, ends_at: now + length, abilities };
        Some(length)
    }

    pub fn end_rests(&mut self, now: Time) {
        for (&device, rest) in &mut self.rests {
            if now >= rest.ends_at && !rest.abilities.is_empty() {
                self.has_changed = true;
                self.abilities.append(&mut rest.abilities);
                self.warnings.retain(|line| !line.starts_with(&format!("{device}: {RESTING}")));
            }
        }
    }

    fn withdraw(&mut self, device: Device) -> Vec<Ability> {
        self.has_changed = true;
        self.abilities.extract_if(.., |ability| ability.device == device).collect()
    }
}

impl SharedClock {
    fn at(&self, now: Time) -> Duration {
        self.reading + (now - self.read_at) / self.runs.max(1)
    }
}

impl Learnt {
    fn add(&mut self, success: &Success<'_>) {
        let key = (success.recipe, success.kind);
        let known = self.fits.iter().position(|(known, _)| *known == key);
        let mut fit = known.map(|index| self.fits.remove(index).1).unwrap_or_default();
        fit.add(success.cost, success.busy);
        self.fits.insert(0, (key, fit));
        self.fits.truncate(MAX_TIMINGS);
        self.host_seconds = self.host_seconds * FEEDING_MEMORY + success.host_time.as_secs_f64();
        self.busy_seconds = self.busy_seconds * FEEDING_MEMORY + success.busy.as_secs_f64();
    }

    /// While the cores are what limits the GPU, every slot uses one, so this grows by one at a time.
    fn feeders(&self) -> u16 {
        (self.host_seconds / self.busy_seconds - FEEDING_SLACK).ceil() as u16
    }

    fn timings(&self, sharers: u16) -> Vec<Timing> {
        let micros = |seconds: f64| (seconds * f64::from(sharers) * 1e6).round() as u64;
        let timing = |&((recipe, kind), ref fit): &(_, Fit)| {
            let ((startup, rate), typical_cost) = (fit.line(), fit.typical_cost());
            let (startup_us, typical_us) = (micros(startup), micros(rate * typical_cost as f64));
            Timing { recipe, kind, startup_us, typical_cost, typical_us }
        };
        self.fits.iter().map(timing).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The feeders of a GPU whose tasks take these times on it and on a core, once they have settled.
    fn feeders_for(gpu_ms: f64, host_ms: f64) -> u16 {
        let (mut learnt, mut feeders) = (Learnt::default(), 1);
        for _ in 0..200 {
            let busy_ms = gpu_ms.max((gpu_ms + host_ms) / f64::from(feeders + 1));
            let [busy, host_time] = [busy_ms, host_ms].map(|time| Duration::from_secs_f64(time / 1e3));
            let (device, kind) = (Device::Gpu(0), DeviceKind::Gpu);
            learnt.add(&Success { device, kind, workload: "", recipe: 0, cost: 1, busy, host_time });
            feeders = learnt.feeders().clamp(1, MAX_FEEDERS);
        }
        feeders
    }

    #[test]
    fn a_gpu_is_given_the_cores_that_keep_it_busy() {
        assert_eq!(
            [0.1, 10.0, 30.0, 60.0, 1000.0].map(|host_ms| feeders_for(10.0, host_ms)),
            [1, 1, 3, 6, MAX_FEEDERS]
        );
    }
}

//! A job as it was submitted.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ConcurrencyGroup, DerivedFrom, Incremental, Needs, Open, Policy, Scheduling};
use crate::extensions::{Extension, Extensions, Tag};
use crate::{Digest, PackId, codec};

pub const MAX_REPLICAS: u8 = 16;
const MAX_PARAMS_BYTES: usize = 64 << 10;
const MAX_INPUTS: usize = 1024;
const MAX_TITLE_BYTES: usize = 256;
const MAX_NEEDS_BYTES: usize = 4608;
/// A node hears where its workers are only a few times a second.
const MIN_TIME_MS: u64 = 1000;

/// Everything that determines a job's result.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Computation {
    pub workload: String,
    /// A job runs on this version of its workload, or a later one.
    pub version: u32,
    /// JSON that only the workload reads.
    pub params: String,
    /// Files that every task may need, such as a cascade.
    pub files: Option<PackId>,
    pub inputs: Vec<PackId>,
    /// The result of an earlier run. A workload may take from it what did not fail there.
    pub earlier: Option<PackId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    /// CPUs and GPUs at once.
    #[default]
    Auto,
    Cpu,
    Gpu,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobSpec {
    pub computation: Computation,
    pub device: DeviceChoice,
    pub use_cache: bool,
    pub replicas: u8,
    /// Higher runs first.
    pub priority: i32,
    pub limits: Limits,
    pub needs: Needs,
    pub scheduling: Scheduling,
    /// Whether a slow task may be started a second time.
    pub speculates: bool,
    /// Names the input in listings.
    pub title: String,
    /// By the clock of the node that took the job. Only listings use it.
    pub submitted_unix_ms: u64,
    pub extensions: Extensions,
}

/// Packs that a job's parameters name, such as an environment. The job pins them as it does its inputs.
#[derive(Default, Serialize, Deserialize)]
pub struct FurtherPacks(pub Vec<PackId>);

impl Extension for FurtherPacks {
    const TAG: Tag = Tag::FURTHER_PACKS;
}

/// The hash of those parameters that a map task's output depends on. Jobs that differ in the others share cached outputs.
#[derive(Serialize, Deserialize)]
pub struct MapParams(pub Digest);

impl Extension for MapParams {
    const TAG: Tag = Tag::MAP_PARAMS;
}

/// What a task may use before its worker is killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Limits {
    /// On one record, or between two signs of progress.
    pub time_ms: u64,
    pub memory_bytes: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { time_ms: 600_000, memory_bytes: None }
    }
}

/// Jobs of one class want the same slots, and want them as much. The most urgent class comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Class {
    urgency: Reverse<i32>,
    request: u64,
}

impl Class {
    pub fn urgency(self) -> Reverse<i32> {
        self.urgency
    }

    pub fn is_as_urgent_as(self, other: Self) -> bool {
        self.urgency <= other.urgency
    }
}

impl JobSpec {
    pub(crate) fn class(&self) -> Class {
        let Computation { workload, version, .. } = &self.computation;
        let request = (workload, version, self.device, &self.needs, self.group().map(|group| group.name));
        Class { urgency: Reverse(self.priority), request: Digest::of_value("class", &request).draw() }
    }

    pub fn packs(&self) -> impl Iterator<Item = PackId> {
        let (Computation { inputs, files, earlier, .. }, FurtherPacks(further)) =
            (&self.computation, self.extensions.get().unwrap_or_default());
        let sources = self.sources().filter_map(DerivedFrom::pack);
        inputs.iter().copied().chain(*files).chain(*earlier).chain(further).chain(sources)
    }

    pub fn group(&self) -> Option<ConcurrencyGroup> {
        self.extensions.get()
    }

    pub fn open(&self) -> Option<Open> {
        self.extensions.get()
    }

    pub fn is_incremental(&self) -> bool {
        self.extensions.get::<Incremental>().is_some()
    }

    pub(crate) fn is_static(&self) -> bool {
        self.scheduling.policy != Policy::Steal
    }

    pub(crate) fn restarts_slow_tasks(&self) -> bool {
        self.speculates && !self.is_static()
    }

    /// Every node keeps every spec, so its size is limited.
    pub fn check(&self) -> Result<(), String> {
        if self.limits.time_ms < MIN_TIME_MS {
            return Err("the time limit of a task must be at least 1 s".into());
        }
        match self.open() {
            Some(open) if !Open::LEASES_MS.contains(&open.lease_ms) => {
                return Err("the lease of an open job must be from 5 s to 7 days".into());
            }
            Some(_) if self.is_static() => {
                return Err("an open job's tasks cannot be dealt in advance: leave out the policy".into());
            }
            Some(_) if !self.is_complete() => {
                return Err("an open job cannot wait for packs: wait for them, and then submit it".into());
            }
            _ => {}
        }
        let limits = [
            ("bytes of parameters", self.computation.params.len(), MAX_PARAMS_BYTES),
            ("input packs", self.computation.inputs.len() + self.sources().count(), MAX_INPUTS),
            ("bytes of workload name", self.computation.workload.len(), MAX_TITLE_BYTES),
            ("bytes of title", self.title.len(), MAX_TITLE_BYTES),
            ("bytes of requests", codec::encoded_len(&self.needs), MAX_NEEDS_BYTES),
            ("bytes of extensions", codec::encoded_len(&self.extensions), MAX_PARAMS_BYTES),
        ];
        match limits.into_iter().find(|(_, actual, limit)| actual > limit) {
            Some((what, actual, limit)) => Err(format!("the job has {actual} {what}; the limit is {limit}")),
            None => Ok(()),
        }
    }
}

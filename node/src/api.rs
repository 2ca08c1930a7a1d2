//! The JSON of the HTTP API, which `meshctl --json` prints too. Fields may be added, never changed.

use std::collections::BTreeMap;

use mesh_protocols::client::{CopiesView, Course, JobView, NameView, NodeView};
use mesh_protocols::job::{
    DeviceChoice, DeviceWork, Ending, JobState, Needs, Policy, Scheduling, Tail, TaskCounts,
};
use mesh_protocols::membership::{MemberState, Standing};
use mesh_protocols::message::Miss;
use mesh_protocols::worker::ByKind;
use mesh_protocols::{JobId, NodeId, PackId, UploadId};
use mesh_workload::Machine;
use serde::{Deserialize, Serialize};

pub const DEFAULT_REPLICAS: u8 = 2;
/// Names the upload that a request belongs to.
pub const UPLOAD_HEADER: &str = "mesh-upload";

/// The content of `api.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub url: String,
    pub token: String,
    /// Where the NodeODM API listens, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodeodm: Option<String>,
}

/// It opens only the NodeODM API.
#[derive(Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    /// Given once, when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: String,
}

#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub ticket: String,
    pub addresses: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct NodeInfo {
    pub id: NodeId,
    pub state: MemberState,
    pub slots: u16,
    pub name: String,
    /// Whether it is the node that answered.
    #[serde(rename = "self")]
    pub is_self: bool,
    pub addresses: Vec<String>,
    pub gpus: Vec<String>,
    /// How many GPUs and how much memory tasks can ask for.
    pub gpu_count: u16,
    pub memory_bytes: u64,
    pub workloads: Vec<WorkloadInfo>,
    pub labels: BTreeMap<String, String>,
    pub busy: u32,
    pub queued: u64,
    pub storage_bytes: u64,
    pub stored_bytes: u64,
    /// Unknown until the node's profile has been heard.
    pub free_storage_bytes: Option<u64>,
    pub free_memory_bytes: Option<u64>,
    /// It has been asked to leave, and has yet to.
    pub leaving: bool,
    /// The newest version of the protocol that it speaks.
    pub protocol: u8,
    /// What holds up its repairs, its collection or its leaving.
    pub upkeep_waiting_for: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct WorkloadInfo {
    pub name: String,
    pub version: u32,
    pub libraries: String,
    pub device: String,
    /// How many tasks the device runs at once, and how many slots it takes to keep a GPU busy.
    pub lanes: u16,
    pub feeders: u16,
    /// Once measured, a task on one lane takes `startup_ms`, and `cost_ms` for each unit of its cost.
    pub startup_ms: Option<f64>,
    pub cost_ms: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PackEntry {
    pub name: Option<String>,
    pub id: PackId,
    pub records: u64,
    pub size: u64,
    pub replicas: u8,
}

#[derive(Serialize, Deserialize)]
pub struct Upload {
    pub id: UploadId,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PinnedPack {
    pub id: PackId,
    pub replicas: u8,
}

#[derive(Serialize, Deserialize)]
pub struct ChunkCopies {
    pub wanted: u8,
    pub sound: Vec<NodeId>,
    /// The nodes whose copies were rotten or unreadable.
    pub damaged: Vec<NodeId>,
    /// The nodes that may have a missing copy, but did not answer.
    pub silent: Vec<NodeId>,
}

#[derive(Serialize, Deserialize)]
pub struct Rekeyed {
    pub ticket: String,
    pub token: String,
    /// The members that may still have the old secret.
    pub missed: Vec<NodeId>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub id: PackId,
    pub name: Option<String>,
    pub replicas: Option<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub workload: String,
    pub version: u32,
    pub params: serde_json::Value,
    pub files: Option<PackId>,
    pub inputs: Vec<PackId>,
    #[serde(default)]
    pub device: DeviceChoice,
    #[serde(default)]
    pub no_cache: bool,
    pub replicas: Option<u8>,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub label: String,
    pub timeout_ms: Option<u64>,
    pub task_memory_bytes: Option<u64>,
    #[serde(default)]
    pub no_speculate: bool,
    #[serde(default)]
    pub policy: Policy,
    /// A GPU's speed over a CPU slot's, for the policies that deal.
    pub gpu_gain: Option<f64>,
    /// As a multiple of the mean cost of a task.
    pub threshold: Option<f64>,
    #[serde(default)]
    pub needs: Needs,
    /// The result of an earlier run, of which only the failed records are to be run.
    pub earlier: Option<PackId>,
}

#[derive(Serialize, Deserialize)]
pub struct Submitted {
    pub id: JobId,
}

#[derive(Serialize, Deserialize)]
pub struct JobStatus {
    pub id: JobId,
    pub state: JobState,
    pub tasks: TaskCounts,
    pub result: Option<PackId>,
    pub nodes: BTreeMap<NodeId, u64>,
    pub merges: Vec<NodeId>,
    pub workload: String,
    pub label: String,
    pub params: serde_json::Value,
    pub inputs: Vec<PackId>,
    pub priority: i32,
    pub records: RecordCounts,
    /// The steps so far, and about how much of the job is done, for a workload whose steps differ in kind.
    pub steps: Vec<String>,
    pub percent: Option<u8>,
    pub tallies: BTreeMap<String, u64>,
    pub policy: Policy,
    pub devices: ByKind<DeviceCounts>,
    /// How many copies the result had when it was written.
    pub result_copies: Option<u8>,
    pub waiting_for: Option<String>,
    pub error: Option<String>,
    pub log: Vec<String>,
    pub stderr: Tail,
    pub submitted_unix_ms: u64,
    pub elapsed_ms: u64,
}

/// `done` includes `cached` and `failed`, and `failed` may grow at the end.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RecordCounts {
    pub total: u64,
    pub done: u64,
    pub cached: u64,
    pub failed: u64,
}

/// What one kind of device has computed. Its busy time is summed over CPU slots, or over GPUs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DeviceCounts {
    pub tasks: u64,
    pub records: u64,
    pub busy_ms: u64,
}

impl From<DeviceWork> for DeviceCounts {
    fn from(DeviceWork { tasks, records, busy_us }: DeviceWork) -> Self {
        Self { tasks, records, busy_ms: busy_us.div_ceil(1000) }
    }
}

impl Submission {
    /// The error names the flags, whose fields have the same names.
    pub fn scheduling(&self) -> Result<Scheduling, String> {
        let percent = |flag: &str, factor: f64| match (0.01..=10_000.0).contains(&factor) {
            true => Ok((factor * 100.0).round() as u32),
            false => Err(format!("{flag} is {factor}, and must be from 0.01 to 10000")),
        };
        if self.gpu_gain.is_some() && self.policy == Policy::Steal {
            return Err(
                "--policy steal measures the devices itself: leave out --gpu-gain, or give another policy"
                    .into(),
            );
        } else if self.threshold.is_some() && self.policy != Policy::Threshold {
            return Err("--threshold needs --policy threshold".into());
        }
        let threshold = self.threshold.map(|factor| percent("--threshold", factor)).transpose()?;
        Ok(Scheduling {
            policy: self.policy,
            gpu_gain_percent: self.gpu_gain.map(|factor| percent("--gpu-gain", factor)).transpose()?,
            threshold_percent: threshold.unwrap_or(Scheduling::default().threshold_percent),
        })
    }
}

impl NodeInfo {
    pub(crate) fn new(NodeView { member, state, standing, profile }: NodeView, is_self: bool) -> Self {
        let (free_storage_bytes, free_memory_bytes) =
            profile.as_ref().map(|profile| (profile.free_storage, profile.free_memory)).unzip();
        let profile = profile.unwrap_or_default();
        let workloads = profile.abilities.into_iter().map(|ability| WorkloadInfo {
            name: ability.capability.workload,
            version: ability.capability.version,
            libraries: ability.capability.libraries,
            device: ability.device.to_string(),
            lanes: ability.lanes,
            feeders: ability.feeders,
            startup_ms: ability.timings.first().map(|timing| timing.startup_us as f64 / 1e3),
            cost_ms: ability
                .timings
                .first()
                .map(|timing| timing.typical_us as f64 / 1e3 / timing.typical_cost.max(1) as f64),
        });
        let is_dead = matches!(state, MemberState::Dead | MemberState::Left);
        Self {
            id: member.id,
            state,
            slots: profile.slots,
            name: member.name,
            is_self,
            addresses: member.addresses,
            gpus: profile.gpus,
            gpu_count: profile.gpu_count,
            memory_bytes: profile.memory_bytes,
            workloads: workloads.collect(),
            labels: profile.labels,
            busy: if is_dead { 0 } else { profile.busy },
            queued: if is_dead {
                0
            } else {
                profile.backlog.iter().map(|backlog| backlog.tasks).fold(0, u64::saturating_add)
            },
            storage_bytes: member.storage_bytes,
            stored_bytes: profile.stored_bytes,
            free_storage_bytes,
            free_memory_bytes,
            leaving: standing == Standing::Leaving,
            protocol: member.versions.newest,
            upkeep_waiting_for: profile.upkeep_waits_for.filter(|_| !is_dead),
        }
    }

    /// `None` unless it takes work.
    pub(crate) fn machine(&self) -> Option<Machine> {
        let workloads =
            self.workloads.iter().map(|able| (able.name.clone(), able.libraries.clone())).collect();
        let machine =
            Machine { slots: self.slots, memory_bytes: self.memory_bytes, gpus: self.gpu_count, workloads };
        matches!(self.state, MemberState::Alive | MemberState::Suspect).then_some(machine)
    }

    /// Whether it counts towards `--replicas`.
    pub fn stores(&self) -> bool {
        self.storage_bytes > 0 && !self.leaving && self.state != MemberState::Left
    }
}

impl From<CopiesView> for ChunkCopies {
    fn from(CopiesView { wanted, sound, faults }: CopiesView) -> Self {
        let nodes = |answered| {
            faults
                .iter()
                .filter(move |(_, miss)| Miss::is_answer(miss) == answered)
                .map(|(node, _)| *node)
                .collect()
        };
        Self { wanted, sound, damaged: nodes(true), silent: nodes(false) }
    }
}

impl From<NameView> for PackEntry {
    fn from(NameView { name, pack, replicas }: NameView) -> Self {
        Self { name, id: pack.id, records: pack.records, size: pack.bytes, replicas }
    }
}

impl From<JobView> for JobStatus {
    fn from(JobView { id, spec, course, .. }: JobView) -> Self {
        let state = course.state();
        let (progress, finish, ending) = match course {
            Course::Underway(progress) => (progress, None, None),
            Course::Ended(verdict) => (verdict.progress, verdict.finish, Some(verdict.ending)),
        };
        let records = RecordCounts {
            total: progress.records_total,
            done: progress.records_done,
            cached: progress.records_cached,
            failed: finish.as_ref().map_or(progress.records_failed, |finish| finish.failed_records),
        };
        Self {
            id,
            state,
            tasks: progress.tasks,
            result: finish.as_ref().map(|finish| finish.result.id),
            nodes: progress.nodes,
            merges: progress.merges,
            workload: spec.computation.workload,
            label: spec.label,
            params: serde_json::from_str(&spec.computation.params).unwrap_or_default(),
            inputs: spec.computation.inputs,
            priority: spec.priority,
            records,
            steps: progress.steps,
            percent: progress.percent.map(|percent| if state == JobState::Done { 100 } else { percent }),
            result_copies: finish.is_some().then_some(progress.copies),
            tallies: finish.map(|finish| finish.tallies).unwrap_or_default(),
            policy: spec.scheduling.policy,
            devices: ByKind { cpu: progress.devices.cpu.into(), gpu: progress.devices.gpu.into() },
            waiting_for: progress.waiting_for,
            error: if let Some(Ending::Failed(cause)) = ending { Some(cause) } else { None },
            log: progress.notes,
            stderr: progress.stderr,
            submitted_unix_ms: spec.submitted_unix_ms,
            elapsed_ms: progress.elapsed_ms,
        }
    }
}

impl JobStatus {
    pub fn has_ended(&self) -> bool {
        !matches!(self.state, JobState::Waiting | JobState::Running)
    }
}

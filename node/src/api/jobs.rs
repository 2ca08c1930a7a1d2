//! Jobs.

use std::collections::BTreeMap;

use mesh_protocols::client::{JobFilter, JobPhase, JobView};
use mesh_protocols::job::{
    Bar, BarKind, Derivation, DeviceChoice, DeviceWork, Ending, JobState, Needs, Policy, RunningRecord,
    Scheduling, Tail, TaskCounts, Track,
};
use mesh_protocols::{JobId, NodeId, PackId};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// A random one makes it safe to send this again, to any node, after a call that had no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<JobId>,
    pub workload: String,
    pub version: u32,
    pub params: serde_json::Value,
    pub files: Option<PackId>,
    pub inputs: Vec<PackId>,
    /// Further packs to keep for the job, which its parameters name.
    #[serde(default)]
    pub packs: Vec<PackId>,
    /// Packs that are made, one after another, once the jobs among their sources are done. The job waits for that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chain: Vec<Derivation>,
    /// The parameters that the cache ignores for map tasks, as no such task's output depends on them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncached_params: Vec<String>,
    #[serde(default)]
    pub device: DeviceChoice,
    #[serde(default)]
    pub no_cache: bool,
    pub replicas: Option<u8>,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub title: String,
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
    /// If the job is cancelled or fails, merge what it has finished. For `exec` and `faces`.
    #[serde(default)]
    pub incremental: bool,
    /// Makes the job open. Until it is sealed, it is stopped if nothing is appended for this long.
    pub lease_ms: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Submitted {
    pub id: JobId,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Cancelled {
    pub jobs: u64,
}

/// Picks jobs. A job must suit every part that is given.
#[derive(Clone, Default, PartialEq, Deserialize, IntoParams, clap::Args)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct JobQuery {
    /// Only jobs in these states: waiting, running, done, failed or cancelled, with commas between
    #[arg(long, value_name = "STATES", value_parser = |text: &str| states(text).map(|_| text.to_owned()))]
    pub state: Option<String>,
    /// Only jobs of this workload
    #[arg(long, value_name = "NAME")]
    pub workload: Option<String>,
    /// Only jobs whose title has this text in it
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    /// Only jobs that gave this result.
    #[arg(skip)]
    pub result: Option<PackId>,
    /// Only this many: unfinished jobs before the others, and of each the newest.
    #[arg(skip)]
    pub limit: Option<usize>,
}

fn states(text: &str) -> Result<Vec<JobState>, String> {
    let state = |word: &str| {
        serde_json::from_value(word.trim().to_ascii_lowercase().into())
            .map_err(|_| format!("{word:?} is no state: give waiting, running, done, failed or cancelled"))
    };
    text.split(',').map(state).collect()
}

impl JobQuery {
    pub fn filter(self) -> Result<JobFilter, String> {
        let Self { state, workload, title, result, limit } = self;
        Ok(JobFilter {
            states: state.as_deref().map_or(Ok(Vec::new()), states)?,
            workload,
            title,
            result,
            limit,
        })
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&'static str, String)> {
        let Self { state, workload, title, result, limit } = self.clone();
        let (result, limit) = (result.map(|pack| pack.to_string()), limit.map(|limit| limit.to_string()));
        let all = [
            ("state", state),
            ("workload", workload),
            ("title", title),
            ("result", result),
            ("limit", limit),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    pub id: JobId,
    pub state: JobState,
    pub tasks: TaskCounts,
    pub result: Option<PackId>,
    pub nodes: BTreeMap<NodeId, u64>,
    pub merges: Vec<NodeId>,
    pub workload: String,
    pub title: String,
    pub params: serde_json::Value,
    pub inputs: Vec<PackId>,
    pub priority: i32,
    pub records: RecordCounts,
    /// The steps so far, and about how much of the job is done, for a workload whose steps differ in kind.
    pub steps: Vec<String>,
    pub percent: Option<u8>,
    pub tallies: BTreeMap<String, u64>,
    pub policy: Policy,
    pub devices: Devices,
    /// How many copies the result had when it was written.
    pub result_copies: Option<u8>,
    pub waiting_for: Option<String>,
    pub error: Option<String>,
    pub log: Vec<String>,
    pub stderr: Tail,
    pub submitted_unix_ms: u64,
    pub elapsed_ms: u64,
    /// How many of its tasks the nodes that are up could run at once. It is 0 in a listing.
    pub slots: u64,
    /// The mesh starts machines for tasks that wait. It is false in a listing.
    pub may_grow: bool,
    /// The longest first. A listing has none.
    pub running: Vec<RunningRecord>,
    /// It is cancelled, and will have a result once what it had finished is merged.
    pub salvaging: bool,
}

/// `done` includes `cached` and `failed`, and `failed` may grow at the end.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct RecordCounts {
    pub total: u64,
    pub done: u64,
    pub cached: u64,
    pub failed: u64,
}

/// What one kind of device has computed. Its busy time is summed over CPU slots, or over GPUs.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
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

impl From<JobView> for JobStatus {
    fn from(JobView { id, spec, phase, slots, may_grow, running, is_salvaging, .. }: JobView) -> Self {
        let state = phase.state();
        let (progress, finish, ending) = match phase {
            JobPhase::Active(progress) => (progress, None, None),
            JobPhase::Ended(outcome) => (outcome.progress, outcome.finish, Some(outcome.ending)),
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
            title: spec.title,
            params: serde_json::from_str(&spec.computation.params).unwrap_or_default(),
            inputs: spec.computation.inputs,
            priority: spec.priority,
            records,
            steps: progress.steps,
            percent: progress.percent.map(|percent| if state == JobState::Done { 100 } else { percent }),
            result_copies: finish.is_some().then_some(progress.copies),
            tallies: finish.map(|finish| finish.tallies).unwrap_or_default(),
            policy: spec.scheduling.policy,
            devices: Devices { cpu: progress.devices.cpu.into(), gpu: progress.devices.gpu.into() },
            waiting_for: progress.waiting_for,
            error: if let Some(Ending::Failed(cause)) = ending { Some(cause) } else { None },
            log: progress.notes,
            stderr: progress.stderr,
            submitted_unix_ms: spec.submitted_unix_ms,
            elapsed_ms: progress.elapsed_ms,
            slots,
            may_grow,
            running,
            salvaging: is_salvaging,
        }
    }
}

impl JobStatus {
    pub fn has_ended(&self) -> bool {
        !matches!(self.state, JobState::Waiting | JobState::Running)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct Devices {
    pub cpu: DeviceCounts,
    pub gpu: DeviceCounts,
}

/// Finished tasks of one kind on one device. In a large job, those that start together share a bar.
#[derive(Serialize, ToSchema)]
pub struct TimelineBar {
    pub node: NodeId,
    /// `CPU`, or such as `GPU 0`.
    pub device: String,
    pub kind: BarKind,
    /// From the job's start.
    pub start_ms: u64,
    pub end_ms: u64,
    pub tasks: u64,
}

impl TimelineBar {
    pub fn new((node, device): Track, Bar { kind, start_ms, end_ms, tasks }: Bar) -> Self {
        Self { node, device: device.to_string(), kind, start_ms, end_ms, tasks }
    }
}

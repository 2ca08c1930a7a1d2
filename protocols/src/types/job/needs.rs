//! What each of a job's tasks asks of its node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Labels bind merges too. The rest is for map tasks alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    /// How many of the node's slots a task takes.
    pub cores: u16,
    /// The most of any one node's slots that the job's tasks take together.
    pub max_cores: Option<u16>,
    pub memory_bytes: u64,
    /// GPUs that the task has to itself, while it runs on the CPU's worker.
    pub gpus: u16,
    /// A task does without the GPUs when none are free.
    pub gpus_are_optional: bool,
    pub labels: BTreeMap<String, String>,
}

impl Default for Needs {
    fn default() -> Self {
        Self {
            cores: 1,
            max_cores: None,
            memory_bytes: 0,
            gpus: 0,
            gpus_are_optional: false,
            labels: BTreeMap::new(),
        }
    }
}

impl Needs {
    pub fn required_gpus(&self) -> u16 {
        if self.gpus_are_optional { 0 } else { self.gpus }
    }

    /// How many tasks fit side by side.
    pub fn fit(&self, slots: u64, memory_bytes: u64, gpus: u16) -> u64 {
        let shares = [
            (slots, u64::from(self.cores.max(1))),
            (self.max_cores.map_or(u64::MAX, u64::from), u64::from(self.cores.max(1))),
            (memory_bytes, self.memory_bytes),
            (gpus.into(), self.required_gpus().into()),
        ];
        shares.into_iter().filter_map(|(has, takes)| has.checked_div(takes)).min().unwrap_or(0)
    }

    pub fn accepts(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    /// As flags, such as `--cores 4 --label room=lab`.
    pub fn flags(&self) -> Vec<String> {
        let amounts = [
            (self.cores > 1).then(|| format!("--cores {}", self.cores)),
            (self.memory_bytes > 0).then(|| format!("--memory {}MiB", self.memory_bytes.div_ceil(1 << 20))),
            (self.required_gpus() > 0).then(|| format!("--gpus {}", self.gpus)),
        ];
        let labels = self.labels.iter().map(|(key, value)| format!("--label {key}={value}"));
        amounts.into_iter().flatten().chain(labels).collect()
    }
}

//! A job's parameters, as they travel from `meshctl` to the workers.

use mesh_command::Setup;
use mesh_protocols::pack::Key;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The job's file that holds its list, each line ended by a zero byte.
pub const LIST_FILE: &str = "list";
/// A task's identity says which records it has, and of what kind.
pub const UNCACHED: &[&str] = &["source", "merge", "client"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    pub command: Vec<Key>,
    /// Runs in its place when a task is given GPUs.
    pub gpu_command: Option<Vec<Key>>,
    pub source: Source,
    /// Numbers are padded with zeros to this many.
    pub digits: u8,
    pub worker: bool,
    pub merge: Option<Key>,
    /// The one placeholder, in place of the usual ones.
    pub replace: Option<Key>,
    pub batch: Option<u32>,
    /// Batches are then cut by content, so that a changed input changes few.
    pub caches: bool,
    pub keeps_going: bool,
    pub max_output_bytes: u64,
    /// What commands make or change in their folders comes back.
    #[serde(default)]
    pub collects: bool,
    /// `command` is a script that the user gave as one word, so each node runs it in the best shell that it has.
    #[serde(default)]
    pub is_script: bool,
    pub setup: Setup,
    /// For the client of an open job alone.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub client: Value,
}

/// As an open job has them.
impl Default for Params {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            gpu_command: None,
            source: Source::Appended,
            digits: 0,
            worker: false,
            merge: None,
            replace: None,
            batch: None,
            caches: false,
            keeps_going: true,
            max_output_bytes: u64::MAX,
            collects: true,
            is_script: false,
            setup: Setup::default(),
            client: Value::Null,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Records,
    /// Both ends are included.
    Range(i64, i64),
    List,
    /// The job is open, and its client gives each command.
    Appended,
}

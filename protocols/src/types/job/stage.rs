//! Stages and tasks. A job is a chain: plan, stage, plan, stage, and a last plan that names the result.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Computation, Row, Table};
use crate::pack::PackInfo;
use crate::{Blob, ChunkRef, Digest, StageId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StageKind {
    /// One task, whose table lists the outputs of the stage before.
    Plan,
    /// Tasks that any node may steal.
    Map,
    /// Tasks that each go to an elected node.
    Merge,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stage {
    pub id: StageId,
    pub kind: StageKind,
    pub table: Table,
    /// How many records its tasks cover, for progress bars.
    pub records: u64,
    /// The planner's state: what the workload wants its next plan step to know. Empty before the first.
    pub state: Bytes,
    pub heading: Option<Heading>,
}

/// For a job whose stages differ in kind, so that no count of records shows how far it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Heading {
    pub title: String,
    /// About how much of the job is done before the stage, and after it.
    pub percents: [u8; 2],
}

impl Stage {
    pub(crate) const OPEN: StageId = StageId([0; 16]);

    /// The first stage of an open job. Its tasks are in the ledger, not in its table.
    pub fn open(state: Bytes) -> Self {
        Self { id: Self::OPEN, ..Self::new(StageKind::Map, Table::default(), 0, state) }
    }

    pub fn is_open(&self) -> bool {
        self.id == Self::OPEN
    }

    pub fn new(kind: StageKind, table: Table, records: u64, state: Bytes) -> Self {
        let id = StageId(Digest::of_value("stage", &(kind, &table, &state)).prefix());
        Self { id, kind, table, records, state, heading: None }
    }

    /// The plan step that follows `previous`, or that starts the job.
    pub fn plan(previous: Option<&Stage>, outputs: Table) -> Self {
        let state = previous.map(|stage| stage.state.clone()).unwrap_or_default();
        let id = Self::plan_id(previous.map(|stage| stage.id));
        Self { id, kind: StageKind::Plan, table: outputs, records: 0, state, heading: None }
    }

    pub fn plan_id(previous: Option<StageId>) -> StageId {
        StageId(Digest::of_value("plan", &previous).prefix())
    }

    /// Alike for stages whose costs mean the same, whatever their input. Timings are filed under it.
    pub(crate) fn recipe(&self, job: &Computation) -> u64 {
        Digest::of_value("recipe", &(&job.params, job.files, &self.state)).draw()
    }

    pub fn task_count(&self) -> u32 {
        if self.kind == StageKind::Plan { 1 } else { self.table.len }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// Covers all that the output depends on, beside the workload, its parameters and its files.
    pub identity: Digest,
    /// Fetched before the task starts. It may read others too.
    pub inputs: Vec<ChunkRef>,
    /// Only the workload reads it.
    pub payload: Bytes,
    /// Proportional to the expected time, within one workload.
    pub cost: u64,
    pub records: u32,
}

impl Task {
    /// How many chunks a planner lists as `inputs`. A task fetches any further ones as it reads them.
    pub const MAX_PREFETCHED_CHUNKS: usize = 128;
}

impl Row for Task {
    const PAGE_NAME: &'static str = "a page of tasks";
}

impl Row for Blob {
    const PAGE_NAME: &'static str = "a page of outputs";
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Output {
    /// What a map or merge task gives.
    Data(Blob),
    /// What a plan step gives, unless it is the last.
    Next(Box<Stage>),
    Finish(Box<Finish>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finish {
    pub result: PackInfo,
    /// The lines of the result's `errors.jsonl`.
    pub failed_records: u64,
    /// Counts for the summary, such as images and faces.
    pub tallies: BTreeMap<String, u64>,
    /// Why the job has failed all the same. The result then holds what was done before that.
    pub failure: Option<String>,
}

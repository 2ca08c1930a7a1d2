//! A job's stages, each planned from the outputs of the one before.

mod adds;
mod extent;
mod finish;
mod rasters;
mod reads;

use std::collections::BTreeSet;

use mesh_idw::Rect;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Output, Stage, StageKind, Table, Task};
use mesh_protocols::{Blob, ChunkRef, Digest};
use mesh_terrain_cli::{Method, Params};
use mesh_workload::{Computation, Host, TaskError, read_params};
use serde::{Deserialize, Serialize};

use crate::Cuts;
use crate::frame::Frame;
use crate::payload::{Counts, Remark, TaskPayload};
use crate::workload::weighting;

/// The report has them all.
const MAX_LOGGED_WARNINGS: usize = 10;

#[derive(Default, Serialize, Deserialize)]
enum Step {
    #[default]
    Start,
    Survey,
    Read,
    Regroup {
        round: u32,
        tiles: Table,
    },
    Add,
    Derive {
        added: Table,
    },
    Write,
}

/// What the stages so far have found.
#[derive(Default, Serialize, Deserialize)]
struct PlannerState {
    finished: Step,
    remarks: Table,
    facts: Facts,
}

impl Format for PlannerState {
    const NAME: &'static str = "the state of a terrain job";
}

#[derive(Default, Serialize, Deserialize)]
struct Facts {
    /// The files whose points are used.
    files: u64,
    frame: Frame,
    counts: Counts,
    extent: Rect,
    /// Never `Auto`.
    method: Option<Method>,
}

struct Planner<'a> {
    job: &'a Computation,
    params: Params,
    cuts: Cuts,
    host: &'a mut dyn Host,
    remarks: Vec<Remark>,
    facts: Facts,
}

pub fn plan(
    job: &Computation,
    cuts: Cuts,
    state: &[u8],
    outputs: &Table,
    host: &mut dyn Host,
) -> Result<Output, TaskError> {
    let params = read_params(job)?;
    weighting(&params)?;
    let PlannerState { finished, remarks, facts } =
        if state.is_empty() { PlannerState::default() } else { codec::decode(state)? };
    let (remarks, outputs) = (remarks.read(host)?, outputs.read::<Blob>(host)?);
    let planner = Planner { job, params, cuts, host, remarks, facts };
    match finished {
        Step::Start => planner.plan_survey(),
        Step::Survey => planner.plan_reads(&outputs),
        Step::Read => planner.plan_after_reads(&outputs),
        Step::Regroup { round, tiles } => planner.plan_after_regrouping(round, &tiles, &outputs),
        Step::Add => planner.plan_regions(&outputs),
        Step::Derive { added } => planner.plan_writes(&added, &outputs),
        Step::Write => planner.finish(&outputs, None),
    }
}

impl Planner<'_> {
    fn next(self, step: Step, kind: StageKind, tasks: Table, records: u64) -> Result<Output, TaskError> {
        let state = PlannerState {
            finished: step,
            remarks: Table::write(self.host, self.remarks)?,
            facts: self.facts,
        };
        Ok(Output::Next(Box::new(Stage::new(kind, tasks, records, codec::encode(&state).into()))))
    }

    fn warn(&mut self, warning: String) {
        let is_warning = |remark: &&Remark| matches!(remark, Remark::Warning(_));
        match self.remarks.iter().filter(is_warning).take(MAX_LOGGED_WARNINGS + 1).count() {
            ..MAX_LOGGED_WARNINGS => self.host.note(&format!("warning: {warning}")),
            MAX_LOGGED_WARNINGS => self.host.note("further warnings are in report.json"),
            _ => {}
        }
        self.remarks.push(Remark::Warning(warning));
    }

    fn method(&self) -> Method {
        self.facts.method.unwrap_or(Method::None)
    }
}

/// For a payload that names all its data by content.
fn task(payload: &TaskPayload, inputs: impl IntoIterator<Item = ChunkRef>, cost: u64, records: u32) -> Task {
    let mut prefetched = BTreeSet::new();
    for chunk in inputs {
        prefetched.extend((prefetched.len() < Task::MAX_PREFETCHED_CHUNKS).then_some(chunk));
    }
    Task {
        identity: Digest::of_value("terrain", payload),
        inputs: prefetched.into_iter().collect(),
        payload: codec::encode(payload).into(),
        cost: cost.max(1),
        records,
    }
}

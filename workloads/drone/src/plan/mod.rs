//! A job's stages, each planned from the outputs of the one before.

mod files;
#[cfg(test)]
mod formats;
mod odm;
mod report;
mod residuals;
mod result;
mod siting;
mod split;
mod submodels;
mod survey;
mod tiles;

use std::collections::BTreeSet;

use mesh_drone_cli::{Engine, Params};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Heading, Output, Stage, StageKind, Table, Task};
use mesh_protocols::pack::Key;
use mesh_protocols::{Blob, ChunkRef, Digest};
use mesh_workload::{Computation, Host, TaskError};
use serde::{Deserialize, Serialize};

pub use self::odm::Submodel as OdmSubmodel;
use crate::grid::Grid;
use crate::model::{Frame, Omission};
use crate::payload::{Aligned, TaskPayload};

#[derive(Default, Serialize, Deserialize)]
enum Step {
    #[default]
    Start,
    Examine,
    Match,
    Reconstruct,
    Align,
    Rectify,
    Measure,
    FindGround,
    Finish,
    Write,
    Odm(odm::Round),
}

impl Step {
    /// The shares are those of Seneca's time.
    fn heading(&self) -> Heading {
        let (title, percents) = match self {
            Self::Start | Self::Examine => ("finding features", [0, 20]),
            Self::Match => ("matching photos", [20, 38]),
            Self::Reconstruct => ("reconstructing submodels", [38, 68]),
            Self::Align => ("adjusting the survey", [68, 71]),
            Self::Rectify => ("rectifying photos", [71, 75]),
            Self::Measure => ("measuring heights", [75, 87]),
            Self::FindGround => ("finding the ground", [87, 88]),
            Self::Finish => ("painting tiles", [88, 95]),
            Self::Write => ("writing the files", [95, 98]),
            Self::Odm(round) => round.heading(),
        };
        Heading { title: title.into(), percents }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct PlannerState {
    finished: Step,
    omissions: Table,
    facts: Facts,
}

impl Format for PlannerState {
    const NAME: &'static str = "the state of a drone job";
    const VERSION: u8 = TaskPayload::VERSION;
}

/// What the stages so far have found.
#[derive(Default, Serialize, Deserialize)]
struct Facts {
    photos: u64,
    mapped: u64,
    frame: Frame,
    /// Tables of `Shot`s and `ControlPoint`s.
    shots: Table,
    control: Table,
    submodels: u32,
    aligned: Aligned,
    grid: Grid,
    /// Tables of a `Laid` for each camera, and of a `Measured` for each tile.
    laid: Table,
    measured: Table,
    /// In cells.
    painted: u64,
    points: u64,
    warnings: Vec<String>,
}

struct Planner<'a> {
    job: &'a Computation,
    params: Params,
    host: &'a mut dyn Host,
    omissions: Vec<Omission>,
    facts: Facts,
}

pub fn plan(
    job: &Computation,
    engine: Engine,
    params: Params,
    state: &[u8],
    outputs: &Table,
    host: &mut dyn Host,
) -> Result<Output, TaskError> {
    // What an earlier release left unfinished starts again, from its photos.
    let is_new = state.first() < Some(&PlannerState::VERSION);
    let PlannerState { finished, omissions, facts } =
        if is_new { PlannerState::default() } else { codec::decode(state)? };
    let (omissions, blobs) = (omissions.read(host)?, outputs.read::<Blob>(host)?);
    let planner = Planner { job, params, host, omissions, facts };
    match finished {
        Step::Start if engine == Engine::Odm => planner.start_odm(),
        Step::Odm(round) => planner.plan_odm(round, &blobs),
        Step::Start => planner.plan_examining(),
        Step::Examine => planner.plan_matching(&blobs),
        Step::Match => planner.plan_submodels(&blobs),
        Step::Reconstruct => planner.plan_aligning(&blobs),
        Step::Align => planner.plan_rectifying(&blobs),
        Step::Rectify => planner.plan_measuring(&blobs),
        Step::Measure => planner.plan_ground(&blobs),
        Step::FindGround => planner.plan_finishing(&blobs),
        Step::Finish => planner.plan_writing(&blobs),
        Step::Write => planner.finish(&blobs),
    }
}

impl Planner<'_> {
    fn next(self, step: Step, kind: StageKind, tasks: Vec<Task>) -> Result<Output, TaskError> {
        let records = tasks.iter().map(|task| u64::from(task.records)).sum();
        let (heading, omissions) = (Some(step.heading()), Table::write(self.host, self.omissions)?);
        let state = codec::encode(&PlannerState { finished: step, omissions, facts: self.facts });
        let stage = Stage::new(kind, Table::write(self.host, tasks)?, records, state.into());
        Ok(Output::Next(Box::new(Stage { heading, ..stage })))
    }

    fn decode_all<T: Format>(&mut self, outputs: &[Blob]) -> Result<Vec<T>, TaskError> {
        Ok(outputs.iter().map(|blob| blob.decode(self.host)).collect::<Result<_, _>>()?)
    }

    /// The report keeps it too.
    fn warn(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        self.host.note(&format!("warning: {warning}"));
        self.facts.warnings.push(warning);
    }

    fn omit(&mut self, key: Key, cause: impl Into<String>) {
        self.omissions.push(Omission(key, cause.into()));
    }
}

/// For a payload that names all its data by content.
fn task(payload: &TaskPayload, inputs: impl IntoIterator<Item = ChunkRef>, cost: usize) -> Task {
    let inputs = BTreeSet::from_iter(inputs).into_iter().take(Task::MAX_PREFETCHED_CHUNKS).collect();
    // The payload has its version, so no output of an earlier one is found in the cache.
    let payload = codec::encode(payload);
    Task {
        identity: Digest::of_value("drone task", &payload),
        inputs,
        payload: payload.into(),
        cost: cost.max(1) as u64,
        records: 0,
    }
}

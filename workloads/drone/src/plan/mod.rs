//! A job's stages, each planned from the outputs of the one before.

#[cfg(test)]
mod formats;
mod mosaic;
mod odm;
mod places;
mod report;
mod result;
mod siting;
mod split;
mod submodels;
mod survey;
#[cfg(test)]
mod version_1;

use std::collections::BTreeSet;

use mesh_drone_cli::{Engine, Params};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Heading, Output, Stage, StageKind, Table, Task};
use mesh_protocols::pack::{Key, PackInfo};
use mesh_protocols::{Blob, ChunkRef, Digest};
use mesh_workload::{Computation, Host, TaskError};
use serde::{Deserialize, Serialize};

pub use self::odm::Submodel as OdmSubmodel;
use crate::model::{Frame, Omission};
use crate::payload::{Aligned, TaskPayload};

#[derive(Default, Serialize, Deserialize)]
enum Step {
    #[default]
    Start,
    Examine,
    Match,
    Reconstruct,
    Adjust,
    Align,
    Paint,
    Write,
    /// With that job's own state.
    Terrain(Computation, Vec<u8>),
    Odm(odm::Round),
}

impl Step {
    /// The shares are those of Seneca's time.
    fn heading(&self) -> Heading {
        let (title, percents) = match self {
            Self::Start | Self::Examine => ("finding features", [0, 25]),
            Self::Match => ("matching photos", [25, 45]),
            Self::Reconstruct => ("reconstructing submodels", [45, 80]),
            Self::Adjust => ("adjusting submodels", [80, 87]),
            Self::Align => ("aligning submodels", [87, 88]),
            Self::Paint => ("painting the orthophoto", [88, 95]),
            Self::Write => ("writing the orthophoto and the cloud", [95, 98]),
            Self::Terrain(..) => ("gridding the surface and the ground", [98, 98]),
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
}

/// What the stages so far have found.
#[derive(Default, Serialize, Deserialize)]
struct Facts {
    photos: u64,
    mapped: u64,
    frame: Frame,
    /// A table of `Shot`s.
    shots: Table,
    submodels: u32,
    aligned: Option<Aligned>,
    pixel_side: f64,
    /// The usual distance between points.
    spacing: f64,
    painted_pixels: u64,
    cameras_over_orthophoto: u64,
    points: u64,
    files: Vec<PackInfo>,
}

struct Planner<'a> {
    job: &'a Computation,
    engine: Engine,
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
    let PlannerState { finished, omissions, facts } =
        if state.is_empty() { PlannerState::default() } else { codec::decode(state)? };
    let (omissions, blobs) = (omissions.read(host)?, outputs.read::<Blob>(host)?);
    let planner = Planner { job, engine, params, host, omissions, facts };
    match finished {
        Step::Start if engine == Engine::Odm => planner.start_odm(),
        Step::Odm(round) => planner.plan_odm(round, &blobs),
        Step::Start => planner.plan_examining(),
        Step::Examine => planner.plan_matching(&blobs),
        Step::Match => planner.plan_submodels(&blobs),
        Step::Reconstruct => planner.plan_adjusting(&blobs),
        Step::Adjust => planner.plan_aligning(&blobs),
        Step::Align => planner.plan_painting(&blobs),
        Step::Paint => planner.plan_writing(&blobs),
        Step::Write => planner.start_terrain(&blobs),
        Step::Terrain(job, state) => planner.plan_terrain(job, &state, outputs),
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

    /// The versions of `drone` keep step with those of `terrain`.
    fn is_strict(&self) -> bool {
        mesh_terrain::is_strict(self.job)
    }

    fn omit(&mut self, key: Key, cause: impl Into<String>) {
        self.omissions.push(Omission(key, cause.into()));
    }
}

/// For a payload that names all its data by content.
fn task(payload: &TaskPayload, inputs: impl IntoIterator<Item = ChunkRef>, cost: usize) -> Task {
    let inputs = BTreeSet::from_iter(inputs).into_iter().take(Task::MAX_PREFETCHED_CHUNKS).collect();
    Task {
        identity: Digest::of_value("drone", payload),
        inputs,
        payload: codec::encode(payload).into(),
        cost: cost.max(1) as u64,
        records: 0,
    }
}

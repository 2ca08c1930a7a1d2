//! Plans runs of ODM: one for a whole survey, or the rounds of its split-merge with no primary.
//!
//! A submodel's two runs get and give the files that ODM's own primary exchanges with a cluster.

mod arguments;
mod layout;
mod outputs;

use std::collections::BTreeMap;

use mesh_drone_cli::{GEO_FILE, GROUPS_FILE, SEED_FILE, notes};
use mesh_protocols::job::{Output, StageKind, Table, Task};
use mesh_protocols::pack::{Key, Record};
use mesh_protocols::{Blob, PackId};
use mesh_workload::TaskError;
use serde::{Deserialize, Serialize};

use self::arguments::Arguments;
use self::layout::*;
use self::outputs::lack_of;
use super::siting::MIN_PHOTOS;
use super::submodels::{NO_MAP, submodel_key};
use super::{Planner, Step, task};
use crate::payload::{Located, OdmOutputs, OdmRun, OdmStep, ProjectFile, TaskPayload};

const MAX_SEED_BYTES: u64 = 64 << 30;

/// What the stage that has just finished did. Tables are of [`Submodel`]s.
#[derive(Serialize, Deserialize)]
pub enum Round {
    Locate,
    Reconstruct(Table),
    Align(Table),
    Build(Table),
    Whole,
    Merge,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Submodel {
    pub(super) number: u32,
    /// A table of [`ProjectFile`]s: its photos and notes.
    pub(super) files: Table,
    /// What its last run gave.
    pub(super) made: PackId,
}

impl Round {
    pub fn heading(&self) -> (&'static str, [u8; 2]) {
        match self {
            Self::Locate => ("reading positions", [0, 2]),
            Self::Reconstruct(_) => ("reconstructing submodels with ODM", [2, 30]),
            Self::Align(_) => ("aligning submodels with ODM", [30, 32]),
            Self::Build(_) => ("mapping submodels with ODM", [32, 85]),
            Self::Merge => ("merging submodels with ODM", [85, 98]),
            Self::Whole => ("running ODM", [2, 98]),
        }
    }
}

impl Planner<'_> {
    pub(super) fn start_odm(mut self) -> Result<Output, TaskError> {
        let [photos, others] = self.read_input()?;
        // Only ODM can tell which photos are of use with a mask, a video's frames or a control point.
        let mut special = others
            .iter()
            .filter(|record| ![GEO_FILE, GROUPS_FILE].contains(&&notes::file_name(&record.key)[..]));
        let special =
            special.next().or(photos.iter().find(|record| notes::file_name(&record.key).contains("_mask.")));
        let Some(special) = special else {
            let tasks = self.task_for_each(photos, TaskPayload::Locate);
            return match tasks.len() {
                usable @ ..MIN_PHOTOS => self.fail_for_too_few(usable),
                // A map task would take the cores of a whole run.
                _ => self.next(Step::Odm(Round::Locate), StageKind::Merge, tasks),
            };
        };
        if self.params.split.is_some_and(|size| photos.len() > size as usize) {
            self.host.note(&format!(
                "warning: because of {:?}, ODM splits this survey by itself, on one node",
                special.key
            ));
        }
        let (seeds, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|record| notes::file_name(&record.key) == SEED_FILE);
        let files = lay_out(photos.into_iter().chain(others), Spaces::Kept, &mut self.omissions);
        self.plan_whole_odm(files.into_values().collect(), seeds.into_iter().next())
    }

    fn plan_whole_odm(mut self, files: Vec<ProjectFile>, seed: Option<Record>) -> Result<Output, TaskError> {
        let max_seed_bytes =
            self.params.delivery.as_ref().map_or(MAX_SEED_BYTES, |delivery| delivery.max_seed_bytes);
        self.facts.mapped = self.facts.photos.saturating_sub(self.omissions.len() as u64);
        let (step, outputs) =
            (OdmStep::Pipeline(Arguments::of(&self.params).whole(&self.params)), self.final_outputs());
        let run = OdmRun {
            seed: seed.map(|seed| (seed, max_seed_bytes)),
            ..self.run(None, files, step, &outputs)?
        };
        self.next(Step::Odm(Round::Whole), StageKind::Map, vec![odm_task(run)])
    }

    pub(super) fn plan_odm(mut self, round: Round, outputs: &[Blob]) -> Result<Output, TaskError> {
        let submodels = match &round {
            Round::Locate => return self.plan_odm_after_locating(outputs),
            Round::Whole | Round::Merge => {
                let pack = self.only_output(outputs)?;
                return self.finish_odm(pack, matches!(round, Round::Merge));
            }
            Round::Align(submodels) => {
                let (submodels, aligned) = (submodels.read(self.host)?, self.only_output(outputs)?);
                return self.plan_odm_building(submodels, Some(aligned));
            }
            Round::Reconstruct(submodels) => {
                self.survivors(submodels, outputs, &[RECONSTRUCTION, TRACKS], &[])?
            }
            Round::Build(submodels) => {
                let arguments = Arguments::of(&self.params);
                let needed: &[&str] = if arguments.makes_orthophoto() { &ORTHOPHOTO_PARTS } else { &[] };
                self.survivors(submodels, outputs, needed, &arguments.elevation_models())?
            }
        };
        match round {
            _ if submodels.is_empty() => self.fail(NO_MAP),
            Round::Build(_) => self.plan_odm_merging(&submodels),
            _ if Arguments::of(&self.params).is_on("sm-no-align") => self.plan_odm_building(submodels, None),
            _ => self.plan_odm_aligning(submodels),
        }
    }

    fn plan_odm_after_locating(mut self, located: &[Blob]) -> Result<Output, TaskError> {
        let mut spots = Vec::new();
        for blob in located {
            match blob.decode::<Located>(self.host)?.0 {
                Ok(spot) => spots.push((spot, ())),
                Err(omission) => self.omissions.push(omission),
            }
        }
        let notes = self.read_notes()?;
        // ODM can model a scene that has no positions at all.
        if notes.geo.is_none()
            && spots.len() >= MIN_PHOTOS
            && spots.iter().all(|(spot, ())| spot.place.is_none())
        {
            let photos =
                lay_out(spots.into_iter().map(|(spot, ())| spot.record), Spaces::Kept, &mut self.omissions);
            return self.plan_whole_odm(photos.into_values().collect(), None);
        }
        let sites = self.site(spots, self.params.split.unwrap_or(u32::MAX), &notes)?;
        if sites.len() < MIN_PHOTOS {
            return self.fail_for_too_few(sites.len());
        }
        let spaces = if notes.geo.is_some() { Spaces::Replaced } else { Spaces::Kept };
        let photos = lay_out(sites.iter().map(|site| site.record.clone()), spaces, &mut self.omissions);
        let mut shared = Vec::from_iter(notes.geo.map(|text| plain_geo(&text, &photos)));
        if sites.iter().all(|site| site.home == 0) || Arguments::of(&self.params).ends_early() {
            return self.plan_whole_odm(photos.into_values().chain(shared).collect(), None);
        }
        shared.push(origin(&self.facts.frame));
        let (places, homes): (Vec<[f64; 2]>, Vec<_>) =
            sites.iter().map(|site| ([site.gps.x, site.gps.y], site.home)).unzip();
        let (mut submodels, mut tasks) = (Vec::new(), Vec::new());
        for (number, members) in (0..).zip(self.grow(&places, &homes)) {
            let own = members.iter().filter_map(|&photo| photos.get(&sites[photo as usize].record.key));
            let files = Vec::from_iter(own.chain(&shared).cloned());
            submodels.push(Submodel {
                number,
                files: Table::write(self.host, files.clone())?,
                made: PackId::default(),
            });
            let (files, step) = (
                files.into_iter().chain([marker(STOP_AT_RECONSTRUCTION)]),
                Arguments::of(&self.params).submodel(),
            );
            tasks.push(odm_task(self.run(Some(number), files, OdmStep::Pipeline(step), &RECONSTRUCTED)?));
        }
        (self.facts.mapped, self.facts.submodels) = (photos.len() as u64, submodels.len() as u32);
        let submodels = Table::write(self.host, submodels)?;
        self.next(Step::Odm(Round::Reconstruct(submodels)), StageKind::Map, tasks)
    }

    fn plan_odm_aligning(mut self, submodels: Vec<Submodel>) -> Result<Output, TaskError> {
        let mut files = self.side_by_side(&submodels)?;
        files.push(submodel_paths());
        let outputs =
            Vec::from_iter((0..submodels.len()).map(|position| submodel_folder(position) + ALIGNED));
        let (run, submodels) =
            (self.run(None, files, OdmStep::Align, &outputs)?, Table::write(self.host, submodels)?);
        self.next(Step::Odm(Round::Align(submodels)), StageKind::Merge, vec![odm_task(run)])
    }

    fn plan_odm_building(
        mut self,
        submodels: Vec<Submodel>,
        aligned: Option<PackId>,
    ) -> Result<Output, TaskError> {
        let mut aligned = aligned.map(|pack| self.files_of(pack)).transpose()?;
        let (mut placed, mut tasks) = (Vec::new(), Vec::new());
        for (position, submodel) in submodels.into_iter().enumerate() {
            let mut made = self.files_of(submodel.made)?;
            made.remove(&IMAGE_LIST.into());
            if let Some(aligned) = &mut aligned {
                let own = aligned.remove(&(submodel_folder(position) + ALIGNED)[..].into());
                if own.is_none() {
                    self.omit(submodel_key(submodel.number), lack_of(ALIGNED));
                    continue;
                }
                made.extend(own.map(|content| (RECONSTRUCTION.into(), content)));
            }
            let made = made.into_iter().map(|(key, content)| ProjectFile(key, content));
            let files =
                submodel.files.read(self.host)?.into_iter().chain(made).chain(DONE_ALREADY.map(marker));
            let step = OdmStep::Pipeline(Arguments::of(&self.params).submodel());
            tasks.push(odm_task(self.run(Some(submodel.number), files, step, &BUILT)?));
            placed.push(submodel);
        }
        if placed.is_empty() {
            return self.fail(NO_MAP);
        }
        let submodels = Table::write(self.host, placed)?;
        self.next(Step::Odm(Round::Build(submodels)), StageKind::Map, tasks)
    }

    /// It is a map task, as only those are given the job's cores and memory.
    fn plan_odm_merging(mut self, submodels: &[Submodel]) -> Result<Output, TaskError> {
        let mut shared = BTreeMap::new();
        for submodel in submodels {
            shared.extend(
                submodel.files.read(self.host)?.into_iter().map(|file: ProjectFile| (file.0.clone(), file)),
            );
        }
        self.facts.mapped =
            shared.keys().filter(|path| path.as_bytes().starts_with(b"images/")).count() as u64;
        let files = shared.into_values().chain(self.side_by_side(submodels)?).chain([marker(SPLIT_DONE)]);
        let (step, outputs) = (OdmStep::Pipeline(Arguments::of(&self.params).merge()), self.final_outputs());
        let run = self.run(None, files, step, &outputs)?;
        self.next(Step::Odm(Round::Merge), StageKind::Map, vec![odm_task(run)])
    }

    /// What the submodels' last runs gave. OpenSfM stops at a gap in their numbers, so they are numbered anew.
    fn side_by_side(&mut self, submodels: &[Submodel]) -> Result<Vec<ProjectFile>, TaskError> {
        let mut files = Vec::new();
        for (position, submodel) in submodels.iter().enumerate() {
            let moved =
                |(key, content): (Key, _)| ProjectFile(key.wrapped(&submodel_folder(position), ""), content);
            files.extend(self.files_of(submodel.made)?.into_iter().map(moved));
        }
        Ok(files)
    }

    fn only_output(&mut self, outputs: &[Blob]) -> Result<PackId, TaskError> {
        let blob = outputs.first().ok_or(TaskError::Job("ODM's run has no output".into()))?;
        blob.decode::<OdmOutputs>(self.host)?.0.map_err(TaskError::Job)
    }

    fn final_outputs(&self) -> Vec<String> {
        let chosen = self.params.delivery.as_ref().map(|delivery| delivery.outputs.clone());
        chosen.filter(|outputs| !outputs.is_empty()).unwrap_or_else(|| USUAL_OUTPUTS.map(Into::into).into())
    }

    fn run(
        &mut self,
        submodel: Option<u32>,
        files: impl IntoIterator<Item = ProjectFile>,
        step: OdmStep,
        outputs: &[impl AsRef<str>],
    ) -> Result<OdmRun, TaskError> {
        Ok(OdmRun {
            label: submodel.map_or("odm".into(), |number| submodel_key(number).to_string()),
            files: Table::write(self.host, files)?,
            seed: None,
            step,
            outputs: outputs.iter().map(|output| output.as_ref().into()).collect(),
            is_essential: submodel.is_none(),
        })
    }
}

fn odm_task(run: OdmRun) -> Task {
    let (pages, cost) = (Vec::from_iter(run.files.pages.iter().map(|page| page.chunk)), run.files.len);
    task(&TaskPayload::Odm(run), pages, cost as usize)
}

//! Plans the work on photos and on pairs of them.

use std::collections::BTreeSet;

use mesh_drone_front::{GCP_FILE, SEED_FILE, notes};
use mesh_protocols::Blob;
use mesh_protocols::job::{Output, StageKind, Table};
use mesh_workload::TaskError;

use super::siting::{MIN_PHOTOS, Site};
use super::{Planner, Step, split, task};
use crate::duty::{Duty, Examined, Matching};
use crate::model::Shot;

/// Their matches fit in one chunk, however many features the photos have.
const PAIRS_TO_A_TASK: usize = 8;

/// The pairs of each task of matching.
pub fn pair_batches(shots: &[Shot], neighbours: u8) -> Vec<Vec<[u32; 2]>> {
    let pairs = split::pairs(&plan_view(shots), neighbours.into());
    pairs
        .chunk_by(|one, other| one[0] == other[0])
        .flat_map(|own| own.chunks(PAIRS_TO_A_TASK))
        .map(Vec::from)
        .collect()
}

pub fn plan_view(shots: &[Shot]) -> Vec<[f64; 2]> {
    shots.iter().map(|shot| shot.gps.xy().into()).collect()
}

impl Planner<'_> {
    pub(super) fn plan_examining(mut self) -> Result<Output, TaskError> {
        let [photos, others] = self.read_input()?;
        for key in others.iter().map(|record| &record.key) {
            match &notes::file_name(key)[..] {
                GCP_FILE => self
                    .host
                    .note(&format!("warning: {key:?} is not used, as colmap places the map by GPS alone")),
                SEED_FILE => {
                    return Err(TaskError::Job(format!("{key:?} holds ODM's own files: use the odm engine")));
                }
                _ => {}
            }
        }
        let tasks = self.task_for_each(photos, Duty::Examine);
        if tasks.len() < MIN_PHOTOS {
            return self.fail_for_too_few(tasks.len());
        }
        self.next(Step::Examine, StageKind::Map, tasks)
    }

    pub(super) fn plan_matching(mut self, examined: &[Blob]) -> Result<Output, TaskError> {
        let mut photos = Vec::new();
        for blob in examined {
            match blob.decode(self.host)? {
                Examined::Photo(photo) => photos.push((photo.spot, photo.view)),
                Examined::Failed(key, cause) => self.omit(key, cause),
            }
        }
        let notes = self.read_notes()?;
        let sites = self.site(photos, self.params.colmap_split(), &notes)?.into_iter();
        let shots = Vec::from_iter(sites.map(|Site { record, known, gps, home }| Shot {
            record,
            view: known,
            gps,
            home,
        }));
        if shots.len() < MIN_PHOTOS {
            return self.fail_for_too_few(shots.len());
        }
        let matching = |pairs: Vec<[u32; 2]>| {
            let photos = Vec::from_iter(BTreeSet::from_iter(pairs.as_flattened().iter().copied()));
            let views = Vec::from_iter(photos.iter().map(|&photo| shots[photo as usize].view.clone()));
            let pairs = Vec::from_iter(
                pairs
                    .iter()
                    .map(|pair| pair.map(|photo| photos.partition_point(|&other| other < photo) as u32)),
            );
            let (chunks, cost) = (
                Vec::from_iter(views.iter().flat_map(|view| [view.keypoints, view.descriptors])),
                pairs.len(),
            );
            task(&Duty::Match(Matching { views, pairs }), chunks, cost)
        };
        let tasks = pair_batches(&shots, self.params.colmap_neighbours()).into_iter().map(matching).collect();
        self.facts.shots = Table::write(self.host, shots)?;
        self.next(Step::Match, StageKind::Map, tasks)
    }
}

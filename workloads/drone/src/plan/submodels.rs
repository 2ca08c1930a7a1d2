//! Plans the submodels' reconstruction and their alignment.

use mesh_drone_cli::GEO_FILE;
use mesh_protocols::Blob;
use mesh_protocols::job::{Output, StageKind};
use mesh_protocols::pack::Key;
use mesh_workload::TaskError;

use super::survey::{pair_batches, plan_view};
use super::{Planner, Step, task};
use crate::model::{Shot, georeference};
use crate::payload::{Aligning, Reconstructed, Submodel, TaskPayload};

/// COLMAP's time grows faster than the number of photos, and the task must fit in a chunk.
const MAX_SUBMODEL_PHOTOS: usize = 5000;
pub const NO_MAP: &str = "no part of the survey could be reconstructed";

impl Planner<'_> {
    pub(super) fn plan_submodels(mut self, links: &[Blob]) -> Result<Output, TaskError> {
        let (shots, submodels) = self.submodels()?;
        if let Some(photos) = submodels.iter().map(Vec::len).find(|&photos| photos > MAX_SUBMODEL_PHOTOS) {
            let cause = format!("a submodel has {photos} photos, and the limit is {MAX_SUBMODEL_PHOTOS}");
            return Err(TaskError::Job(format!("{cause}: lower --split or --split-overlap")));
        }
        let batches = pair_batches(&shots, self.params.colmap_neighbours());
        let reconstruct = |(number, photos): (u32, &Vec<u32>)| {
            let view_of = |photo: u32| photos.binary_search(&photo).ok().map(|view| view as u32);
            let among = |pairs: &Vec<[u32; 2]>| {
                Vec::from_iter(pairs.iter().map(|pair| Some([view_of(pair[0])?, view_of(pair[1])?])))
            };
            let links = links
                .iter()
                .cloned()
                .zip(batches.iter().map(among))
                .filter(|(_, pairs)| pairs.iter().any(Option::is_some));
            let submodel = Submodel {
                number,
                photos: photos.iter().map(|&photo| (photo, shots[photo as usize].gps)).collect(),
                views: photos.iter().map(|&photo| shots[photo as usize].view.clone()).collect(),
                links: links.collect(),
            };
            let chunks = submodel.links.iter().filter_map(|(blob, _)| blob.chunk());
            let chunks = Vec::from_iter(chunks.chain(submodel.views.iter().map(|view| view.keypoints)));
            task(&TaskPayload::Reconstruct(submodel), chunks, photos.len())
        };
        self.facts.submodels = submodels.len() as u32;
        self.next(Step::Reconstruct, StageKind::Map, (0..).zip(&submodels).map(reconstruct).collect())
    }

    pub(super) fn plan_aligning(mut self, reconstructed: &[Blob]) -> Result<Output, TaskError> {
        let (shots, mut parts, mut fits_gps) = (self.facts.shots.read::<Shot>(self.host)?, Vec::new(), false);
        for (submodel, blob) in (0..).zip(reconstructed) {
            match blob.decode::<Reconstructed>(self.host)?.0 {
                Ok(found) => {
                    fits_gps =
                        fits_gps || found.iter().any(|part| georeference(&part.cameras, &shots).is_some());
                    parts.push(blob.clone());
                }
                Err(cause) => self.omit(submodel_key(submodel), cause),
            }
        }
        if parts.is_empty() {
            return self.fail(NO_MAP);
        } else if !fits_gps {
            return self.fail(&format!(
                "the photos do not lie as their GPS says: give their true positions in {GEO_FILE}"
            ));
        }
        let chunks = Vec::from_iter(parts.iter().filter_map(Blob::chunk));
        let aligning =
            Aligning { parts, shots: self.facts.shots.clone(), control: self.facts.control.clone() };
        // As a merge it would get none of the memory that the job asks for.
        self.next(Step::Align, StageKind::Map, vec![task(&TaskPayload::Align(aligning), chunks, 1)])
    }

    fn submodels(&mut self) -> Result<(Vec<Shot>, Vec<Vec<u32>>), TaskError> {
        let shots = self.facts.shots.read::<Shot>(self.host)?;
        let homes = Vec::from_iter(shots.iter().map(|shot| shot.home));
        let submodels = self.grow(&plan_view(&shots), &homes);
        Ok((shots, submodels))
    }
}

pub fn submodel_key(submodel: u32) -> Key {
    Key::new(format!("submodel_{submodel:04}"))
}

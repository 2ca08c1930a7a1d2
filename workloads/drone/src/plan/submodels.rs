//! Plans the submodels' reconstruction, their shared calibration and their alignment.

use std::collections::BTreeMap;

use mesh_drone_cli::{Engine, GEO_FILE};
use mesh_protocols::Blob;
use mesh_protocols::job::{Output, StageKind};
use mesh_protocols::pack::Key;
use mesh_workload::TaskError;

use super::survey::{pair_batches, plan_view};
use super::{Planner, Step, task};
use crate::lens::Lens;
use crate::model::{Shot, georeference};
use crate::payload::{Adjusted, Adjusting, Aligning, Reconstructed, Reconstruction, Submodel, TaskPayload};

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
        let reconstruct = |photos: &Vec<u32>| {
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
                views: photos.iter().map(|&photo| shots[photo as usize].view.clone()).collect(),
                links: links.collect(),
            };
            let chunks = submodel.links.iter().filter_map(|(blob, _)| blob.chunk());
            let chunks = Vec::from_iter(chunks.chain(submodel.views.iter().map(|view| view.keypoints)));
            task(&TaskPayload::Reconstruct(submodel), chunks, photos.len())
        };
        self.facts.submodels = submodels.len() as u32;
        self.next(Step::Reconstruct, StageKind::Map, submodels.iter().map(reconstruct).collect())
    }

    pub(super) fn plan_adjusting(mut self, reconstructed: &[Blob]) -> Result<Output, TaskError> {
        let ((shots, submodels), mut found) = (self.submodels()?, Vec::new());
        for ((submodel, blob), photos) in (0..).zip(reconstructed).zip(&submodels) {
            match blob.decode::<Reconstructed>(self.host)?.0 {
                Ok(all) => {
                    found.extend(all.into_iter().map(|reconstruction| (submodel, photos, reconstruction)))
                }
                Err(cause) => self.omit(submodel_key(submodel), cause),
            }
        }
        if found.is_empty() {
            return self.fail(NO_MAP);
        }
        let lenses =
            (found.len() > 1).then(|| shared_lenses(found.iter().map(|(.., reconstruction)| reconstruction)));
        let is_dense = self.engine == Engine::Dense;
        let adjust = |(submodel, photos, reconstruction): (u32, &Vec<u32>, Reconstruction)| {
            let shots = photos.iter().map(|&photo| (photo, shots[photo as usize].clone())).collect();
            task(
                &TaskPayload::Adjust(Adjusting {
                    submodel,
                    reconstruction,
                    shots,
                    lenses: lenses.clone(),
                    is_dense,
                }),
                [],
                photos.len(),
            )
        };
        self.next(Step::Adjust, StageKind::Map, found.into_iter().map(adjust).collect())
    }

    pub(super) fn plan_aligning(mut self, adjusted: &[Blob]) -> Result<Output, TaskError> {
        let (mut parts, mut failures) = (Vec::new(), BTreeMap::new());
        let (shots, mut fits_gps) = (self.facts.shots.read::<Shot>(self.host)?, false);
        for blob in adjusted {
            // A submodel has failed only if none of its reconstructions is sound.
            match blob.decode::<Adjusted>(self.host)?.0 {
                Ok(part) => {
                    fits_gps = fits_gps || georeference(&part.cameras, &shots).is_some();
                    parts.push(blob.clone());
                    failures.insert(part.submodel, None);
                }
                Err((submodel, cause)) => drop(failures.entry(submodel).or_insert(Some(cause))),
            }
        }
        for (submodel, cause) in failures {
            cause.into_iter().for_each(|cause| self.omit(submodel_key(submodel), cause));
        }
        if parts.is_empty() {
            return self.fail(NO_MAP);
        } else if !fits_gps && self.is_strict() {
            return self.fail(&format!(
                "the photos do not lie as their GPS says: give their true positions in {GEO_FILE}"
            ));
        }
        let (chunks, shots) =
            (Vec::from_iter(parts.iter().filter_map(Blob::chunk)), self.facts.shots.clone());
        self.next(
            Step::Align,
            StageKind::Merge,
            vec![task(&TaskPayload::Align(Aligning { parts, shots }), chunks, 1)],
        )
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

/// Of each lens, the mean of its calibrations. Small reconstructions calibrate badly, so they count for very little.
fn shared_lenses<'a>(reconstructions: impl Iterator<Item = &'a Reconstruction>) -> Vec<Lens> {
    let mut means = BTreeMap::<&str, (Lens, f64)>::new();
    for (lens, photos) in reconstructions.flat_map(|found| &found.lenses).filter(|(_, photos)| *photos > 0) {
        let ((mean, total), weight) =
            (means.entry(&lens.name).or_insert((lens.clone(), 0.0)), f64::from(*photos).powi(3));
        *total += weight;
        mean.terms
            .iter_mut()
            .zip(lens.terms)
            .for_each(|(mean, term)| *mean += (term - *mean) * weight / *total);
    }
    means.into_values().map(|(lens, _)| lens).collect()
}

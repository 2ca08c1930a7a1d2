//! Plans the work on photos and on pairs of them.

use std::collections::{BTreeMap, BTreeSet};

use mesh_drone_cli::{FocalLength, GCP_FILE, GEO_FILE, SEED_FILE, notes};
use mesh_protocols::Blob;
use mesh_protocols::job::{Output, StageKind, Table};
use mesh_workload::TaskError;

use super::siting::{MIN_PHOTOS, Notes, Site};
use super::{Planner, Step, split, task};
use crate::gcp_list::GcpList;
use crate::geometry::median;
use crate::model::{Shot, Spot};
use crate::payload::{Examined, Matching, TaskPayload, View};

/// Their matches fit in one chunk, however many features the photos have.
const PAIRS_TO_A_TASK: usize = 8;
/// Positions that lie closer to their middle, in metres, give no scale or north.
const MIN_SPREAD: f64 = 0.5;
const NO_FOCAL_LENGTH: &str = "its tags FocalLength and FocalLengthIn35mmFormat give no sound focal length, and heights \
    depend on it: give --focal-length, as on 35 mm film";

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
        if let Some(key) =
            others.iter().map(|record| &record.key).find(|key| notes::file_name(key) == SEED_FILE)
        {
            return Err(TaskError::Job(format!("{key:?} holds ODM's own files: use the odm engine")));
        }
        // A fault in it is told before any work.
        let notes = self.read_notes()?;
        self.gcp_list(&notes)?;
        let tasks = self.task_for_each(photos, TaskPayload::Examine);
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
        self.settle_lenses(&mut photos);
        let notes = self.read_notes()?;
        let sites = self.site(photos, self.params.colmap_split(), &notes)?.into_iter();
        let shots = Vec::from_iter(sites.map(|Site { record, known, gps, accuracy, home }| Shot {
            accuracy,
            record,
            view: known,
            gps,
            home,
        }));
        if shots.len() < MIN_PHOTOS {
            return self.fail_for_too_few(shots.len());
        } else if let Some(cause) = self.shortfall(shots.len() as u64) {
            return self.fail(&cause);
        } else if spread(&shots) < MIN_SPREAD {
            return self
                .fail(&format!("the photos' GPS positions coincide: give their true ones in {GEO_FILE}"));
        }
        if let Some(list) = self.gcp_list(&notes)? {
            let (points, warning) =
                list.points(&self.facts.frame, &shots, &self.params.check_points).map_err(TaskError::Job)?;
            warning.into_iter().for_each(|warning| self.warn(warning));
            self.facts.control = Table::write(self.host, points)?;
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
            task(&TaskPayload::Match(Matching { views, pairs }), chunks, cost)
        };
        let tasks = pair_batches(&shots, self.params.colmap_neighbours()).into_iter().map(matching).collect();
        self.facts.shots = Table::write(self.host, shots)?;
        self.next(Step::Match, StageKind::Map, tasks)
    }

    fn gcp_list(&self, notes: &Notes) -> Result<Option<GcpList>, TaskError> {
        if notes.control.is_none() && !self.params.check_points.is_empty() {
            return Err(TaskError::Job(format!("--check-points needs a {GCP_FILE} among the photos")));
        }
        notes
            .control
            .as_ref()
            .map(|text| GcpList::read(text, &self.params.check_points))
            .transpose()
            .map_err(TaskError::Job)
    }

    /// Photos that look straight down cannot tell a longer lens from a higher flight, so none is estimated unasked.
    fn settle_lenses(&mut self, photos: &mut Vec<(Spot, View)>) {
        let mut known = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (_, View { lens, .. }) in photos.iter().filter(|(_, view)| view.lens.has_focal_length) {
            known.entry(lens.body().to_owned()).or_default().insert(lens.name.clone(), lens.clone());
        }
        for (_, View { lens, .. }) in photos.iter_mut() {
            let only =
                known.get(lens.body()).filter(|all| all.len() == 1).and_then(|all| all.values().next());
            if let Some(FocalLength::Film(length)) = self.params.focal_length {
                *lens = lens.with_film_length(length);
            } else if let Some(only) = only.filter(|_| !lens.has_focal_length) {
                self.host
                    .note("warning: photos with no sound focal length take that of their camera's others");
                lens.clone_from(only);
            }
        }
        if self.params.focal_length.is_none() {
            for (spot, _) in photos.extract_if(.., |(_, view)| !view.lens.has_focal_length) {
                let also =
                    if spot.place.is_none() { "the photo has no GPS position of its own, and " } else { "" };
                self.omit(spot.record.key, format!("{also}{NO_FOCAL_LENGTH}"));
            }
        } else if photos.iter().any(|(_, view)| !view.lens.has_focal_length) {
            self.host.note("warning: the focal length is estimated, so heights may be metres off");
        }
    }
}

/// How far the furthest photo is from the middle.
fn spread(shots: &[Shot]) -> f64 {
    let [x, y] = [0, 1].map(|axis| median(shots.iter().map(|shot| shot.gps[axis])).unwrap_or(0.0));
    shots.iter().map(|shot| (shot.gps.x - x).hypot(shot.gps.y - y)).fold(0.0, f64::max)
}

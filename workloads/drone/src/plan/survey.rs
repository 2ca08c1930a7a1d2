//! Plans the work on photos and on pairs of them.

use std::collections::BTreeSet;

use mesh_protocols::Blob;
use mesh_protocols::job::{Output, StageKind, Table, Task};
use mesh_workload::TaskError;
use mesh_workload::records::Inputs;

use super::notes::{self, GEO_FILE, GROUPS_FILE, MAX_NOTE_BYTES};
use super::{Planner, Step, places, split, task};
use crate::duty::{Duty, Examined, Matching};
use crate::model::Shot;
use crate::photo::MAX_PHOTO_BYTES;

const MIN_PHOTOS: usize = 3;
const MAX_PHOTOS: usize = 50_000;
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
        let (mut inputs, mut tasks) = (Inputs::open(self.job, self.host)?, Vec::new());
        while let Some(record) = inputs.next(self.host)? {
            let name = notes::file_name(&record.key);
            // Macs leave files of their own beside a photo, under its name with a prefix.
            if !notes::is_photo(&name) || name.starts_with("._") {
                if name.starts_with("gcp") && name.ends_with(".txt") {
                    self.host.note(&format!(
                        "warning: {:?} is not used, as the map is placed by GPS alone",
                        record.key
                    ));
                }
                continue;
            }
            self.facts.photos += 1;
            if record.size() > MAX_PHOTO_BYTES {
                self.omit(record.key, "the photo is over the limit of 512 MiB");
            } else if tasks.len() == MAX_PHOTOS {
                return Err(TaskError::Job(format!(
                    "the survey has over {MAX_PHOTOS} photos: map it in parts"
                )));
            } else {
                let (chunks, size) =
                    (Vec::from_iter(record.spans.iter().map(|span| span.chunk)), record.size());
                tasks.push(Task { records: 1, ..task(&Duty::Examine(record), chunks, size as usize) });
            }
        }
        if tasks.len() < MIN_PHOTOS {
            return self.fail_for_too_few(tasks.len());
        }
        self.next(Step::Examine, StageKind::Map, tasks)
    }

    pub(super) fn plan_matching(mut self, examined: &[Blob]) -> Result<Output, TaskError> {
        let mut photos = Vec::new();
        for blob in examined {
            match blob.decode(self.host)? {
                Examined::Photo(photo) => photos.push(*photo),
                Examined::Failed(key, cause) => self.omit(key, cause),
            }
        }
        let [geo, groups] = self.read_notes()?;
        geo.map(|text| places::override_places(&text, &mut photos)).transpose().map_err(TaskError::Job)?;
        let ((frame, positions), mut shots) = (places::locate(&photos).map_err(TaskError::Node)?, Vec::new());
        for (photo, position) in photos.into_iter().zip(positions) {
            match position {
                Ok(gps) => shots.push(Shot { record: photo.record, view: photo.view, gps, home: 0 }),
                Err(cause) => self.omit(photo.record.key, cause),
            }
        }
        let homes = match groups {
            Some(text) => self.take_groups(&text, &mut shots),
            None => split::homes(&plan_view(&shots), self.params.split as usize),
        };
        shots.iter_mut().zip(homes).for_each(|(shot, home)| shot.home = home);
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
        let tasks = pair_batches(&shots, self.params.matcher_neighbors).into_iter().map(matching).collect();
        (self.facts.frame, self.facts.shots) = (frame, Table::write(self.host, shots)?);
        self.next(Step::Match, StageKind::Map, tasks)
    }

    fn read_notes(&mut self) -> Result<[Option<String>; 2], TaskError> {
        let (mut inputs, mut texts) = (Inputs::open(self.job, self.host)?, [None, None]);
        while let Some(record) = inputs.next(self.host)? {
            let Some(at) =
                [GEO_FILE, GROUPS_FILE].iter().position(|&name| name == notes::file_name(&record.key))
            else {
                continue;
            };
            let fault = |cause| TaskError::Job(format!("{:?} {cause}", record.key));
            if record.size() > MAX_NOTE_BYTES || texts[at].is_some() {
                return Err(fault(
                    "is over 16 MiB, or the second of its name: give one, with a line for each photo",
                ));
            }
            texts[at] = Some(
                String::from_utf8(record.read(self.host)?.into())
                    .map_err(|_| fault("is not UTF-8 text: save it as that"))?,
            );
        }
        Ok(texts)
    }

    /// Returns the submodel of each photo that has one, and leaves the others out.
    fn take_groups(&mut self, text: &str, shots: &mut Vec<Shot>) -> Vec<u32> {
        let lines = notes::by_photo(notes::filled_lines(text));
        let group = |shot: &Shot| {
            Some(lines.get(&notes::file_name(&shot.record.key))?.1.join(" ").to_lowercase())
                .filter(|group| !group.is_empty())
        };
        for shot in shots.extract_if(.., |shot| group(shot).is_none()) {
            self.omit(shot.record.key, format!("{GROUPS_FILE} gives it no group"));
        }
        let names = Vec::from_iter(BTreeSet::from_iter(shots.iter().map(group)));
        shots.iter().map(|shot| names.partition_point(|name| *name < group(shot)) as u32).collect()
    }

    fn fail_for_too_few(self, usable: usize) -> Result<Output, TaskError> {
        let cause = format!(
            "a map needs at least {MIN_PHOTOS} JPEG, PNG or TIFF photos with GPS, and the input has {usable}"
        );
        self.fail(&cause)
    }
}

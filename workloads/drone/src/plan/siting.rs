//! Finds a survey's photos, and gives each a position and a submodel, for any engine.

use std::collections::BTreeSet;

use mesh_drone_cli::notes::{self, Lines, MAX_NOTE_BYTES};
use mesh_drone_cli::{GCP_FILE, GEO_FILE, GROUPS_FILE, MAX_PHOTOS};
use mesh_protocols::job::{Output, Task};
use mesh_protocols::pack::Record;
use mesh_workload::TaskError;
use mesh_workload::records::Inputs;
use nalgebra::Point3;

use super::{Planner, split, task};
use crate::model::Spot;
use crate::payload::TaskPayload;
use crate::photo::MAX_PHOTO_BYTES;
use crate::places;

pub const MIN_PHOTOS: usize = 3;
const MAX_USUAL_GROWTH: usize = 3;

pub struct Notes {
    pub geo: Option<String>,
    groups: Option<String>,
    pub control: Option<String>,
}

/// A photo that is to be mapped, with what else the engine knows of it.
pub struct Site<T> {
    pub record: Record,
    pub known: T,
    pub gps: Point3<f64>,
    pub accuracy: Option<[f64; 2]>,
    pub home: u32,
}

impl Planner<'_> {
    /// The photos, and the other files that are of any use.
    pub(super) fn read_input(&mut self) -> Result<[Vec<Record>; 2], TaskError> {
        let (mut inputs, mut photos, mut others) =
            (Inputs::open(self.job, self.host)?, Vec::new(), Vec::new());
        while let Some(record) = inputs.next(self.host)? {
            // Macs leave files of their own beside a photo, under its name with a prefix.
            match notes::file_name(&record.key) {
                name if name.starts_with("._") => {}
                name if notes::is_photo(&name) => photos.push(record),
                name if notes::serves_odm(&name) => others.push(record),
                _ => {}
            }
            if photos.len().max(others.len()) > MAX_PHOTOS {
                return Err(TaskError::Job(format!(
                    "the survey has over {MAX_PHOTOS} photos: map it in parts"
                )));
            }
        }
        // They give a video's positions, and cameras leave them beside photos too.
        if !others.iter().any(|record| notes::is_video(&notes::file_name(&record.key))) {
            others.retain(|record| !notes::file_name(&record.key).ends_with(".srt"));
        }
        self.facts.photos = photos.len() as u64;
        Ok([photos, others])
    }

    pub(super) fn task_for_each(
        &mut self,
        mut photos: Vec<Record>,
        payload: fn(Record) -> TaskPayload,
    ) -> Vec<Task> {
        for record in photos.extract_if(.., |record| record.size() > MAX_PHOTO_BYTES) {
            self.omit(record.key, "the photo is over the limit of 512 MiB");
        }
        let read = |record: Record| {
            let (chunks, size) = (Vec::from_iter(record.spans.iter().map(|span| span.chunk)), record.size());
            Task { records: 1, ..task(&payload(record), chunks, size as usize) }
        };
        photos.into_iter().map(read).collect()
    }

    /// Each submodel's photos, with its overlap.
    pub(super) fn grow(&mut self, places: &split::Places, homes: &[u32]) -> Vec<Vec<u32>> {
        let submodels = split::grown(places, homes, self.params.overlap());
        let (together, photos) = (submodels.iter().map(Vec::len).sum::<usize>(), places.len());
        if together > MAX_USUAL_GROWTH * photos {
            let times = together / photos;
            self.host.note(&format!("warning: the overlap puts each photo in about {times} submodels: a lower --split-overlap takes less time and memory"));
        }
        submodels
    }

    /// Leaves out the photos that have no sound position or no group.
    pub(super) fn site<T>(
        &mut self,
        photos: Vec<(Spot, T)>,
        size: u32,
        Notes { geo, groups, .. }: &Notes,
    ) -> Result<Vec<Site<T>>, TaskError> {
        let (mut spots, known): (Vec<_>, Vec<_>) = photos.into_iter().unzip();
        geo.as_ref()
            .map(|text| places::override_places(text, &mut spots))
            .transpose()
            .map_err(TaskError::Job)?;
        let ((frame, positions), mut sites) =
            (places::locate(&spots, self.params.crs).map_err(TaskError::Job)?, Vec::new());
        self.facts.frame = frame;
        for ((Spot { record, accuracy, .. }, known), position) in spots.into_iter().zip(known).zip(positions)
        {
            match position {
                Ok(gps) => sites.push(Site { record, known, gps, accuracy, home: 0 }),
                Err(cause) => self.omit(record.key, cause),
            }
        }
        let homes = match groups {
            Some(text) => self.take_groups(text, &mut sites),
            None => {
                split::homes(&Vec::from_iter(sites.iter().map(|site| site.gps.xy().into())), size as usize)
            }
        };
        sites.iter_mut().zip(homes).for_each(|(site, home)| site.home = home);
        Ok(sites)
    }

    pub(super) fn read_notes(&mut self) -> Result<Notes, TaskError> {
        let (mut inputs, mut texts) = (Inputs::open(self.job, self.host)?, [None, None, None]);
        while let Some(record) = inputs.next(self.host)? {
            let Some(at) = [GEO_FILE, GROUPS_FILE, GCP_FILE]
                .iter()
                .position(|&name| name == notes::file_name(&record.key))
            else {
                continue;
            };
            let fault = |cause| TaskError::Job(format!("{:?} {cause}", record.key));
            if record.size() > MAX_NOTE_BYTES || texts[at].is_some() {
                return Err(fault(
                    "is over 16 MiB, or the second of its name: give one for the whole survey",
                ));
            }
            texts[at] = Some(
                String::from_utf8(record.read(self.host)?.into())
                    .map_err(|_| fault("is not UTF-8 text: save it as that"))?,
            );
        }
        let [geo, groups, control] = texts;
        Ok(Notes { geo, groups, control })
    }

    /// Returns the submodel of each photo that has one, and leaves the others out.
    fn take_groups<T>(&mut self, text: &str, sites: &mut Vec<Site<T>>) -> Vec<u32> {
        let lines = Lines::new(notes::filled_lines(text));
        let group = |site: &Site<T>| lines.of(&site.record.key)?.group();
        for site in sites.extract_if(.., |site| group(site).is_none()) {
            self.omit(site.record.key, format!("{GROUPS_FILE} gives it no group"));
        }
        let names = Vec::from_iter(BTreeSet::from_iter(sites.iter().map(group)));
        sites.iter().map(|site| names.partition_point(|name| *name < group(site)) as u32).collect()
    }

    pub(super) fn fail_for_too_few(self, usable: usize) -> Result<Output, TaskError> {
        let cause = format!(
            "a map needs at least {MIN_PHOTOS} JPEG, PNG or TIFF photos with sound tags, and the input has {usable}"
        );
        self.fail(&cause)
    }
}

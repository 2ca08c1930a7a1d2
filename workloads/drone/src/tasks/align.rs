//! Brings the parts together, and adjusts the whole survey as one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mesh_protocols::job::Table;
use mesh_workload::{Host, TaskError};
use nalgebra::Vector3;

use super::points;
use crate::bundle::{Bundle, Calibration, Fix, Landmark, Loss, Station};
use crate::control::{self, ControlPoint, Mark, Residual};
use crate::exposure::{self, Tones};
use crate::geometry::median;
use crate::georeference::Georeference;
use crate::lens::Lens;
use crate::model::{Camera, Shot, Track, georeference};
use crate::payload::{Aligned, Aligning, Part, Placing, Reconstructed};
use crate::placer::{self, Placer, Tie};

/// Every part picks the same features as ties.
const TIE_STRIDE: u32 = 16;
/// In metres, across and up, of a position that states no accuracy.
const GPS_ERRORS: [f64; 2] = [3.0, 5.0];
/// Receivers flatter themselves, and leave out the time of the shutter.
const STATED_ERRORS: (f64, f64) = (2.0, 0.01);
/// In metres: a survey whose positions are usually stated to be this good is placed by them alone.
const RTK_ERROR: f64 = 0.2;
/// As a share, of a tagged focal length that something else can tell.
const FOCAL_ERROR: f64 = 0.01;
/// Each photo is cut into this many zones each way, and a point is adjusted only if one of its zones has room.
const ZONES: usize = 12;
const POINTS_A_ZONE: [usize; 2] = [1, 4];
const ZONE_BUDGET: usize = 500_000;

pub fn align(aligning: &Aligning, host: &mut dyn Host) -> Result<Result<Aligned, String>, TaskError> {
    let (shots, mut parts) = (aligning.shots.read::<Shot>(host)?, Vec::new());
    for blob in &aligning.parts {
        parts.extend(blob.decode::<Reconstructed>(host)?.0.into_iter().flatten());
    }
    let (mut ties, mut tones) = (Vec::new(), Tones::default());
    for (index, part) in parts.iter_mut().enumerate() {
        part.cameras.retain(|camera| (camera.photo as usize) < shots.len());
        for Track { position, sightings } in part.tracks.read(host)? {
            sightings
                .windows(2)
                .for_each(|pair| tones.add([pair[0].photo, pair[1].photo], [pair[0].colour, pair[1].colour]));
            let picked = sightings.iter().filter(|sighting| sighting.feature % TIE_STRIDE == 0);
            ties.extend(picked.map(|sighting| Tie {
                feature: (sighting.photo, sighting.feature),
                part: index,
                position,
            }));
        }
    }
    let shared = placer::shared_points(ties);
    let placings = Placer::place(&parts, &shots, &shared);
    let (seams, gains) = (placer::seams(&parts, &shared, &placings), exposure::gains(&tones));
    let placed =
        Vec::from_iter(parts.into_iter().zip(placings).filter_map(|(part, placing)| Some((part, placing?))));
    let mut survey = Survey::of(&placed, &shots);
    let mut bundle = survey.bundle(&placed, &shots, host)?;
    let control = aligning.control.read::<ControlPoint>(host)?;
    let residuals = match survey.adjust(&mut bundle, &shots, control, &mut || host.show_progress()) {
        Ok(residuals) => residuals,
        Err(cause) => return Ok(Err(cause)),
    };
    for ((index, camera), station) in (0..).zip(&mut survey.cameras).zip(&bundle.stations) {
        (camera.pose, camera.lens) = (station.pose, bundle.lens(index).clone());
        camera.gains = gains.get(&camera.photo).copied().unwrap_or(camera.gains);
    }
    let mut patches = Vec::new();
    for (index, (part, _)) in placed.iter().enumerate() {
        points::place(part.tracks.read(host)?, index, &mut survey, &mut patches, host)?;
    }
    survey.cameras.retain(Camera::is_sound);
    Ok(Ok(Aligned {
        cameras: Table::write(host, survey.cameras)?,
        patches: Table::write(host, patches)?,
        residuals: Table::write(host, residuals)?,
        gps_offset: bundle.gps_offset.unwrap_or_default(),
        seams,
    }))
}

/// One camera for each photo that is placed.
pub struct Survey {
    /// By photo.
    pub cameras: Vec<Camera>,
    /// The part that placed each. Of the parts that have a point, only that of its first camera keeps it.
    pub owners: Vec<usize>,
}

impl Survey {
    /// A photo is placed by its own submodel if that has it, and else by the largest part.
    fn of(placed: &[(Part, Placing)], shots: &[Shot]) -> Self {
        let mut claims = Vec::new();
        for (index, (part, placing)) in placed.iter().enumerate() {
            for mut camera in part.cameras.iter().cloned() {
                camera.move_by(placing);
                let is_home = shots[camera.photo as usize].home == part.submodel;
                claims.push(((camera.photo, Reverse((is_home, part.cameras.len())), index), camera));
            }
        }
        claims.sort_by_key(|(claim, _)| *claim);
        claims.dedup_by_key(|((photo, ..), _)| *photo);
        let (owners, cameras) = claims.into_iter().map(|((.., index), camera)| (index, camera)).unzip();
        Self { cameras, owners }
    }

    pub fn index(&self, photo: u32) -> Option<u32> {
        self.cameras.binary_search_by_key(&photo, |camera| camera.photo).ok().map(|index| index as u32)
    }

    /// By the cameras' indexes.
    pub fn sightings(&self, track: &Track) -> Vec<(u32, [f32; 2])> {
        track
            .sightings
            .iter()
            .filter_map(|sighting| Some((self.index(sighting.photo)?, sighting.pixel)))
            .collect()
    }

    fn bundle(
        &self,
        placed: &[(Part, Placing)],
        shots: &[Shot],
        host: &mut dyn Host,
    ) -> Result<Bundle, TaskError> {
        let calibrations =
            Vec::from_iter(shared_lenses(placed.iter().map(|(part, _)| part)).into_iter().map(calibration));
        let stations = stations(&self.cameras, shots, &calibrations);
        let room =
            (ZONE_BUDGET / (ZONES * ZONES * stations.len().max(1))).clamp(POINTS_A_ZONE[0], POINTS_A_ZONE[1]);
        let (mut counts, mut landmarks) = (vec![0_u8; stations.len() * ZONES * ZONES], Vec::new());
        for (index, (part, placing)) in placed.iter().enumerate() {
            let mut tracks = part.tracks.read::<Track>(host)?;
            tracks.sort_by_key(|track| Reverse(track.sightings.len()));
            for track in tracks {
                let sightings = self.sightings(&track);
                let zones = sightings.iter().map(|&(camera, pixel)| {
                    let size = self.cameras[camera as usize].lens.size;
                    let [x, y] = [0, 1].map(|axis| {
                        ((pixel[axis] / size[axis] as f32 * ZONES as f32) as usize).min(ZONES - 1)
                    });
                    (camera as usize * ZONES + y) * ZONES + x
                });
                let is_own = sightings.len() > 1 && self.owners[sightings[0].0 as usize] == index;
                if is_own && zones.clone().any(|zone| usize::from(counts[zone]) < room) {
                    zones.for_each(|zone| counts[zone] = counts[zone].saturating_add(1));
                    landmarks.push(Landmark {
                        position: placing * track.position,
                        sightings,
                        surveyed: None,
                    });
                }
            }
        }
        Ok(Bundle { stations, calibrations, landmarks, gps_offset: None })
    }

    fn adjust(
        &self,
        bundle: &mut Bundle,
        shots: &[Shot],
        mut control: Vec<ControlPoint>,
        progress: &mut dyn FnMut(),
    ) -> Result<Vec<Residual>, String> {
        let stated =
            |camera: &Camera| shots[camera.photo as usize].accuracy.map_or(f64::MAX, |[across, _]| across);
        let is_rtk = median(self.cameras.iter().map(stated)) < Some(RTK_ERROR);
        if is_rtk {
            free_focal_lengths(bundle);
        }
        bundle.adjust(Loss::Huber, progress);
        bundle.adjust(Loss::Cauchy, progress);
        if !is_rtk {
            self.level(bundle, shots);
        }
        for point in &mut control {
            point.marks = point
                .marks
                .iter()
                .filter_map(|mark| Some(Mark { photo: self.index(mark.photo)?, ..*mark }))
                .collect();
        }
        let ground_pixel = median(self.cameras.iter().map(Camera::ground_pixel)).unwrap_or(0.0);
        let mut residuals = control::tie(bundle, control, ground_pixel, free_focal_lengths, progress)?;
        for mark in residuals.iter_mut().flat_map(|it| it.point.marks.iter_mut().chain(&mut it.wrong_marks)) {
            mark.photo = self.cameras[mark.photo as usize].photo;
        }
        Ok(residuals)
    }

    /// Ordinary GPS holds the survey's tilt too loosely, so that is found again now that its shape is right.
    fn level(&self, bundle: &mut Bundle, shots: &[Shot]) {
        let posed = |(camera, station): (&Camera, &Station)| Camera { pose: station.pose, ..camera.clone() };
        let mut cameras = Vec::from_iter(self.cameras.iter().zip(&bundle.stations).map(posed));
        if let Some(Georeference { placing, .. }) = georeference(&cameras, shots) {
            cameras.iter_mut().for_each(|camera| camera.move_by(&placing));
            bundle.landmarks.iter_mut().for_each(|landmark| landmark.position = placing * landmark.position);
            bundle.stations = stations(&cameras, shots, &bundle.calibrations);
        }
    }
}

fn stations(cameras: &[Camera], shots: &[Shot], calibrations: &[Calibration]) -> Vec<Station> {
    let ignores_heights = georeference(cameras, shots).is_none_or(|found| found.ignores_heights);
    let station = |camera: &Camera| {
        let Shot { gps: mut position, accuracy, .. } = shots[camera.photo as usize];
        let stated = accuracy.map(|errors| errors.map(|error| STATED_ERRORS.0 * error.max(STATED_ERRORS.1)));
        let [across, mut up] = stated.unwrap_or(GPS_ERRORS);
        if ignores_heights {
            (position.z, up) = (camera.centre().z, GPS_ERRORS[1]);
        }
        let gps = Fix { position, weights: Vector3::new(across, across, up).map(f64::recip) };
        let lens = calibrations.partition_point(|it| it.lens.name < camera.lens.name);
        Station { pose: camera.pose, first_turn: camera.pose.rotation, lens, gps }
    };
    cameras.iter().map(station).collect()
}

/// Over flat ground a longer lens looks like a higher flight, so the focal length stays unless something else tells.
fn calibration(lens: Lens) -> Calibration {
    let ([focal, ..], [width, height]) = (lens.terms, lens.size.map(f64::from));
    let errors = [
        focal * if lens.has_focal_length { 1e-6 } else { 0.02 },
        focal * 1e-3,
        width * 2e-3,
        width * 2e-3,
        0.2,
        0.2,
        0.01,
        0.01,
    ];
    Calibration {
        expected: [focal, focal, width / 2.0, height / 2.0, 0.0, 0.0, 0.0, 0.0],
        weights: errors.map(f64::recip),
        lens,
    }
}

fn free_focal_lengths(bundle: &mut Bundle) {
    for Calibration { expected, weights, .. } in &mut bundle.calibrations {
        weights[0] = weights[0].min(1.0 / (FOCAL_ERROR * expected[0]));
    }
}

/// Of each lens by name, the mean of its calibrations. Small parts calibrate badly, so they count for very little.
fn shared_lenses<'a>(parts: impl Iterator<Item = &'a Part>) -> Vec<Lens> {
    let mut means = BTreeMap::<&str, (Lens, f64)>::new();
    for (lens, weight) in parts.flat_map(|part| {
        part.cameras.iter().map(|camera| (&camera.lens, (part.cameras.len() as f64).powi(2)))
    }) {
        let (mean, total) = means.entry(&lens.name).or_insert_with(|| (lens.clone(), 0.0));
        *total += weight;
        mean.terms
            .iter_mut()
            .zip(lens.terms)
            .for_each(|(mean, term)| *mean += (term - *mean) * weight / *total);
    }
    means.into_values().map(|(lens, _)| lens).collect()
}

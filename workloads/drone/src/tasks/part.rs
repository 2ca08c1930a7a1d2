//! Reads one of COLMAP's reconstructions, and fits it to GPS.

use std::path::Path;

use mesh_protocols::chunk::read_value;
use mesh_protocols::job::Table;
use mesh_workload::{Host, TaskError};
use nalgebra::Point3;

use crate::colmap::sparse::{self, Image};
use crate::geometry::median;
use crate::georeference::{Georeference, upright};
use crate::model::{Camera, Keypoints, Sighting, Track};
use crate::payload::{Part, Placing, Submodel};

/// In a feature's standard errors.
const MAX_ERROR: f64 = 2.0;
/// In metres, of the cameras of a model that waits for its neighbours to place it.
const STAND_IN_HEIGHT: f64 = 100.0;

pub fn read_part(
    submodel: &Submodel,
    folder: &Path,
    host: &mut dyn Host,
) -> Result<Result<Part, &'static str>, TaskError> {
    let Submodel { number, views, photos, .. } = submodel;
    let (mut images, mut found) = (sparse::read_images(folder)?, sparse::read_tracks(folder)?);
    let max_error = MAX_ERROR * views.iter().map(|view| view.lens.pixel_error()).fold(1.0, f64::max);
    images.retain(|image| (image.view as usize) < views.len().min(photos.len()));
    found.retain(|track| track.error <= max_error && track.position.coords.norm().is_finite());
    let Some(placing) = place(&images, &found, &|view| photos[view as usize].1) else {
        return Ok(Err("its photos do not look down at the ground"));
    };
    let mut tracks = Vec::from_iter(
        found.iter().map(|track| Track { position: placing * track.position, sightings: Vec::new() }),
    );
    let mut seen = vec![Vec::new(); views.len()];
    for (index, track) in found.iter().enumerate() {
        for &(view, feature) in &track.sightings {
            seen.get_mut(view as usize).into_iter().for_each(|seen| seen.push((index, feature)));
        }
    }
    let (calibrations, mut cameras) = (sparse::read_calibrations(folder)?, Vec::new());
    for Image { view, camera, pose } in images {
        let (seen, photo, view) = (&seen[view as usize], photos[view as usize].0, &views[view as usize]);
        let mut lens = view.lens.clone();
        lens.terms = calibrations.iter().find(|it| it.camera == camera).map_or(lens.terms, |it| it.terms);
        let points = seen.len() as u32;
        let mut camera =
            Camera { photo, submodel: *number, lens, pose, ground: 0.0, points, error: 0.0, gains: [1.0; 3] };
        camera.move_by(&placing);
        camera.ground = median(seen.iter().map(|&(track, _)| tracks[track].position.z)).unwrap_or(0.0);
        if camera.is_sound() {
            cameras.push(camera);
            let Keypoints(keypoints) = read_value(host, view.keypoints.id)?;
            for &(track, feature) in seen {
                let sighting = keypoints.get(feature as usize).map(|&(pixel, colour)| Sighting {
                    photo,
                    feature,
                    pixel,
                    colour,
                });
                tracks[track].sightings.extend(sighting);
            }
        }
    }
    if cameras.is_empty() {
        return Ok(Err("its photos share too few points"));
    }
    tracks.retain(|track| track.sightings.len() > 1);
    Ok(Ok(Part { submodel: *number, cameras, tracks: Table::write(host, tracks)? }))
}

/// By GPS if that fits, and else only upright.
fn place(images: &[Image], tracks: &[sparse::Track], gps: &dyn Fn(u32) -> Point3<f64>) -> Option<Placing> {
    let height_by = |placing: &Placing| {
        let cameras = median(images.iter().map(|image| (placing * (image.pose * Point3::origin())).z))?;
        let ground = median(tracks.iter().map(|track| (placing * track.position).z))?;
        Some(cameras - ground).filter(|height| height.is_normal() && *height > 0.0)
    };
    let fixes = Vec::from_iter(images.iter().map(|image| (image.pose, gps(image.view))));
    let by_gps = Georeference::of(&fixes).and_then(|found| {
        let height = height_by(&found.placing)?;
        found.is_sound(height / found.placing.scaling()).then_some(found.placing)
    });
    by_gps.or_else(|| {
        let turn = upright(images.iter().map(|image| &image.pose));
        Some(turn.append_scaling(STAND_IN_HEIGHT / height_by(&turn)?))
    })
}

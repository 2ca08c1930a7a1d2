//! Gives a reconstruction the shared calibration, fits it to GPS, and sorts out its points.

use std::collections::BTreeMap;
use std::fs;

use mesh_protocols::DataError;
use mesh_protocols::chunk::{read_value, write_value};
use mesh_protocols::job::Table;
use mesh_protocols::pack::PackCursor;
use mesh_workload::{Host, TaskError, node_fault};
use nalgebra::{Point3, Vector3};
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::exposure;
use crate::colmap::database::distinct_lenses;
use crate::colmap::sparse::{self, Image, Track};
use crate::colmap::{Colmap, dense};
use crate::geometry::{Target, fit, median};
use crate::georeference::{Georeference, upright};
use crate::model::{Camera, Keypoints, Patch, Point};
use crate::payload::{Adjusted, Adjusting, Part, Placing, Tie};

const MAX_ERROR_PIXELS: f64 = 2.0;
/// A point is a stray unless a few of its neighbours are at about its height.
const NEIGHBOURS: usize = 12;
const MIN_COMPANIONS: usize = 2;
const STRAY_SHARE_OF_HEIGHT: f64 = 0.02;
/// In metres, of the cameras of a model that waits for its neighbours to place it.
const STAND_IN_HEIGHT: f64 = 100.0;
/// In version 1, a sound model's cameras lie within this share of their height from their GPS, or within the metres.
const MAX_MISFIT: (f64, f64) = (0.3, 15.0);
const MIN_CAMERA_POINTS: usize = 15;
/// Every part picks the same features as ties.
const TIE_STRIDE: u32 = 16;
const PATCH_POINTS: usize = 16_384;

pub fn adjust(adjusting: &Adjusting, colmap: &Colmap, host: &mut dyn Host) -> Result<Adjusted, TaskError> {
    // One that keeps crashing COLMAP then leaves a hole and is not cached.
    if let Err(cause) = host.enter_record(0) {
        return Ok(Adjusted(Err((adjusting.submodel, cause))));
    }
    let recalibrated = recalibrate(adjusting, colmap, host)?;
    host.leave_records();
    if let Err(cause) = recalibrated {
        return Ok(Adjusted(Err((adjusting.submodel, cause))));
    }
    let part = match make_part(adjusting, colmap, host)? {
        Ok((part, placing)) if adjusting.is_dense => {
            add_dense_points(adjusting, part, &placing, colmap, host)?
        }
        other => other.map(|(part, _)| part),
    };
    Ok(Adjusted(part.map_err(|cause| (adjusting.submodel, cause))))
}

fn add_dense_points(
    adjusting: &Adjusting,
    mut part: Part,
    placing: &Placing,
    colmap: &Colmap,
    host: &mut dyn Host,
) -> Result<Result<Part, String>, TaskError> {
    let photos = (0..).zip(adjusting.shots.iter().map(|(_, shot)| &shot.record));
    let points = match dense::densify(photos, colmap, host)? {
        Ok(points) => points,
        Err(cause) => return Ok(Err(cause)),
    };
    // Parts agree on which camera is nearest, so each place keeps the points of just one.
    let over = |camera: &Camera| GeomWithData::new([camera.centre().x, camera.centre().y], camera.photo);
    let cameras = RTree::bulk_load(part.cameras.iter().map(over).collect());
    let anchored = |(position, colour): dense::Coloured| {
        let position = Some(placing * position).filter(|position| position.coords.norm().is_finite())?;
        Some((position, colour, cameras.nearest_neighbor([position.x, position.y])?.data))
    };
    let mut patches = Vec::new();
    cut_patches(&mut Vec::from_iter(points.into_iter().filter_map(anchored)), &mut patches, host)?;
    part.patches.extend(patches.into_iter().map(|patch| Patch { is_dense: true, ..patch }));
    Ok(Ok(part))
}

fn recalibrate(
    adjusting: &Adjusting,
    colmap: &Colmap,
    host: &mut dyn Host,
) -> Result<Result<(), String>, TaskError> {
    let (mut files, folder) = (PackCursor::open(host, adjusting.reconstruction.files)?, colmap.path(""));
    for name in sparse::FILES {
        let bytes = files.next(host)?.map(|record| record.read(host)).transpose()?.unwrap_or_default();
        fs::write(folder.join(name), bytes).map_err(node_fault("write COLMAP's model"))?;
    }
    let Some(shared) = &adjusting.lenses else { return Ok(Ok(())) };
    let (own, mut calibrations) = (
        distinct_lenses(adjusting.shots.iter().map(|(_, shot)| &shot.view)),
        sparse::read_calibrations(&folder)?,
    );
    for calibration in &mut calibrations {
        let lens = own
            .get(calibration.camera as usize)
            .and_then(|own| shared.iter().find(|lens| lens.name == own.name));
        calibration.terms = lens.map_or(calibration.terms, |lens| lens.terms);
    }
    sparse::write_calibrations(&folder, &calibrations)?;
    let command = "bundle_adjuster --input_path . --output_path . --BundleAdjustment.refine_focal_length 0
        --BundleAdjustment.refine_extra_params 0 --BundleAdjustment.function_tolerance 1e-6 --BundleAdjustment.max_num_iterations 30";
    colmap.run_on_submodel(command, host)
}

fn make_part(
    adjusting: &Adjusting,
    colmap: &Colmap,
    host: &mut dyn Host,
) -> Result<Result<(Part, Placing), String>, TaskError> {
    let (shots, folder) = (&adjusting.shots, colmap.path(""));
    let (mut images, mut tracks) = (sparse::read_images(&folder)?, sparse::read_tracks(&folder)?);
    images.retain(|image| (image.view as usize) < shots.len());
    tracks.retain(|track| track.error <= MAX_ERROR_PIXELS && track.position.coords.norm().is_finite());
    let place = if colmap.is_strict { place } else { place_by_gps_alone };
    let (placing, height) = match place(&images, &tracks, &|view| shots[view as usize].1.gps) {
        Ok(placed) => placed,
        Err(cause) => return Ok(Err(cause)),
    };
    tracks.iter_mut().for_each(|track| track.position = placing * track.position);
    drop_strays(&mut tracks, STRAY_SHARE_OF_HEIGHT * height);

    let mut seen = BTreeMap::<u32, Vec<&Track>>::new();
    tracks.iter().for_each(|track| {
        track.sightings.iter().for_each(|(view, _)| seen.entry(*view).or_default().push(track))
    });
    let lenses =
        adjusting.lenses.iter().flatten().chain(adjusting.reconstruction.lenses.iter().map(|(lens, _)| lens));
    let (mut cameras, mut colours) = (Vec::new(), BTreeMap::new());
    for image in &images {
        let ((photo, shot), seen) =
            (&shots[image.view as usize], seen.remove(&image.view).unwrap_or_default());
        let lens =
            lenses.clone().find(|lens| lens.name == shot.view.lens.name).unwrap_or(&shot.view.lens).clone();
        let (submodel, points, error) =
            (adjusting.submodel, seen.len() as u32, seen.iter().map(|track| track.error).sum::<f64>());
        let error = error / f64::from(points.max(1));
        let mut camera = Camera {
            photo: *photo,
            submodel,
            lens,
            pose: image.pose,
            ground: 0.0,
            points,
            error,
            gains: [1.0; 3],
        };
        camera.move_by(&placing);
        camera.ground = median(seen.iter().map(|track| track.position.z)).unwrap_or(0.0);
        if seen.len() >= MIN_CAMERA_POINTS && camera.height() > 0.0 {
            cameras.push(camera);
            let keypoints = read_value::<Keypoints>(host, shot.view.keypoints.id)?.0;
            colours.insert(
                image.view,
                (*photo, Vec::from_iter(keypoints.into_iter().map(|(_, colour)| colour))),
            );
        }
    }
    if cameras.is_empty() {
        return Ok(Err("its photos share too few points".into()));
    }
    Ok(Ok((store(adjusting.submodel, cameras, &tracks, &colours, host)?, placing)))
}

/// By GPS if that fits, and else only upright. Returns the cameras' height too.
fn place(
    images: &[Image],
    tracks: &[Track],
    gps: &dyn Fn(u32) -> Point3<f64>,
) -> Result<(Placing, f64), String> {
    let height_by = |placing: &Placing| {
        let cameras = median(images.iter().map(|image| (placing * (image.pose * Point3::origin())).z))?;
        let ground = median(tracks.iter().map(|track| (placing * track.position).z))?;
        Some(cameras - ground).filter(|height| height.is_normal() && *height > 0.0)
    };
    let fixes = Vec::from_iter(images.iter().map(|image| (image.pose, gps(image.view))));
    let by_gps = Georeference::of(&fixes).and_then(|found| {
        let height = height_by(&found.placing)?;
        found.is_sound(height / found.placing.scaling()).then_some((found.placing, height))
    });
    by_gps
        .or_else(|| {
            let turn = upright(images.iter().map(|image| &image.pose));
            Some((turn.append_scaling(STAND_IN_HEIGHT / height_by(&turn)?), STAND_IN_HEIGHT))
        })
        .ok_or_else(|| "its photos do not look down at the ground".into())
}

/// For a job of version 1, whose aligner takes every part to lie where its GPS says.
fn place_by_gps_alone(
    images: &[Image],
    tracks: &[Track],
    gps: &dyn Fn(u32) -> Point3<f64>,
) -> Result<(Placing, f64), String> {
    let target =
        |image: &Image| Target { from: image.pose * Point3::origin(), to: gps(image.view), weight: 1.0 };
    let targets = Vec::from_iter(images.iter().map(target));
    let down =
        images.iter().map(|image| image.pose * Vector3::z()).sum::<Vector3<f64>>() / images.len() as f64;
    let placing = fit(&[&targets], down).ok_or("its photos' GPS positions all coincide")?;
    let level = |heights: &mut dyn Iterator<Item = f64>| median(heights).unwrap_or(0.0);
    let height = level(&mut targets.iter().map(|target| target.to.z))
        - level(&mut tracks.iter().map(|track| (placing * track.position).z));
    let misfit = level(&mut targets.iter().map(|target| (placing * target.from - target.to).norm()));
    if height <= 0.0 || misfit > (MAX_MISFIT.0 * height).max(MAX_MISFIT.1) {
        return Err(format!(
            "its model does not fit its GPS: the cameras are {misfit:.0} m off, and {height:.0} m above the ground"
        ));
    }
    Ok((placing, height))
}

fn drop_strays(tracks: &mut Vec<Track>, tolerance: f64) {
    let tree = RTree::bulk_load(
        tracks
            .iter()
            .map(|Track { position, .. }| GeomWithData::new([position.x, position.y], position.z))
            .collect(),
    );
    tracks.retain(|Track { position, .. }| {
        let neighbours = tree.nearest_neighbor_iter([position.x, position.y]).skip(1).take(NEIGHBOURS);
        neighbours.filter(|other| (other.data - position.z).abs() <= tolerance).count() >= MIN_COMPANIONS
    });
}

/// `colours` has, by view, the photo's number and its features' colours.
fn store(
    submodel: u32,
    cameras: Vec<Camera>,
    tracks: &[Track],
    colours: &BTreeMap<u32, (u32, Vec<[u8; 3]>)>,
    host: &mut dyn Host,
) -> Result<Part, DataError> {
    let (mut points, mut ties, mut tones) = (Vec::new(), Vec::new(), exposure::Tones::default());
    for Track { position, sightings, .. } in tracks {
        let known = sightings.iter().filter_map(|&(view, feature)| {
            let (photo, colours) = colours.get(&view)?;
            Some((*photo, feature, *colours.get(feature as usize)?))
        });
        let known = Vec::from_iter(known);
        known.windows(2).for_each(|pair| tones.add([pair[0].0, pair[1].0], [pair[0].2, pair[1].2]));
        let picked = known.iter().filter(|(_, feature, _)| feature % TIE_STRIDE == 0);
        ties.extend(
            picked.map(|&(photo, feature, _)| Tie { feature: (photo, feature), position: *position }),
        );
        points.extend(known.first().map(|&(anchor, _, colour)| (*position, colour, anchor)));
    }
    let mut patches = Vec::new();
    cut_patches(&mut points, &mut patches, host)?;
    Ok(Part {
        submodel,
        cameras,
        patches,
        ties: Table::write(host, ties)?,
        tones: Table::write(host, tones.finish())?,
    })
}

fn cut_patches(
    points: &mut [(Point3<f64>, [u8; 3], u32)],
    patches: &mut Vec<Patch>,
    host: &mut dyn Host,
) -> Result<(), DataError> {
    let Some(&(first, ..)) = points.first() else { return Ok(()) };
    let (low, high) = points
        .iter()
        .fold((first, first), |(low, high), (position, ..)| (low.inf(position), high.sup(position)));
    if points.len() > PATCH_POINTS {
        let axis = usize::from(high.y - low.y > high.x - low.x);
        points.sort_by(|one, other| one.0[axis].total_cmp(&other.0[axis]));
        let (near, far) = points.split_at_mut(points.len() / 2);
        return [near, far].into_iter().try_for_each(|half| cut_patches(half, patches, host));
    }
    host.show_progress();
    let middle = nalgebra::center(&low, &high);
    let stored = points.iter().map(|&(position, colour, anchor)| Point {
        position: (position - middle).cast().into(),
        colour,
        anchor,
    });
    let mut anchors = Vec::from_iter(points.iter().map(|&(.., anchor)| anchor));
    anchors.sort_unstable();
    anchors.dedup();
    let (chunk, placing) =
        (write_value(host, &Vec::from_iter(stored))?, Placing::new(middle.coords, Vector3::zeros(), 1.0));
    patches.push(Patch {
        chunk,
        points: points.len() as u32,
        placing,
        radius: (high - middle).norm(),
        anchors,
        is_dense: false,
    });
    Ok(())
}

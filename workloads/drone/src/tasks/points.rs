//! The sparse points, as the adjusted cameras see them. They guide the dense step, and stand in for it with `--sparse`.

use std::collections::BTreeMap;

use mesh_protocols::DataError;
use mesh_protocols::chunk::write_value;
use mesh_workload::Host;
use nalgebra::Point3;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::align::Survey;
use crate::geometry::{intersect, median};
use crate::model::{Camera, Patch, Point, Track};

/// In a feature's standard errors.
const MAX_MISS: f64 = 2.0;
/// A point is a stray unless a few of its neighbours are at about its height.
const NEIGHBOURS: usize = 12;
const MIN_COMPANIONS: usize = 2;
const STRAY_SHARE_OF_HEIGHT: f64 = 0.02;
const PATCH_POINTS: usize = 16_384;

struct Found {
    position: Point3<f64>,
    /// The mean, in pixels.
    miss: f64,
    cameras: Vec<u32>,
}

/// Stores the points that this part keeps, and tells its cameras of the ground that they see.
pub fn place(
    tracks: Vec<Track>,
    part: usize,
    survey: &mut Survey,
    patches: &mut Vec<Patch>,
    host: &mut dyn Host,
) -> Result<(), DataError> {
    let mut points = Vec::from_iter(tracks.iter().filter_map(|track| find(survey, track)));
    let is_own = |camera: u32| survey.owners[camera as usize] == part;
    let own = Vec::from_iter((0..survey.cameras.len() as u32).filter(|&camera| is_own(camera)));
    let height = median(by_camera(&points, &own).into_iter().filter_map(|(index, seen)| {
        Some(survey.cameras[index as usize].centre().z - seen.first()?.position.z)
    }));
    drop_strays(&mut points, STRAY_SHARE_OF_HEIGHT * height.unwrap_or(0.0));
    let mut kept = Vec::from_iter(
        points
            .iter()
            .filter(|point| is_own(point.cameras[0]))
            .map(|point| Point(point.position.cast().into())),
    );
    for (index, seen) in by_camera(&points, &own) {
        let camera = &mut survey.cameras[index as usize];
        camera.ground = median(seen.iter().map(|point| point.position.z)).unwrap_or(0.0);
        camera.error = seen.iter().map(|point| point.miss).sum::<f64>() / seen.len().max(1) as f64;
        camera.points = seen.len() as u32;
    }
    cut_patches(&mut kept, patches, host)
}

fn by_camera<'a>(points: &'a [Found], cameras: &[u32]) -> BTreeMap<u32, Vec<&'a Found>> {
    let mut seen = BTreeMap::from_iter(cameras.iter().map(|&camera| (camera, Vec::new())));
    for point in points {
        for camera in &point.cameras {
            seen.entry(*camera).and_modify(|seen| seen.push(point));
        }
    }
    seen
}

fn find(survey: &Survey, track: &Track) -> Option<Found> {
    let sightings = survey.sightings(track);
    let views = sightings.iter().map(|&(camera, pixel)| (&survey.cameras[camera as usize], pixel));
    let position = intersect(views.clone().map(|(camera, pixel)| (&camera.pose, camera.lens.ray(pixel))))?;
    let miss = |(Camera { lens, pose, .. }, pixel): (&Camera, _)| {
        lens.miss(pose.inverse_transform_point(&position), pixel)
    };
    let miss = views.clone().map(miss).sum::<Option<f64>>()? / sightings.len() as f64;
    let pixels = miss * views.clone().next()?.0.lens.pixel_error();
    (miss <= MAX_MISS).then(|| Found {
        position,
        miss: pixels,
        cameras: sightings.iter().map(|(camera, _)| *camera).collect(),
    })
}

fn drop_strays(points: &mut Vec<Found>, tolerance: f64) {
    let placed = |Found { position, .. }: &Found| GeomWithData::new([position.x, position.y], position.z);
    let tree = RTree::bulk_load(points.iter().map(placed).collect());
    points.retain(|Found { position, .. }| {
        let neighbours = tree.nearest_neighbor_iter([position.x, position.y]).skip(1).take(NEIGHBOURS);
        neighbours
            .filter(|other| (other.data - position.z).abs() <= tolerance)
            .nth(MIN_COMPANIONS - 1)
            .is_some()
    });
}

fn cut_patches(points: &mut [Point], patches: &mut Vec<Patch>, host: &mut dyn Host) -> Result<(), DataError> {
    let edge = |pick: fn(f32, f32) -> f32| {
        [0, 1].map(|axis| f64::from(points.iter().map(|point| point.0[axis]).fold(f32::NAN, pick)))
    };
    let (low, high) = (edge(f32::min), edge(f32::max));
    if points.len() > PATCH_POINTS {
        let axis = usize::from(high[1] - low[1] > high[0] - low[0]);
        points.sort_by(|one, other| one.0[axis].total_cmp(&other.0[axis]));
        let (near, far) = points.split_at_mut(points.len() / 2);
        [near, far].into_iter().try_for_each(|half| cut_patches(half, patches, host))?;
    } else if !points.is_empty() {
        patches.push(Patch { chunk: write_value(host, &points.to_vec())?, corners: [low, high] });
    }
    Ok(())
}

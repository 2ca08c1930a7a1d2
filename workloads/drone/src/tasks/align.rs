//! Brings the parts together, by the points that they share and by GPS.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use mesh_protocols::job::Table;
use mesh_workload::{Host, TaskError};
use nalgebra::{Point3, Vector3};

use super::exposure;
use crate::duty::{Adjusted, Aligned, Aligning, Part, Placing, Seam, Tie, Tone};
use crate::geometry::{Target, fit, median};
use crate::model::{Camera, Patch, Shot};

const SWEEPS: usize = 20;
/// Against a shared point's, which is some tens of times as precise.
const GPS_WEIGHT: f64 = 0.01;
/// Fewer may all be mistakes.
const MIN_SHARED: usize = 10;

/// By pair of parts, the lower first: where each puts the points that they share.
type Shared = BTreeMap<[usize; 2], Vec<[Point3<f64>; 2]>>;

pub fn align(aligning: &Aligning, host: &mut dyn Host) -> Result<Aligned, TaskError> {
    let (shots, mut parts, mut tones) = (aligning.shots.read::<Shot>(host)?, Vec::new(), Vec::new());
    for blob in &aligning.parts {
        parts.extend(blob.decode::<Adjusted>(host)?.0);
    }
    let mut sightings = Vec::new();
    for (index, part) in parts.iter_mut().enumerate() {
        part.cameras.retain(|camera| (camera.photo as usize) < shots.len());
        sightings.extend(part.ties.read::<Tie>(host)?.into_iter().map(|tie| (tie, index)));
        tones.extend(part.tones.read::<Tone>(host)?);
    }
    let shared = shared_points(sightings);
    let placings = place(&parts, &shots, &shared);

    // A photo is placed by its own submodel if that has it, and else by the largest part.
    let mut owners = BTreeMap::new();
    for (index, part) in parts.iter().enumerate() {
        for camera in &part.cameras {
            let claim =
                (shots[camera.photo as usize].home == part.submodel, part.cameras.len(), Reverse(index));
            owners.entry(camera.photo).and_modify(|best| *best = claim.max(*best)).or_insert(claim);
        }
    }
    let (gains, seams, mut cameras, mut patches) =
        (exposure::gains(&tones), seams(&parts, &shared, &placings), Vec::new(), Vec::new());
    for (index, (part, placing)) in parts.into_iter().zip(placings).enumerate() {
        let owns = |photo: &u32| owners.get(photo).is_some_and(|&(.., Reverse(owner))| owner == index);
        for mut camera in part.cameras.into_iter().filter(|camera| owns(&camera.photo)) {
            camera.move_by(&placing);
            cameras
                .push(Camera { gains: gains.get(&camera.photo).copied().unwrap_or(camera.gains), ..camera });
        }
        for mut patch in part.patches {
            patch.anchors.retain(owns);
            let moved =
                Patch { placing: placing * patch.placing, radius: patch.radius * placing.scaling(), ..patch };
            patches.extend(Some(moved).filter(|patch| !patch.anchors.is_empty()));
        }
    }
    cameras.sort_by_key(|camera| camera.photo);
    Ok(Aligned { cameras: Table::write(host, cameras)?, patches: Table::write(host, patches)?, seams })
}

fn shared_points(mut sightings: Vec<(Tie, usize)>) -> Shared {
    sightings.sort_by_key(|(tie, part)| (tie.feature, *part));
    let mut shared = Shared::new();
    for same in sightings.chunk_by(|one, other| one.0.feature == other.0.feature) {
        for (at, (tie, part)) in same.iter().enumerate() {
            for (other_tie, other) in same[at + 1..].iter().filter(|(_, other)| other != part) {
                shared.entry([*part, *other]).or_default().push([tie.position, other_tie.position]);
            }
        }
    }
    shared.retain(|_, points| points.len() >= MIN_SHARED);
    shared
}

/// Fits each part in turn to its neighbours, and then all together to GPS, which such steps are slow to do.
fn place(parts: &[Part], shots: &[Shot], shared: &Shared) -> Vec<Placing> {
    let to_gps = |camera: &Camera, placing: &Placing| Target {
        from: placing * camera.centre(),
        to: shots[camera.photo as usize].gps,
        weight: GPS_WEIGHT,
    };
    let mut placings = vec![Placing::identity(); parts.len()];
    for (index, part) in std::iter::repeat_n(parts.iter().enumerate(), SWEEPS).flatten() {
        let mut ties = Vec::new();
        for (pair, points) in shared {
            let Some(own) = pair.iter().position(|&part| part == index) else { continue };
            ties.extend(points.iter().map(|both| Target {
                from: both[own],
                to: placings[pair[1 - own]] * both[1 - own],
                weight: 1.0,
            }));
        }
        let gps = Vec::from_iter(part.cameras.iter().map(|camera| to_gps(camera, &Placing::identity())));
        placings[index] = fit(&[&ties, &gps], -Vector3::z()).unwrap_or(placings[index]);
    }
    let all = parts
        .iter()
        .zip(&placings)
        .flat_map(|(part, placing)| part.cameras.iter().map(|camera| to_gps(camera, placing)));
    let whole = fit(&[&Vec::from_iter(all)], -Vector3::z()).unwrap_or_else(Placing::identity);
    placings.into_iter().map(|placing| whole * placing).collect()
}

fn seams(parts: &[Part], shared: &Shared, placings: &[Placing]) -> Vec<Seam> {
    let seam = |(&[one, other], points): (&[usize; 2], &Vec<[Point3<f64>; 2]>)| {
        let distances =
            points.iter().map(|both| (placings[one] * both[0] - placings[other] * both[1]).norm());
        let submodels = [parts[one].submodel, parts[other].submodel];
        Some(Seam { submodels, shared_points: points.len(), median_distance_m: median(distances)? })
    };
    shared.iter().filter_map(seam).collect()
}

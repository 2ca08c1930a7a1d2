//! Brings the parts together, by the points that they share and by GPS.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use nalgebra::{Point3, Vector3};

use crate::geometry::{Target, fit, median};
use crate::georeference::Georeference;
use crate::model::{Camera, Shot, georeference};
use crate::payload::{Part, Placing, Seam};

const SWEEPS: usize = 20;
/// Against a shared point's, which is some tens of times as precise.
const GPS_WEIGHT: f64 = 0.01;
/// Fewer may all be mistakes.
const MIN_SHARED: usize = 10;
/// Parts that GPS puts further above one another, in metres, show that its heights have jumped.
const MAX_STEP: f64 = 10.0;

/// By pair of parts, the lower first: where each puts the points that they share.
type Shared = BTreeMap<[usize; 2], Vec<[Point3<f64>; 2]>>;

/// Where a part puts one feature of one photo.
pub struct Tie {
    pub feature: (u32, u32),
    pub part: usize,
    pub position: Point3<f64>,
}

pub fn shared_points(mut ties: Vec<Tie>) -> Shared {
    ties.sort_by_key(|tie| (tie.feature, tie.part));
    let mut shared = Shared::new();
    for same in ties.chunk_by(|one, other| one.feature == other.feature) {
        for (at, tie) in same.iter().enumerate() {
            for other in same[at + 1..].iter().filter(|other| other.part != tie.part) {
                shared.entry([tie.part, other.part]).or_default().push([tie.position, other.position]);
            }
        }
    }
    shared.retain(|_, points| points.len() >= MIN_SHARED);
    shared
}

pub struct Placer<'a> {
    parts: &'a [Part],
    shots: &'a [Shot],
    shared: &'a Shared,
    /// Of each part whose GPS fits it.
    by_gps: Vec<Option<Georeference>>,
    placings: Vec<Option<Placing>>,
}

impl<'a> Placer<'a> {
    /// A part has no placing if neither its own GPS nor its neighbours give one.
    pub fn place(parts: &'a [Part], shots: &'a [Shot], shared: &'a Shared) -> Vec<Option<Placing>> {
        let by_gps = Vec::from_iter(parts.iter().map(|part| georeference(&part.cameras, shots)));
        let mut seeds = Vec::from_iter((0..parts.len()).filter(|&index| by_gps[index].is_some()));
        seeds.sort_by_key(|&index| Reverse(parts[index].cameras.len()));
        let mut placer = Self { parts, shots, shared, by_gps, placings: vec![None; parts.len()] };
        for seed in seeds {
            if placer.placings[seed].is_none() {
                let group = placer.join_to(seed);
                placer.settle(&group);
            }
        }
        placer.placings
    }

    /// Places every part that shared points lead to, by those alone, and returns them.
    fn join_to(&mut self, seed: usize) -> Vec<usize> {
        let (mut group, mut visited) = (vec![seed], 0);
        self.placings[seed] = Some(Placing::identity());
        while let Some(&placed) = group.get(visited) {
            for &index in self.shared.keys().filter(|pair| pair.contains(&placed)).flatten() {
                if self.placings[index].is_none() {
                    self.placings[index] = fit(&[&self.ties_of(index)], -Vector3::z());
                    group.extend(self.placings[index].map(|_| index));
                }
            }
            visited += 1;
        }
        group
    }

    /// Fits each part in turn to its neighbours, and then all together to GPS, which such steps are slow to do.
    fn settle(&mut self, group: &[usize]) {
        let has_step = |(pair, points): (&[usize; 2], &Vec<[Point3<f64>; 2]>)| {
            group.contains(&pair[0])
                && median(points.iter().map(|both| (both[0].z - both[1].z).abs())) > Some(MAX_STEP)
        };
        let trusts_heights = !self.shared.iter().any(has_step)
            && group.iter().all(|&index| self.by_gps[index].is_some_and(|found| !found.ignores_heights));
        if trusts_heights {
            // Small errors add up along a chain of parts, so each starts from its own GPS.
            group.iter().for_each(|&index| self.placings[index] = Some(Placing::identity()));
        } else {
            self.fit_together(group);
        }
        for &index in std::iter::repeat_n(group, SWEEPS).flatten() {
            let Some(placing) = self.placings[index] else { continue };
            let to_gps = |camera: &Camera| {
                let (from, mut to) = (camera.centre(), self.shots[camera.photo as usize].gps);
                to.z = if trusts_heights { to.z } else { (placing * from).z };
                Target { from, to, weight: GPS_WEIGHT }
            };
            let gps = Vec::from_iter(self.cameras_with_gps(index).iter().map(to_gps));
            self.placings[index] = fit(&[&self.ties_of(index), &gps], -Vector3::z()).or(Some(placing));
        }
        self.fit_together(group);
    }

    fn fit_together(&mut self, group: &[usize]) {
        let mut cameras = Vec::new();
        for (index, placing) in group.iter().filter_map(|&index| Some((index, self.placings[index]?))) {
            cameras.extend(self.cameras_with_gps(index).iter().cloned().map(|mut camera| {
                camera.move_by(&placing);
                camera
            }));
        }
        let fixes = cameras.iter().map(|camera| (camera.pose, self.shots[camera.photo as usize].gps));
        if let Some(whole) = Georeference::of(&Vec::from_iter(fixes)) {
            group.iter().for_each(|&index| {
                self.placings[index] = self.placings[index].map(|own| whole.placing * own)
            });
        }
    }

    fn cameras_with_gps(&self, index: usize) -> &[Camera] {
        if self.by_gps[index].is_some() { &self.parts[index].cameras } else { &[] }
    }

    /// From a part's points to where its neighbours that are placed put them.
    fn ties_of(&self, index: usize) -> Vec<Target> {
        let mut ties = Vec::new();
        for (pair, points) in self.shared {
            let Some(own) = pair.iter().position(|&part| part == index) else { continue };
            let Some(other) = self.placings[pair[1 - own]] else { continue };
            ties.extend(points.iter().map(|both| Target {
                from: both[own],
                to: other * both[1 - own],
                weight: 1.0,
            }));
        }
        ties
    }
}

pub fn seams(parts: &[Part], shared: &Shared, placings: &[Option<Placing>]) -> Vec<Seam> {
    let seam = |(pair, points): (&[usize; 2], &Vec<[Point3<f64>; 2]>)| {
        let (one, other) = (placings[pair[0]]?, placings[pair[1]]?);
        let distances = points.iter().map(|both| (one * both[0] - other * both[1]).norm());
        let submodels = pair.map(|index| parts[index].submodel);
        Some(Seam { submodels, shared_points: points.len(), median_distance_m: median(distances)? })
    };
    shared.iter().filter_map(seam).collect()
}

#[cfg(test)]
mod tests {
    use mesh_protocols::Chunk;
    use mesh_protocols::pack::Record;
    use nalgebra::Isometry3;

    use super::*;
    use crate::lens::Lens;
    use crate::payload::View;

    /// Three parts of twelve photos in a row over flat ground. Returns how far each part's cameras end up from the
    /// first's error in height, or `None` for a part that is left out.
    fn errors(gps: impl Fn(usize, Point3<f64>) -> Point3<f64>, links: &[[usize; 2]]) -> Vec<Option<f64>> {
        let (lens, chunk) = (Lens::new("", [40, 30], Some(50.0)), Chunk::new("").unwrap().reference());
        let truth = |photo: usize| Point3::new((photo / 4) as f64 * 30.0, (photo % 4) as f64 * 30.0, 100.0);
        let shot = |photo| Shot {
            record: Record::new("".into(), Vec::new()),
            view: View { keypoints: chunk, descriptors: chunk, lens: lens.clone() },
            gps: gps(photo, truth(photo)),
            accuracy: None,
            home: 0,
        };
        let own = |part: usize| {
            Placing::new(Vector3::new(9.0, -4.0, 15.0) * part as f64, Vector3::z() * part as f64, 1.1)
        };
        let camera = |photo: usize| {
            let (pose, lens) =
                (Isometry3::new(truth(photo).coords, Vector3::x() * std::f64::consts::PI), lens.clone());
            let mut camera = Camera {
                photo: photo as u32,
                submodel: 0,
                lens,
                pose,
                ground: 0.0,
                points: 0,
                error: 0.0,
                gains: [1.0; 3],
            };
            camera.move_by(&own(photo / 12));
            camera
        };
        let part = |part: usize| Part {
            submodel: 0,
            cameras: (12 * part..12 * part + 12).map(camera).collect(),
            tracks: Default::default(),
        };
        let points = |pair: &[usize; 2]| {
            let ground =
                (12 * pair[1] - 8..12 * pair[1] + 8).map(|photo| truth(photo) - Vector3::z() * 100.0);
            (*pair, ground.map(|point| pair.map(|part| own(part) * point)).collect())
        };
        let (parts, shots) = ([0, 1, 2].map(part), Vec::from_iter((0..36).map(shot)));
        let placings = Placer::place(&parts, &shots, &links.iter().map(points).collect());
        let miss = |photo: usize| Some(placings[photo / 12]? * camera(photo).centre() - truth(photo));
        let rise = Vector3::z() * miss(0).unwrap().z;
        [11, 23, 35].iter().map(|&photo| Some((miss(photo)? - rise).norm())).collect()
    }

    #[test]
    fn neighbours_place_a_part_whose_gps_is_of_no_use() {
        type Fault = fn(usize, Point3<f64>) -> Point3<f64>;
        let faults: [Fault; 4] = [
            |photo, gps| gps + Vector3::z() * 3.0 * photo as f64,
            |photo, gps| gps + Vector3::z() * if photo < 24 { 0.0 } else { 70.0 },
            |photo, gps| if photo < 24 { gps } else { Point3::new(150.0, 90.0, 100.0) },
            |photo, gps| {
                if photo < 24 {
                    gps
                } else {
                    gps + Vector3::new(f64::sin(photo as f64 * 2.0), f64::cos(photo as f64 * 5.0), 0.0)
                        * 200.0
                }
            },
        ];
        for (number, fault) in faults.into_iter().enumerate() {
            let found = errors(fault, &[[0, 1], [1, 2]]);
            assert!(found.iter().all(|error| error.is_some_and(|error| error < 0.05)), "{number}: {found:?}");
        }
        assert_eq!(errors(faults[2], &[[0, 1]])[2], None);
    }
}

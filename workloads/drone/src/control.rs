//! Ties an adjusted survey to its control points, and finds the marks and coordinates that are wrong.

use mesh_drone_cli::GCP_FILE;
use nalgebra::{Point3, Vector3};
use serde::{Deserialize, Serialize};

use crate::bundle::{Bundle, Fix, Landmark, Loss};
use crate::geometry::{intersect, median};

/// In metres, across and up, as a survey's receiver gives them.
const SURVEY_ERRORS: [f64; 2] = [0.015, 0.025];
/// In a feature's standard errors.
const MAX_MARK_MISS: f64 = 4.0;
/// So many of a point's marks are tried in pairs.
const MAX_TRIED_MARKS: usize = 40;
/// A map that is placed by GPS has no point further from where the others would put it: the metres, and the share of
/// the points' spread.
const MAX_STRAY: (f64, f64) = (20.0, 0.05);
/// Sound points fit within the metres, or the ground pixels.
const MAX_RESIDUAL: (f64, f64) = (0.1, 2.5);
/// Fewer points do not show which of them is wrong.
const MIN_WITNESSES: usize = 3;
const MAX_SUSPECTS: usize = 5;
/// In squared standard errors, by which leaving out the wrong point must beat leaving out any other.
const CLEARLY_BETTER: f64 = 12.0;
const MAX_DROPPED: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlPoint {
    pub name: String,
    /// Its height is NaN if that is not known.
    pub position: Point3<f64>,
    pub role: Role,
    pub marks: Vec<Mark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Control,
    Check,
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// The photo's number, or in a bundle its station's.
    pub photo: u32,
    pub pixel: [f32; 2],
    pub line: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Residual {
    pub point: ControlPoint,
    /// From where it was surveyed to where the photos put it, and its marks' median miss in pixels.
    pub miss: Option<(Vector3<f64>, f64)>,
    pub wrong_marks: Vec<Mark>,
    pub fault: Option<String>,
}

impl Residual {
    fn length(&self) -> f64 {
        self.miss.map_or(0.0, |(miss, _)| known(miss).norm())
    }

    fn is_control(&self) -> bool {
        self.point.role == Role::Control
    }

    fn reject(&mut self, fault: String) {
        (self.point.role, self.fault) = (Role::Rejected, Some(fault));
    }

    fn measure(&mut self, bundle: &Bundle) {
        self.miss = locate(bundle, &self.point.marks).and_then(|place| {
            let pixels = |mark: &Mark| miss_of(bundle, place, mark) * bundle.lens(mark.photo).pixel_error();
            Some((place - self.point.position, median(self.point.marks.iter().map(pixels))?))
        });
    }
}

fn known(vector: Vector3<f64>) -> Vector3<f64> {
    vector.map(|value| if value.is_nan() { 0.0 } else { value })
}

fn locate(bundle: &Bundle, marks: &[Mark]) -> Option<Point3<f64>> {
    intersect(
        marks.iter().map(|mark| {
            (&bundle.stations[mark.photo as usize].pose, bundle.lens(mark.photo).ray(mark.pixel))
        }),
    )
}

fn miss_of(bundle: &Bundle, place: Point3<f64>, mark: &Mark) -> f64 {
    let seen = bundle.stations[mark.photo as usize].pose.inverse_transform_point(&place);
    bundle.lens(mark.photo).miss(seen, mark.pixel).unwrap_or(f64::MAX)
}

/// Keeps the largest set of its marks that agree.
fn screen(bundle: &Bundle, mut point: ControlPoint) -> Residual {
    let (tried, all) = (&point.marks[..point.marks.len().min(MAX_TRIED_MARKS)], point.marks.len());
    let pairs =
        tried.iter().enumerate().flat_map(|(at, one)| tried[..at].iter().map(move |other| [*one, *other]));
    let score = |place: &Point3<f64>| {
        point.marks.iter().map(|mark| miss_of(bundle, *place, mark).min(MAX_MARK_MISS).powi(2)).sum::<f64>()
    };
    let best = pairs
        .filter_map(|pair| locate(bundle, &pair))
        .min_by(|one, other| score(one).total_cmp(&score(other)));
    let is_wrong = |mark: &mut Mark| best.is_some_and(|place| miss_of(bundle, place, mark) > MAX_MARK_MISS);
    let wrong_marks = Vec::from_iter(point.marks.extract_if(.., is_wrong));
    let mut residual = Residual { point, miss: None, wrong_marks, fault: None };
    if best.is_none() {
        residual.reject("it needs marks in two mapped photos that were taken apart".into());
    } else if residual.point.marks.len() < 2.max(all.div_ceil(2)) {
        residual.wrong_marks.clear();
        residual.reject("its marks do not show one place".into());
    } else {
        residual.measure(bundle);
    }
    residual
}

/// `prepare` frees what only control points can tell. The error says why none is of any use.
pub fn tie(
    bundle: &mut Bundle,
    points: Vec<ControlPoint>,
    ground_pixel: f64,
    prepare: impl FnOnce(&mut Bundle),
    progress: &mut dyn FnMut(),
) -> Result<Vec<Residual>, String> {
    let has_control = points.iter().any(|point| point.role == Role::Control);
    let mut residuals = Vec::from_iter(points.into_iter().map(|point| screen(bundle, point)));
    let limit = MAX_RESIDUAL.0.max(MAX_RESIDUAL.1 * ground_pixel);
    if let Some(offset) = reject_strays(&mut residuals) {
        bundle.stations.iter_mut().for_each(|station| station.pose.translation.vector += offset);
        bundle.landmarks.iter_mut().for_each(|landmark| landmark.position += offset);
        bundle.gps_offset = Some(offset);
        prepare(bundle);
        (*bundle, residuals) = without_wrong_points(bundle, residuals, limit, progress);
    } else if let Some((name, fault)) =
        residuals.iter().find_map(|it| Some((&it.point.name, it.fault.as_ref()?))).filter(|_| has_control)
    {
        return Err(format!(
            "the points of {GCP_FILE} cannot place the map. As for {name:?}, {fault}. Check it, and if the photos were resized, scale the marks too"
        ));
    }
    for residual in residuals.iter_mut().filter(|it| it.fault.is_none() && it.length() > 2.0 * limit) {
        residual.fault = Some(format!("the map misses it by {:.2} m", residual.length()));
    }
    Ok(residuals)
}

/// Returns the usual way from the map to the control points, if there are any.
fn reject_strays(residuals: &mut [Residual]) -> Option<Vector3<f64>> {
    let middle = |residuals: &[Residual], of: fn(&Residual) -> Vector3<f64>| {
        let values = |axis: usize| residuals.iter().filter(|it| it.is_control()).map(move |it| of(it)[axis]);
        Vector3::from_fn(|axis, _| median(values(axis).filter(|value| !value.is_nan())).unwrap_or(0.0))
    };
    let offset = middle(residuals, |it| -it.miss.unwrap_or_default().0);
    let centre = middle(residuals, |it| it.point.position.coords);
    let before = residuals.iter().filter(|it| it.is_control()).count();
    for residual in residuals.iter_mut().filter(|it| it.is_control()) {
        let stray = known(residual.miss?.0 + offset).norm();
        if stray > MAX_STRAY.0 + MAX_STRAY.1 * known(residual.point.position.coords - centre).norm() {
            residual.reject(format!("its coordinates are {stray:.0} m from where the other points put it"));
        }
    }
    // Without a majority, it is not known which are right.
    (2 * residuals.iter().filter(|it| it.is_control()).count() > before).then_some(offset)
}

/// A wrong point bends the map and spreads its error. So each suspect is left out in turn, to see which lets the rest fit.
fn without_wrong_points(
    start: &Bundle,
    residuals: Vec<Residual>,
    limit: f64,
    progress: &mut dyn FnMut(),
) -> (Bundle, Vec<Residual>) {
    let (_, mut bundle, mut residuals) = adjusted(start, residuals, progress);
    for _ in 0..MAX_DROPPED {
        let mut suspects = Vec::from_iter((0..residuals.len()).filter(|&at| residuals[at].is_control()));
        suspects.sort_by(|&one, &other| residuals[other].length().total_cmp(&residuals[one].length()));
        if suspects.len() <= MIN_WITNESSES || residuals[suspects[0]].length() <= limit {
            break;
        }
        let mut trial = |suspect: usize| {
            let mut others = residuals.clone();
            others[suspect].reject(String::new());
            let (cost, bundle, others) = adjusted(&bundle, others, progress);
            (cost, suspect, bundle, others)
        };
        let (mut best, mut costs) = (trial(suspects[0]), Vec::new());
        for &suspect in &suspects[1..suspects.len().min(MAX_SUSPECTS)] {
            let next = trial(suspect);
            let (cost, worse, ..) = if next.0 < best.0 { std::mem::replace(&mut best, next) } else { next };
            costs.push((cost, worse));
        }
        let (cost, suspect, better, mut others) = best;
        let miss = others[suspect].length();
        let rivals = Vec::from_iter(costs.iter().filter(|it| it.0 < cost + CLEARLY_BETTER).map(|it| it.1));
        if miss <= 2.0 * limit {
            break;
        } else if !rivals.is_empty() {
            for at in rivals.into_iter().chain([suspect]) {
                residuals[at].fault = Some(format!(
                    "it or another point is about {miss:.1} m off, and there are too few to tell which"
                ));
            }
            break;
        }
        others[suspect].reject(format!("its coordinates are {miss:.2} m from where the other points put it"));
        (bundle, residuals) = (better, others);
    }
    (bundle, residuals)
}

/// With the cost that is left.
fn adjusted(
    start: &Bundle,
    mut residuals: Vec<Residual>,
    progress: &mut dyn FnMut(),
) -> (f64, Bundle, Vec<Residual>) {
    let mut bundle = start.clone();
    let landmark = |ControlPoint { position, marks, .. }: &ControlPoint| {
        let [across, up] = SURVEY_ERRORS.map(f64::recip);
        let weights = Vector3::new(across, across, if position.z.is_nan() { 0.0 } else { up });
        Some(Landmark {
            position: locate(start, marks)?,
            sightings: marks.iter().map(|mark| (mark.photo, mark.pixel)).collect(),
            surveyed: Some(Fix { position: known(position.coords).into(), weights }),
        })
    };
    bundle
        .landmarks
        .extend(residuals.iter().filter(|it| it.is_control()).filter_map(|it| landmark(&it.point)));
    let cost = bundle.adjust(Loss::Cauchy, progress);
    bundle.landmarks.truncate(start.landmarks.len());
    residuals.iter_mut().filter(|it| it.miss.is_some()).for_each(|residual| residual.measure(&bundle));
    (cost, bundle, residuals)
}

#[cfg(test)]
mod tests {
    use nalgebra::{Isometry3, Similarity3};

    use super::*;
    use crate::bundle::{Calibration, Station};
    use crate::lens::Lens;

    fn ground(x: f64, y: f64) -> Point3<f64> {
        Point3::new(x, y, 2.0 * (x / 9.0).sin() * (y / 7.0).cos())
    }

    /// A flight that GPS has shifted, turned and stretched, with its true cameras and seven true points.
    fn flight() -> (Bundle, Vec<Isometry3<f64>>, Vec<ControlPoint>) {
        let (lens, down) = (Lens::new("", [1200, 900], Some(900.0)), Vector3::x() * std::f64::consts::PI);
        let grid = |side: u32, step: f64| {
            (0..side * side).map(move |at| [at % side, at / side].map(|at| f64::from(at) * step))
        };
        let poses =
            Vec::from_iter(grid(5, 12.0).map(|[x, y]| Isometry3::new(Vector3::new(x, y, 40.0), down)));
        let sightings = |place: Point3<f64>| {
            let seen = |pose: &Isometry3<f64>| {
                lens.project(pose.inverse_transform_point(&place)).filter(|&at| lens.margin(at) > 0.0)
            };
            Vec::from_iter(
                (0..).zip(&poses).filter_map(|(photo, pose)| Some((photo, seen(pose)?.map(|at| at as f32)))),
            )
        };
        let astray = Similarity3::new(Vector3::new(3.0, -2.0, 5.0), Vector3::new(0.005, -0.01, 0.02), 1.01);
        let station = |pose: &Isometry3<f64>| {
            let (position, turn) =
                (astray * (pose * Point3::origin()), astray.isometry.rotation * pose.rotation);
            let gps = Fix { position, weights: Vector3::repeat(0.3) };
            Station { pose: Isometry3::from_parts(position.into(), turn), first_turn: turn, lens: 0, gps }
        };
        let landmark = |[x, y]: [f64; 2]| Landmark {
            position: astray * ground(x, y),
            sightings: sightings(ground(x, y)),
            surveyed: None,
        };
        let point = |[x, y]: [f64; 2]| ControlPoint {
            name: format!("{x} {y}"),
            position: ground(x, y),
            role: if x == 15.0 { Role::Check } else { Role::Control },
            marks: sightings(ground(x, y))
                .into_iter()
                .map(|(photo, pixel)| Mark { photo, pixel, line: 0 })
                .collect(),
        };
        let points =
            [[2.0, 2.0], [46.0, 2.0], [2.0, 46.0], [46.0, 46.0], [24.0, 24.0], [30.0, 9.0], [15.0, 33.0]]
                .map(point);
        let bundle = Bundle {
            stations: poses.iter().map(station).collect(),
            landmarks: grid(17, 3.0).map(landmark).collect(),
            calibrations: vec![Calibration { expected: lens.terms, weights: [1e3; 8], lens: lens.clone() }],
            gps_offset: None,
        };
        (bundle, poses, points.into())
    }

    #[test]
    fn control_points_place_the_flight_despite_a_wrong_mark_a_wrong_point_and_a_wrong_check() {
        let (mut bundle, poses, mut points) = flight();
        points[0].marks[1].pixel[0] += 15.0;
        points[4].position.z += 0.9;
        points[6].position.x += 1.0;
        let wrong_mark = points[0].marks[1];
        let residuals = tie(&mut bundle, points, 0.044, |_| {}, &mut || {}).unwrap();
        for (station, pose) in bundle.stations.iter().zip(poses) {
            assert!((station.pose.translation.vector - pose.translation.vector).norm() < 0.02);
        }
        assert_eq!(Vec::from_iter(residuals.iter().flat_map(|it| &it.wrong_marks)), [&wrong_mark]);
        let faults =
            Vec::from_iter(residuals.iter().filter_map(|it| Some((it.point.role, &it.fault.as_ref()?[..]))));
        let expected = [
            (Role::Rejected, "its coordinates are 0.90 m from where the other points put it"),
            (Role::Check, "the map misses it by 1.00 m"),
        ];
        assert_eq!(faults, expected);
    }

    #[test]
    fn too_few_points_blame_none() {
        let (mut bundle, _, mut points) = flight();
        points[0].position.z += 0.9;
        let residuals = tie(&mut bundle.clone(), points[..4].into(), 0.044, |_| {}, &mut || {}).unwrap();
        assert!(residuals.iter().all(Residual::is_control), "{residuals:?}");
        assert!(residuals[0].fault.as_ref().unwrap().contains("too few to tell"));
        points[1].position.x += 100.0;
        let some = [0, 1, 6].map(|at| points[at].clone()).into();
        assert!(
            tie(&mut bundle, some, 0.044, |_| {}, &mut || {}).unwrap_err().contains("cannot place the map")
        );
    }

    #[test]
    fn accurate_positions_outweigh_poor_ones() {
        let (mut bundle, poses, _) = flight();
        for (station, pose) in bundle.stations.iter_mut().zip(&poses).step_by(3) {
            station.gps = Fix { position: pose * Point3::origin(), weights: Vector3::repeat(30.0) };
        }
        [Loss::Huber, Loss::Cauchy].into_iter().for_each(|loss| _ = bundle.adjust(loss, &mut || {}));
        for (station, pose) in bundle.stations.iter().zip(poses) {
            assert!((station.pose.translation.vector - pose.translation.vector).norm() < 0.02);
        }
    }
}

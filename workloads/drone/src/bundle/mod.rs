//! Bundle adjustment: moves cameras, lenses and points until they best agree with the photos, GPS and control points.
//!
//! It takes Levenberg and Marquardt's steps. Each eliminates the points, and solves for the rest by conjugate gradients.

mod system;

use nalgebra::{Isometry3, Matrix2x3, Matrix3, Point3, SMatrix, UnitQuaternion, Vector2, Vector3};

use self::system::{Block, Column, System};
use crate::lens::Lens;

const MAX_STEPS: usize = 30;
/// A whole survey is held far more weakly than one camera, and moves only once the damping is as slight.
const DAMPING: [f64; 3] = [1e-10, 1e-6, 1e3];
const CONVERGED: f64 = 1e-5;
/// In radians. It only keeps a single line of cameras from rolling.
const TURN_ERROR: f64 = 0.2;
/// In metres, of the offset between GPS and control points.
const OFFSET_ERROR: f64 = 1000.0;
/// In standard errors, where a miss begins to count for less.
const FEATURE_SCALE: f64 = 1.0;
const GPS_SCALE: f64 = 3.0;
/// The miss of a point that its camera does not face.
const UNSEEN_MISS: f64 = 100.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// Far misses pull with a steady force, so it gets there from a poor start.
    Huber,
    /// They hardly pull.
    Cauchy,
}

/// Weights are the reciprocals of standard errors.
#[derive(Clone, Copy)]
pub struct Fix {
    pub position: Point3<f64>,
    pub weights: Vector3<f64>,
}

#[derive(Clone)]
pub struct Station {
    pub pose: Isometry3<f64>,
    pub first_turn: UnitQuaternion<f64>,
    pub lens: usize,
    pub gps: Fix,
}

#[derive(Clone)]
pub struct Calibration {
    pub lens: Lens,
    /// The terms that are expected, and the weight of each. The second is of the two focal lengths' difference.
    pub expected: [f64; 8],
    pub weights: [f64; 8],
}

#[derive(Clone)]
pub struct Landmark {
    pub position: Point3<f64>,
    /// Stations, each with a pixel.
    pub sightings: Vec<(u32, [f32; 2])>,
    pub surveyed: Option<Fix>,
}

#[derive(Clone)]
pub struct Bundle {
    pub stations: Vec<Station>,
    pub calibrations: Vec<Calibration>,
    pub landmarks: Vec<Landmark>,
    /// What GPS lacks to agree with the control points, if there are any.
    pub gps_offset: Option<Vector3<f64>>,
}

/// One landmark's part of the normal equations.
struct Eliminated {
    inverse: Matrix3<f64>,
    gradient: Vector3<f64>,
    /// With each block that sees it.
    couplings: Vec<(usize, SMatrix<f64, 8, 3>)>,
}

impl Loss {
    /// The cost of a squared miss, and its slope.
    fn of(self, squared: f64, scale: f64) -> (f64, f64) {
        let (knee, share) = (scale * scale, 1.0 + squared / (scale * scale));
        match self {
            Self::Huber => (2.0 * knee * (share.sqrt() - 1.0), 1.0 / share.sqrt()),
            Self::Cauchy => (knee * share.ln(), 1.0 / share),
        }
    }
}

impl Fix {
    fn miss(&self, position: Point3<f64>) -> Vector3<f64> {
        (position - self.position).component_mul(&self.weights)
    }
}

impl Calibration {
    /// Its miss, and the slopes of that.
    fn prior(&self) -> (Column, Block) {
        let mut slopes = Block::from_diagonal(&self.weights.into());
        slopes[(1, 0)] = -self.weights[1];
        (slopes * (Column::from(self.lens.terms) - Column::from(self.expected)), slopes)
    }
}

impl Station {
    fn turn_miss(&self) -> Vector3<f64> {
        (self.first_turn.inverse() * self.pose.rotation).scaled_axis() / TURN_ERROR
    }
}

impl Landmark {
    /// Marks have been checked, so none is discounted.
    fn loss(&self, loss: Loss, squared: f64) -> (f64, f64) {
        if self.surveyed.is_some() { (squared, 1.0) } else { loss.of(squared, FEATURE_SCALE) }
    }
}

impl Bundle {
    /// Returns the cost that is left.
    pub fn adjust(&mut self, loss: Loss, progress: &mut dyn FnMut()) -> f64 {
        let (mut cost, mut damping) = (self.cost(loss), DAMPING[1]);
        for _ in 0..MAX_STEPS {
            let steps = self.linearise(loss, progress).solve(damping, progress);
            let moved = self.moved(&steps, loss);
            let gain = cost - moved.cost(loss);
            if gain > 0.0 {
                (*self, cost) = (moved, cost - gain);
            }
            if damping >= DAMPING[2]
                || (gain.abs() < CONVERGED * cost && (damping <= DAMPING[0] || gain <= 0.0))
            {
                break;
            }
            damping = if gain > 0.0 { (damping / 100.0).max(DAMPING[0]) } else { damping * 30.0 };
        }
        cost
    }

    pub fn lens(&self, station: u32) -> &Lens {
        &self.calibrations[self.stations[station as usize].lens].lens
    }

    fn gps_miss(&self, station: &Station) -> Vector3<f64> {
        station.gps.miss((station.pose.translation.vector - self.gps_offset.unwrap_or_default()).into())
    }

    fn cost(&self, loss: Loss) -> f64 {
        let of_station = |station: &Station| {
            loss.of(self.gps_miss(station).norm_squared(), GPS_SCALE).0 + station.turn_miss().norm_squared()
        };
        let of_landmark = |landmark: &Landmark| {
            let of_sighting = |&(station, pixel): &(u32, [f32; 2])| {
                let (lens, pose) = (self.lens(station), &self.stations[station as usize].pose);
                let miss = lens.miss(pose.inverse_transform_point(&landmark.position), pixel);
                landmark.loss(loss, miss.unwrap_or(UNSEEN_MISS).powi(2)).0
            };
            let surveyed = landmark.surveyed.map_or(0.0, |fix| fix.miss(landmark.position).norm_squared());
            surveyed + landmark.sightings.iter().map(of_sighting).sum::<f64>()
        };
        self.stations.iter().map(of_station).sum::<f64>()
            + self.landmarks.iter().map(of_landmark).sum::<f64>()
            + self.calibrations.iter().map(|calibration| calibration.prior().0.norm_squared()).sum::<f64>()
    }

    /// Its blocks are the stations, then the calibrations, and then the offset.
    fn linearise(&self, loss: Loss, progress: &mut dyn FnMut()) -> System {
        let offset = self.stations.len() + self.calibrations.len();
        let mut system = System::new(offset + 1);
        let along = |first: usize, weights: Vector3<f64>| {
            SMatrix::<f64, 3, 8>::from_fn(
                |row, column| if column == first + row { weights[row] } else { 0.0 },
            )
        };
        for (index, station) in self.stations.iter().enumerate() {
            let miss = self.gps_miss(station);
            let weight = loss.of(miss.norm_squared(), GPS_SCALE).1.sqrt();
            let slopes = along(0, station.gps.weights * weight);
            system.add(
                miss * weight,
                &[(index, slopes), (offset, -slopes)][..1 + usize::from(self.gps_offset.is_some())],
            );
            system.add(station.turn_miss(), &[(index, along(3, Vector3::repeat(1.0 / TURN_ERROR)))]);
        }
        system.add(Vector3::zeros(), &[(offset, along(0, Vector3::repeat(1.0 / OFFSET_ERROR)))]);
        for (index, calibration) in (self.stations.len()..).zip(&self.calibrations) {
            let (miss, slopes) = calibration.prior();
            system.add(miss, &[(index, slopes)]);
        }
        for landmarks in self.landmarks.chunks(1 << 16) {
            for landmark in landmarks {
                let Eliminated { inverse, gradient, couplings } =
                    self.eliminate(landmark, loss, Some(&mut system));
                system.take_out(&couplings, inverse, gradient);
            }
            progress();
        }
        system
    }

    fn eliminate(&self, landmark: &Landmark, loss: Loss, mut system: Option<&mut System>) -> Eliminated {
        let (mut normal, mut gradient): (Matrix3<f64>, Vector3<f64>) =
            landmark.surveyed.map_or_else(Default::default, |fix| {
                let squares = fix.weights.component_mul(&fix.weights);
                (Matrix3::from_diagonal(&squares), fix.miss(landmark.position).component_mul(&fix.weights))
            });
        let mut couplings = Vec::<(usize, SMatrix<f64, 8, 3>)>::with_capacity(landmark.sightings.len() + 1);
        for &(index, pixel) in &landmark.sightings {
            let (station, lens) = (&self.stations[index as usize], self.lens(index));
            let seen = station.pose.inverse_transform_point(&landmark.position);
            let Some(found) = lens.project(seen) else { continue };
            let miss = (Vector2::from(found) - Vector2::from(pixel).cast()) / lens.pixel_error();
            let share = landmark.loss(loss, miss.norm_squared()).1.sqrt();
            let (by_seen, by_lens) = lens.slopes(seen);
            let (by_seen, by_lens) =
                (by_seen * (share / lens.pixel_error()), by_lens * (share / lens.pixel_error()));
            let by_point: Matrix2x3<f64> =
                by_seen * station.pose.rotation.inverse().to_rotation_matrix().matrix();
            let mut by_pose = SMatrix::<f64, 2, 8>::zeros();
            by_pose.fixed_columns_mut::<3>(0).copy_from(&-by_point);
            by_pose.fixed_columns_mut::<3>(3).copy_from(&(by_seen * seen.coords.cross_matrix()));
            let slopes = [(index as usize, by_pose), (self.stations.len() + station.lens, by_lens)];
            system.iter_mut().for_each(|system| system.add(miss * share, &slopes));
            normal += by_point.transpose() * by_point;
            gradient += by_point.transpose() * (miss * share);
            for (block, slopes) in slopes {
                match couplings.iter_mut().find(|(known, _)| *known == block) {
                    Some((_, sum)) => *sum += slopes.transpose() * by_point,
                    None => couplings.push((block, slopes.transpose() * by_point)),
                }
            }
        }
        // Parallel rays say nothing of a point's distance.
        let inverse =
            (normal + Matrix3::identity() * (1e-7 * normal.trace())).try_inverse().unwrap_or_default();
        Eliminated { inverse, gradient, couplings }
    }

    fn moved(&self, steps: &[Column], loss: Loss) -> Self {
        let mut moved = self.clone();
        for (station, step) in moved.stations.iter_mut().zip(steps) {
            station.pose.translation.vector += step.fixed_rows::<3>(0);
            station.pose.rotation *= UnitQuaternion::new(step.fixed_rows::<3>(3).into_owned());
        }
        for (Calibration { lens, .. }, step) in
            moved.calibrations.iter_mut().zip(&steps[self.stations.len()..])
        {
            lens.terms = (Column::from(lens.terms) + step).into();
        }
        moved.gps_offset =
            self.gps_offset.zip(steps.last()).map(|(offset, step)| offset + step.fixed_rows::<3>(0));
        for landmark in &mut moved.landmarks {
            let Eliminated { inverse, gradient, couplings } = self.eliminate(landmark, loss, None);
            let pull = couplings
                .iter()
                .fold(gradient, |sum, (block, coupling)| sum + coupling.transpose() * steps[*block]);
            landmark.position -= inverse * pull;
        }
        moved
    }
}

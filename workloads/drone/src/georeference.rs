//! Puts a model on the map by its cameras' GPS, whose heights are used only if they are sound.
//!
//! GPS heights may be missing, or drift by tens of metres in a flight, and a fit to them then tilts the ground. So the
//! way down that they give is checked against the one that the cameras' viewing directions give.

use nalgebra::{Isometry3, Matrix3, Point3, Translation3, UnitQuaternion, Vector3};

use crate::geometry::{Target, fit, median};
use crate::payload::Placing;

/// A sound model's cameras lie within this share of their height from their GPS, or within the metres.
const MAX_MISFIT: (f64, f64) = (0.3, 15.0);
/// Sound heights miss by at most this many times what the positions do, or by the metres.
const MAX_HEIGHT_MISFIT: (f64, f64) = (3.0, 3.0);
/// In degrees: what a gimbal may be off by, and the most that a swaying aircraft's mean is.
const GIMBAL_ERROR: f64 = 1.0;
const MAX_VIEW_ERROR: f64 = 5.0;
/// Cameras that scatter more, in degrees, were not held at one pitch.
const MAX_SCATTER: f64 = 12.0;
/// Headings vary if the mean of the cameras' rotations shrinks a level vector to less than this.
const MAX_HEADING_AGREEMENT: f64 = 0.8;
/// Where the views tell nothing, heights are overruled only by a fit that misses by less than this share.
const CLEARLY_BETTER: f64 = 0.7;

/// A camera's pose in the model, and its GPS position.
pub type Fix = (Isometry3<f64>, Point3<f64>);

#[derive(Clone, Copy)]
pub struct Georeference {
    pub placing: Placing,
    /// The cameras' median distance from their GPS on the map, in metres.
    pub misfit: f64,
    pub ignores_heights: bool,
    looks_down: bool,
}

impl Georeference {
    /// `None` if the positions coincide.
    pub fn of(fixes: &[Fix]) -> Option<Self> {
        let views = Views::of(fixes.iter().map(|(pose, _)| pose));
        let fitted = |height: fn(&Point3<f64>) -> f64| {
            let target = |(pose, gps): &Fix| Target {
                from: centre(pose),
                to: gps.xy().coords.push(height(gps)).into(),
                weight: 1.0,
            };
            fit(&[&Vec::from_iter(fixes.iter().map(target))], views.ahead)
        };
        // Most flights are level, and their cameras' plane then tells the way down best.
        let (level, by_gps) =
            (down_of(&fitted(|_| 0.0)?), Self::new(fitted(|gps| gps.z)?, fixes, &views, false));
        let height_misfit =
            median(fixes.iter().map(|(pose, gps)| ((by_gps.placing * centre(pose)).z - gps.z).abs()))?;
        let heights_fit = height_misfit <= (MAX_HEIGHT_MISFIT.0 * by_gps.misfit).max(MAX_HEIGHT_MISFIT.1);
        let has_heights = fixes.windows(2).any(|pair| pair[0].1.z != pair[1].1.z);
        let apart = |one: &Vector3<f64>, other: &Vector3<f64>| one.angle(other).to_degrees();
        let gps_down = down_of(&by_gps.placing);
        let [gps_error, level_error] = [gps_down, level].map(|down| apart(&down, &views.down));
        let tolerance = (GIMBAL_ERROR + views.scatter).min(MAX_VIEW_ERROR);
        let is_level_by_gps = has_heights && apart(&gps_down, &level) < GIMBAL_ERROR;
        let is_borne_out = gps_error <= tolerance && gps_error < level_error + GIMBAL_ERROR;
        let roll = |down| (90.0 - apart(down, &views.right)).abs();
        let levelled = |down| Some(Self::new(fit_on_the_map(fixes, down)?, fixes, &views, true));
        if heights_fit && (is_level_by_gps || is_borne_out) {
            Some(by_gps)
        } else if level_error <= tolerance {
            levelled(level)
        } else if views.is_sure {
            levelled(views.down)
        } else if roll(&level) <= tolerance && roll(&gps_down) > tolerance {
            // A camera may be pitched, but is not rolled.
            levelled(level)
        } else {
            let others = [level, views.down].into_iter().filter_map(levelled);
            let best = others.min_by(|one, other| one.misfit.total_cmp(&other.misfit));
            best.filter(|best| !heights_fit || best.misfit < CLEARLY_BETTER * by_gps.misfit).or(Some(by_gps))
        }
    }

    fn new(placing: Placing, fixes: &[Fix], views: &Views, ignores_heights: bool) -> Self {
        let misses = fixes.iter().map(|(pose, gps)| (placing * centre(pose) - gps).xy().norm());
        let (misfit, looks_down) = (median(misses).unwrap_or(0.0), (placing * views.ahead).z < 0.0);
        Self { placing, misfit, ignores_heights, looks_down }
    }

    /// For cameras that are `height` above the ground, in the model's own unit.
    pub fn is_sound(&self, height: f64) -> bool {
        self.looks_down && self.misfit <= (MAX_MISFIT.0 * height * self.placing.scaling()).max(MAX_MISFIT.1)
    }
}

/// Turns a model upright by its cameras' viewing directions alone.
pub fn upright<'a>(poses: impl Iterator<Item = &'a Isometry3<f64>>) -> Placing {
    turning(Views::of(poses).down)
}

/// What the cameras' rotations say of the way down.
struct Views {
    /// The means of the cameras' own axes.
    ahead: Vector3<f64>,
    right: Vector3<f64>,
    down: Vector3<f64>,
    /// In degrees.
    scatter: f64,
    /// Otherwise the camera may have been pitched, unseen.
    is_sure: bool,
}

impl Views {
    /// A camera that keeps its pitch turns about the vertical, whatever that pitch is.
    fn of<'a>(poses: impl Iterator<Item = &'a Isometry3<f64>>) -> Self {
        let rotations = Vec::from_iter(poses.map(|pose| pose.rotation.to_rotation_matrix().into_inner()));
        let mean = rotations.iter().sum::<Matrix3<f64>>() / rotations.len() as f64;
        let (ahead, degrees) = (mean * Vector3::z(), |cosine: f64| cosine.min(1.0).acos().to_degrees());
        let parts = mean.norm().is_normal().then(|| mean.try_svd(true, false, f64::EPSILON, 200)).flatten();
        let axis = parts.and_then(|parts| {
            let (axis, scatter) = (parts.u?.column(0).into_owned(), degrees(parts.singular_values[0]));
            let is_sure = parts.singular_values[1] < MAX_HEADING_AGREEMENT && scatter < MAX_SCATTER;
            is_sure.then(|| (axis * axis.dot(&ahead).signum(), scatter))
        });
        let (down, scatter) = axis.unwrap_or((ahead, degrees(ahead.norm())));
        Self { ahead, right: mean * Vector3::x(), down, scatter, is_sure: axis.is_some() }
    }
}

fn centre(pose: &Isometry3<f64>) -> Point3<f64> {
    pose.translation.vector.into()
}

fn down_of(placing: &Placing) -> Vector3<f64> {
    placing.isometry.inverse_transform_vector(&-Vector3::z())
}

fn turning(down: Vector3<f64>) -> Placing {
    let half_turn = || UnitQuaternion::from_axis_angle(&Vector3::x_axis(), std::f64::consts::PI);
    let turn = UnitQuaternion::rotation_between(&down, &-Vector3::z()).unwrap_or_else(half_turn);
    Placing::from_parts(Translation3::identity(), turn, 1.0)
}

/// With `down` given, positions on the map fix all but the height, for which the median will do.
fn fit_on_the_map(fixes: &[Fix], down: Vector3<f64>) -> Option<Placing> {
    let (turn, flat) = (turning(down), |place: Point3<f64>| Point3::new(place.x, place.y, 0.0));
    let target = |(pose, gps): &Fix| Target { from: flat(turn * centre(pose)), to: flat(*gps), weight: 1.0 };
    let placing = fit(&[&Vec::from_iter(fixes.iter().map(target))], -Vector3::z())? * turn;
    let rise = median(fixes.iter().map(|(pose, gps)| gps.z - (placing * centre(pose)).z))?;
    Some(Translation3::new(0.0, 0.0, rise) * placing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy, Debug)]
    struct Flight {
        lines: usize,
        turns_about: bool,
        pitch_degrees: f64,
        slope: f64,
    }

    /// How many degrees the ground is tilted, how far the scale is off, and whether heights were ignored.
    fn errors(flight: Flight, tagged: impl Fn(usize, f64) -> f64) -> (f64, f64, bool) {
        let truth = Placing::new(Vector3::new(5.0, -70.0, 200.0), Vector3::new(2.0, -0.4, 1.0), 17.0);
        let fix = |index: usize| {
            let (line, step) = (index / 8, if index % 16 < 8 { index % 8 } else { 7 - index % 8 });
            let noise = |seed: f64| (seed * (index * index) as f64).sin();
            let place = Point3::new(
                line as f64 * 25.0,
                step as f64 * 12.0,
                100.0 + flight.slope * step as f64 * 12.0,
            );
            let heading = if flight.turns_about { 180.0 * line as f64 } else { 0.0 };
            let [roll, pitch, yaw] =
                [180.0 + flight.pitch_degrees + 0.3 * noise(1.1), 0.3 * noise(2.3), heading]
                    .map(f64::to_radians);
            let turn =
                truth.isometry.rotation.inverse() * UnitQuaternion::from_euler_angles(roll, pitch, yaw);
            let gps = Point3::new(
                place.x + 0.5 * noise(3.7),
                place.y + 0.5 * noise(5.9),
                tagged(index, place.z + 0.3 * noise(7.3)),
            );
            (Isometry3::from_parts(truth.inverse_transform_point(&place).into(), turn), gps)
        };
        let found = Georeference::of(&Vec::from_iter((0..8 * flight.lines).map(fix))).unwrap();
        assert!(found.is_sound(2.0), "{flight:?}");
        let tilt = down_of(&found.placing).angle(&down_of(&truth)).to_degrees();
        (tilt, (found.placing.scaling() / truth.scaling() - 1.0).abs(), found.ignores_heights)
    }

    #[test]
    fn the_ground_is_level_whatever_the_heights_and_sound_ones_are_kept() {
        let usual = Flight { lines: 3, turns_about: true, pitch_degrees: 0.0, slope: 0.0 };
        let flights = [
            usual,
            Flight { lines: 1, ..usual },
            Flight { turns_about: false, ..usual },
            Flight { pitch_degrees: 25.0, ..usual },
            Flight { slope: 0.3, ..usual },
            Flight { slope: 0.3, pitch_degrees: 25.0, ..usual },
            Flight { turns_about: false, pitch_degrees: 25.0, ..usual },
        ];
        let faults: [fn(usize, f64) -> f64; 5] = [
            |index, height| height + 1.5 * index as f64,
            |index, height| height - 0.6 * index as f64,
            |index, height| height + if index < 12 { 0.0 } else { 60.0 },
            |index, height| height + 40.0 * ((index * index) as f64).sin(),
            |_, _| 0.0,
        ];
        for flight in flights {
            let (tilt, scale, ignores_heights) = errors(flight, |_, height| height);
            assert!(tilt < 1.0 && scale < 0.01 && !ignores_heights, "{flight:?}: {tilt} {scale}");
            for (number, fault) in faults.into_iter().enumerate() {
                let (tilt, scale, _) = errors(flight, fault);
                assert!(tilt < 1.0 && scale < 0.01, "{flight:?}, fault {number}: {tilt} {scale}");
            }
        }
        let steep = Flight { turns_about: false, pitch_degrees: 25.0, slope: 0.3, ..usual };
        assert!(errors(steep, |_, height| height).0 < 1.0);
    }
}

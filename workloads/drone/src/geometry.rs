//! Fits one set of places onto another, and finds where rays meet.

use nalgebra::{Isometry3, Matrix3, Point3, Rotation3, Similarity3, Vector3};

const ROBUST_ROUNDS: usize = 6;
/// Cameras in a line leave the roll about it open. This slight pull then points them down.
const DOWN_PULL: f64 = 1e-3;
const SVD_ROUNDS: usize = 200;
/// Rays that are all within 2 degrees of the first tell no distance.
const MAX_COSINE: f64 = 0.9994;

#[derive(Clone, Copy)]
pub struct Target {
    pub from: Point3<f64>,
    pub to: Point3<f64>,
    pub weight: f64,
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Targets that are far from the fit count for little. Each group has its own idea of far. `down` is to be turned that way.
pub fn fit(groups: &[&[Target]], down: Vector3<f64>) -> Option<Similarity3<f64>> {
    let mut fitted = least_squares(&groups.concat(), down)?;
    for _ in 0..ROBUST_ROUNDS {
        let miss = |target: &Target| (fitted * target.from - target.to).norm();
        let reweighed = groups.iter().flat_map(|group| {
            let scale = 3.0 * median(group.iter().map(miss)).unwrap_or(0.0) + 1e-6;
            group.iter().map(move |target| Target {
                weight: target.weight / (1.0 + (miss(target) / scale).powi(2)),
                ..*target
            })
        });
        fitted = least_squares(&Vec::from_iter(reweighed), down)?;
    }
    Some(fitted)
}

/// The place that is nearest to some rays, each in the axes of its camera.
pub fn intersect<'a>(rays: impl Iterator<Item = (&'a Isometry3<f64>, Vector3<f64>)>) -> Option<Point3<f64>> {
    let (mut normal, mut wanted, mut first, mut is_wide) = (Matrix3::zeros(), Vector3::zeros(), None, false);
    for (pose, ray) in rays {
        let way = pose * ray.normalize();
        let across = Matrix3::identity() - way * way.transpose();
        (normal, wanted) = (normal + across, wanted + across * pose.translation.vector);
        is_wide |= first.get_or_insert(way).dot(&way) < MAX_COSINE;
    }
    Some((normal.try_inverse().filter(|_| is_wide)? * wanted).into())
}

/// Umeyama's solution.
fn least_squares(targets: &[Target], down: Vector3<f64>) -> Option<Similarity3<f64>> {
    let total: f64 = targets.iter().map(|target| target.weight).sum();
    let mean = |of: fn(&Target) -> Point3<f64>| {
        targets.iter().map(|target| of(target).coords * target.weight).sum::<Vector3<f64>>() / total
    };
    let (from, to) = (mean(|target| target.from), mean(|target| target.to));
    let (mut covariance, mut spread) = (Matrix3::zeros(), 0.0);
    for target in targets {
        covariance += target.weight * (target.to.coords - to) * (target.from.coords - from).transpose();
        spread += target.weight * (target.from.coords - from).norm_squared();
    }
    let pulled = covariance - DOWN_PULL * covariance.norm() * Vector3::z() * down.transpose();
    let parts = pulled.try_svd(true, true, f64::EPSILON, SVD_ROUNDS).filter(|_| pulled.norm().is_normal())?;
    let (left, right) = (parts.u?, parts.v_t?);
    let rotation =
        left * Matrix3::from_diagonal(&Vector3::new(1.0, 1.0, (left * right).determinant().signum())) * right;
    let scale =
        Some(covariance.dot(&rotation) / spread).filter(|scale| scale.is_finite() && *scale > 1e-9)?;
    let turn = Rotation3::from_matrix_unchecked(rotation).into();
    Some(Similarity3::from_parts((to - scale * rotation * from).into(), turn, scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recovered(place: impl Fn(f64) -> Point3<f64>, spoil: impl Fn(usize) -> f64) -> f64 {
        let truth = Similarity3::new(Vector3::new(5.0, -70.0, 200.0), Vector3::new(2.0, -0.4, 1.0), 17.0);
        let target = |index: usize| {
            let to = place(index as f64);
            Target {
                from: truth.inverse_transform_point(&to),
                to: to + Vector3::x() * spoil(index),
                weight: 1.0,
            }
        };
        let down = truth.isometry.inverse_transform_vector(&-Vector3::z());
        let (fitted, probe) =
            (fit(&[&Vec::from_iter((0..30).map(target))], down).unwrap(), Point3::new(1.0, 2.0, 3.0));
        (fitted * truth.inverse_transform_point(&probe) - probe).norm()
    }

    #[test]
    fn a_few_wild_places_do_not_move_the_fit() {
        let grid = |index: f64| Point3::new(index % 6.0 * 20.0, (index / 6.0).floor() * 20.0, 100.0);
        assert!(recovered(grid, |index| if index % 10 == 0 { 80.0 } else { 0.0 }) < 0.01);
    }

    #[test]
    fn cameras_in_a_line_look_down() {
        assert!(recovered(|index| Point3::new(index * 10.0, index * 3.0, 100.0), |_| 0.0) < 0.01);
    }

    #[test]
    fn places_that_coincide_give_no_fit() {
        let same = Target { from: Point3::origin(), to: Point3::new(1.0, 1.0, 1.0), weight: 1.0 };
        assert!(fit(&[&[same; 5]], Vector3::z()).is_none() && fit(&[], Vector3::z()).is_none());
    }
}

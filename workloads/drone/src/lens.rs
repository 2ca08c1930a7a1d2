//! A camera's calibration, in COLMAP's `OPENCV` model.

use nalgebra::{Matrix2, Matrix2x3, Point3, SMatrix, Vector2, Vector3};
use serde::{Deserialize, Serialize};

/// Beyond the corners a polynomial distortion may fold back into the photo.
const SOUND_SLANT: f64 = 1.3;
const FILM_DIAGONAL_MM: f64 = 43.27;
const UNDISTORTING_STEPS: usize = 5;
/// Larger photos are shrunk to this for their features.
pub const MAX_FEATURE_SIDE: u32 = 2400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lens {
    /// Photos whose lenses have one name share a calibration.
    pub name: String,
    pub size: [u32; 2],
    /// Two focal lengths and the centre, in pixels; two radial terms; two tangential ones.
    pub terms: [f64; 8],
    /// Otherwise the focal length is a guess, and is refined.
    pub has_focal_length: bool,
}

impl Lens {
    pub fn new(camera: &str, size: [u32; 2], focal_length: Option<f64>) -> Self {
        let [width, height] = size.map(f64::from);
        let focal = focal_length.unwrap_or(0.8 * width.max(height));
        let (name, terms) = (
            format!("{camera} {width}x{height} {focal:.0}"),
            [focal, focal, width / 2.0, height / 2.0, 0.0, 0.0, 0.0, 0.0],
        );
        Self { name: name.trim().into(), size, terms, has_focal_length: focal_length.is_some() }
    }

    /// Its camera and size, without the focal length.
    pub fn body(&self) -> &str {
        self.name.rsplit_once(' ').unwrap_or_default().0
    }

    /// Takes millimetres as on 35 mm film.
    pub fn with_film_length(&self, length: f64) -> Self {
        let camera = self.body().rsplit_once(' ').unwrap_or_default().0;
        Self::new(camera, self.size, Some(pixels_of_film_length(length, self.size)))
    }

    pub fn focal_length(&self) -> f64 {
        self.terms[0]
    }

    /// The tangent of the angle from its axis to a corner.
    pub fn corner_slant(&self) -> f64 {
        f64::from(self.size[0]).hypot(self.size[1].into()) / 2.0 / self.focal_length()
    }

    /// A feature's standard error, in pixels.
    pub fn pixel_error(&self) -> f64 {
        (f64::from(self.size[0].max(self.size[1])) / f64::from(MAX_FEATURE_SIDE)).max(1.0)
    }

    /// How many pixels a place lies within the photo's edge.
    pub fn margin(&self, [x, y]: [f64; 2]) -> f64 {
        x.min(y).min(f64::from(self.size[0]) - x).min(f64::from(self.size[1]) - y)
    }

    #[inline]
    fn distort(&self, x: f64, y: f64) -> [f64; 2] {
        let ([.., k1, k2, p1, p2], squared) = (self.terms, x * x + y * y);
        let radial = 1.0 + squared * (k1 + squared * k2);
        [
            x * radial + 2.0 * p1 * x * y + p2 * (squared + 2.0 * x * x),
            y * radial + 2.0 * p2 * x * y + p1 * (squared + 2.0 * y * y),
        ]
    }

    fn distortion_slopes(&self, x: f64, y: f64) -> Matrix2<f64> {
        let ([.., k1, k2, p1, p2], squared) = (self.terms, x * x + y * y);
        let (radial, rise) = (1.0 + squared * (k1 + squared * k2), 2.0 * k1 + 4.0 * k2 * squared);
        let mixed = rise * x * y + 2.0 * (p1 * x + p2 * y);
        Matrix2::new(
            radial + rise * x * x + 2.0 * p1 * y + 6.0 * p2 * x,
            mixed,
            mixed,
            radial + rise * y * y + 2.0 * p2 * x + 6.0 * p1 * y,
        )
    }

    /// Takes a place in the camera's own axes. The top left pixel's centre is at (0.5, 0.5).
    #[inline]
    pub fn project(&self, point: Point3<f64>) -> Option<[f64; 2]> {
        let ([focal_x, focal_y, centre_x, centre_y, ..], x, y) =
            (self.terms, point.x / point.z, point.y / point.z);
        let ([across, down], [width, height]) = (self.distort(x, y), self.size.map(f64::from));
        let is_seen = point.z > 0.0
            && (x * x + y * y) * (2.0 * focal_x / SOUND_SLANT).powi(2) < width * width + height * height;
        is_seen.then_some([focal_x * across + centre_x, focal_y * down + centre_y])
    }

    /// How far from a pixel a place shows, in standard errors.
    pub fn miss(&self, point: Point3<f64>, pixel: [f32; 2]) -> Option<f64> {
        Some((Vector2::from(self.project(point)?) - Vector2::from(pixel).cast()).norm() / self.pixel_error())
    }

    /// The way that a pixel looks, by Newton's steps.
    pub fn ray(&self, pixel: [f32; 2]) -> Vector3<f64> {
        let wanted =
            Vector2::from_fn(|axis, _| (f64::from(pixel[axis]) - self.terms[2 + axis]) / self.terms[axis]);
        let step = |at: Vector2<f64>, _| {
            let inverse = self.distortion_slopes(at.x, at.y).try_inverse().unwrap_or_default();
            at + (inverse * (wanted - Vector2::from(self.distort(at.x, at.y)))).cap_magnitude(0.2)
        };
        (0..UNDISTORTING_STEPS).fold(wanted, step).push(1.0)
    }

    /// Of [`Self::project`], by the place and by the terms.
    pub fn slopes(&self, point: Point3<f64>) -> (Matrix2x3<f64>, SMatrix<f64, 2, 8>) {
        let (x, y, focal) =
            (point.x / point.z, point.y / point.z, Matrix2::new(self.terms[0], 0.0, 0.0, self.terms[1]));
        let ([across, down], squared) = (self.distort(x, y), x * x + y * y);
        let by_distortion = [
            [x * squared, y * squared],
            [x * squared * squared, y * squared * squared],
            [2.0 * x * y, squared + 2.0 * y * y],
            [squared + 2.0 * x * x, 2.0 * x * y],
        ];
        let [k1, k2, p1, p2] = by_distortion.map(|slopes| (focal * Vector2::from(slopes)).into());
        let by_place =
            focal * self.distortion_slopes(x, y) * Matrix2x3::new(1.0, 0.0, -x, 0.0, 1.0, -y) / point.z;
        (by_place, [[across, 0.0], [0.0, down], [1.0, 0.0], [0.0, 1.0], k1, k2, p1, p2].into())
    }
}

pub fn pixels_of_film_length(length: f64, size: [u32; 2]) -> f64 {
    let (long, short) = (f64::from(size[0].max(size[1])), f64::from(size[0].min(size[1])));
    // A photo that is wider than film has been cut from a sensor of 4 by 3.
    length * long.hypot(if long / short > 1.6 { 0.75 * long } else { short }) / FILM_DIAGONAL_MM
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rays_and_slopes_agree_with_the_projection() {
        let terms = [900.0, 905.0, 610.0, 440.0, -0.12, 0.03, 0.002, -0.001];
        let (lens, point) =
            (Lens { terms, ..Lens::new("", [1200, 900], None) }, Point3::new(20.0, -13.0, 35.0));
        let pixel = |lens: &Lens, point| Vector2::from(lens.project(point).unwrap());
        assert!((lens.ray(pixel(&lens, point).cast().into()) * point.z - point.coords).norm() < 1e-4);
        let ((by_place, by_terms), step) = (lens.slopes(point), 1e-6);
        for axis in 0..3 {
            let moved = pixel(&lens, point + Vector3::ith(axis, step)) - pixel(&lens, point);
            assert!((moved / step - by_place.column(axis)).norm() < 1e-4, "{axis}");
        }
        for term in 0..8 {
            let mut other = lens.clone();
            other.terms[term] += step;
            assert!(
                ((pixel(&other, point) - pixel(&lens, point)) / step - by_terms.column(term)).norm() < 1e-4,
                "{term}"
            );
        }
    }
}

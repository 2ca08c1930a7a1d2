//! A camera's calibration, in COLMAP's `OPENCV` model.

use nalgebra::Point3;
use serde::{Deserialize, Serialize};

/// Beyond the corners a polynomial distortion may fold back into the photo.
const SOUND_SLANT: f64 = 1.3;
const FILM_DIAGONAL_MM: f64 = 43.27;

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

    /// Takes a place in the camera's own axes. The top left pixel's centre is at (0.5, 0.5).
    pub fn project(&self, point: Point3<f64>) -> Option<[f64; 2]> {
        let ([focal_x, focal_y, centre_x, centre_y, k1, k2, p1, p2], x, y) =
            (self.terms, point.x / point.z, point.y / point.z);
        let squared = x * x + y * y;
        let radial = 1.0 + squared * (k1 + squared * k2);
        let across = x * radial + 2.0 * p1 * x * y + p2 * (squared + 2.0 * x * x);
        let down = y * radial + 2.0 * p2 * x * y + p1 * (squared + 2.0 * y * y);
        let is_seen = point.z > 0.0 && squared.sqrt() < SOUND_SLANT * self.corner_slant();
        is_seen.then_some([focal_x * across + centre_x, focal_y * down + centre_y])
    }
}

pub fn pixels_of_film_length(length: f64, size: [u32; 2]) -> f64 {
    let (long, short) = (f64::from(size[0].max(size[1])), f64::from(size[0].min(size[1])));
    // A photo that is wider than film has been cut from a sensor of 4 by 3.
    length * long.hypot(if long / short > 1.6 { 0.75 * long } else { short }) / FILM_DIAGONAL_MM
}

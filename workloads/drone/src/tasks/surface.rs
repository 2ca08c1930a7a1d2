//! The smooth ground onto which photos are laid. A place's height depends only on what is near it, so tiles meet.

use mesh_protocols::DataError;
use mesh_workload::Host;
use nalgebra::Point3;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use crate::payload::Painting;

/// As shares of the reach: within the first, points count about alike.
const SOFTNESS: f64 = 0.15;
/// The weight of the cameras' idea of the ground, which decides only where there are no points.
const FALLBACK_WEIGHT: f64 = 1e-3;

pub struct Surface<'a> {
    painting: &'a Painting,
    points: RTree<GeomWithData<[f64; 2], f64>>,
}

impl<'a> Surface<'a> {
    pub fn read(painting: &'a Painting, host: &mut dyn Host) -> Result<Self, DataError> {
        let (near, mut points) =
            (painting.pixels.grown((painting.reach / painting.pixel_side) as i32 + 2), Vec::new());
        for patch in &painting.patches {
            let is_near = |point: &Point3<f64>| {
                near.contains((
                    (point.x / painting.pixel_side) as i32,
                    (point.y / painting.pixel_side) as i32,
                ))
            };
            let positions = patch.read(host)?.map(|(position, _)| position).filter(is_near);
            points.extend(positions.map(|point| GeomWithData::new([point.x, point.y], point.z)));
        }
        Ok(Self { painting, points: RTree::bulk_load(points) })
    }

    /// `None` beyond every photo's reach.
    pub fn at(&self, east: f64, north: f64) -> Option<Point3<f64>> {
        let (mut weights, mut heights, reach) = (0.0, 0.0, self.painting.reach);
        for (_, camera) in &self.painting.photos {
            let nearness = 1.0 - (camera.centre().x - east).hypot(camera.centre().y - north) / camera.reach();
            let weight = nearness.max(0.0).powi(4);
            (weights, heights) = (weights + weight, heights + weight * camera.ground);
        }
        (weights, heights) =
            (FALLBACK_WEIGHT, FALLBACK_WEIGHT * Some(heights / weights).filter(|height| height.is_finite())?);
        for point in self.points.locate_within_distance([east, north], reach * reach) {
            let squared =
                ((point.geom()[0] - east).powi(2) + (point.geom()[1] - north).powi(2)) / (reach * reach);
            let weight = ((1.0 - squared) / (squared + SOFTNESS * SOFTNESS)).powi(2);
            (weights, heights) = (weights + weight, heights + weight * point.data);
        }
        Some(Point3::new(east, north, heights / weights))
    }
}

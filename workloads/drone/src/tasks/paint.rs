//! Paints one tile of the orthophoto. Each place takes the photo that sees it best, blended with those nearly as good.

use mesh_dense::shadows;
use mesh_ground::{Raster, maximum};
use mesh_idw::Rect;
use mesh_workload::{Host, TaskError};
use nalgebra::Point3;

use crate::exposure::Curves;
use crate::grid::{Grid, around, sample};
use crate::rectified::{Colours, Rectified};

/// A photo counts where its view is at least this share as good as the best.
const BLEND_SHARE: f32 = 0.8;
/// In cells: a greater step is a wall, and what lies less below the line of sight is seen.
pub const WALL: f32 = 3.0;
/// What a hidden place keeps of its quality, so that it is painted if every photo's is hidden.
const HIDDEN_SHARE: f32 = 1e-3;
const MAX_SAMPLES: f64 = 4.0;

/// How each photo sees some cells.
pub struct Sight {
    qualities: Vec<Raster>,
    best: Raster,
    /// How many photos cover each cell, and from how many of those it is not hidden.
    pub overlap: Raster,
    pub seen_by: Raster,
}

impl Sight {
    pub fn of(grid: &Grid, surface: &Raster, cells: Rect, photos: &[Rectified]) -> Self {
        let [mut best, mut overlap, mut seen_by] = [(); 3].map(|()| Raster::from_fn(cells, |_| 0.0));
        let places = Vec::from_iter(cells.cells().map(|cell| {
            let [x, y] = grid.centre(cell);
            Point3::new(x, y, surface.get(cell).into())
        }));
        let quality = |Rectified { camera, .. }: &Rectified| {
            let mut quality =
                Raster { cells, values: camera.qualities(&places).map(|quality| quality as f32).collect() };
            if quality.values.iter().any(|&quality| quality > 0.0) {
                let (nadir, height) = (grid.cell_at(camera.centre().xy().into()), camera.centre().z as f32);
                let hidden = shadows(surface, cells, nadir, height, WALL * grid.cell as f32);
                // An edge may be a cell off, and its roof would then be painted on the ground.
                let doubtful = maximum(&hidden, 1);
                for (at, quality) in
                    quality.values.iter_mut().enumerate().filter(|(_, quality)| **quality > 0.0)
                {
                    overlap.values[at] += 1.0;
                    seen_by.values[at] += 1.0 - hidden.values[at];
                    *quality *= [1.0, HIDDEN_SHARE.sqrt(), HIDDEN_SHARE]
                        [(hidden.values[at] + doubtful.values[at]) as usize];
                    best.values[at] = best.values[at].max(*quality);
                }
            }
            quality
        };
        Self { qualities: photos.iter().map(quality).collect(), best, overlap, seen_by }
    }

    /// Red, green, blue and alpha.
    pub fn paint(
        &self,
        grid: &Grid,
        surface: &Raster,
        pixels: Rect,
        photos: &[Rectified],
        host: &mut dyn Host,
    ) -> Result<Vec<[u8; 4]>, TaskError> {
        // A pixel that covers several of a photo's takes their mean.
        let samples = (2.0 * grid.pixel / grid.cell - 0.25).ceil().clamp(1.0, MAX_SAMPLES) as i32;
        let (spots, step) = (pixels.scaled(samples), grid.pixel / grid.cell / f64::from(samples));
        let place = |(x, y): (i32, i32)| [x, y].map(|at| (f64::from(at) + 0.5) * step);
        let heights = Raster::from_fn(spots, |spot| {
            sample(surface, place(spot), WALL * grid.cell as f32) / grid.cell as f32
        });
        let mut sums = vec![[0.0_f32; 4]; pixels.area()];
        for (photo, quality) in photos.iter().zip(&self.qualities) {
            let mut weights = quality.clone();
            weights.combine(&self.best, |quality, best| (quality / best - BLEND_SHARE).max(0.0).powi(2));
            let used = Rect::around(
                weights
                    .cells
                    .cells()
                    .zip(&weights.values)
                    .filter_map(|(cell, &weight)| (weight > 0.0).then_some(cell)),
            );
            let (eye, own) = (photo.eye(1), grid.centred_in(used.grown(1), step * grid.cell).within(spots));
            if used.is_empty() || own.is_empty() {
                continue;
            }
            let own_heights = spots.rows_of(own).flat_map(|row| &heights.values[row]).copied();
            let range = own_heights
                .fold([f32::MAX, f32::MIN], |[low, high], height| [low.min(height), high.max(height)]);
            let Colours { pixels: known, values } =
                photo.read(eye.window(used.grown(2), range.map(f64::from)), 1, host)?;
            let curves = Curves::of(photo.camera.gains);
            for spot in own.cells().filter(|_| !known.is_empty()) {
                let [x, y] = place(spot);
                let weight: f32 =
                    around(weights.cells, [x, y]).iter().map(|&(at, share)| weights.values[at] * share).sum();
                if weight > 0.0 {
                    let ratio = eye.ratio(heights.values[spots.index(spot)].into());
                    let sum =
                        &mut sums[pixels.index((spot.0.div_euclid(samples), spot.1.div_euclid(samples)))];
                    for (at, share) in
                        around(known, [eye.pixel(0, x, ratio) + 0.5, eye.pixel(1, y, ratio) + 0.5])
                    {
                        let colour = curves.apply(values[at]);
                        (0..4).for_each(|channel| sum[channel] += weight * share * colour[channel]);
                    }
                }
            }
        }
        Ok(sums.iter().map(|sum| sum.map(|value| (255.0 * value / sum[3] + 0.5) as u8)).collect())
    }
}

//! Which empty cells lie within a survey, between its points, and not beyond its edge or in a lake.
//!
//! A gap is small if a morphological closing shuts it. The closing's square doubles for as long as the points nearby
//! are few for it, so sparse and dense parts of one survey each get their own idea of small. Crowded points take no
//! part in the wider closings, so a shore does not join up with a lake's few returns.

use std::collections::BTreeSet;

use mesh_idw::Rect;

use crate::{Fit, Raster, Samples, maximum, minimum};

/// A square with no more points than this is often empty by chance.
const FEW_POINTS: i32 = 12;
/// A point is crowded if its square has more than this, or is over half full.
const CROWD: i32 = 2 * FEW_POINTS;
const MAX_HALF_WIDTH: i32 = 64;

pub struct Coverage {
    /// 0 at a sample. In a small gap, the half-width of the square that shuts it, and elsewhere nothing.
    pub half_widths: Raster,
    least_half_width: i32,
    counts: Counts,
}

impl Coverage {
    pub const REACH: i32 = 5 * MAX_HALF_WIDTH / 2;

    /// Gaps up to twice `radius` cells wide are always small.
    pub fn new(samples: &Raster, radius: f64) -> Self {
        let mut sparse = samples.map(|value| if value.is_nan() { f32::NAN } else { 0.0 });
        let mut half_width = (radius.round() as i32).clamp(1, MAX_HALF_WIDTH);
        let mut own =
            Self { half_widths: sparse.clone(), least_half_width: half_width, counts: Counts::new(samples) };
        while own.half_widths.values.iter().any(|known| known.is_nan()) {
            let mut shut = closing(&own.taking_part(samples, half_width), half_width);
            if half_width > own.least_half_width {
                shut.mask(&maximum(&sparse, half_width));
            }
            own.half_widths.combine(&shut, |known, shut| {
                if known.is_nan() && shut > 0.0 { half_width as f32 } else { known }
            });
            // The corner of a full survey has more.
            sparse = own.counts.thinned(&sparse, half_width, FEW_POINTS.min((half_width + 1).pow(2) - 1));
            if half_width == MAX_HALF_WIDTH || sparse.is_blank() {
                break;
            }
            half_width = MAX_HALF_WIDTH.min(2 * half_width);
        }
        own
    }

    /// Fits planes across the small gaps, but never beyond the heights around a gap, as they would beside a wall.
    pub fn filled(&self, samples: &Raster) -> Raster {
        let (mut result, mut half_widths) = (samples.clone(), BTreeSet::new());
        half_widths
            .extend(self.half_widths.values.iter().filter(|&&width| width > 0.0).map(|&width| width as i32));
        if half_widths.is_empty() {
            return result;
        }
        let fit = Fit::new(Samples { heights: samples, places: None }, MAX_HALF_WIDTH);
        for half_width in half_widths {
            let around = self.taking_part(samples, half_width);
            let (least, most) = (minimum(&around, 2 * half_width), maximum(&around, 2 * half_width));
            for (index, cell) in samples.cells.cells().enumerate() {
                if self.half_widths.values[index] == half_width as f32 && !least.values[index].is_nan() {
                    result.values[index] = fit.height(cell).max(least.values[index]).min(most.values[index]);
                }
            }
        }
        result
    }

    fn taking_part(&self, samples: &Raster, half_width: i32) -> Raster {
        if half_width > self.least_half_width {
            self.counts.thinned(samples, half_width / 2, CROWD.min((half_width + 1).pow(2) / 2))
        } else {
            samples.clone()
        }
    }
}

/// 1 where every square that holds the cell also holds a sample, and else 0.
fn closing(samples: &Raster, half_width: i32) -> Raster {
    let present = samples.cropped(samples.cells.grown(half_width)).map(|value| f32::from(!value.is_nan()));
    minimum(&maximum(&present, half_width), half_width).cropped(samples.cells)
}

/// A summed-area table of the cells that have a value.
struct Counts {
    cells: Rect,
    /// Of those south and west of each corner.
    sums: Vec<i32>,
}

impl Counts {
    fn new(samples: &Raster) -> Self {
        let width = samples.cells.width();
        let mut sums = vec![0; width + 1];
        for row in samples.values.chunks(width.max(1)) {
            let mut in_row = 0;
            sums.push(0);
            for value in row {
                in_row += i32::from(!value.is_nan());
                sums.push(sums[sums.len() - width - 1] + in_row);
            }
        }
        Self { cells: samples.cells, sums }
    }

    /// The samples that have at most `most` in the square around them.
    fn thinned(&self, samples: &Raster, half_width: i32, most: i32) -> Raster {
        let (width, height, reach) = (self.cells.width(), self.cells.height(), half_width as usize);
        let (mut thinned, corners) =
            (samples.clone(), |row: usize| &self.sums[row * (width + 1)..][..=width]);
        for (y, row) in thinned.values.chunks_mut(width.max(1)).enumerate() {
            let (south, north) = (corners(y.saturating_sub(reach)), corners(height.min(y + reach + 1)));
            for (x, value) in row.iter_mut().enumerate() {
                let (west, east) = (x.saturating_sub(reach), width.min(x + reach + 1));
                let count = north[east] - north[west] - south[east] + south[west];
                *value = if count > most { f32::NAN } else { *value };
            }
        }
        thinned
    }
}

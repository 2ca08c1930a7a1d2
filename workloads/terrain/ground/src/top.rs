//! The top surface: each cell's highest return, without pits and small gaps, and with water made flat.

use mesh_idw::Rect;

use crate::{Coverage, Raster};

/// Of the gaps that are always filled, in metres. It shuts the shadows of walls and crowns.
const GAP_RADIUS: f64 = 2.0;
/// A pit lies this many metres, or a cell's side if that is more, below all its neighbours but one. A ditch has two.
const PIT_DEPTH: f64 = 1.0;
const PIT_NEIGHBOURS: usize = 5;
/// Returns from one body of water differ by less than this, in metres.
const RIPPLE: f64 = 0.4;
/// The strides, in cells, of the means that flatten water.
const STRIDES: [i32; 4] = [1, 2, 4, 8];
/// Just over a half, as regular grids have cells that are exactly midway.
const WET_SHARE: f32 = 0.501;

#[derive(Clone, Copy, Debug)]
pub struct Top {
    /// A cell's side in metres, and a metre in the unit of the heights.
    pub cell: f64,
    pub metre: f64,
}

impl Top {
    pub const REACH: i32 = Coverage::REACH + 16;

    pub fn coverage(&self, samples: &Raster) -> Coverage {
        Coverage::new(samples, GAP_RADIUS / self.cell)
    }

    /// Takes the coverage of `highest`, and what [`Self::water`] gave.
    pub fn surface(&self, highest: &Raster, coverage: &Coverage, water: &Raster) -> Raster {
        let mut surface = coverage.filled(&self.without_pits(highest));
        let ripple = (RIPPLE * self.metre) as f32;
        for ((height, &level), own) in surface.values.iter_mut().zip(&water.values).zip(&highest.values) {
            // Boats, bridges and branches stay above it.
            if !level.is_nan() && !height.is_nan() && (own.is_nan() || *own < level + ripple) {
                *height = level;
            }
        }
        surface
    }

    /// The level of each cell that has returns from water, or lies in a small gap that is mostly among such or that
    /// only they shut. `returns` has their mean heights, and `solid` a value wherever there is any return.
    pub fn water(&self, returns: &Raster, solid: &Raster) -> Raster {
        if returns.is_blank() {
            return returns.clone();
        }
        let mut wetness = solid.clone();
        wetness.combine(returns, |solid, water| match (solid.is_nan(), water.is_nan()) {
            (true, true) => f32::NAN,
            (_, is_dry) => f32::from(!is_dry),
        });
        let dry = wetness.map(|wetness| if wetness == 0.0 { 0.0 } else { f32::NAN });
        let (on_land, mut wet) = (self.coverage(&dry).half_widths, self.coverage(&wetness));
        let mut shares = wet.filled(&wetness);
        shares.combine(&on_land, |share, on_land| if on_land.is_nan() { 1.0 } else { share });
        wet.half_widths
            .combine(&shares, |half_width, share| if share > WET_SHARE { half_width } else { f32::NAN });
        STRIDES.into_iter().fold(wet.filled(returns), |levels, stride| self.calmed(&levels, stride))
    }

    /// A weir or a lock keeps its step.
    fn calmed(&self, levels: &Raster, stride: i32) -> Raster {
        let ripple = (RIPPLE * self.metre) as f32;
        Raster::from_fn(levels.cells, |(x, y)| {
            let own = levels.get((x, y));
            if own.is_nan() {
                return own;
            }
            let around = Rect::of_cell((0, 0)).grown(1).cells();
            let rises = around.map(|(east, north)| levels.get((x + east * stride, y + north * stride)) - own);
            let (sum, count) = rises
                .filter(|rise| rise.abs() < ripple)
                .fold((0.0, 0.0), |(sum, count), rise| (sum + rise, count + 1.0));
            own + sum / count
        })
    }

    /// A pit is where the only pulses went through a crown. It takes its neighbours' median.
    fn without_pits(&self, highest: &Raster) -> Raster {
        let depth = (PIT_DEPTH.max(self.cell) * self.metre) as f32;
        let mut higher = Vec::with_capacity(8);
        Raster::from_fn(highest.cells, |cell| {
            let (own, mut level) = (highest.get(cell), 0);
            if own.is_nan() {
                return own;
            }
            higher.clear();
            for other in Rect::of_cell(cell).grown(1).cells().filter(|&other| other != cell) {
                match highest.get(other) {
                    other if other > own + depth => higher.push(other),
                    other => level += usize::from(!other.is_nan()),
                }
                if level > 1 {
                    return own;
                }
            }
            higher.sort_by(f32::total_cmp);
            if higher.len() >= PIT_NEIGHBOURS { higher[(higher.len() - 1) / 2] } else { own }
        })
    }
}

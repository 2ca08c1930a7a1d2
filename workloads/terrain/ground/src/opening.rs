//! Finds the ground among each cell's lowest points, by a progressive morphological filter.

use mesh_idw::Rect;

use crate::{Fit, Raster, Samples, maximum, minimum};

/// However wide the window, so that the cost does not grow with it.
const MAX_STEPS: i32 = 16;
/// A point is ground if it lies this close above the surface of those kept, in metres.
const TOLERANCE: f64 = 0.15;
/// The tolerance grows by the surface's rise over this many metres.
const TOLERANCE_RUN: f64 = 1.0;
/// In cells, across which a kept point vouches for another.
const REVIEW_GAP: i32 = 4;
const REVIEWS: i32 = 2;
/// A point is noise if it lies this many metres below all but a few around it, and those are at least so many.
const PIT_DEPTH: f64 = 2.0;
const PIT_COMPANIONS: usize = 2;
const PIT_WITNESSES: usize = 24;
/// Dropping one pit may bare a shallower one.
const PIT_ROUNDS: i32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Opening {
    /// In cells. Objects up to twice as wide are removed.
    pub half_window: i32,
    /// A cell's side and a metre, in the unit of the heights.
    pub cell: f64,
    pub metre: f64,
    /// A cell is an object if one step lowers it by more than this share of the step's half-width.
    pub slope: f64,
}

impl Opening {
    pub fn reach(&self) -> i32 {
        PIT_ROUNDS * self.pit_reach()
            + 2 * self.half_window
            + REVIEWS * Fit::reach(REVIEW_GAP)
            + Fit::reach(self.gap())
    }

    fn pit_reach(&self) -> i32 {
        (self.half_window / 2).max(3)
    }

    fn gap(&self) -> i32 {
        2 * self.half_window
    }

    /// The height of the ground at the centres of `cells`, which `lowest` covers.
    pub fn ground(&self, lowest: &Raster, places: &Raster, cells: Rect) -> Raster {
        let lowest = &(0..PIT_ROUNDS).fold(lowest.clone(), |lowest, _| self.without_pits(lowest));
        let (all, mut kept) =
            (Samples { heights: lowest, places: Some(places) }, self.without_objects(lowest));
        // Opening shaves ridges and the upper edges of slopes, and spares low plants.
        for _ in 0..REVIEWS {
            let fit = Fit::new(Samples { heights: &kept, ..all }, REVIEW_GAP);
            let is_ground = |(rise, slope): (f64, f64)| {
                rise < (TOLERANCE + TOLERANCE_RUN * slope / self.cell) * self.metre
            };
            kept = Raster::from_fn(lowest.cells, |cell| {
                if fit.compare(all, cell).is_some_and(is_ground) { lowest.get(cell) } else { f32::NAN }
            });
        }
        let fit = Fit::new(Samples { heights: &kept, ..all }, self.gap());
        Raster::from_fn(cells, |cell| fit.height(cell))
    }

    /// Opening would lower a whole window to one stray return from below the ground.
    fn without_pits(&self, lowest: Raster) -> Raster {
        let (floor, depth) = (minimum(&lowest, self.pit_reach()), (PIT_DEPTH * self.metre) as f32);
        Raster::from_fn(lowest.cells, |cell| {
            let height = lowest.get(cell);
            let others = || {
                let around = Rect::around([cell].into_iter()).grown(self.pit_reach()).cells();
                around
                    .filter(|&other| other != cell)
                    .map(|other| lowest.get(other))
                    .filter(|other| !other.is_nan())
            };
            // The more cells pass the first test, the sooner each fails the second, so the window does not matter.
            let is_pit = height <= floor.get(cell) + depth
                && others().filter(|&other| other <= height + depth).nth(PIT_COMPANIONS).is_none()
                && others().count() >= PIT_WITNESSES;
            if is_pit { f32::NAN } else { height }
        })
    }

    fn without_objects(&self, lowest: &Raster) -> Raster {
        let steps = self.half_window.min(MAX_STEPS);
        let (mut kept, mut previous) = (lowest.clone(), lowest.clone());
        for step in 1..=steps {
            let reach = step * self.half_window / steps;
            // A window centred beyond the points could hold a roof's edge alone.
            let mut eroded = minimum(lowest, reach);
            eroded.mask(lowest);
            let (opened, limit) =
                (maximum(&eroded, reach), (self.slope * f64::from(reach) * self.cell) as f32);
            previous.combine(&opened, |before, after| if before - after > limit { f32::NAN } else { before });
            kept.mask(&previous);
            previous = opened;
        }
        kept
    }
}

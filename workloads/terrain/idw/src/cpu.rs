//! The CPU's kernel, which adds up a patch of cells at a time, in registers.

use std::hint::black_box;

use mesh_isa::Isa;

#[cfg(target_arch = "x86_64")]
use crate::avx2;
use crate::bins::Bins;
use crate::{CELL_UNITS, Point, Rect, Sum, Weighting};

const LANES: usize = 8;
/// The patch that the compiler vectorises.
const ROW: Rect = Rect::sized(LANES as i32, 1);

/// A value for each cell of a patch.
type Lanes = [f64; LANES];

/// Fills `sums`, an array over `cells`. An instruction set that the processor lacks gives way to the portable path.
pub(crate) fn sum(isa: Isa, weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum]) {
    match isa {
        // SAFETY: the processor has AVX2 in either case. Wider vectors divide no faster.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Avx2 if isa.is_available() => unsafe { sum_avx2(weighting, bins, cells, sums) },
        _ => sum_at_any_power(weighting, bins, cells, sums),
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn sum_avx2(weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum]) {
    match weighting.whole_power() {
        Some(2) => avx2::sum(weighting, bins, cells, sums),
        _ => sum_at_any_power(weighting, bins, cells, sums),
    }
}

#[inline(always)]
fn sum_at_any_power(weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum]) {
    for patch in patches(cells) {
        let gathered = match weighting.whole_power() {
            Some(2) => gather_pairs(weighting, bins, patch),
            Some(power) => gather(weighting, bins, patch, WholePower(power)),
            None => gather(weighting, bins, patch, AnyPower(weighting.power)),
        };
        store(gathered, patch, cells, sums);
    }
}

fn patches(cells: Rect) -> impl Iterator<Item = Rect> {
    (cells.south..cells.north).flat_map(move |south| {
        (cells.west..cells.east).step_by(LANES).map(move |west| ROW.moved((west, south)))
    })
}

#[inline(always)]
fn store([weights, heights]: [Lanes; 2], patch: Rect, cells: Rect, sums: &mut [Sum]) {
    let wanted = &mut sums[cells.index((patch.west, patch.south))..][..patch.within(cells).width()];
    for (lane, sum) in wanted.iter_mut().enumerate() {
        *sum = Sum { weights: weights[lane], heights: heights[lane] };
    }
}

#[inline(always)]
pub(crate) fn centre(cell: i32) -> f64 {
    (f64::from(cell) + 0.5) * f64::from(CELL_UNITS)
}

/// The weights and the weighted heights of a [`ROW`], by the inverse square. Division is the slowest step, so a pair
/// of points shares one: 1/a + 1/b is (b + a) / ab.
#[inline(always)]
fn gather_pairs(weighting: &Weighting, bins: &Bins, patch: Rect) -> [Lanes; 2] {
    let (xs, y) = (lanes(|lane| centre(patch.west + lane as i32)), centre(patch.south));
    let (mut weights, mut heights, radius_squared) = ([0.0; LANES], [0.0; LANES], weighting.radius_squared);
    for pairs in bins.near(patch, weighting) {
        for [first, second] in &bins.pairs()[pairs] {
            let squared = [squared_distances(xs, y, first), squared_distances(xs, y, second)];
            for lane in 0..LANES {
                let (first_squared, second_squared) = (squared[0][lane], squared[1][lane]);
                let shared = 1.0 / (first_squared * second_squared);
                let one = if first_squared < radius_squared { second_squared } else { 0.0 };
                let other = if second_squared < radius_squared { first_squared } else { 0.0 };
                weights[lane] += (one + other) * shared;
                heights[lane] += (one * f64::from(first.z) + other * f64::from(second.z)) * shared;
            }
        }
    }
    // Keeps the compiler from interleaving the two in the loop above.
    [black_box(weights), black_box(heights)]
}

/// The same for any other power, a point at a time.
#[inline(always)]
fn gather(weighting: &Weighting, bins: &Bins, patch: Rect, falloff: impl Falloff) -> [Lanes; 2] {
    let (xs, y) = (lanes(|lane| centre(patch.west + lane as i32)), centre(patch.south));
    let (mut weights, mut heights, radius_squared) = ([0.0; LANES], [0.0; LANES], weighting.radius_squared);
    for pairs in bins.near(patch, weighting) {
        for point in bins.pairs()[pairs].as_flattened() {
            let squared = squared_distances(xs, y, point);
            let weight = falloff.weigh(squared);
            let weight = lanes(|lane| if squared[lane] < radius_squared { weight[lane] } else { 0.0 });
            weights = lanes(|lane| weights[lane] + weight[lane]);
            heights = lanes(|lane| heights[lane] + weight[lane] * f64::from(point.z));
        }
    }
    [black_box(weights), black_box(heights)]
}

#[inline(always)]
fn squared_distances(xs: Lanes, y: f64, point: &Point) -> Lanes {
    let (across, up) = (lanes(|lane| xs[lane] - f64::from(point.x)), y - f64::from(point.y));
    lanes(|lane| across[lane] * across[lane] + up * up)
}

#[inline(always)]
fn lanes(value: impl Fn(usize) -> f64) -> Lanes {
    [value(0), value(1), value(2), value(3), value(4), value(5), value(6), value(7)]
}

/// A trait, since a closure would not surely be compiled for its caller's instruction set.
trait Falloff: Copy {
    fn weigh(self, squared: Lanes) -> Lanes;
}

#[derive(Clone, Copy)]
struct WholePower(u32);

impl Falloff for WholePower {
    #[inline(always)]
    fn weigh(self, squared: Lanes) -> Lanes {
        let mut raised = if self.0 % 2 == 1 { lanes(|lane| squared[lane].sqrt()) } else { [1.0; LANES] };
        for _ in 0..self.0 / 2 {
            raised = lanes(|lane| raised[lane] * squared[lane]);
        }
        lanes(|lane| 1.0 / raised[lane])
    }
}

#[derive(Clone, Copy)]
struct AnyPower(f64);

impl Falloff for AnyPower {
    #[inline(always)]
    fn weigh(self, squared: Lanes) -> Lanes {
        lanes(|lane| libm::pow(squared[lane], -0.5 * self.0))
    }
}

//! The CPU's kernel: one source, which the compiler vectorises for each instruction set.

use mesh_isa::Isa;

use crate::bins::Bins;
use crate::{CELL_UNITS, Rect, Sum, Weighting};

/// The cells of a row that are summed together, in registers.
const LANES: usize = 8;

type Lanes = [f64; LANES];

/// Fills `sums`, an array over `cells`. An instruction set that the processor lacks gives way to the portable path.
pub(crate) fn sum(isa: Isa, weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum]) {
    match isa {
        // SAFETY: the processor has these features.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 if isa.is_available() => unsafe { sum_avx512(weighting, bins, cells, sums) },
        // SAFETY: the processor has this feature.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 if isa.is_available() => unsafe { sum_avx2(weighting, bins, cells, sums) },
        _ => sum_at_any_power(weighting, bins, cells, sums),
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512dq,avx512vl")]
fn sum_avx512(weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum]) {
    sum_at_any_power(weighting, bins, cells, sums);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn sum_avx2(weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum]) {
    sum_at_any_power(weighting, bins, cells, sums);
}

#[inline(always)]
fn sum_at_any_power(weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum]) {
    match weighting.whole_power() {
        Some(2) => gather(weighting, bins, cells, sums, InverseSquare),
        Some(power) => gather(weighting, bins, cells, sums, WholePower(power)),
        None => gather(weighting, bins, cells, sums, AnyPower(weighting.power)),
    }
}

#[inline(always)]
fn gather(weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum], falloff: impl Falloff) {
    let centre = |cell: i32| (f64::from(cell) + 0.5) * f64::from(CELL_UNITS);
    let (margin, radius_squared) = (weighting.margin(), weighting.radius_squared);
    for (y, row) in (cells.south..).zip(sums.chunks_mut(cells.width())) {
        for (x, block) in (cells.west..).step_by(LANES).zip(row.chunks_mut(LANES)) {
            let (centres, centre_y) = (lanes(|lane| centre(x + lane as i32)), centre(y));
            let (mut weights, mut heights) = ([0.0; LANES], [0.0; LANES]);
            for source in (y - margin).max(bins.cells.south)..(y + margin + 1).min(bins.cells.north) {
                let half_width = weighting.half_widths[source.abs_diff(y) as usize];
                for sample in bins.stretch(source, x - half_width, x + LANES as i32 + half_width) {
                    let (across, up) = (lanes(|lane| centres[lane] - sample.x), centre_y - sample.y);
                    let squared = lanes(|lane| across[lane] * across[lane] + up * up);
                    let weight = falloff.weigh(squared);
                    let counts = |lane: usize| (squared[lane] < radius_squared) & (squared[lane] > 0.0);
                    let weight = lanes(|lane| if counts(lane) { weight[lane] } else { 0.0 });
                    weights = lanes(|lane| weights[lane] + weight[lane]);
                    heights = lanes(|lane| heights[lane] + weight[lane] * sample.z);
                }
            }
            // Keeps the compiler from interleaving the two in the loop above.
            let (weights, heights) = (std::hint::black_box(weights), std::hint::black_box(heights));
            for (lane, sum) in block.iter_mut().enumerate() {
                *sum = Sum { weights: weights[lane], heights: heights[lane] };
            }
        }
    }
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
struct InverseSquare;

impl Falloff for InverseSquare {
    #[inline(always)]
    fn weigh(self, squared: Lanes) -> Lanes {
        lanes(|lane| 1.0 / squared[lane])
    }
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

//! The inverse square with AVX2. Two pairs of points at a time stay in registers, and are added to all cells that they reach.
//!
//! A cell still gets its pairs in their order and with the portable path's roundings, so the bytes are the same.

use std::arch::x86_64::*;

use crate::bins::{Bins, FILLER};
use crate::cpu::centre;
use crate::{CELL_UNITS, Point, Rect, Sum, Weighting};

/// The columns of a strip.
const LANES: usize = 4;

/// Two pairs from one row of cells.
type Group = [Point; 4];
/// The weights and the weighted heights of one row of a strip.
type Sums = [__m256d; 2];

/// Fills `sums`, an array over `cells`.
#[target_feature(enable = "avx2")]
pub(crate) fn sum(weighting: &Weighting, bins: &Bins, cells: Rect, sums: &mut [Sum]) {
    let mut strips = Strips::new(cells);
    for (row, points) in bins.rows() {
        let (groups, rest) = points.as_chunks();
        for group in groups {
            strips.add(weighting, row, group);
        }
        if let &[first, second] = rest {
            strips.add(weighting, row, &[first, second, FILLER, FILLER]);
        }
    }
    strips.store(sums);
}

struct Strips {
    cells: Rect,
    /// Strip after strip, each from south to north.
    sums: Vec<Sums>,
    stride: usize,
    /// For each row that a group reaches, the squares of how far north of its points that is.
    ups: Vec<__m256d>,
}

impl Strips {
    #[target_feature(enable = "avx2")]
    fn new(cells: Rect) -> Self {
        // Strips that lay a power of two apart would compete for the same lines of the cache.
        let (stride, zero) = (cells.height() + 21, _mm256_setzero_pd());
        let sums = vec![[zero; 2]; cells.width().div_ceil(LANES) * stride];
        Self { cells, sums, stride, ups: vec![zero; cells.height()] }
    }

    #[target_feature(enable = "avx2")]
    #[inline]
    fn add(&mut self, weighting: &Weighting, row: i32, group: &Group) {
        let (cells, margin) = (self.cells, weighting.margin());
        let row_index = |row: i32| (row.min(cells.north) - cells.south).max(0) as usize;
        let rows_within = |reach: i32| row_index(row - reach)..row_index(row + reach + 1);
        let (rows, ys) = (rows_within(margin), bytemuck::cast(group.map(|point| f64::from(point.y))));
        let mut y = _mm256_set1_pd(centre(cells.south + rows.start as i32));
        for up in &mut self.ups[rows] {
            *up = squared_difference(y, ys);
            y = _mm256_add_pd(y, _mm256_set1_pd(CELL_UNITS.into()));
        }

        let (xs, zs) =
            (group.map(|point| f64::from(point.x)), group.map(|point| _mm256_set1_pd(point.z.into())));
        let radius_squared = _mm256_set1_pd(weighting.radius_squared);
        let last = group.iter().rfind(|point| point.x != FILLER.x).unwrap_or(&FILLER);
        let (first, last) = (group[0].cell().0, last.cell().0);
        let strip_of = |column: i32| (column.min(cells.east - 1) - cells.west).max(0) as usize / LANES;
        for strip in strip_of(first - margin)..strip_of(last + margin) + 1 {
            let west = cells.west + (strip * LANES) as i32;
            let columns_apart = (first - (west + LANES as i32 - 1)).max(west - last).max(0);
            let Some(&reach) = weighting.half_widths.get(columns_apart as usize) else { continue };
            let steps = bytemuck::cast([0, 1, 2, 3].map(|lane| f64::from(lane * CELL_UNITS)));
            let centres = _mm256_add_pd(_mm256_set1_pd(centre(west)), steps);
            let mut acrosses = [centres; 4];
            for (across, x) in acrosses.iter_mut().zip(xs) {
                *across = squared_difference(centres, _mm256_set1_pd(x));
            }
            let ups: &[[f64; 4]] = bytemuck::cast_slice(&self.ups[rows_within(reach)]);
            for (sums, ups) in self.sums[strip * self.stride..][rows_within(reach)].iter_mut().zip(ups) {
                let squared = |point: usize| _mm256_add_pd(acrosses[point], _mm256_set1_pd(ups[point]));
                let halfway = add_pair(*sums, [squared(0), squared(1)], [zs[0], zs[1]], radius_squared);
                *sums = add_pair(halfway, [squared(2), squared(3)], [zs[2], zs[3]], radius_squared);
            }
        }
    }

    fn store(&self, sums: &mut [Sum]) {
        for (row, sums) in sums.chunks_mut(self.cells.width()).enumerate() {
            for (strip, sums) in sums.chunks_mut(LANES).enumerate() {
                let [weights, heights]: [[f64; LANES]; 2] =
                    bytemuck::cast(self.sums[strip * self.stride + row]);
                for (sum, (weights, heights)) in sums.iter_mut().zip(weights.into_iter().zip(heights)) {
                    *sum = Sum { weights, heights };
                }
            }
        }
    }
}

#[target_feature(enable = "avx2")]
#[inline]
fn add_pair(
    [weights, heights]: Sums,
    squared: [__m256d; 2],
    zs: [__m256d; 2],
    radius_squared: __m256d,
) -> Sums {
    let shared = _mm256_div_pd(_mm256_set1_pd(1.0), _mm256_mul_pd(squared[0], squared[1]));
    let one = _mm256_and_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(squared[0], radius_squared), squared[1]);
    let other = _mm256_and_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(squared[1], radius_squared), squared[0]);
    let weighted = _mm256_add_pd(_mm256_mul_pd(one, zs[0]), _mm256_mul_pd(other, zs[1]));
    [
        _mm256_add_pd(weights, _mm256_mul_pd(_mm256_add_pd(one, other), shared)),
        _mm256_add_pd(heights, _mm256_mul_pd(weighted, shared)),
    ]
}

#[target_feature(enable = "avx2")]
#[inline]
fn squared_difference(one: __m256d, other: __m256d) -> __m256d {
    let difference = _mm256_sub_pd(one, other);
    _mm256_mul_pd(difference, difference)
}

//! The inverse square with AVX2, for a patch of 4 by 2 cells. The compiler does not find these vectors by itself.

use std::arch::x86_64::*;

use crate::Rect;
use crate::bins::Sample;
use crate::cpu::{Lanes, centre};

pub(crate) const PATCH: Rect = Rect::sized(4, 2);

/// The steps and roundings are those of the portable path.
#[target_feature(enable = "avx2")]
#[inline]
pub(crate) fn gather<'a>(
    patch: Rect,
    radius_squared: f64,
    stretches: impl Iterator<Item = &'a [[Sample; 2]]>,
) -> [Lanes; 2] {
    let xs: __m256d = bytemuck::cast([0, 1, 2, 3].map(|column| centre(patch.west + column)));
    let ys = [_mm256_set1_pd(centre(patch.south)), _mm256_set1_pd(centre(patch.south + 1))];
    let square = |centres, place| {
        let apart = _mm256_sub_pd(centres, _mm256_set1_pd(place));
        _mm256_mul_pd(apart, apart)
    };
    let in_reach = |squared, weight| {
        _mm256_and_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(squared, _mm256_set1_pd(radius_squared)), weight)
    };
    let [mut weights, mut heights] = [[_mm256_setzero_pd(); 2]; 2];
    for stretch in stretches {
        for [first, second] in stretch {
            for row in 0..2 {
                let first_squared = _mm256_add_pd(square(xs, first.x), square(ys[row], first.y));
                let second_squared = _mm256_add_pd(square(xs, second.x), square(ys[row], second.y));
                let shared = _mm256_div_pd(_mm256_set1_pd(1.0), _mm256_mul_pd(first_squared, second_squared));
                let one = in_reach(first_squared, second_squared);
                let other = in_reach(second_squared, first_squared);
                let weighted = _mm256_add_pd(
                    _mm256_mul_pd(one, _mm256_set1_pd(first.z)),
                    _mm256_mul_pd(other, _mm256_set1_pd(second.z)),
                );
                weights[row] = _mm256_add_pd(weights[row], _mm256_mul_pd(_mm256_add_pd(one, other), shared));
                heights[row] = _mm256_add_pd(heights[row], _mm256_mul_pd(weighted, shared));
            }
        }
    }
    bytemuck::cast([weights, heights])
}

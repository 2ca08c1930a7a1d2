//! The inverse square with AVX2, for patches of 4 by 2 cells. The compiler does not find these vectors by itself.

use std::arch::x86_64::*;

use crate::bins::{Bins, Sample};
use crate::cpu::{Lanes, centre};
use crate::{Rect, Weighting};

pub(crate) const PATCH: Rect = Rect::sized(4, 2);

/// What the patches that lie side by side have in common.
#[derive(Default)]
pub(crate) struct Band {
    first_pair: usize,
    /// For each pair near the band and each of its samples, the squared distances to the band's two rows.
    ups: Vec<[[f64; 2]; 2]>,
}

impl Band {
    #[target_feature(enable = "avx2")]
    pub fn move_to(&mut self, patch: Rect, weighting: &Weighting, bins: &Bins) {
        let (pairs, rows) = (bins.pairs_of_rows_near(patch, weighting), [patch.south, patch.south + 1]);
        let ys: __m256d = bytemuck::cast([rows.map(centre); 2]);
        let ups = |[first, second]: &[Sample; 2]| {
            let apart = _mm256_sub_pd(ys, _mm256_setr_pd(first.y, first.y, second.y, second.y));
            bytemuck::cast::<_, [[f64; 2]; 2]>(_mm256_mul_pd(apart, apart))
        };
        self.first_pair = pairs.start;
        self.ups.clear();
        self.ups.extend(bins.pairs()[pairs].iter().map(ups));
    }

    /// The steps and roundings are those of the portable path.
    #[target_feature(enable = "avx2")]
    #[inline]
    pub fn gather(&self, patch: Rect, weighting: &Weighting, bins: &Bins) -> [Lanes; 2] {
        let xs: __m256d = bytemuck::cast([0, 1, 2, 3].map(|column| centre(patch.west + column)));
        let squared_distances = |sample: &Sample, up| {
            let across = _mm256_sub_pd(xs, _mm256_set1_pd(sample.x));
            _mm256_add_pd(_mm256_mul_pd(across, across), _mm256_set1_pd(up))
        };
        let radius_squared = _mm256_set1_pd(weighting.radius_squared);
        let in_reach =
            |squared, weight| _mm256_and_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(squared, radius_squared), weight);
        let [mut weights, mut heights] = [[_mm256_setzero_pd(); 2]; 2];
        for pairs in bins.near(patch, weighting) {
            let ups = &self.ups[pairs.start - self.first_pair..];
            for ([first, second], [first_ups, second_ups]) in bins.pairs()[pairs].iter().zip(ups) {
                for row in 0..2 {
                    let first_squared = squared_distances(first, first_ups[row]);
                    let second_squared = squared_distances(second, second_ups[row]);
                    let product = _mm256_mul_pd(first_squared, second_squared);
                    let shared = _mm256_div_pd(_mm256_set1_pd(1.0), product);
                    let one = in_reach(first_squared, second_squared);
                    let other = in_reach(second_squared, first_squared);
                    let weight = _mm256_add_pd(one, other);
                    let weighted = _mm256_add_pd(
                        _mm256_mul_pd(one, _mm256_set1_pd(first.z)),
                        _mm256_mul_pd(other, _mm256_set1_pd(second.z)),
                    );
                    weights[row] = _mm256_add_pd(weights[row], _mm256_mul_pd(weight, shared));
                    heights[row] = _mm256_add_pd(heights[row], _mm256_mul_pd(weighted, shared));
                }
            }
        }
        bytemuck::cast([weights, heights])
    }
}

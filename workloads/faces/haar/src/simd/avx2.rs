//! Sixteen lanes.

use std::arch::x86_64::*;

use super::{Constant, Simd};
use crate::Isa;

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        Isa::Avx2.is_available().then_some(Self(()))
    }
}

/// The byte indexes of a block's last lane.
const LAST_LANE: i16 = 0x0f0e;

impl Simd for Avx2 {
    const LANES: usize = 16;
    type Vector = __m256i;

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        #[inline(never)]
        fn with_features<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { with_features(work) }
    }

    one_intrinsic! {
        add => _mm256_add_epi16,
        sub => _mm256_sub_epi16,
        and => _mm256_and_si256,
        max => _mm256_max_epi16,
        mul_low => _mm256_mullo_epi16,
        mul_high => _mm256_mulhi_epi16,
        zip_low => _mm256_unpacklo_epi16,
        zip_high => _mm256_unpackhi_epi16,
        shuffle_bytes => _mm256_shuffle_epi8,
    }

    #[inline(always)]
    fn broadcast(self, value: Constant) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_set1_epi32(value.0) }
    }

    #[inline(always)]
    fn high_bytes(self, a: __m256i) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_srli_epi16::<8>(a) }
    }

    #[inline(always)]
    fn keep_if_greater(self, a: __m256i, b: __m256i, value: __m256i) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_and_si256(_mm256_cmpgt_epi16(a, b), value) }
    }

    #[inline(always)]
    fn greater_bits(self, a: __m256i, b: __m256i) -> u32 {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let greater = _mm256_cmpgt_epi16(a, b);
            let (low, high) = (_mm256_castsi256_si128(greater), _mm256_extracti128_si256::<1>(greater));
            _mm_movemask_epi8(_mm_packs_epi16(low, high)) as u32
        }
    }

    #[inline(always)]
    fn prefix_sums(self, a: __m256i) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let a = self.add(a, _mm256_bslli_epi128::<2>(a));
            let a = self.add(a, _mm256_bslli_epi128::<4>(a));
            let a = self.add(a, _mm256_bslli_epi128::<8>(a));
            let totals = self.shuffle_bytes(a, self.splat(LAST_LANE));
            self.add(a, _mm256_permute2x128_si256::<0x08>(totals, totals))
        }
    }

    #[inline(always)]
    fn broadcast_last(self, a: __m256i) -> __m256i {
        // SAFETY: `self` proves AVX2.
        self.shuffle_bytes(unsafe { _mm256_permute2x128_si256::<0x11>(a, a) }, self.splat(LAST_LANE))
    }

    #[inline(always)]
    unsafe fn load_blocks(self, base: *const u8, offsets: &[u32]) -> __m256i {
        // SAFETY: `self` proves AVX2, and the caller vouches for the addresses.
        unsafe {
            _mm256_loadu2_m128i(base.add(offsets[1] as usize).cast(), base.add(offsets[0] as usize).cast())
        }
    }

    #[inline(always)]
    fn accumulate(self, groups: &mut [[i32; 8]]) {
        // SAFETY: `self` proves AVX2, and a group is as long as a vector.
        unsafe {
            let mut state = _mm256_setzero_si256();
            for group in groups {
                let a = _mm256_loadu_si256(group.as_ptr().cast());
                let a = _mm256_add_epi32(a, _mm256_bslli_epi128::<4>(a));
                let a = _mm256_add_epi32(a, _mm256_bslli_epi128::<8>(a));
                let totals = _mm256_shuffle_epi32::<0xff>(a);
                let a = _mm256_add_epi32(a, _mm256_permute2x128_si256::<0x08>(totals, totals));
                _mm256_storeu_si256(group.as_mut_ptr().cast(), _mm256_add_epi32(a, state));
                let swapped = _mm256_permute2x128_si256::<0x01>(totals, totals);
                state = _mm256_add_epi32(state, _mm256_add_epi32(totals, swapped));
            }
        }
    }
}

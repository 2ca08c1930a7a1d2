//! Thirty-two lanes.

use std::arch::x86_64::*;

use super::avx2::Avx2;
use super::{Constant, Simd};
use crate::Isa;

#[derive(Clone, Copy)]
pub(crate) struct Avx512(Avx2);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        Avx2::detect().filter(|_| Isa::Avx512.is_available()).map(Self)
    }
}

/// The byte indexes of a block's last lane.
const LAST_LANE: i16 = 0x0f0e;

impl Simd for Avx512 {
    const LANES: usize = 32;
    type Vector = __m512i;

    #[inline(always)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512dq,avx2,bmi1,bmi2,popcnt")]
        #[inline(never)]
        fn with_features<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the processor has these features.
        unsafe { with_features(work) }
    }

    one_intrinsic! {
        add => _mm512_add_epi16,
        sub => _mm512_sub_epi16,
        and => _mm512_and_si512,
        max => _mm512_max_epi16,
        mul_low => _mm512_mullo_epi16,
        mul_high => _mm512_mulhi_epi16,
        zip_low => _mm512_unpacklo_epi16,
        zip_high => _mm512_unpackhi_epi16,
        shuffle_bytes => _mm512_shuffle_epi8,
    }

    #[inline(always)]
    fn broadcast(self, value: Constant) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_set1_epi32(value.0) }
    }

    #[inline(always)]
    fn high_bytes(self, a: __m512i) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_srli_epi16::<8>(a) }
    }

    #[inline(always)]
    fn keep_if_greater(self, a: __m512i, b: __m512i, value: __m512i) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_maskz_mov_epi16(_mm512_cmpgt_epi16_mask(a, b), value) }
    }

    #[inline(always)]
    fn greater_bits(self, a: __m512i, b: __m512i) -> u32 {
        // SAFETY: `self` proves AVX-512.
        unsafe { _mm512_cmpgt_epi16_mask(a, b) }
    }

    #[inline(always)]
    fn prefix_sums(self, a: __m512i) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        unsafe {
            let a = self.add(a, _mm512_bslli_epi128::<2>(a));
            let a = self.add(a, _mm512_bslli_epi128::<4>(a));
            let a = self.add(a, _mm512_bslli_epi128::<8>(a));
            let totals = self.shuffle_bytes(a, self.splat(LAST_LANE));
            // Over zeros, a right shift by 6 or 4 quadwords moves the blocks up by one or two.
            let zero = _mm512_setzero_si512();
            let previous = _mm512_alignr_epi64::<6>(totals, zero);
            let pairs = self.add(totals, previous);
            self.add(self.add(a, previous), _mm512_alignr_epi64::<4>(pairs, zero))
        }
    }

    #[inline(always)]
    fn broadcast_last(self, a: __m512i) -> __m512i {
        // SAFETY: `self` proves AVX-512.
        self.shuffle_bytes(unsafe { _mm512_shuffle_i64x2::<0xff>(a, a) }, self.splat(LAST_LANE))
    }

    #[inline(always)]
    unsafe fn load_blocks(self, base: *const u8, offsets: &[u32]) -> __m512i {
        // SAFETY: `self` proves AVX-512, and the caller vouches for the addresses.
        unsafe {
            let blocks = _mm512_castsi256_si512(self.0.load_blocks(base, offsets));
            let blocks =
                _mm512_inserti32x4::<2>(blocks, _mm_loadu_si128(base.add(offsets[2] as usize).cast()));
            _mm512_inserti32x4::<3>(blocks, _mm_loadu_si128(base.add(offsets[3] as usize).cast()))
        }
    }

    #[inline(always)]
    fn accumulate(self, groups: &mut [[i32; 8]]) {
        self.0.accumulate(groups);
    }
}

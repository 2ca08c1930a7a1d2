//! Eight lanes on any x86-64 processor.

use std::arch::x86_64::*;

use super::{Constant, Simd};

#[derive(Clone, Copy, Default)]
pub(crate) struct Sse2(());

impl Simd for Sse2 {
    const LANES: usize = 8;
    type Vector = __m128i;

    #[inline(never)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    one_intrinsic! {
        add => _mm_add_epi16,
        sub => _mm_sub_epi16,
        and => _mm_and_si128,
        max => _mm_max_epi16,
        mul_low => _mm_mullo_epi16,
        mul_high => _mm_mulhi_epi16,
        zip_low => _mm_unpacklo_epi16,
        zip_high => _mm_unpackhi_epi16,
    }

    #[inline(always)]
    fn broadcast(self, value: Constant) -> __m128i {
        // SAFETY: x86-64 always has SSE2.
        unsafe { _mm_set1_epi32(value.0) }
    }

    #[inline(always)]
    fn high_bytes(self, a: __m128i) -> __m128i {
        // SAFETY: x86-64 always has SSE2.
        unsafe { _mm_srli_epi16::<8>(a) }
    }

    #[inline(always)]
    fn keep_if_greater(self, a: __m128i, b: __m128i, value: __m128i) -> __m128i {
        // SAFETY: x86-64 always has SSE2.
        unsafe { _mm_and_si128(_mm_cmpgt_epi16(a, b), value) }
    }

    #[inline(always)]
    fn greater_bits(self, a: __m128i, b: __m128i) -> u32 {
        // SAFETY: x86-64 always has SSE2.
        unsafe { _mm_movemask_epi8(_mm_packs_epi16(_mm_cmpgt_epi16(a, b), _mm_setzero_si128())) as u32 }
    }

    #[inline(always)]
    fn prefix_sums(self, a: __m128i) -> __m128i {
        // SAFETY: x86-64 always has SSE2.
        unsafe {
            let a = self.add(a, _mm_slli_si128::<2>(a));
            let a = self.add(a, _mm_slli_si128::<4>(a));
            self.add(a, _mm_slli_si128::<8>(a))
        }
    }

    #[inline(always)]
    fn broadcast_last(self, a: __m128i) -> __m128i {
        // SAFETY: x86-64 always has SSE2.
        unsafe { _mm_shuffle_epi32::<0xff>(_mm_shufflehi_epi16::<0xff>(a)) }
    }

    #[inline(always)]
    fn shuffle_bytes(self, a: __m128i, indexes: __m128i) -> __m128i {
        // The instruction came with SSSE3, which nearly every processor has.
        if is_x86_feature_detected!("ssse3") {
            // SAFETY: the feature was just detected.
            return unsafe { _mm_shuffle_epi8(a, indexes) };
        }
        shuffle_bytes_one_by_one(a, indexes)
    }

    #[inline(always)]
    unsafe fn load_blocks(self, base: *const u8, offsets: &[u32]) -> __m128i {
        // SAFETY: the caller vouches for the address.
        unsafe { _mm_loadu_si128(base.add(offsets[0] as usize).cast()) }
    }
}

#[cold]
fn shuffle_bytes_one_by_one(a: __m128i, indexes: __m128i) -> __m128i {
    // SAFETY: a vector is 16 bytes, and any bits are valid for both types.
    unsafe {
        let [bytes, indexes] = std::mem::transmute::<[__m128i; 2], [[u8; 16]; 2]>([a, indexes]);
        let picked = indexes.map(|index| bytes.get(usize::from(index)).copied().unwrap_or(0));
        _mm_loadu_si128(picked.as_ptr().cast())
    }
}

//! Eight lanes on 64-bit Arm.

use std::arch::aarch64::*;

use super::{Constant, Simd};

#[derive(Clone, Copy, Default)]
pub(crate) struct Neon(());

impl Simd for Neon {
    const LANES: usize = 8;
    type Vector = int16x8_t;

    #[inline(never)]
    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    one_intrinsic! {
        add => vaddq_s16,
        sub => vsubq_s16,
        and => vandq_s16,
        max => vmaxq_s16,
        mul_low => vmulq_s16,
        zip_low => vzip1q_s16,
        zip_high => vzip2q_s16,
    }

    #[inline(always)]
    fn broadcast(self, value: Constant) -> int16x8_t {
        // SAFETY: 64-bit Arm always has NEON.
        unsafe { vreinterpretq_s16_s32(vdupq_n_s32(value.0)) }
    }

    #[inline(always)]
    fn mul_high(self, a: int16x8_t, b: int16x8_t) -> int16x8_t {
        // SAFETY: 64-bit Arm always has NEON.
        unsafe {
            let (low, high) = (vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b));
            vuzp2q_s16(vreinterpretq_s16_s32(low), vreinterpretq_s16_s32(high))
        }
    }

    #[inline(always)]
    fn high_bytes(self, a: int16x8_t) -> int16x8_t {
        // SAFETY: 64-bit Arm always has NEON.
        unsafe { vreinterpretq_s16_u16(vshrq_n_u16::<8>(vreinterpretq_u16_s16(a))) }
    }

    #[inline(always)]
    fn keep_if_greater(self, a: int16x8_t, b: int16x8_t, value: int16x8_t) -> int16x8_t {
        // SAFETY: 64-bit Arm always has NEON.
        unsafe { vandq_s16(vreinterpretq_s16_u16(vcgtq_s16(a, b)), value) }
    }

    #[inline(always)]
    fn greater_bits(self, a: int16x8_t, b: int16x8_t) -> u32 {
        let bits = self.load(&[1, 2, 4, 8, 16, 32, 64, 128]);
        // SAFETY: 64-bit Arm always has NEON.
        unsafe { vaddvq_s16(self.keep_if_greater(a, b, bits)) as u32 }
    }

    #[inline(always)]
    fn prefix_sums(self, a: int16x8_t) -> int16x8_t {
        let zero = self.splat(0);
        // SAFETY: 64-bit Arm always has NEON.
        unsafe {
            let a = self.add(a, vextq_s16::<7>(zero, a));
            let a = self.add(a, vextq_s16::<6>(zero, a));
            self.add(a, vextq_s16::<4>(zero, a))
        }
    }

    #[inline(always)]
    fn broadcast_last(self, a: int16x8_t) -> int16x8_t {
        // SAFETY: 64-bit Arm always has NEON.
        unsafe { vdupq_laneq_s16::<7>(a) }
    }

    #[inline(always)]
    fn shuffle_bytes(self, a: int16x8_t, indexes: int16x8_t) -> int16x8_t {
        // SAFETY: 64-bit Arm always has NEON.
        unsafe { vreinterpretq_s16_u8(vqtbl1q_u8(vreinterpretq_u8_s16(a), vreinterpretq_u8_s16(indexes))) }
    }

    #[inline(always)]
    unsafe fn load_blocks(self, base: *const u8, offsets: &[u32]) -> int16x8_t {
        // SAFETY: the caller vouches for the address.
        unsafe { vreinterpretq_s16_u8(vld1q_u8(base.add(offsets[0] as usize))) }
    }
}

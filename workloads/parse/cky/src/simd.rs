//! Vectors of scores. Left to itself, the compiler vectorises across rules instead, which is five times as slow.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::Pod;
use wide::i32x4;

/// A value of the implementing type proves that the processor has these vectors.
pub trait Simd: Copy {
    type Vector: Pod;

    fn splat(self, score: i32) -> Self::Vector;
    /// The greater of `best` and the sum of the others, in each lane.
    fn raise(self, best: Self::Vector, one: Self::Vector, other: Self::Vector) -> Self::Vector;
}

/// `N` vectors of scores, which stay in registers.
#[derive(Clone, Copy)]
pub struct Best<S: Simd, const N: usize>(S, [S::Vector; N]);

impl<S: Simd, const N: usize> Best<S, N> {
    #[inline(always)]
    pub fn new<T: Pod>(simd: S, scores: T) -> Self {
        Self(simd, bytemuck::must_cast(scores))
    }

    #[inline(always)]
    pub fn scores<T: Pod>(self) -> T {
        bytemuck::must_cast(self.1)
    }

    #[inline(always)]
    pub fn raise_to_sum<T: Pod>(&mut self, one: &T, other: &T) {
        let (one, other) = (Self::new(self.0, *one).1, Self::new(self.0, *other).1);
        for at in 0..N {
            self.1[at] = self.0.raise(self.1[at], one[at], other[at]);
        }
    }

    #[inline(always)]
    pub fn raise_to<T: Pod>(&mut self, scores: &T, added: i32) {
        let (scores, added) = (Self::new(self.0, *scores).1, self.0.splat(added));
        for (best, scores) in self.1.iter_mut().zip(scores) {
            *best = self.0.raise(*best, scores, added);
        }
    }
}

/// SSE2 or NEON, where the target has one.
#[derive(Clone, Copy)]
pub struct Portable;

impl Simd for Portable {
    type Vector = i32x4;

    #[inline(always)]
    fn splat(self, score: i32) -> i32x4 {
        i32x4::splat(score)
    }

    #[inline(always)]
    fn raise(self, best: i32x4, one: i32x4, other: i32x4) -> i32x4 {
        best.max(one + other)
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! x86 {
    ($name:ident, $feature:literal, $vector:ty, $splat:ident, $add:ident, $max:ident) => {
        #[derive(Clone, Copy)]
        pub struct $name(());

        impl $name {
            #[target_feature(enable = $feature)]
            pub fn new() -> Self {
                Self(())
            }
        }

        impl Simd for $name {
            type Vector = $vector;

            #[inline(always)]
            fn splat(self, score: i32) -> $vector {
                // SAFETY: `self` was made where the feature is enabled.
                unsafe { $splat(score) }
            }

            #[inline(always)]
            fn raise(self, best: $vector, one: $vector, other: $vector) -> $vector {
                // SAFETY: `self` was made where the feature is enabled.
                unsafe { $max(best, $add(one, other)) }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
x86!(Avx2, "avx2", __m256i, _mm256_set1_epi32, _mm256_add_epi32, _mm256_max_epi32);
#[cfg(target_arch = "x86_64")]
x86!(Avx512, "avx512f", __m512i, _mm512_set1_epi32, _mm512_add_epi32, _mm512_max_epi32);

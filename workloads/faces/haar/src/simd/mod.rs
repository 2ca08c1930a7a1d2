//! The few vector operations that the filter is written in, once for each instruction set.

/// Implements operations of two vectors that are one intrinsic each.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! one_intrinsic {
    ($($name:ident => $intrinsic:ident),* $(,)?) => {$(
        #[inline(always)]
        fn $name(self, a: Self::Vector, b: Self::Vector) -> Self::Vector {
            // SAFETY: `self` proves that the processor has the instruction.
            unsafe { $intrinsic(a, b) }
        }
    )*};
}

#[cfg(any(test, not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))))]
pub(crate) mod array;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;
#[cfg(target_arch = "x86_64")]
mod sse2;
#[cfg(test)]
mod tests;

#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(crate) use neon::Neon as Portable;
#[cfg(target_arch = "x86_64")]
pub(crate) use sse2::Sse2 as Portable;
#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little"))))]
pub(crate) type Portable = array::Array<8>;

/// The lanes in 128 bits. Shuffles stay within such a block.
pub(crate) const BLOCK_LANES: usize = 8;
/// The lanes of the widest vector.
pub(crate) const MAX_LANES: usize = 32;

/// A lane's value, stored twice: x86 broadcasts 32 bits from memory with no shuffle, but not 16.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Constant(i32);

impl Constant {
    pub const fn new(value: i16) -> Self {
        Self((value as u16 as u32 * 0x1_0001) as i32)
    }
}

/// Vectors of wrapping `i16` lanes. A value of the implementing type proves that the processor has them.
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    /// 8, 16 or 32.
    const LANES: usize;
    /// Exactly `LANES` times `i16`, for which any bits are valid.
    type Vector: Copy + Send + Sync;

    /// Runs `work` compiled for this instruction set. It and all that it calls must be `#[inline(always)]`.
    fn run<R>(self, work: impl FnOnce() -> R) -> R;

    fn broadcast(self, value: Constant) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The low 16 bits of each product.
    fn mul_low(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Each signed product over 65536, rounded down.
    fn mul_high(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Each lane's upper byte, from 0 to 255.
    fn high_bytes(self, a: Self::Vector) -> Self::Vector;
    /// `value` where `a > b`, and zero elsewhere.
    fn keep_if_greater(self, a: Self::Vector, b: Self::Vector, value: Self::Vector) -> Self::Vector;
    /// One bit for each lane, set where `a > b`.
    fn greater_bits(self, a: Self::Vector, b: Self::Vector) -> u32;
    /// Each lane plus all those before it.
    fn prefix_sums(self, a: Self::Vector) -> Self::Vector;
    /// The last lane, in every lane.
    fn broadcast_last(self, a: Self::Vector) -> Self::Vector;
    /// In each block, the first four lanes of `a` and of `b`, alternating.
    fn zip_low(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// In each block, the last four lanes of `a` and of `b`, alternating.
    fn zip_high(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// For each byte of `indexes`, that byte of the same block of `a` if it is under 16, or zero if it is 128.
    fn shuffle_bytes(self, a: Self::Vector, indexes: Self::Vector) -> Self::Vector;

    /// Fills each block from its own offset.
    ///
    /// # Safety
    /// `offsets` has an entry for each block, and 16 bytes can be read at that many bytes past `base`.
    unsafe fn load_blocks(self, base: *const u8, offsets: &[u32]) -> Self::Vector;

    /// Adds to each value all those before it, wrapping.
    #[inline(always)]
    fn accumulate(self, groups: &mut [[i32; 8]]) {
        let mut total = 0i32;
        for value in groups.as_flattened_mut() {
            total = total.wrapping_add(*value);
            *value = total;
        }
    }

    #[inline(always)]
    fn splat(self, value: i16) -> Self::Vector {
        self.broadcast(Constant::new(value))
    }

    #[inline(always)]
    fn load(self, lanes: &[i16]) -> Self::Vector {
        const { assert!(size_of::<Self::Vector>() == 2 * Self::LANES) };
        // SAFETY: the slice is as long as a vector, for which any bits are valid.
        unsafe { lanes[..Self::LANES].as_ptr().cast::<Self::Vector>().read_unaligned() }
    }

    /// Views a buffer as whole vectors.
    #[inline(always)]
    fn vectors(self, lanes: &mut Aligned) -> &mut [Self::Vector] {
        // SAFETY: any bits are valid for both types.
        let (unaligned, vectors, _) = unsafe { lanes.align_to_mut() };
        assert!(unaligned.is_empty());
        vectors
    }

    #[inline(always)]
    fn store(self, lanes: &mut [i16], vector: Self::Vector) {
        // SAFETY: the slice is as long as a vector.
        unsafe { lanes[..Self::LANES].as_mut_ptr().cast::<Self::Vector>().write_unaligned(vector) }
    }
}

/// Zeroed lanes that start on a cache line, so that vectors at round places do not straddle two.
pub(crate) struct Aligned {
    storage: Vec<i16>,
    start: usize,
}

impl Aligned {
    pub fn new(lanes: usize) -> Self {
        let mut storage = vec![0i16; lanes + MAX_LANES];
        let start = storage.as_ptr().align_offset(2 * MAX_LANES);
        storage.truncate(start + lanes);
        Self { storage, start }
    }
}

impl std::ops::Deref for Aligned {
    type Target = [i16];

    #[inline(always)]
    fn deref(&self) -> &[i16] {
        &self.storage[self.start..]
    }
}

impl std::ops::DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [i16] {
        &mut self.storage[self.start..]
    }
}

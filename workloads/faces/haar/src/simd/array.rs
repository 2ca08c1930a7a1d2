//! Plain arrays as vectors: what the tests hold the intrinsics to, and the path for other processors.

use std::array::from_fn;

use super::{BLOCK_LANES, Constant, Simd};

#[derive(Clone, Copy, Default)]
pub(crate) struct Array<const N: usize>(());

fn zip<const N: usize>(a: [i16; N], b: [i16; N], first: usize) -> [i16; N] {
    from_fn(|lane| {
        let source = lane / BLOCK_LANES * BLOCK_LANES + first + lane % BLOCK_LANES / 2;
        if lane % 2 == 0 { a[source] } else { b[source] }
    })
}

impl<const N: usize> Simd for Array<N> {
    const LANES: usize = N;
    type Vector = [i16; N];

    fn run<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    fn broadcast(self, value: Constant) -> [i16; N] {
        [value.0 as i16; N]
    }

    fn add(self, a: [i16; N], b: [i16; N]) -> [i16; N] {
        from_fn(|lane| a[lane].wrapping_add(b[lane]))
    }

    fn sub(self, a: [i16; N], b: [i16; N]) -> [i16; N] {
        from_fn(|lane| a[lane].wrapping_sub(b[lane]))
    }

    fn and(self, a: [i16; N], b: [i16; N]) -> [i16; N] {
        from_fn(|lane| a[lane] & b[lane])
    }

    fn max(self, a: [i16; N], b: [i16; N]) -> [i16; N] {
        from_fn(|lane| a[lane].max(b[lane]))
    }

    fn mul_low(self, a: [i16; N], b: [i16; N]) -> [i16; N] {
        from_fn(|lane| a[lane].wrapping_mul(b[lane]))
    }

    fn mul_high(self, a: [i16; N], b: [i16; N]) -> [i16; N] {
        from_fn(|lane| ((i32::from(a[lane]) * i32::from(b[lane])) >> 16) as i16)
    }

    fn high_bytes(self, a: [i16; N]) -> [i16; N] {
        a.map(|value| (value as u16 >> 8) as i16)
    }

    fn keep_if_greater(self, a: [i16; N], b: [i16; N], value: [i16; N]) -> [i16; N] {
        from_fn(|lane| if a[lane] > b[lane] { value[lane] } else { 0 })
    }

    fn greater_bits(self, a: [i16; N], b: [i16; N]) -> u32 {
        (0..N).map(|lane| u32::from(a[lane] > b[lane]) << lane).sum()
    }

    fn prefix_sums(self, mut a: [i16; N]) -> [i16; N] {
        (1..N).for_each(|lane| a[lane] = a[lane].wrapping_add(a[lane - 1]));
        a
    }

    fn broadcast_last(self, a: [i16; N]) -> [i16; N] {
        [a[N - 1]; N]
    }

    fn zip_low(self, a: [i16; N], b: [i16; N]) -> [i16; N] {
        zip(a, b, 0)
    }

    fn zip_high(self, a: [i16; N], b: [i16; N]) -> [i16; N] {
        zip(a, b, BLOCK_LANES / 2)
    }

    fn shuffle_bytes(self, a: [i16; N], indexes: [i16; N]) -> [i16; N] {
        from_fn(|lane| {
            let block = &a[lane / BLOCK_LANES * BLOCK_LANES..][..BLOCK_LANES];
            let pick = |index: usize| block.get(index / 2).map_or(0, |value| value.to_ne_bytes()[index % 2]);
            i16::from_ne_bytes(indexes[lane].to_ne_bytes().map(|index| pick(index.into())))
        })
    }

    unsafe fn load_blocks(self, base: *const u8, offsets: &[u32]) -> [i16; N] {
        from_fn(|lane| {
            let offset = offsets[lane / BLOCK_LANES] as usize + 2 * (lane % BLOCK_LANES);
            // SAFETY: the caller vouches for the address.
            unsafe { base.add(offset).cast::<i16>().read_unaligned() }
        })
    }
}

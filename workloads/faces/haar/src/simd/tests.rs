//! Holds each operation of each instruction set to its definition on arrays.

use mesh_isa::Isa;
use rand::{RngExt, SeedableRng};

use super::array::Array;
use super::{MAX_LANES, Portable, Simd};
use crate::synthetic::Random;

/// The lanes that each operation gives for inputs made from `seed`.
fn results<S: Simd>(simd: S, seed: u64) -> Vec<(&'static str, Vec<i16>)> {
    let mut random = Random::seed_from_u64(seed);
    let extremes = [i16::MIN, -1, 0, 1, i16::MAX];
    let mut lane = |_| extremes.get(random.random_range(0..20)).copied().unwrap_or(random.random());
    let [a, b, c] = [(); 3].map(|()| simd.load(&std::array::from_fn::<_, MAX_LANES, _>(&mut lane)));
    let mut index = |_| Some(random.random_range(0..20u8)).filter(|&index| index < 16).unwrap_or(128);
    let indexes = [(); MAX_LANES].map(|()| i16::from_ne_bytes([(); 2].map(&mut index)));
    let bytes = [(); 64].map(|()| random.random());
    let offsets = [(); 4].map(|()| random.random_range(0..49));
    let mut groups = [(); 3].map(|()| [(); 8].map(|()| random.random()));
    simd.accumulate(&mut groups);

    let vectors = [
        ("splat", simd.splat(indexes[0])),
        ("add", simd.add(a, b)),
        ("sub", simd.sub(a, b)),
        ("and", simd.and(a, b)),
        ("max", simd.max(a, b)),
        ("mul_low", simd.mul_low(a, b)),
        ("mul_high", simd.mul_high(a, b)),
        ("high_bytes", simd.high_bytes(a)),
        ("keep_if_greater", simd.keep_if_greater(a, b, c)),
        ("prefix_sums", simd.prefix_sums(a)),
        ("broadcast_last", simd.broadcast_last(a)),
        ("zip_low", simd.zip_low(a, b)),
        ("zip_high", simd.zip_high(a, b)),
        ("shuffle_bytes", simd.shuffle_bytes(a, simd.load(&indexes))),
        // SAFETY: each offset leaves 16 of the 64 bytes.
        ("load_blocks", unsafe { simd.load_blocks(bytes.as_ptr(), &offsets) }),
    ];
    let halves = |value: i32| [value as i16, (value >> 16) as i16];
    let mut results = vec![
        ("greater_bits", halves(simd.greater_bits(a, b) as i32).to_vec()),
        ("accumulate", groups.into_iter().flatten().flat_map(halves).collect()),
    ];
    for (name, vector) in vectors {
        let mut lanes = vec![0; S::LANES];
        simd.store(&mut lanes, vector);
        results.push((name, lanes));
    }
    results
}

fn matches_arrays<const N: usize>(simd: impl Simd) {
    for seed in 0..200 {
        for (actual, expected) in results(simd, seed).iter().zip(&results(Array::<N>::default(), seed)) {
            assert_eq!(actual, expected, "seed {seed}");
        }
    }
}

mesh_isa::test_each_isa!(operations_match_their_definitions);
fn operations_match_their_definitions(isa: Isa) {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => matches_arrays::<32>(super::avx512::Avx512::detect().unwrap()),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => matches_arrays::<16>(super::avx2::Avx2::detect().unwrap()),
        _ => matches_arrays::<8>(Portable::default()),
    }
}

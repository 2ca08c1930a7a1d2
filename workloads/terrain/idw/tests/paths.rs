//! Every path against the definition, and against the others.

use mesh_idw::check::{compare_with_portable, generate, self_test};
use mesh_idw::{CELL_UNITS, Gridder, Point, Rect, Sum, Weighting, shim_stream};
use mesh_isa::Isa;

const CASES: [(f64, f64); 8] =
    [(10.0, 2.0), (1.5, 2.0), (0.3, 2.0), (2.5, 0.0), (5.0, 1.0), (3.3, 3.0), (4.0, 2.5), (6.0, 16.0)];
/// Across the tile's corners, and within it.
const PLACES: [Rect; 3] = [
    Rect { west: -9, south: -7, east: 12, north: 9 },
    Rect { west: 245, south: 250, east: 262, north: 266 },
    Rect { west: 100, south: 31, east: 101, north: 60 },
];

/// NaN if no point is near, or one lies on the centre.
fn by_definition(points: &[Point], (x, y): (i32, i32), radius: f64, power: f64) -> f64 {
    let unit = i64::from(CELL_UNITS);
    let offset = |cell: i32, place: i32| i64::from(cell) * unit + unit / 2 - i64::from(place);
    let (mut weights, mut heights) = (0.0, 0.0);
    for point in points {
        let squared = offset(x, point.x).pow(2) + offset(y, point.y).pow(2);
        if squared == 0 {
            return f64::NAN;
        } else if squared < ((radius * unit as f64).round() as i64).pow(2) {
            let weight = ((squared as f64).sqrt() / unit as f64).powf(-power);
            (weights, heights) = (weights + weight, heights + weight * f64::from(point.z));
        }
    }
    heights / weights
}

#[test]
fn sums_follow_the_definition() {
    for (seed, (radius, power)) in (0..).zip(CASES) {
        for place in PLACES {
            let points = generate(seed, 300, place);
            let mut gridder = Gridder::new(Weighting::new(radius, power).unwrap(), Isa::best(), None);
            let (cells, sums) = gridder.sum(&points).unwrap();
            for cell in place.grown(12).within(Rect::TILE).cells() {
                let sum = if cells.contains(cell) { sums[cells.index(cell)] } else { Sum::default() };
                let (found, expected) =
                    (sum.heights / sum.weights, by_definition(&points, cell, radius, power));
                let agrees = (found - expected).abs() < 1e-8 || found.is_nan() && expected.is_nan();
                assert!(agrees, "{cell:?} at {radius} and {power}: {found} for {expected}");
            }
        }
    }
}

fn assert_same_bytes(isa: Isa, stream: Option<&mesh_cuda::Stream>) {
    for (seed, (radius, power)) in (0..).zip(CASES) {
        let mut gridder = Gridder::new(Weighting::new(radius, power).unwrap(), isa, stream);
        for place in PLACES {
            assert!(compare_with_portable(&mut gridder, &generate(seed, 900, place)).unwrap() > 0);
        }
        assert_eq!(compare_with_portable(&mut gridder, &[]), Ok(0));
    }
}

mesh_isa::test_each_isa!(a_cpu_gives_the_same_bytes);
fn a_cpu_gives_the_same_bytes(isa: Isa) {
    assert_same_bytes(isa, None);
    self_test(isa, None).unwrap();
}

#[test]
fn the_kernel_gives_the_same_bytes() {
    let stream = shim_stream();
    assert_same_bytes(Isa::Portable, Some(&stream));
    assert!(self_test(Isa::Portable, Some(&stream)).unwrap() > 500);
}

mesh_isa::test_each_isa!(the_inverse_square_gives_the_same_bytes_at_any_radius_and_density);
fn the_inverse_square_gives_the_same_bytes_at_any_radius_and_density(isa: Isa) {
    for seed in 0..200u16 {
        let weighting = Weighting::new(f64::from(seed % 50) * 0.35, 2.0).unwrap();
        let points = generate(
            seed.into(),
            1 + (seed as usize * 37) % 700,
            PLACES[seed as usize % 3].grown(seed as i32 % 7 * 3),
        );
        let compared = compare_with_portable(&mut Gridder::new(weighting.clone(), isa, None), &points);
        assert!(compared.is_ok(), "seed {seed} on {isa}");
    }
}

#[test]
fn the_greatest_radius_reaches_across_the_tile() {
    let weighting = Weighting::new(Weighting::MAX_RADIUS_CELLS, Weighting::MAX_POWER).unwrap();
    let points = generate(1, 20, Rect::TILE.grown(weighting.margin()));
    let mut gridder = Gridder::new(weighting, Isa::best(), None);
    let (cells, sums) = gridder.sum(&points).unwrap();
    assert_eq!(cells, Rect::TILE);
    assert!((f64::from(sums[0].height()) - by_definition(&points, (0, 0), 256.0, 16.0)).abs() < 1e-3);
    assert!(Weighting::new(256.1, 2.0).is_none() && Weighting::new(1.0, f64::NAN).is_none());
}

#[test]
fn the_first_point_on_a_centre_decides() {
    let mut sum = Sum { weights: 2.0, heights: 8.0 };
    assert_eq!(sum.height(), 4.0);
    [Sum::of_point_on_centre(0.0), Sum::of_point_on_centre(7.0), sum]
        .into_iter()
        .for_each(|later| sum.absorb(later));
    assert_eq!(sum.height(), 0.0);
}

#[test]
fn the_kernel_has_no_instruction_that_rounds_otherwise() {
    assert!(mesh_cuda::inexact_instructions(mesh_idw::PTX).is_empty());
}

#[test]
fn shortening_a_sum_barely_moves_its_height_and_keeps_what_is_special() {
    let travelled = |sum: Sum| Sum::of_shortened(sum.shortened());
    for (seed, (radius, power)) in (0..).zip(CASES) {
        let mut gridder = Gridder::new(Weighting::new(radius, power).unwrap(), Isa::best(), None);
        let (_, sums) = gridder.sum(&generate(seed, 300, PLACES[0])).unwrap();
        assert!(sums.iter().any(|sum| sum.weights > 0.0));
        for &sum in sums.iter().filter(|sum| sum.weights > 0.0) {
            let [before, after] = [sum, travelled(sum)].map(|sum| sum.heights / sum.weights);
            assert!((after - before).abs() <= 4e-9 * before.abs(), "{sum:?}");
        }
    }
    for sum in [Sum::default(), Sum::of_point_on_centre(-8848.86), Sum::of_point_on_centre(f32::MAX)] {
        assert_eq!(travelled(sum), sum);
    }
}

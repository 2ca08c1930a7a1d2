//! Holds the filter to the scalar rules on generated cascades, at every vector width.

use mesh_isa::test_each_isa;
use rand::{RngExt, SeedableRng};

use super::{Filter, for_isa, for_simd};
use crate::detector::find_hits;
use crate::simd::array::Array;
use crate::synthetic::{self, Random, Recipe};
use crate::{Branch, Cascade, Feature, GreyImage, Isa, Node, Settings, Size, Stage, Tree, WeightedRect};

/// With the portable path go plain arrays with as many lanes as AVX-512, which any processor runs.
fn filters(isa: Isa, cascade: &Cascade) -> Vec<(String, Box<dyn Filter>)> {
    let mut filters = vec![(isa.to_string(), for_isa(cascade, isa).unwrap())];
    if isa == Isa::Portable {
        filters.push(("32 lanes".into(), for_simd(cascade, Array::<32>::default()).unwrap()));
    }
    filters
}

/// Returns the number of hits. One set of filters takes all the images, so stale buffers would show.
fn assert_same_hits(
    isa: Isa,
    cascade: &Cascade,
    images: &[(Size, Vec<u8>)],
    scale_factor: f64,
    case: &str,
) -> usize {
    let settings = Settings::new(scale_factor, 0, Size::new(0, 0), None).unwrap();
    let mut filters = filters(isa, cascade);
    let mut count = 0;
    for (size, pixels) in images {
        let image = GreyImage::new(pixels, size.width, size.height).unwrap();
        let mut expected = find_hits(cascade, None, image, &settings);
        expected.sort_unstable();
        for (name, filter) in &mut filters {
            let mut hits = find_hits(cascade, Some(&mut **filter), image, &settings);
            hits.sort_unstable();
            assert!(
                hits == expected,
                "{case}, {size:?}, {name}: {} hits, not {}",
                hits.len(),
                expected.len()
            );
        }
        count += expected.len();
    }
    count
}

fn generated(random: &mut Random, width: u32, height: u32) -> (Size, Vec<u8>) {
    let size = Size::new(width, height);
    (size, synthetic::pixels(random.random(), size))
}

fn any_cascade(random: &mut Random, window: Size, stages: u32, tilted: bool) -> Cascade {
    Recipe { window, stages, max_tree_nodes: 3, tilted }.generate(random.random())
}

test_each_isa!(random_cascades_and_images);
fn random_cascades_and_images(isa: Isa) {
    let mut hits = 0;
    for seed in 0..120 {
        let random = &mut Random::seed_from_u64(seed);
        let longest = if seed % 10 == 0 { 128 } else { 32 };
        let window = Size::new(random.random_range(3..=longest), random.random_range(3..=longest));
        let stages = random.random_range(1..=16);
        let cascade = any_cascade(random, window, stages, seed % 3 > 0);
        let images = [(); 2].map(|()| {
            let (width, height) =
                (window.width + random.random_range(0..110), window.height + random.random_range(0..50));
            generated(random, width, height)
        });
        let scale_factor = random.random_range(1.15..2.57);
        hits += assert_same_hits(isa, &cascade, &images, scale_factor, &format!("seed {seed}"));
    }
    assert!(hits > 10_000, "only {hits} hits were compared");
}

test_each_isa!(levels_of_several_tiles_and_large_scales);
fn levels_of_several_tiles_and_large_scales(isa: Isa) {
    let random = &mut Random::seed_from_u64(7);
    let cascade = any_cascade(random, Size::new(9, 8), 6, true);
    let images = [(1100, 40), (40, 700), (560, 290)].map(|(width, height)| generated(random, width, height));
    assert!(assert_same_hits(isa, &cascade, &images, 2.05, "large") > 1000);
}

test_each_isa!(more_stages_than_doubts_have_bits);
fn more_stages_than_doubts_have_bits(isa: Isa) {
    let random = &mut Random::seed_from_u64(3);
    let short = any_cascade(random, Size::new(12, 12), 5, false);
    let mut stages = vec![short.stages()[0].clone(); 66];
    stages.extend_from_slice(short.stages());
    let cascade = Cascade::new(short.window(), stages, short.features().to_vec()).unwrap();
    assert!(assert_same_hits(isa, &cascade, &[generated(random, 90, 70)], 1.5, "long") > 10);
}

test_each_isa!(black_and_white_at_the_largest_window);
fn black_and_white_at_the_largest_window(isa: Isa) {
    let random = &mut Random::seed_from_u64(5);
    let size = Size::new(200, 150);
    let stripes = |period: u32| {
        let is_white = move |at: u32| (at % size.width + at / size.width / 3) % (period + 9) < period;
        (size, (0..size.width * size.height).map(|at| 255 * u8::from(is_white(at))).collect())
    };
    let mut hits = 0;
    for side in [16, 24, 128] {
        let cascade = any_cascade(random, Size::new(side, side), 2, true);
        hits += assert_same_hits(isa, &cascade, &[stripes(3), stripes(12), stripes(150)], 1.3, "stripes");
    }
    assert!(hits > 1000);
}

fn one_stump(weight: f32, threshold: f32, vote: f32, stage_threshold: f32) -> Cascade {
    let half = |x, weight| WeightedRect { x, y: 0, width: 4, height: 8, weight };
    let feature = Feature { rects: vec![half(0, weight), half(4, -weight)], tilted: false };
    let node = Node { feature: 0, threshold, left: Branch::Leaf(vote), right: Branch::Leaf(-vote) };
    let stage = Stage { threshold: stage_threshold, trees: vec![Tree { nodes: vec![node] }] };
    Cascade::new(Size::new(8, 8), vec![stage], vec![feature]).unwrap()
}

test_each_isa!(extreme_numbers);
fn extreme_numbers(isa: Isa) {
    let images = [generated(&mut Random::seed_from_u64(9), 40, 16)];
    let mut hits = 0;
    for weight in [0.0, 1e-42, 0.3, -1.0, 4.0, 32_768.0, 1e6] {
        for threshold in [0.0, -1e-42, 0.05, 900.0, -f32::MAX] {
            for (vote, needed) in
                [(0.0, 0.0), (0.0, 1e-45), (1.0, 1.0), (1e-42, 0.0), (f32::MAX, 0.0), (1.0, -1e30)]
            {
                let case = format!("{weight} {threshold} {vote} {needed}");
                hits +=
                    assert_same_hits(isa, &one_stump(weight, threshold, vote, needed), &images, 2.0, &case);
            }
        }
    }
    assert!(hits > 1000);
}

test_each_isa!(thresholds_beside_the_value_of_a_faint_bright_window);
fn thresholds_beside_the_value_of_a_faint_bright_window(isa: Isa) {
    let (size, mut hits) = (Size::new(16, 8), 0);
    for seed in 0..150 {
        let random = &mut Random::seed_from_u64(seed);
        let pixels: Vec<u8> = (0..128).map(|_| random.random_range(215..=255)).collect();
        let at = |x: usize, y: usize| f64::from(pixels[y * 16 + x]);
        let inner = (0..36).map(|index| at(1 + index % 6, 1 + index / 6));
        let spread =
            36.0 * inner.clone().map(|pixel| pixel * pixel).sum::<f64>() - inner.sum::<f64>().powi(2);
        let feature: f64 = (0..32).map(|index| at(index % 4, index / 4) - at(4 + index % 4, index / 4)).sum();
        let value = (3.0 * feature) as f32 * (1.0 / spread.sqrt()) as f32;
        for (threshold, vote) in
            [(value, 1.0), (value, -1.0), (value.next_up(), 1.0), (value.next_up(), -1.0)]
        {
            let images = [(size, pixels.clone())];
            hits += assert_same_hits(
                isa,
                &one_stump(3.0, threshold, vote, 0.0),
                &images,
                2.0,
                &format!("seed {seed}"),
            );
        }
    }
    assert!(hits > 300);
}

#[test]
fn a_cascade_beyond_sixteen_bits_gets_no_filter() {
    let wide = any_cascade(&mut Random::seed_from_u64(1), Size::new(129, 10), 1, false);
    for cascade in [wide, one_stump(f32::MAX, 0.0, 1.0, 0.0)] {
        assert!(for_isa(&cascade, Isa::Portable).is_none());
    }
}

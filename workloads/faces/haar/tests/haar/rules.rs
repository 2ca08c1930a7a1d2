//! Rules of OpenCV's that photos seldom bring out, each on an input made for it.

use mesh_haar::synthetic::Random;
use mesh_haar::{Detection, Isa, Rect, Settings, Size, group_hits, plan_levels};
use mesh_isa::test_each_isa;
use opencv::core::{self, Vector};
use rand::{RngExt, SeedableRng};

use crate::support::{Picture, Rivals, TreeText, cascade_xml};

/// The right half of a window of 8 by 8, less the left.
const HALVES: &[&str] = &["0 0 8 8 -1.", "4 0 4 8 2."];
const ALWAYS_ONE: TreeText = ("0 -1 0 0.", "1. 1.");

fn ungrouped(scale_factor: f64) -> Settings {
    Settings::new(scale_factor, 0, Size::new(0, 0), None).unwrap()
}

/// Scans the image at its own size alone.
fn one_scale() -> Settings {
    ungrouped(Settings::MAX_SCALE_FACTOR)
}

fn accepting(isa: Isa, window: (u32, u32)) -> Rivals {
    Rivals::new(isa, &cascade_xml(window, &[("0.", &[ALWAYS_ONE])], &[&["0 0 2 2 -1.", "1 0 1 2 2."]]))
}

fn stage_passes(isa: Isa, threshold: &str, trees: &[TreeText]) -> bool {
    let mut rivals = Rivals::new(isa, &cascade_xml((8, 8), &[(threshold, trees)], &[HALVES]));
    !rivals.agree(&Picture::noise(20, 8), &one_scale(), threshold).is_empty()
}

test_each_isa!(products_with_a_scale_are_taken_in_f32);
fn products_with_a_scale_are_taken_in_f32(isa: Isa) {
    // 10 times 1.15 is the tie 11.5 in f32, and just below it in f64.
    assert_eq!((10.0 * f64::from(1.15_f32)).round_ties_even(), 11.0);
    let hits = accepting(isa, (10, 10)).agree(&Picture::noise(90, 45), &ungrouped(1.15), "f32 scales");
    assert_eq!([hits[0].w, hits[1].w], [10, 12]);
}

test_each_isa!(stripes_lose_the_last_row_at_some_heights);
fn stripes_lose_the_last_row_at_some_heights(isa: Isa) {
    let mut rivals = accepting(isa, (8, 8));
    for (width, stripes) in [(30, 1), (60, 2), (100, 3)] {
        for spare_rows in (0..20).step_by(2) {
            let hits = rivals.agree(&Picture::noise(width, 8 + spare_rows), &one_scale(), "stripes");
            let is_lost = spare_rows > 0 && spare_rows % (2 * stripes) == 0;
            let last_row = hits.iter().map(|hit| hit.y).max();
            assert_eq!(last_row, Some(if is_lost { spare_rows - 2 } else { spare_rows }));
        }
    }
}

test_each_isa!(the_nearest_scale_is_scanned_when_none_is_within_the_limits);
fn the_nearest_scale_is_scanned_when_none_is_within_the_limits(isa: Isa) {
    let settings = Settings::new(2.0, 0, Size::new(19, 19), Some(Size::new(30, 30))).unwrap();
    let levels = plan_levels(Size::new(8, 8), Size::new(70, 70), &settings);
    assert_eq!(levels.iter().map(|level| level.box_size.width).collect::<Vec<_>>(), [16]);
    assert_eq!(accepting(isa, (8, 8)).agree(&Picture::noise(70, 70), &settings, "nearest")[0].w, 16);
}

test_each_isa!(a_feature_is_added_up_in_order_in_f32);
fn a_feature_is_added_up_in_order_in_f32(isa: Isa) {
    // The small term vanishes beside a large one, unless the large ones have cancelled first.
    let (large, small, opposite) = ("0 0 8 8 1000000.", "0 0 8 8 0.001", "0 0 8 8 -1000000.");
    let is_positive = |rects: &[&str]| {
        let xml = cascade_xml((8, 8), &[("0.", &[("0 -1 0 1e-9", "-1. 1.")])], &[rects]);
        !Rivals::new(isa, &xml).agree(&Picture::noise(20, 8), &one_scale(), "f32 feature").is_empty()
    };
    assert!(!is_positive(&[large, small, opposite]));
    assert!(is_positive(&[large, opposite, small]));
}

test_each_isa!(votes_are_added_in_order_in_f64);
fn votes_are_added_in_order_in_f64(isa: Isa) {
    let votes = |leaves: [&'static str; 3]| leaves.map(|leaves| ("0 -1 0 0.", leaves));
    assert!(stage_passes(isa, "0.5", &votes(["1e9 1e9", "1. 1.", "-1e9 -1e9"])));
    assert!(!stage_passes(isa, "0.5", &votes(["1e20 1e20", "1. 1.", "-1e20 -1e20"])));
    assert!(stage_passes(isa, "0.5", &votes(["1e20 1e20", "-1e20 -1e20", "1. 1."])));
}

test_each_isa!(the_allowance_is_subtracted_in_f32);
fn the_allowance_is_subtracted_in_f32(isa: Isa) {
    assert!(stage_passes(isa, "1.000009", &[ALWAYS_ONE]));
    assert!(!stage_passes(isa, "1.000011", &[ALWAYS_ONE]));
    // Beside 1024 the allowance rounds away in f32, where f64 would cover this shortfall.
    assert!(!stage_passes(isa, "1024.", &[("0 -1 0 0.", "1024. 1024."), ("0 -1 0 0.", "-5e-6 -5e-6")]));
}

test_each_isa!(a_feature_equal_to_its_threshold_goes_right);
fn a_feature_equal_to_its_threshold_goes_right(isa: Isa) {
    let stripes = Picture::from_fn(20, 8, |_, y| (y % 2 * 200) as u8);
    for (leaves, passes) in [("-1. 1.", true), ("1. -1.", false)] {
        let xml = cascade_xml((8, 8), &[("0.", &[("0 -1 0 0.", leaves)])], &[HALVES]);
        assert_eq!(!Rivals::new(isa, &xml).agree(&stripes, &one_scale(), leaves).is_empty(), passes);
    }
}

test_each_isa!(windows_are_flat_up_to_a_deviation_of_ten);
fn windows_are_flat_up_to_a_deviation_of_ten(isa: Isa) {
    let mut rivals = accepting(isa, (8, 8));
    for (swing, passes) in [(0, false), (19, false), (21, true)] {
        let picture = Picture::from_fn(20, 8, |x, y| 230 + swing * ((x + y) % 2) as u8);
        assert_eq!(!rivals.agree(&picture, &one_scale(), "flat").is_empty(), passes);
    }
    // Deviations scatter closely around ten here.
    let mut random = Random::seed_from_u64(2);
    let picture = Picture::from_fn(300, 200, |x, _| (234 + 20 * (x % 2) + random.random_range(0..2)) as u8);
    let hits = rivals.agree(&picture, &one_scale(), "nearly flat").len();
    assert!((3000..11_000).contains(&hits), "{hits} of 14,000 windows");
}

test_each_isa!(a_run_of_rejections_decides_a_skip_however_long_it_is);
fn a_run_of_rejections_decides_a_skip_however_long_it_is(isa: Isa) {
    let xml = cascade_xml((8, 8), &[("0.", &[("0 -1 0 1.", "-1. 1.")])], &[HALVES]);
    let mut rivals = Rivals::new(isa, &xml);
    let mut first_hit = |edge: u32| {
        let picture = Picture::from_fn(edge + 30, 8, |x, y| (y % 2 * 30 + u32::from(x >= edge) * 200) as u8);
        edge - rivals.agree(&picture, &one_scale(), "skip")[0].x
    };
    for edge in [40, 512, 516, 1300] {
        assert_eq!(first_hit(edge).abs_diff(first_hit(edge + 2)), 2, "the parity before {edge} must matter");
    }
}

test_each_isa!(a_window_beyond_the_vector_paths_gives_the_same_boxes);
fn a_window_beyond_the_vector_paths_gives_the_same_boxes(isa: Isa) {
    let xml = cascade_xml((140, 9), &[("0.", &[("0 -1 0 0.", "-1. 1.")])], &[HALVES]);
    assert!(!Rivals::new(isa, &xml).agree(&Picture::noise(200, 30), &ungrouped(1.2), "wide").is_empty());
}

fn opencv_groups(hits: &[Rect], min_neighbors: u32) -> Vec<Detection> {
    let rect = |hit: &Rect| core::Rect::new(hit.x as i32, hit.y as i32, hit.w as i32, hit.h as i32);
    let (mut boxes, mut counts) = (hits.iter().map(rect).collect(), Vector::<i32>::new());
    opencv::objdetect::group_rectangles_weights(&mut boxes, &mut counts, min_neighbors as i32, 0.2).unwrap();
    let detection = |(rect, count): (core::Rect, i32)| {
        let [x, y, w, h, neighbors] = [rect.x, rect.y, rect.width, rect.height, count].map(|n| n as u32);
        Detection { x, y, w, h, neighbors }
    };
    let mut groups: Vec<Detection> = boxes.iter().zip(counts).map(detection).collect();
    groups.sort_unstable();
    groups
}

const UNCLIPPED: Size = Size::new(10_000, 10_000);

#[test]
fn a_mean_is_a_product_with_the_reciprocal() {
    let mut unlike_division = 0;
    for count in (2..90).step_by(2) {
        for x in 0..40 {
            let hits: Vec<Rect> =
                (0..count).map(|index| Rect { x: x + index % 2, y: 0, w: 30, h: 30 }).collect();
            let groups = group_hits(&hits, 1, UNCLIPPED);
            assert_eq!(groups, opencv_groups(&hits, 1));
            unlike_division += usize::from(groups[0].x != x.next_multiple_of(2));
        }
    }
    assert!(unlike_division > 0);
}

#[test]
fn random_hits_group_as_in_opencv() {
    let mut groups = 0;
    for seed in 0..300 {
        let mut random = Random::seed_from_u64(seed);
        let (count, spread, neighbors) =
            (random.random_range(0..300), random.random_range(10..160), random.random_range(1..=4));
        let hit = |_| {
            let w = 10 + 3 * random.random_range(0..4) * random.random_range(0..9);
            Rect {
                x: random.random_range(0..spread),
                y: random.random_range(0..spread),
                w,
                h: w * (2 + seed as u32 % 3) / 3,
            }
        };
        let hits: Vec<Rect> = (0..count).map(hit).collect();
        let expected = opencv_groups(&hits, neighbors);
        assert_eq!(group_hits(&hits, neighbors, UNCLIPPED), expected, "seed {seed}");
        groups += expected.len();
    }
    assert!(groups > 300);
}

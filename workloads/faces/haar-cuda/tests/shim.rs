//! The kernels' own source and host code, run through the shim, against the CPU path.

use mesh_cuda::inexact_instructions;
use mesh_haar::synthetic::Recipe;
use mesh_haar::{Cascade, CascadeError, Detector, Isa, Settings, Size};
use mesh_haar_cuda::{GpuDetector, Limits, PTX, Picture, compare_with_cpu, self_test, shim_stream};

const STUMPS: Recipe = Recipe { window: Size::new(24, 24), stages: 12, max_tree_nodes: 1, tilted: false };

fn every_hit(scale_factor: f64) -> Settings {
    Settings::new(scale_factor, 0, Size::new(0, 0), None).unwrap()
}

fn pictures(seed: u64, sizes: &[(u32, u32)]) -> Vec<Picture> {
    let generate = |(seed, &(width, height))| Picture::generate(seed, Size::new(width, height));
    (seed..).zip(sizes).map(generate).collect()
}

/// The number of boxes, which must be the CPU's.
fn agreed_boxes(cascade: &Cascade, settings: Settings, limits: Limits, pictures: &[Picture]) -> usize {
    compare_with_cpu(&shim_stream(), cascade, settings, limits, pictures).unwrap()
}

#[test]
fn the_ptx_has_every_kernel_and_rounds_as_the_cpu_does() {
    for kernel in ["sum_columns", "sum_rows", "sum_tilted", "first_stage", "early_stages", "late_stages"] {
        assert!(PTX.contains(&format!(".entry haar_{kernel}(")), "{kernel}");
    }
    assert!(PTX.contains("mul.rn.f32") && PTX.contains("add.rn.f64") && PTX.contains("sqrt.rn.f64"));
    assert_eq!(inexact_instructions(PTX), [""; 0]);
    assert!(!PTX.contains(".extern"), "the kernels call a library");
}

#[test]
fn fusable_and_approximate_instructions_are_noticed() {
    let inexact = ["fma.rn.f32 %f1;", "\tmul.f32 %f1;", "@%p1 add.f64 %fd1;", "sqrt.approx.f32 %f1;"];
    let exact = ["mul.rn.f32 %f1;", "mad.lo.s32 %r1;", "add.s32 %r1;", "ld.global.f32 %f1;"];
    assert_eq!(inexact_instructions(&[inexact, exact].concat().join("\n")), inexact);
}

#[test]
fn the_self_test_passes_and_compares_many_hits() {
    let hits = self_test(&shim_stream()).unwrap();
    assert!(hits > 50, "{hits}");
}

#[test]
fn generated_cascades_of_every_length_and_kind_agree() {
    for stages in 1..=14 {
        let window = Size::new(8 + stages * 7 % 23, 8 + stages * 5 % 19);
        let recipe =
            Recipe { window, stages, max_tree_nodes: 1 + stages as usize % 3, tilted: stages % 2 == 0 };
        let pictures = pictures(stages.into(), &[(140 + stages, 61), (50, 90 + stages)]);
        let hits =
            agreed_boxes(&recipe.generate(stages.into()), every_hit(1.4), Limits::default(), &pictures);
        assert!(hits > 0, "{recipe:?}");
    }
}

#[test]
fn the_skip_rule_carries_from_warp_to_warp_along_a_row() {
    for seed in 0..4 {
        let cascade = Recipe { stages: 1, ..STUMPS }.generate(seed);
        assert!(
            agreed_boxes(&cascade, every_hit(2.1), Limits::default(), &pictures(seed, &[(1500, 56)])) > 100
        );
    }
}

#[test]
fn no_limit_changes_the_hits() {
    let cascade = Recipe { stages: 3, max_tree_nodes: 2, tilted: true, ..STUMPS }.generate(5);
    let pictures = pictures(5, &[(90, 70), (40, 131), (270, 30)]);
    for (pass_cells, strip_rows, expected_hits) in
        [(0, 0, 0), (5_000, 7, 1), (40_000, 1_000, 10), (!0, !0, !0)]
    {
        let limits = Limits { pass_cells, strip_rows, expected_hits };
        assert!(agreed_boxes(&cascade, every_hit(1.5), limits, &pictures) > 100, "{limits:?}");
    }
}

#[test]
fn images_at_and_below_the_window_size_keep_their_place() {
    let pictures =
        pictures(2, &[(23, 80), (24, 24), (0, 0), (25, 24), (80, 23), (24, 300), (1, 1), (56, 26)]);
    let cascade = Recipe { stages: 1, ..STUMPS }.generate(2);
    assert!(agreed_boxes(&cascade, every_hit(1.1), Limits::default(), &pictures) > 0);
}

#[test]
fn squares_that_wrap_at_32_bits_agree() {
    let dark_or_white = |&pixel: &u8| if pixel < 40 { pixel } else { 255 };
    let size = Size::new(900, 140);
    let bright = Picture::generate(3, size).view().pixels().iter().map(dark_or_white).collect();
    let pictures = [Picture::new(bright, size).unwrap()];
    assert!(agreed_boxes(&STUMPS.generate(3), every_hit(4.0), Limits::default(), &pictures) > 0);
}

#[test]
fn a_detector_answers_round_after_round() {
    let (cascade, settings) = (Recipe { stages: 5, ..STUMPS }.generate(4), Settings::default());
    let limits = Limits { pass_cells: 60_000, ..Limits::default() };
    let mut gpu = GpuDetector::new(&shim_stream(), &cascade, settings, limits).unwrap();
    let mut cpu = Detector::new(&cascade, Isa::best());
    for round in [&[(60, 60); 9][..], &[], &[(170, 120), (50, 64)]] {
        let pictures = pictures(round.len() as u64, round);
        pictures.iter().for_each(|picture| gpu.submit(picture.view()).unwrap());
        let expected: Vec<_> = pictures.iter().map(|picture| cpu.detect(picture.view(), &settings)).collect();
        assert_eq!(expected.iter().all(Vec::is_empty), round.is_empty());
        assert_eq!(gpu.collect().unwrap(), expected);
    }
}

#[test]
fn every_cascade_that_opencv_ships_agrees() {
    let folder = std::fs::read_dir("/usr/share/opencv4/haarcascades").expect("opencv-data is installed");
    let pictures = pictures(7, &[(130, 90)]);
    let mut checked = 0;
    for entry in folder {
        match Cascade::parse(&std::fs::read(entry.unwrap().path()).unwrap()) {
            Err(CascadeError::Unsupported(_)) => continue,
            cascade => agreed_boxes(&cascade.unwrap(), every_hit(1.3), Limits::default(), &pictures),
        };
        checked += 1;
    }
    assert!(checked >= 16);
}

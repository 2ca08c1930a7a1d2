//! The default surface.

use mesh_lidar::Point;
use mesh_lidar::synthetic::point;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::ground::triangulated;
use crate::support::*;

/// Points about `spacing` apart over a square. `scene` gives a place's class and height, if it has a return.
fn scan(side: f64, spacing: f64, mut scene: impl FnMut(f64, f64) -> Option<(u8, f64)>) -> Files {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(7);
    let one = |_| {
        let [east, north] = [(); 2].map(|()| random.random_range(0.0..side - 0.01));
        let (class, z) = scene(east, north)?;
        Some(Point { class, ..point(CORNER.0 + east, CORNER.1 + north, z) })
    };
    files([("a.las", in_utm(&Vec::from_iter((0..(side / spacing).powi(2) as u32).filter_map(one))))])
}

#[test]
fn a_cell_has_its_highest_return_and_the_ground_is_never_above_it() {
    for (count, method) in [(40_000, "class"), (6000, "class"), (6000, "opening"), (300, "min")] {
        let outcome = run(&format!("--dtm {method}"), &files([("a.las", in_utm(&survey(count, 90, 70)))]));
        let [dsm, dtm, hag, max] = ["dsm", "dtm", "hag", "max"].map(|layer| outcome.grid(layer).values);
        let raised = (0..dsm.len()).filter(|&index| dsm[index] > max[index]).count();
        assert!(raised < dsm.len() / 10, "{raised}");
        for index in (0..dsm.len()).filter(|&index| !dsm[index].is_nan() || !max[index].is_nan()) {
            assert!(max[index].is_nan() || dsm[index] >= max[index]);
            assert!(
                dtm[index] <= dsm[index] && (dsm[index] - dtm[index] - hag[index]).abs() < 1e-4,
                "{method}"
            );
        }
    }
}

#[test]
fn a_pit_is_filled_and_a_ditch_is_kept() {
    let height = |east: f64, north: f64| match (east as u32, north as u32) {
        (10, 10) | (20, _) => 5.0,
        _ => 20.0,
    };
    let dsm =
        run("", &scan(30.0, 0.3, |east, north| Some((1, height(east + 0.005, north + 0.005))))).grid("dsm");
    assert_eq!([dsm.at(10.5, 10.5), dsm.at(20.5, 10.5)], [20.0, 5.0]);
}

#[test]
fn gaps_between_points_are_filled_at_any_spacing_but_no_lake_or_outside_is() {
    for spacing in [0.5, 2.0, 8.0] {
        let side = 70.0 * spacing;
        let from_middle = |east: f64, north: f64| (east / side - 0.5).hypot(north / side - 0.5);
        let plane = |east: f64| 100.0 + east / 20.0;
        let ring = |east, north| (0.2..0.5).contains(&from_middle(east, north)).then(|| (2, plane(east)));
        let outcome = run("--layers dsm,dtm", &scan(side, spacing, ring));
        for grid in ["dsm", "dtm"].map(|layer| outcome.grid(layer)) {
            for (index, height) in grid.values.iter().enumerate() {
                let (east, north) = (grid.centre(index).0 - CORNER.0, grid.centre(index).1 - CORNER.1);
                match from_middle(east, north) {
                    0.27..0.43 => {
                        assert!((height - plane(east)).abs() < 0.1, "{spacing}: {east} {north} {height}")
                    }
                    ..0.15 | 0.53.. => assert!(height.is_nan(), "{spacing}: {east} {north}"),
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn water_is_flat_at_its_own_height_and_a_bridge_stands_over_it() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(8);
    let valley = |east: f64, north: f64| match (east - 50.0).abs() {
        ..30.0 if (80.0..86.0).contains(&north) => Some((17, 58.0)),
        ..30.0 => random.random_bool(0.1).then(|| (9, 50.0 + random.random_range(-0.12..0.12))),
        across => Some((2, 50.0 + (across - 30.0) / 2.0)),
    };
    let outcome = run("", &scan(100.0, 0.5, valley));
    let [dsm, dtm, hag] = ["dsm", "dtm", "hag"].map(|layer| outcome.grid(layer));
    for (east, north) in
        (25..75).flat_map(|east| (5..70).map(move |north| (f64::from(east), f64::from(north))))
    {
        assert!((dsm.at(east, north) - 50.0).abs() < 0.02 && hag.at(east, north) == 0.0, "{east} {north}");
    }
    assert!(dsm.at(50.0, 83.0) == 58.0 && (dtm.at(50.0, 83.0) - 50.0).abs() < 0.2);
}

#[test]
fn the_ground_does_not_run_on_down_a_shore_whose_water_has_no_class() {
    let shore = |east: f64, _| Some(if east < 50.0 { (2, 10.0 - east / 5.0) } else { (1, 0.0) });
    let (least, _) = run("", &scan(100.0, 1.0, shore)).grid("dtm").range();
    assert!(least > -0.1, "{least}");
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn tall_cells_are_within_five_percent_of_the_highest_return_over_a_tin() {
    for name in ["forest_utm17.laz", "autzen_feet.laz", "france_1km.laz", "france_tiles"] {
        let input = read_files(&format!("surveys/{name}"));
        let outcome = run("--layers hag,max", &input);
        let (hag, max) = (outcome.grid("hag"), outcome.grid("max"));
        let heights = triangulated(&points_of(&input), &hag).into_iter();
        let heights = heights.map(|(index, ground)| [hag.values[index], max.values[index] - ground]);
        let tall = Vec::from_iter(heights.filter(|[_, expected]| *expected > 5.0));
        let [found, expected] =
            [0, 1].map(|side| tall.iter().map(|pair| pair[side]).sum::<f64>() / tall.len() as f64);
        println!("{name}: {found:.2} for {expected:.2}, over {} cells", tall.len());
        assert!((found / expected - 1.0).abs() < 0.05);
    }
}

#[test]
fn a_wooded_shore_does_not_spread_over_a_lake_that_has_few_returns() {
    // Without a class, a return within eight cells of the shore cannot be told from a bank.
    for (class, radius) in [(9, 37.0), (1, 28.0)] {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(9);
        let lake = |east: f64, north: f64| match (east - 60.0).hypot(north - 60.0) {
            ..40.0 => random.random_bool(0.001).then_some((class, 50.0)),
            _ => Some(if random.random_bool(0.5) { (2, 51.0) } else { (5, 70.0) }),
        };
        let outcome = run("", &scan(120.0, 0.5, lake));
        let (dsm, hag) = (outcome.grid("dsm"), outcome.grid("hag"));
        for index in 0..dsm.values.len() {
            let (x, y) = dsm.centre(index);
            let is_in_lake = (x - CORNER.0 - 60.0).hypot(y - CORNER.1 - 60.0) < radius;
            let is_flat = (dsm.values[index] - 50.0).abs() < 0.01 && hag.values[index] < 0.01;
            assert!(
                !is_in_lake || is_flat || dsm.values[index].is_nan(),
                "{class}: {x} {y} {}",
                dsm.values[index]
            );
        }
    }
}

#[test]
fn one_tile_without_classes_among_many_gets_a_ground_of_its_own() {
    let (classed, bare): (Vec<_>, Vec<_>) =
        survey(150_000, 400, 60).into_iter().partition(|one| one.x < CORNER.0 + 370.0);
    let bare = Vec::from_iter(bare.iter().map(|one| point(one.x, one.y, one.z)));
    let outcome = run("--layers dtm", &files([("a.las", in_utm(&classed)), ("b.las", in_utm(&bare))]));
    assert_eq!(outcome.report()["dtm"], "opening");
}

#[test]
fn cells_far_finer_than_the_points_are_warned_of() {
    let input = scan(300.0, 50.0, |_, _| Some((2, 10.0)));
    let warns = |flags| run(flags, &input).notes.contains("make --cell");
    assert_eq!((warns(""), warns("--cell 25")), (true, false));
}

//! The rasters follow their definitions, however the work is cut and wherever it runs.

use mesh_lidar::Point;
use mesh_lidar::synthetic::{Recipe, point};
use mesh_terrain::Cuts;
use mesh_workload::Device;

use crate::support::*;

const FINE: Cuts = Cuts { section_points: 3000, block_bytes: 16 << 10, region_tiles: 1 };

#[test]
fn every_layer_follows_its_definition_across_tiles() {
    // The first point lies on a centre.
    let points = [vec![point(CORNER.0 + 20.5, CORNER.1 + 3.5, 7.0)], survey(1500, 200, 12)].concat();
    let outcome = run("--radius 4.005 --power 3 --dtm min --window 6", &files([("a.las", in_utm(&points))]));
    let [dsm, dtm, hag, hillshade, max, min, mean, count] = LAYERS.map(|layer| outcome.grid(layer));
    assert!(dsm.is_cloud_optimised && hillshade.is_cloud_optimised);
    assert_eq!((dsm.transform, dsm.values.len()), ([CORNER.0, 1.0, 0.0, CORNER.1 + 12.0, 0.0, -1.0], 2400));
    assert_eq!(dsm.system.as_ref().unwrap().auth_code().unwrap(), i32::from(UTM_32));
    for index in 0..dsm.values.len() {
        let (x, y) = dsm.centre(index);
        let near = points
            .iter()
            .map(|point| ((point.x - x).hypot(point.y - y), point.z))
            .filter(|&(distance, _)| distance < 4.005);
        let weighted = near.map(|(distance, z)| (distance.max(1e-30).powi(-3), z));
        let (weights, heights) = weighted
            .fold((0.0, 0.0), |(weights, heights), (weight, z)| (weights + weight, heights + weight * z));
        let window = (0..2400)
            .filter(|&other| (dsm.centre(other).0 - x).abs().max((dsm.centre(other).1 - y).abs()) < 3.5);
        let least = window.map(|other| dsm.values[other]).fold(f64::NAN, f64::min);
        let own = Vec::from_iter(
            points.iter().filter(|point| dsm.index(point.x, point.y) == index).map(|point| point.z),
        );
        let pick = |pick| own.iter().copied().fold(f64::NAN, pick);
        let expected = [
            heights / weights,
            least,
            heights / weights - least,
            pick(f64::max as fn(_, _) -> _),
            pick(f64::min),
            own.iter().sum::<f64>() / own.len() as f64,
            own.len() as f64,
        ];
        for (grid, expected) in [&dsm, &dtm, &hag, &max, &min, &mean, &count].into_iter().zip(expected) {
            let found = grid.values[index];
            assert!(
                (found - expected).abs() < 1e-4 || found.is_nan() && expected.is_nan(),
                "{index}: {found} for {expected}"
            );
        }
    }
}

#[test]
fn no_cut_leaves_a_seam() {
    let mut points = survey(50_000, 330, 290);
    let shuffled = files([("a.las", in_utm(&points))]);
    points.sort_by_key(|point| (point.x as i64 / 90, point.y as i64 / 90));
    let laz = Recipe { chunk_points: Some(1000), ..recipe(UTM_32) };
    let tiles = points
        .chunks(7000)
        .enumerate()
        .map(|(index, tile)| (format!("{index}.laz"), laz.write(tile)))
        .collect();
    let methods = ["class", "opening", "min"];
    for flags in ["--radius 5", ""]
        .iter()
        .flat_map(|surface| methods.map(|method| format!("{surface} --dtm {method}")))
    {
        let whole =
            try_run(&flags, &shuffled, Cuts { region_tiles: 1 << 16, ..Cuts::default() }, Device::Cpu)
                .unwrap();
        for input in [&shuffled, &tiles] {
            let cut = try_run(&flags, input, FINE, Device::Cpu).unwrap();
            for layer in LAYERS {
                let distance = whole.grid(layer).distance(&cut.grid(layer));
                assert!(
                    distance <= if layer == "hillshade" { 1.0 } else { 1e-4 },
                    "{layer} with {flags}: {distance}"
                );
            }
        }
    }
}

#[test]
fn wide_gaps_and_water_leave_no_seam_either() {
    let flooded = |one: Point| {
        if one.x < CORNER.0 + 250.0 { Point { class: 9, z: 320.0 + one.z % 0.2, ..one } } else { one }
    };
    let input = files([("a.las", in_utm(&Vec::from_iter(survey(300, 640, 400).into_iter().map(flooded))))]);
    let [whole, cut] = [1 << 16, 1]
        .map(|region_tiles| try_run("", &input, Cuts { region_tiles, ..FINE }, Device::Cpu).unwrap());
    for layer in ["dsm", "dtm"] {
        assert!(whole.grid(layer).distance(&cut.grid(layer)) < 1e-4, "{layer}");
    }
}

#[test]
fn a_gpu_gives_the_same_result() {
    let input = files([("a.las", in_utm(&survey(12_000, 50, 40)))]);
    for flags in ["", "--radius 3", "--radius 2 --power 1.5"] {
        let [cpu, gpu] = [Device::Cpu, Device::Gpu(0)]
            .map(|device| try_run(flags, &input, Cuts::default(), device).unwrap().finish);
        assert_eq!(cpu, gpu);
    }
    assert_eq!(mesh_terrain::workload_with(|_| Ok(mesh_idw::shim_stream()), FINE).test_gpu(0), Some(Ok(())));
}

#[test]
fn points_in_no_order_cost_few_bytes_and_are_regrouped_without_loss() {
    let flags = "--radius 0.8 --layers max,count";
    let points = survey(60_000, 2500, 2500);
    let input = files([("a.las", in_utm(&points))]);
    let [whole, cut, regrouped] = [1 << 20, 3000, 300]
        .map(|section_points| try_run(flags, &input, Cuts { section_points, ..FINE }, Device::Cpu).unwrap());
    assert_eq!(whole.finish, regrouped.finish);
    assert_eq!(whole.finish.tallies["points"], 60_000);
    // The points are stored once more.
    assert!((16 * points.len()..40 * points.len()).contains(&(regrouped.stored_bytes - cut.stored_bytes)));
}

#[test]
fn classes_and_returns_choose_the_surface_but_not_the_ground() {
    let mut points = survey(4000, 60, 60);
    let noise = [(7, false), (18, false), (2, true)].map(|(class, is_withheld)| Point {
        class,
        is_withheld,
        z: -50.0,
        ..points[0]
    });
    let count = |keep: fn(&Point) -> bool| points.iter().filter(|point| keep(point)).count() as u64;
    let cases = [
        ("", 4000),
        ("--classes all", 4002),
        ("--keep-withheld", 4001),
        ("--classes 5-6", count(|point| point.class != 2)),
        ("--returns last", count(|point| point.is_last)),
    ];
    points.extend(noise);
    let input = files([("a.las", in_utm(&points))]);
    let ground = run("--surface idw", &input).grid("dtm");
    for (flags, expected) in cases {
        let outcome = run(&format!("--surface idw {flags}"), &input);
        assert_eq!(outcome.files["count.tif"], run(flags, &input).files["count.tif"]);
        assert_eq!(outcome.grid("count").values.iter().sum::<f64>(), expected as f64, "{flags}");
        assert_eq!(outcome.grid("dtm").distance(&ground) < 1e-4, flags != "--keep-withheld", "{flags}");
    }
}

#[test]
fn bounds_show_a_part_of_the_same_surface() {
    let input = files([("a.las", in_utm(&survey(4000, 60, 60)))]);
    for (surface, layers) in [("idw", "dsm"), ("top", "count,dsm,dtm")] {
        let flags = format!("--surface {surface} --layers {layers}");
        let (whole, part) =
            (run(&flags, &input), run(&format!("{flags} --bounds 500110,5400120,500130.2,5400125"), &input));
        assert_eq!(part.files.len(), layers.split(',').count() + 2);
        // The top surface's planes are fitted in squares that are counted from the origin.
        for (layer, tolerance) in
            layers.split(',').map(|layer| (layer, if surface == "idw" { 1e-4 } else { 0.1 }))
        {
            let (whole, part, counts) = (whole.grid(layer), part.grid(layer), run("", &input).grid("count"));
            assert_eq!((part.width, part.values.len()), (21, 105));
            for (index, value) in part.values.iter().enumerate() {
                let index = whole.index(part.centre(index).0, part.centre(index).1);
                let is_filled = surface == "top" && layer == "dsm" && counts.values[index] == 0.0;
                assert!(
                    (value - whole.values[index]).abs() < tolerance || is_filled && value.is_finite(),
                    "{layer}"
                );
            }
        }
    }
}

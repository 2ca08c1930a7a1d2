//! Units and coordinate systems.

use gdal::spatial_ref::SpatialRef;
use mesh_lidar::Point;
use mesh_lidar::synthetic::{Recipe, point};

use crate::support::*;

const FLAGS: &str = "--radius 2 --layers dsm";
const US_FOOT: f64 = 1200.0 / 3937.0;

fn with_wkt(definition: &str) -> Recipe {
    Recipe {
        format: 6,
        wkt: SpatialRef::from_definition(definition).unwrap().to_wkt().unwrap(),
        ..Recipe::default()
    }
}

#[test]
fn lengths_are_metres_and_heights_keep_their_unit() {
    let points = survey(500, 30, 30);
    let unit_keys =
        Recipe { keys: vec![(1024, 1), (3072, UTM_32), (4096, 5703), (4099, 9003)], ..Recipe::default() };
    let feet_key = Recipe { keys: vec![(1024, 1), (3072, UTM_32), (3076, 9002)], ..Recipe::default() };
    for (recipe, flags, cell, unit, height_unit) in [
        (recipe(2992), "--cell 3ft", 3.0, "foot", "foot"),
        (recipe(2263), "--cell 2usft", 2.0, "US survey foot", "US survey foot"),
        (recipe(2263), "--cell 1", 3.280833333, "US survey foot", "US survey foot"),
        (with_wkt("EPSG:2991+6360"), "", 1.0, "metre", "US survey foot"),
        (feet_key, "--cell 1ft", 1.0, "foot", "foot"),
        (unit_keys, "", 1.0, "metre", "US survey foot"),
    ] {
        let outcome = run(&format!("{FLAGS} {flags}"), &files([("a.las", recipe.write(&points))]));
        let (dsm, report) = (outcome.grid("dsm"), outcome.report());
        assert_eq!(
            (dsm.transform[1], &report["unit"], &report["height_unit"]),
            (cell, &unit.into(), &height_unit.into())
        );
        assert_eq!(dsm.system.as_ref().unwrap().linear_units_name().unwrap(), unit);
        assert!(dsm.range().0 > 299.0 && dsm.range().1 < 325.0);
    }
}

#[test]
fn the_ground_is_the_same_in_feet() {
    let points =
        Vec::from_iter(survey(20_000, 70, 70).into_iter().map(|one| point(one.x, one.y, one.z / US_FOOT)));
    let ground = run("", &files([("a.las", with_wkt("EPSG:32632+6360").write(&points))])).grid("dtm");
    for (index, height) in ground.values.iter().enumerate() {
        let (x, y) = ground.centre(index);
        assert!((height * US_FOOT - hills(x, y)).abs() < 0.25, "{index}");
    }
}

#[test]
fn degrees_are_refused_with_the_flag_that_helps() {
    let text = files([("a.xyz", b"9.0 48.0 400\n9.0001 48.0001 400\n".to_vec())]);
    assert!(refusal(FLAGS, &text).contains("--input-crs EPSG:4326 --crs EPSG:32632"));
    assert!(refusal("--crs EPSG:4326", &text).contains("--input-crs"));
    assert!(refusal("--input-crs EPSG:4326", &text).contains("\"a.xyz\" is in degrees (WGS 84)"));
    assert!(refusal("--crs EPSG:999999", &text).contains("not a known CRS"));
    let dsm = run("--surface idw --input-crs EPSG:4326 --crs EPSG:32632", &text).grid("dsm");
    assert_eq!((dsm.transform[0], dsm.transform[3], dsm.range()), (500_000.0, 5_316_312.0, (400.0, 400.0)));
    let headed = files([("a.csv", b"lon,lat,elev\n9.000001,48.0001,400\n".to_vec())]);
    assert!(refusal(FLAGS, &headed).contains("--crs EPSG:32632"));
    assert_eq!(run("--crs EPSG:32632", &headed).grid("dsm").transform[0], 500_000.0);
}

#[test]
fn systems_are_never_mixed_silently() {
    let points = survey(200, 20, 20);
    let with = |other: Vec<u8>| files([("a.las", in_utm(&points)), ("b.las", other)]);
    let moved = Vec::from_iter(points.iter().map(|one| Point { x: one.x - 441_000.0, ..*one }));
    let mixed = with(recipe(32633).write(&moved));
    let error = refusal(FLAGS, &mixed);
    assert!(["a.las", "b.las", "33N", "--crs EPSG:32632"].iter().all(|word| error.contains(word)), "{error}");
    let joined = run("--cell 50 --radius 50 --crs EPSG:32632", &mixed);
    assert!(
        joined.grid("count").values.iter().sum::<f64>() >= 200.0 && joined.finish.tallies["points"] == 400
    );

    let lacking = with(Recipe::default().write(&points));
    assert!(refusal(FLAGS, &lacking).contains("\"b.las\" has no CRS"));
    assert_eq!(run("--crs EPSG:32632", &lacking).finish.tallies["cells"], 400);
    assert_eq!(run(FLAGS, &with(with_wkt("EPSG:32632").write(&points))).notes, "");

    let heights = files([
        ("a.las", with_wkt("EPSG:32632+5773").write(&points)),
        ("b.las", with_wkt("EPSG:32632+7837").write(&points)),
    ]);
    assert!(refusal("--crs EPSG:32632", &heights).contains("vertical"));
}

#[test]
fn heights_in_another_unit_are_converted_to_the_first() {
    let (metres, feet) = ([point(CORNER.0, CORNER.1, 1200.0)], [point(CORNER.0 + 9.0, CORNER.1, 3937.0)]);
    let input = files([
        ("a.las", with_wkt("EPSG:32632+5703").write(&metres)),
        ("b.las", with_wkt("EPSG:32632+6360").write(&feet)),
    ]);
    assert_eq!(run(FLAGS, &input).grid("dsm").range(), (1200.0, 1200.0));
}

#[test]
fn a_file_without_a_crs_takes_its_prj_or_is_warned_of() {
    let mut input = files([("a.xyz", b"500100 5400100 3".to_vec())]);
    let outcome = run(FLAGS, &input);
    assert!(
        outcome.notes.contains("warning: \"a.xyz\" has no CRS, so it is gridded as metres")
            && outcome.grid("dsm").system.is_none()
    );
    input.insert("a.prj".into(), with_wkt("EPSG:32632").wkt.into());
    assert_eq!(run(FLAGS, &input).grid("dsm").system.unwrap().auth_code().unwrap(), 32632);
}

#[test]
fn a_forced_code_for_x_and_y_leaves_heights_their_unit() {
    let input = files([("a.las", with_wkt("EPSG:32610+6360").write(&survey(200, 20, 20)))]);
    assert_eq!(run("--input-crs EPSG:32611", &input).report()["height_unit"], "US survey foot");
}

#[test]
fn a_unit_in_a_heading_is_obeyed_or_refused() {
    let text = |heading: &str| files([("a.csv", format!("{heading}\n500100.5,5400100.5,100\n").into())]);
    for (heading, flags, height, unit) in [
        ("x,y,z_ft", "--crs EPSG:32632", 100.0, "foot"),
        ("x,y,z (ft)", "--crs EPSG:32632+5773", 30.48, "metre"),
        ("x,y,z_cm", "--crs EPSG:32632", 1.0, "metre"),
        ("x_ft,y_ft,z", "", 100.0, "foot"),
        ("x,y,z", "--columns x,y,z:usft", 100.0, "US survey foot"),
    ] {
        let outcome = run(flags, &text(heading));
        assert!((outcome.grid("dsm").values[0] - height).abs() < 1e-4, "{heading}");
        assert_eq!(outcome.report()["height_unit"], unit, "{heading}");
    }
    assert!(refusal("--crs EPSG:32632", &text("x_ft,y_ft,z")).contains("--input-crs"));
    assert!(refusal("--input-crs EPSG:32632+5773", &text("x,y,z_ft")).contains("--columns"));
}

#[test]
fn numbers_that_do_not_fit_their_crs_are_refused() {
    let swapped = files([("a.xyz", b"500100 5400100 3".to_vec()), ("b.xyz", b"5400101 500101 3".to_vec())]);
    let error = refusal("--crs EPSG:32632", &swapped);
    assert!(error.contains("\"b.xyz\"") && error.contains("--columns y,x,z"), "{error}");
    let feet = files([("a.las", Recipe::default().write(&[point(1_640_000.0, 17_700_000.0, 3.0)]))]);
    assert!(refusal("--crs EPSG:32632", &feet).contains("--input-crs"));
}

//! Files that lie, break off or are something else.

use mesh_lidar::synthetic::{Recipe, point};
use mesh_terrain::Cuts;
use mesh_workload::Device;

use crate::support::*;

const FLAGS: &str = "--radius 2 --layers dsm,count";

#[test]
fn a_bad_file_is_named_and_leaves_no_trace() {
    let points = survey(6000, 60, 60);
    let laz = Recipe { chunk_points: Some(500), ..recipe(UTM_32) };
    let sound = files([("a.laz", laz.write(&points[..900])), ("z.laz", laz.write(&points[900..1800]))]);
    let mut damaged = laz.write(&points);
    let at = damaged.len() * 3 / 4;
    damaged[at..at + 40].fill(0x55);
    let mut input = sound.clone();
    input.extend(files([
        ("damaged.laz", damaged),
        ("cut.las", in_utm(&points)[..5000].to_vec()),
        ("notes.txt", b"Flown in May.".to_vec()),
        ("._a.laz", vec![0; 9]),
        ("a.lax", vec![0; 9]),
        ("none.las", in_utm(&[])),
    ]));
    // The damaged file shares a task, and then has several.
    for section_points in [1 << 20, 1000] {
        let outcome =
            try_run(FLAGS, &input, Cuts { section_points, ..Cuts::default() }, Device::Cpu).unwrap();
        assert!(outcome.grid("dsm").distance(&run(FLAGS, &sound).grid("dsm")) < 1e-4);
        let errors = outcome.errors();
        assert_eq!((errors.len(), outcome.finish.failed_records, outcome.finish.tallies["files"]), (3, 3, 2));
        assert!(
            errors["damaged.laz"].contains("damaged") && errors["cut.las"].contains("cut short"),
            "{errors:?}"
        );
        assert_eq!(outcome.report()["skipped"], serde_json::json!(["._a.laz", "a.lax"]));
        assert!(outcome.notes.contains("\"none.las\": it has no points"), "{}", outcome.notes);
    }
}

#[test]
fn a_stray_point_is_left_out_but_a_second_site_is_not() {
    let points = survey(2000, 40, 40);
    let with_stray = [&points[..], &[point(CORNER.0 + 150_000.0, CORNER.1, 3.0)]].concat();
    let outcome = run(FLAGS, &files([("a.las", in_utm(&with_stray))]));
    assert_eq!(outcome.files["dsm.tif"], run(FLAGS, &files([("a.las", in_utm(&points))])).files["dsm.tif"]);
    assert!(outcome.notes.contains("stray points far from the rest, 1 within 650100,"), "{}", outcome.notes);

    let site = |east: f64, north: f64| {
        in_utm(&Vec::from_iter(points[..300].iter().map(|one| point(one.x + east, one.y + north, one.z))))
    };
    let two_sites = run(FLAGS, &files([("a.las", in_utm(&points)), ("b.las", site(5000.0, 0.0))]));
    assert_eq!(two_sites.grid("count").values.iter().sum::<f64>(), 2300.0);
    let error = refusal(FLAGS, &files([("a.las", in_utm(&points)), ("b.las", site(150_000.0, 90_000.0))]));
    assert!(error.contains("--bounds"), "{error}");
}

#[test]
fn no_points_is_an_error_that_says_why() {
    let some = || files([("a.las", in_utm(&survey(50, 9, 9)))]);
    for (flags, input, cause) in [
        ("", files([]), "no LAS"),
        ("", files([("a.las", in_utm(&[]))]), "\"a.las\": it has no points"),
        ("", files([("a.csv", b"x,y,z\n".to_vec())]), "no points"),
        ("", files([("a.las", b"LASF".to_vec())]), "\"a.las\": the file is cut short"),
        ("", files([("a.xyz", b"1e300 2 3".to_vec())]), "off any map"),
        ("--classes 9", some(), "--classes"),
        ("--bounds 0,0,9,9", some(), "--bounds"),
        ("--bounds 0,0,1e9,1e9", some(), "too many"),
        ("--dtm class", files([("a.xyz", b"1 2 3".to_vec())]), "--dtm opening"),
    ] {
        let error = refusal(flags, &input);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn text_gives_the_rasters_of_las() {
    let points = survey(3000, 40, 40);
    let rows = points
        .iter()
        .map(|point| format!("{:.2};{:.2};{:.2};{}\r\n\r\n", point.y, point.x, point.z, point.class));
    let text =
        format!("A survey\r\nNorthing;Easting;Z;Class\r\n{}", rows.collect::<String>()).replace('.', ",");
    let (from_text, from_las) = (
        run("--crs EPSG:32632", &files([("a.csv", text.into())])),
        run("", &files([("a.las", in_utm(&points))])),
    );
    for layer in LAYERS {
        assert_eq!(from_text.grid(layer).distance(&from_las.grid(layer)), 0.0, "{layer}");
    }
}

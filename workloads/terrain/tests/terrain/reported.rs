//! Small inputs that once gave a wrong answer.

use crate::support::*;

const UTM: &str = "--crs EPSG:32632";

fn reported(name: &str) -> Files {
    files([(name, std::fs::read(format!("{}/tests/reported/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap())])
}

#[test]
fn the_ground_and_the_height_above_it_are_zero_over_the_sea() {
    for method in ["auto", "opening", "min"] {
        let outcome = run(&format!("{UTM} --dtm {method}"), &reported("coast.csv"));
        for grid in ["dsm", "dtm", "hag"].map(|layer| outcome.grid(layer)) {
            let mut sea = (0..grid.values.len()).filter(|&index| grid.centre(index).0 > 105.0);
            assert!(sea.all(|index| grid.values[index] == 0.0), "{method}");
        }
    }
}

#[test]
fn numbered_shots_are_refused_until_their_columns_are_named() {
    let error = refusal(UTM, &reported("shots.csv"));
    assert!(error.contains("numbers the points") && error.contains("--columns"), "{error}");
    let (least, most) = run(&format!("{UTM} --columns id,y,x,z"), &reported("shots.csv")).grid("dsm").range();
    assert_eq!([least, most].map(|height| height as f32), [100.1, 100.6]);
}

#[test]
fn returns_and_withheld_points_count_as_in_las() {
    for (flags, points, height) in [("--returns last", 1, 10.0), ("", 2, 30.0), ("--keep-withheld", 3, 99.0)]
    {
        let outcome = run(&format!("{UTM} {flags}"), &reported("pulses.csv"));
        assert_eq!((outcome.finish.tallies["points"], outcome.grid("dsm").values), (points, vec![height]));
    }
    assert!(refusal("--returns last", &reported("gap.csv")).contains("number_of_returns"));
}

#[test]
fn degrees_are_not_taken_for_metres() {
    for flags in ["", UTM] {
        let error = refusal(flags, &reported("deg.csv"));
        assert!(error.contains("look like degrees") && error.contains("--input-crs EPSG:4326"), "{error}");
    }
    assert_eq!(run(&format!("{UTM} --input-crs EPSG:4326"), &reported("deg.csv")).report()["height"], 101);
}

#[test]
fn a_row_with_no_height_is_skipped_and_counted() {
    let outcome = run(UTM, &reported("gap.csv"));
    assert_eq!((outcome.finish.tallies["points"], outcome.finish.failed_records), (2, 0));
    assert!(outcome.notes.contains("1 row lacks x, y or z and is skipped, at line 3"), "{}", outcome.notes);
}

#[test]
fn heights_take_the_unit_of_a_crs_that_has_one_but_never_another_datum() {
    let outcome = run("--crs EPSG:26910+5703", &reported("feet.las"));
    assert!(outcome.grid("dsm").values.iter().all(|height| (height - 100.0).abs() < 0.005));
    assert_eq!(outcome.report()["height_unit"], "metre");
    assert!(outcome.grid("dsm").system.unwrap().name().unwrap().ends_with("NAVD88 height"));
    assert!(refusal("--crs EPSG:26910+5773", &reported("feet.las")).contains("cannot be moved"));
}

#[test]
fn a_geoid_s_height_does_not_move_the_map() {
    let bounds = |text: &str| run(UTM, &files([("a.csv", text.into())])).report()["bounds"].clone();
    let with_geoid = bounds("lat,lon,h,N\n48.0001,9.0001,300,47.7\n48.0002,9.0002,301,47.7\n");
    assert_eq!(with_geoid, bounds("lat,lon,h\n48.0001,9.0001,300\n48.0002,9.0002,301\n"));
    assert!((with_geoid[1].as_f64().unwrap() - 5_316_311.0).abs() < 2.0, "{with_geoid}");
}

#[test]
fn a_title_s_unit_is_obeyed_or_refused() {
    let input = files([("a.csv", "# Units: US survey feet\nx,y,z\n1,1,10\n99,99,10\n".into())]);
    let report = run("", &input).report();
    assert!(report["unit"] == "US survey foot" && report["height_unit"] == "US survey foot", "{report}");
    assert_eq!(report["width"], 31);
    assert!(refusal(UTM, &input).contains("has the unit US survey foot"));
}

#[test]
fn input_that_is_all_skipped_fails() {
    let error = refusal("", &files([(".a.xyz", "1 2 3\n".into()), ("a.xml", "<a/>".into())]));
    assert!(error.contains("no points to grid"), "{error}");
    assert_eq!(run("", &files([(".survey/_raw/a.xyz", "1 2 3\n".into())])).finish.tallies["points"], 1);
}

//! Real surveys and odd files, beside PDAL's and laspy's answers.

use gdal::spatial_ref::SpatialRef;
use mesh_lidar::synthetic::Recipe;
use serde_json::Value;

use crate::support::*;

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn surfaces_are_within_a_millimetre_of_pdals() {
    for (name, grid) in read_json("reference/grids.json").as_object().unwrap() {
        let [cell, radius, west, south, width, height] =
            ["cell", "radius", "west", "south", "width", "height"].map(|field| grid[field].as_f64().unwrap());
        let (unit, east, north) =
            (if name.contains("feet") { "ft" } else { "m" }, west + width * cell, south + height * cell);
        let flags = format!(
            "--cell {cell}{unit} --radius {radius}{unit} --bounds {west},{south},{east},{north} --layers dsm"
        );
        let found =
            run(&flags, &read_files(grid["input"].as_str().unwrap().trim_end_matches("/*.laz"))).grid("dsm");
        let mut expected = Grid::read(&data().join("reference").join(name));
        for index in
            grid["rim_cells"].as_array().unwrap().iter().map(|index| index.as_u64().unwrap() as usize)
        {
            expected.values[index] = found.values[index];
        }
        assert!(found.distance(&expected) < 1e-4, "{name}");
    }
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn touching_tiles_give_the_rasters_of_their_merged_file() {
    let tiles = read_files("surveys/france_tiles");
    let merged = files([("all.las", Recipe { format: 6, ..recipe(2154) }.write(&points_of(&tiles)))]);
    let (tiles, merged) = (run("", &tiles), run("", &merged));
    for layer in LAYERS {
        assert!(tiles.grid(layer).distance(&merged.grid(layer)) < 1e-4, "{layer}");
    }
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn the_same_points_give_the_same_rasters_in_any_file() {
    let mut derived = read_files("derived");
    let expected = run("", &read_files("derived/same_f0.las"));
    for (name, cause) in [("cut_short.las", "within point 401"), ("zero_points.laz", "no points")] {
        let error = refusal("", &Files::from([derived.remove_entry(name).unwrap()]));
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
    assert_eq!(derived.len(), 29);
    for (name, bytes) in derived {
        let found = run("", &files([(&name, bytes)]));
        // Text has no classes to take the ground from.
        for layer in
            LAYERS.into_iter().filter(|layer| name.contains(".la") || !["dtm", "hag"].contains(layer))
        {
            assert_eq!(found.grid(layer).distance(&expected.grid(layer)), 0.0, "{layer} of {name}");
        }
    }
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn every_format_gives_its_points_in_its_crs_or_a_refusal() {
    let answers = read_json("expected.json");
    for (name, bytes) in read_files("formats") {
        let (input, answer) = (files([(&name, bytes)]), &answers[format!("formats/{name}")]);
        let mut flags = String::from("--cell 5 --classes all --keep-withheld");
        if name == "zero_points.las" || name.starts_with("degrees") {
            let error = refusal(&flags, &input);
            assert!(error.contains(&name), "{error}");
            let Some((_, code)) = error.split_once("--crs ") else { continue };
            flags += &format!(" --crs {code}");
        }
        let outcome = run(&flags, &input);
        assert_eq!(outcome.report()["points_used"], answer["header_points"], "{name}");
        if !answer["min"].is_null() && !name.starts_with("degrees") {
            check_place(&outcome, answer);
        }
    }
}

fn check_place(outcome: &Outcome, answer: &Value) {
    let (report, number) = (outcome.report(), |value: &Value| value.as_f64().unwrap());
    assert!((outcome.grid("min").range().0 - number(&answer["min"][2])).abs() < 1e-3);
    assert!((outcome.grid("max").range().1 - number(&answer["max"][2])).abs() < 1e-3);
    for axis in 0..2 {
        let margins = [
            number(&answer["min"][axis]) - number(&report["bounds"][axis]),
            number(&report["bounds"][axis + 2]) - number(&answer["max"][axis]),
        ];
        assert!(margins.iter().all(|margin| (0.0..=number(&report["cell"])).contains(margin)), "{report}");
    }
    let crs = &answer["crs"];
    if let Some(wkt) = crs["wkt"].as_str() {
        let projection = |system: SpatialRef| {
            let text = system.to_proj4().unwrap();
            let words = text.split(' ').filter(|word| {
                ["+proj", "+zone", "+lat", "+lon", "+units"].iter().any(|start| word.starts_with(start))
            });
            words.map(String::from).collect::<Vec<_>>()
        };
        assert_eq!(
            projection(outcome.grid("dsm").system.unwrap()),
            projection(SpatialRef::from_wkt(wkt).unwrap())
        );
        let unit = &crs["horizontal_unit"];
        assert_eq!(
            (&report["unit"], &report["height_unit"]),
            (unit, Some(&crs["vertical_unit"]).filter(|up| up.is_string()).unwrap_or(unit))
        );
    } else if answer["pdal_error"].is_null() {
        assert!(outcome.notes.contains("no CRS"));
    }
}

//! Control points and the map's CRS, with the real COLMAP.

use gdal::spatial_ref::{CoordTransform, SpatialRef};
use mesh_testnet::{Node, run_unlimited};
use nalgebra::{Rotation3, Vector3};
use serde_json::{Value, json};

use super::survey::photo;
use crate::support::*;

/// From where GPS puts the map to where the points do, in metres.
const SHIFT: Vector3<f64> = Vector3::new(4.0, -3.0, 12.0);
/// Minnesota North, in US survey feet.
const FEET: (u32, f64) = (26849, 1200.0 / 3937.0);

fn read(out: &Folder, name: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(out.join(&format!("odm_report/{name}")))?)?)
}

fn vector(value: &Value) -> Vector3<f64> {
    Vector3::from_fn(|axis, _| value[axis].as_f64().unwrap())
}

fn shots(out: &Folder) -> Result<Vec<Value>> {
    Ok(read(out, "shots.geojson")?["features"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["properties"].clone())
        .collect())
}

/// Where a photo shows a place, counted as ODM does.
fn mark(shot: &Value, lens: &Value, place: Vector3<f64>) -> Option<[f64; 2]> {
    let [focal_x, focal_y, centre_x, centre_y, k1, k2, p1, p2]: [f64; 8] =
        serde_json::from_value(lens.clone()).unwrap();
    let seen = Rotation3::new(vector(&shot["rotation"])) * (place - vector(&shot["translation"]));
    let (x, y) = (seen.x / seen.z, seen.y / seen.z);
    let squared = x * x + y * y;
    let radial = 1.0 + squared * (k1 + squared * k2);
    let column = focal_x * (x * radial + 2.0 * p1 * x * y + p2 * (squared + 2.0 * x * x)) + centre_x - 0.5;
    let row = focal_y * (y * radial + 2.0 * p2 * x * y + p1 * (squared + 2.0 * y * y)) + centre_y - 0.5;
    ((20.0..1580.0).contains(&column) && (20.0..880.0).contains(&row)).then_some([column, row])
}

/// With a point under each camera. The first mark of the third is wrong.
fn gcp_list(shots: &[Value], report: &Value) -> String {
    let mut text = "WGS84 UTM 15N\r\n".to_owned();
    for (number, above) in shots.iter().enumerate() {
        let place =
            vector(&above["translation"]) - Vector3::z() * report["flying_height_m"].as_f64().unwrap();
        let [x, y, z] = (place + SHIFT).into();
        let marks = shots
            .iter()
            .filter_map(|shot| Some((shot, mark(shot, &report["lenses"][shot["camera"].as_str()?], place)?)));
        for (count, (shot, [column, row])) in marks.enumerate() {
            let (column, name) = (
                column + if (number, count) == (2, 0) { 18.0 } else { 0.0 },
                shot["filename"].as_str().unwrap(),
            );
            text += &format!("{x:.3}\t{y:.3}\t{z:.3}\t{column:.2}\t{row:.2}\t{name}\tP{number}\r\n");
        }
    }
    text
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn control_points_move_a_map_in_feet_and_a_wrong_mark_is_named() -> Result {
    let (node, input, free, tied) = (Node::start(ONE_SLOT)?, Folder::new(), Folder::new(), Folder::new());
    (21..=26).for_each(|number| input.add(format!("{number}.jpg"), photo(number)));
    let submit = |flags: &[&str]| {
        let usual = [
            "submit",
            "drone",
            input.path(),
            "--features",
            "2000",
            "--sparse",
            "--orthophoto-resolution",
            "20",
        ];
        run_unlimited(node.ctl_command().args(usual).args(flags))
    };
    assert_refused(&submit(&["--check-points", "p4"])?, 1, &["needs a gcp_list.txt"]);
    submit(&["--out", free.path()])?.text()?;
    input.add("gcp_list.txt", gcp_list(&shots(&free)?, &read(&free, "report.json")?));
    let output =
        submit(&["--check-points", "p4", "--crs", &format!("EPSG:{}", FEET.0), "--out", tied.path()])?;
    assert!(output.code == Some(0) && output.stderr.contains("the mark of \"P2\" in"), "{output:?}");

    let control = &read(&tied, "report.json")?["control"];
    let check = &control["points"][4];
    assert!(check["role"] == "check" && vector(&check["residual_m"]).norm() < 0.1, "{control}");
    assert_eq!(read(&tied, "stats.json")?["reconstruction_statistics"]["has_gcp"], json!(true));
    let to_metres = CoordTransform::new(&SpatialRef::from_epsg(FEET.0)?, &SpatialRef::from_epsg(32615)?)?;
    for (before, after) in shots(&free)?.iter().zip(shots(&tied)?) {
        let [mut x, mut y, [z]] = <[f64; 3]>::from(vector(&after["translation"])).map(|at| [at]);
        to_metres.transform_coords(&mut x, &mut y, &mut [])?;
        let moved = Vector3::new(x[0], y[0], z * FEET.1) - vector(&before["translation"]);
        assert!((moved - SHIFT).norm() < 0.3, "{moved}");
    }
    Ok(())
}

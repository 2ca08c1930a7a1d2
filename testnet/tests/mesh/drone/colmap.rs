//! With the real COLMAP.

use mesh_testnet::{Node, mesh, program_path, run_unlimited, until};
use serde_json::{Value, json};

use super::client::{BLANK, SERVING};
use super::survey::*;
use crate::support::*;

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn two_submodels_give_the_reference_map_despite_bad_photos_and_a_dead_node() -> Result {
    let (input, out, mut nodes) = (Folder::new(), Folder::new(), mesh(3, ONE_SLOT)?);
    (18..=35).for_each(|number| input.add(format!("{number}.JPG"), photo(number)));
    let untagged =
        photo(20).split_off(photo(20).windows(2).rposition(|marker| marker == [0xff, 0xe1]).unwrap());
    let untagged = [&[0xff, 0xd8][..], &untagged].concat();
    [("cut.jpg", &photo(18)[..90_000]), ("far.jpg", &photo(19)), ("untagged.jpg", &untagged)]
        .into_iter()
        .for_each(|(name, bytes)| input.add(name, bytes));
    input.add("geo.txt", b"EPSG:4326\r\nFAR.JPG -91.9 46.8 200\r\n");
    let submit = [
        "submit",
        "drone",
        input.path(),
        "--split",
        "9",
        "--split-overlap",
        "30",
        "--features",
        "2000",
        "--detach",
    ];
    let job = nodes[0].ctl(submit)?.text()?;
    until("some photos have been examined", || Ok(nodes[1].status(&job)?["records"]["done"] != 0))?;
    nodes[0].kill();
    let output = run_unlimited(nodes[1].ctl_command().args(["wait", &job, "--out", out.path()]))?;
    assert_eq!(output.code, Some(3), "{output:?}");
    let errors = Vec::from_iter(
        out.lines("errors.jsonl").iter().map(|line| format!("{} {}", line["key"], line["error"])),
    );
    let causes = [
        "cut.jpg\" \"the photo is cut short",
        "far.jpg\" \"its GPS position is far",
        "untagged.jpg\" \"the photo has no GPS",
    ];
    assert!(
        errors.len() == 3 && errors.iter().zip(causes).all(|(error, cause)| error.contains(cause)),
        "{errors:?}"
    );
    let report: Value = serde_json::from_slice(&std::fs::read(out.join("odm_report/report.json"))?)?;
    assert!(report["submodels"] == 2 && report["cameras_over_orthophoto"] == 18, "{report}");
    assert!(
        report["seams"][0]["median_distance_m"].as_f64().is_some_and(|distance| distance < 0.2),
        "{report}"
    );
    assert_near_reference(&out)
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn too_few_photos_and_no_overlap_are_said_plainly() -> Result {
    let (node, input) = (Node::start(ONE_SLOT)?, Folder::new());
    input.add("alone.jpg", photo(18));
    assert_refused(&node.ctl(["submit", "drone", input.path()])?, 1, &["at least 3", "has 1"]);
    let others = std::fs::read_dir(test_data().with_file_name("drone").join("seneca/images"))?
        .map(|entry| entry.unwrap().path());
    [("other.jpg", std::fs::read(others.min().unwrap())?), ("third.jpg", photo(35))]
        .iter()
        .for_each(|(name, bytes)| input.add(name, bytes));
    input.add("geo.txt", b"WGS84 UTM 15N\nalone.jpg 5e5 5e6\nother.jpg 500010 5e6\nthird.jpg 500020 5e6\n");
    assert_refused(&node.ctl(["submit", "drone", input.path()])?, 1, &["should overlap"]);
    Ok(())
}

#[test]
fn without_an_engine_the_job_says_what_to_install() -> Result {
    let (node, input) = (Node::start_with(|daemon| daemon.env("PATH", ""))?, Folder::new());
    input.add("photo.jpg", b"");
    let submit = |engine| node.ctl(["submit", "drone", input.path(), "--engine", engine]);
    assert_refused(&submit("auto")?, 1, &["no node can run drone", "apt install colmap"]);
    assert_refused(&submit("odm")?, 1, &["no node can run drone", "MESH_ODM"]);
    Ok(())
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn pyodm_starts_a_survey_on_one_node_and_fetches_it_from_another() -> Result {
    let (nodes, out) = (mesh(2, &[ONE_SLOT, SERVING].concat())?, Folder::new());
    let mut python = std::process::Command::new(program_path("../peers/bin/python"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/pyodm_client.py")).env("no_proxy", "*");
    for node in &nodes {
        python.arg(format!("{}/?token={}", node.nodeodm_url()?, node.access()?.1));
    }
    let said = run_unlimited(python.arg(brighton().join("images")).arg(out.path()))?.json()?;
    assert_eq!(
        said,
        json!({"engine": "colmap", "images": 18, "log_only_grew": true, "offers_split": true, "removed": true})
    );
    assert_near_reference(&out)
}

/// With `script` for COLMAP. It is given the real one's `PATH`.
fn node_with_colmap(script: &str) -> Result<(Node, Folder)> {
    let (programs, path) = (Folder::new(), std::env::var("PATH")?);
    programs.add("colmap", format!("#!/bin/sh\nPATH='{path}'\n{script}\n"));
    std::fs::set_permissions(programs.join("colmap"), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    let node =
        Node::start_with(|daemon| daemon.args(ONE_SLOT).env("PATH", format!("{}:{path}", programs.path())))?;
    Ok((node, programs))
}

#[test]
fn a_colmap_that_cannot_work_is_not_offered_and_its_failure_is_not_the_photos() -> Result {
    let input = Folder::new();
    ["a.png", "b.png", "c.png"].iter().for_each(|name| input.add(name, &*BLANK));
    let failing = "[ $1 = help ] && exec echo COLMAP 4.1.0; echo \"ERROR: unrecognised option\" >&2; exit 1";
    for (script, said) in [
        ("echo COLMAP 3.7", "COLMAP 3.8 to 4.x"),
        ("exit 127", "COLMAP 3.8 to 4.x"),
        (failing, "COLMAP 4.1.0 failed"),
    ] {
        let (node, _programs) = node_with_colmap(script)?;
        let output = node.ctl(["submit", "drone", input.path()])?;
        assert!(
            output.code == Some(1) && output.stderr.contains(said) && !output.stderr.contains("a.png"),
            "{output:?}"
        );
    }
    Ok(())
}

#[test]
fn a_colmap_that_hangs_is_started_again() -> Result {
    let (input, notes) = (Folder::new(), Folder::new());
    ["a.png", "b.png", "c.png"].iter().for_each(|name| input.add(name, &*BLANK));
    let script =
        format!("[ $1 = help ] && exec echo COLMAP 3.8; mkdir {} && sleep 3600; exit 1", notes.join("hung"));
    let (node, _programs) = node_with_colmap(&script)?;
    let output = node.ctl(["submit", "drone", input.path()])?;
    assert!(output.stderr.contains("COLMAP 3.8 hung") && output.stderr.contains("3.8 failed"), "{output:?}");
    Ok(())
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn absurd_tags_are_refused_or_overruled() -> Result {
    let (node, input, out) = (Node::start(ONE_SLOT)?, Folder::new(), Folder::new());
    let geo = |place: &dyn Fn(&Value) -> String, shots: &Value| {
        let lines = shots["features"].as_array().unwrap().iter().map(|shot| {
            format!("{} {}\n", shot["properties"]["filename"].as_str().unwrap(), place(&shot["properties"]))
        });
        format!("EPSG:32615\n{}", String::from_iter(lines))
    };
    let submit = |flags: &[&str]| {
        let usual = ["submit", "drone", input.path(), "--features", "2000", "--orthophoto-resolution", "20"];
        run_unlimited(node.ctl_command().args(usual).args(flags))
    };
    (20..=27).for_each(|number| input.add(format!("{number}.jpg"), without_focal_length(photo(number))));
    assert_refused(&submit(&[])?, 1, &["FocalLengthIn35mmFormat", "--focal-length"]);

    submit(&["--focal-length", "20", "--out", out.path()])?.text()?;
    let read =
        |out: &Folder, name| Result::Ok(serde_json::from_slice::<Value>(&std::fs::read(out.join(name))?)?);
    let (report, shots) = (read(&out, "odm_report/report.json")?, read(&out, "odm_report/shots.geojson")?);
    assert!(
        (report["flying_height_m"].as_f64().unwrap() - 37.0).abs() < 4.0 && report["warnings"] == json!([]),
        "{report}"
    );

    input.add("geo.txt", geo(&|_| "576700 5188100 198".into(), &shots));
    assert_refused(&submit(&["--focal-length", "20"])?, 1, &["positions coincide"]);

    let drifting = |shot: &Value| {
        let number: u32 = shot["filename"].as_str().unwrap()[..2].parse().unwrap();
        format!("{} {} {}", shot["translation"][0], shot["translation"][1], 100 + 4 * number)
    };
    input.add("geo.txt", geo(&drifting, &shots));
    let (drifted, cameras) = (Folder::new(), |shots: &Value| shots["features"].as_array().unwrap().clone());
    let output = submit(&["--focal-length", "20", "--out", drifted.path()])?;
    assert!(output.code == Some(0) && output.stderr.contains("GPS heights drift"), "{output:?}");
    let heights = cameras(&read(&drifted, "odm_report/shots.geojson")?);
    let heights =
        Vec::from_iter(heights.iter().map(|shot| shot["properties"]["translation"][2].as_f64().unwrap()));
    assert!(heights.iter().all(|height| (height - heights[0]).abs() < 1.0), "{heights:?}");

    let straying = |shot: &Value| {
        let [x, y, z] = [0, 1, 2].map(|axis| shot["translation"][axis].as_f64().unwrap());
        format!("{} {y} {z}", if shot["filename"] == "23.jpg" { x + 60.0 } else { x })
    };
    input.add("geo.txt", geo(&straying, &shots));
    let output = submit(&["--focal-length", "20"])?;
    assert!(output.code == Some(0) && output.stderr.contains("1 of the photos lie over 30 m"), "{output:?}");
    Ok(())
}

/// Sets the tag FocalLengthIn35mmFilm, which is all that gives these photos a focal length, to 0.
fn without_focal_length(mut photo: Vec<u8>) -> Vec<u8> {
    let entries: [&[u8]; 2] = [b"\x05\xa4\x03\0\x01\0\0\0", b"\xa4\x05\0\x03\0\0\0\x01"];
    let at = photo.windows(8).position(|entry| entries.contains(&entry)).unwrap();
    photo[at + 8..at + 10].fill(0);
    photo
}

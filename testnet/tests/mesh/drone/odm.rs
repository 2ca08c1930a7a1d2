//! The `odm` engine, with stand-ins for ODM and Docker.

use mesh_testnet::{Node, process, until};
use serde_json::{Value, json};

use super::client::{Api, BLANK, SERVING, photos};
use super::{Gate, odm_mesh, path_with};
use crate::support::*;

fn orthophoto(out: &Folder) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(out.join("odm_orthophoto/odm_orthophoto.tif"))?)?)
}

/// Photos in a row, 10 m apart.
fn row(names: &[&str]) -> Result<Folder> {
    let (input, mut geo) = (Folder::new(), String::from("wgs84 utm 15n;;\r\n"));
    for (step, name) in names.iter().enumerate() {
        input.add(format!("{name}.png"), &*BLANK);
        geo += &format!("{name}.PNG;{},0;5000000\r\n", 500_000 + 10 * step);
    }
    input.add("geo.txt", geo);
    Ok(input)
}

#[test]
fn submodels_share_an_origin_and_are_aligned_and_merged_around_one_that_fails() -> Result {
    let (nodes, input, out) = (
        odm_mesh([ONE_SLOT, ONE_SLOT])?,
        row(&["a", "b", "c", "d", "bad", "f", "g", "h", "i"])?,
        Folder::new(),
    );
    input.add("cut.png", "");
    let flags = "--split 3 --split-overlap 11 --odm-option pc-ept --odm-option pc-quality=low --orthophoto-resolution 2";
    let output = nodes[0]
        .ctl(["submit", "drone", input.path(), "--out", out.path()].into_iter().chain(flags.split(' ')))?;
    assert_eq!(output.code, Some(3), "{output:?}");
    assert_eq!(
        Vec::from_iter(out.lines("errors.jsonl").iter().map(|line| &line["key"])),
        ["cut.png", "submodel_0001"]
    );
    let (merged, origin) = (orthophoto(&out)?, "WGS84 UTM 15N\n500040 5000000\n");
    let model = |names: [&str; 4]| json!({"images": names.map(|name| format!("{name}.png")), "origin": origin, "aligned": true});
    assert_eq!(
        [&merged[0]["model"], &merged[1]["model"]],
        [&model(["a", "b", "c", "d"]), &model(["f", "g", "h", "i"])]
    );
    let arguments = "--max-concurrency=1 --dem-euclidean-map --dsm --dtm --orthophoto-cutline --orthophoto-resolution=2 --pc-quality=low --skip-3dmodel --skip-report";
    assert_eq!(merged[0]["arguments"], json!(Vec::from_iter(arguments.split(' '))));
    Ok(())
}

#[test]
fn a_container_runs_the_survey_and_is_ended_with_its_job() -> Result {
    let environment = [("PATH", path_with("docker")?), ("MESH_ODM", "docker:stand-in/odm".into())];
    let (node, gate) = (Node::start_with(|daemon| daemon.args(ONE_SLOT).envs(environment))?, Gate::new());
    let (input, out) = (row(&["a", "b", "c", "d", "e", "f"])?, Folder::new());
    node.ctl(["submit", "drone", input.path(), "--split", "3", "--out", out.path()])?.text()?;
    assert_eq!(orthophoto(&out)?[1]["model"]["aligned"], true);
    let job = node
        .ctl([
            "submit",
            "drone",
            input.path(),
            "--detach",
            "--odm-option",
            &format!("primary-band={}", gate.path()),
        ])?
        .text()?;
    let running = gate.await_visitor()?;
    node.ctl(["cancel", &job])?.text()?;
    until("ODM has been ended", || Ok(!process::is_running(running)))
}

#[test]
fn control_points_leave_the_split_to_odm_and_no_name_reaches_its_shell() -> Result {
    let ([node], input, out) =
        (odm_mesh([ONE_SLOT])?, row(&["a", "b", "c", "$(id)", "more/a"])?, Folder::new());
    input.add("gcp_list.txt", "");
    assert_eq!(
        node.ctl(["submit", "drone", input.path(), "--split", "3", "--out", out.path()])?.code,
        Some(3)
    );
    let made = orthophoto(&out)?;
    assert_eq!(made["model"]["images"], json!(["a.png", "b.png", "c.png", "more_a.png"]));
    assert!(made["arguments"][3] == "--split=3" && made["notes"][0] == "gcp_list.txt", "{made}");
    assert_refused(
        &node.ctl(["submit", "drone", input.path(), "--engine", "colmap", "--odm-option", "dsm"])?,
        2,
        &["--engine odm"],
    );
    Ok(())
}

#[test]
fn a_submodel_that_lacks_memory_leaves_a_hole_that_a_rerun_tries_again() -> Result {
    let ([node], input) = (odm_mesh([ONE_SLOT])?, row(&["a", "b", "c", "d", "huge", "f"])?);
    let submit =
        || node.ctl(["submit", "drone", input.path(), "--split", "3", "--split-overlap", "0", "--json"]);
    let (first, second) = (submit()?, submit()?);
    assert!(first.code == Some(3) && first.stderr.contains("lack of memory"), "{first:?}");
    let tasks = &serde_json::from_slice::<Value>(&second.stdout)?["tasks"];
    assert_eq!(tasks["done"].as_u64(), tasks["cached"].as_u64().map(|cached| cached + 1));
    Ok(())
}

#[test]
fn one_run_is_spared_bad_photos_and_is_given_a_plain_geo_file() -> Result {
    let ([node], input, out) = (odm_mesh([ONE_SLOT])?, row(&["a", "b", "c"])?, Folder::new());
    [("cut.png", &b""[..]), ("untagged.png", &BLANK), ("flight.SRT", b"")]
        .iter()
        .for_each(|(name, bytes)| input.add(name, bytes));
    assert_eq!(node.ctl(["submit", "drone", input.path(), "--out", out.path()])?.code, Some(3));
    let made = orthophoto(&out)?;
    assert_eq!(made["model"]["images"], json!(["a.png", "b.png", "c.png"]));
    assert_eq!(
        made["geo"],
        "WGS84 UTM 15N\na.png 500000.0 5000000\nb.png 500010.0 5000000\nc.png 500020.0 5000000"
    );
    input.add("geo.txt", "EPSG:4326\na 1 2\n");
    assert_refused(&node.ctl(["submit", "drone", input.path()])?, 1, &["names none of the photos"]);
    Ok(())
}

#[test]
fn every_step_is_checked_and_a_map_of_under_half_the_photos_fails() -> Result {
    let [node] = odm_mesh([ONE_SLOT])?;
    let split = "--split 3 --split-overlap 0 --odm-option optimize-disk-space";
    for (names, flags, code, said) in [
        ("a b c d e f", split, 0, "6 photos"),
        ("a b c d dark f", split, 3, "the map leaves out submodel_0001;"),
        ("a b c d flat f", split, 3, "leaves out odm_dem/dtm.tif, submodel_0001/odm_dem/dtm.tif;"),
        ("a b c d bad f g dark i", split, 1, "only 3 of the 9 photos"),
        ("a b dark", "", 1, "without making odm_orthophoto/odm_orthophoto.tif"),
        ("a b c lost", "", 3, "the map leaves out lost.png;"),
        ("a lost1 lost2", "", 1, "only 1 of the 3 photos"),
    ] {
        let input = row(&Vec::from_iter(names.split(' ')))?;
        let output =
            node.ctl(["submit", "drone", input.path()].into_iter().chain(flags.split_whitespace()))?;
        assert!(output.code == Some(code) && output.stderr.contains(said), "{names}: {output:?}");
    }
    Ok(())
}

#[test]
fn a_task_with_holes_completes_and_its_last_line_names_them() -> Result {
    let [node] = odm_mesh([&[SERVING, ONE_SLOT].concat()])?;
    let api = Api::of(&node)?;
    let uuid = api.start(&[], &[&photos()[..], &[("lost.jpg", &BLANK)]].concat())?;
    let last = api.await_code(&uuid, 40)?["output"].as_array().and_then(|lines| lines.last().cloned());
    assert_eq!(last, Some(json!("Done, but the map leaves out lost.jpg; errors.jsonl says why")));
    Ok(())
}

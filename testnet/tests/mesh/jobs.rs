//! Jobs on a mesh that stays whole.

use std::fs;

use mesh_testnet::{Node, eventually, mesh, program, run};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_rerun_computes_nothing_and_one_more_photo_little() -> Result {
    let (nodes, input) = (mesh(2, ONE_SLOT)?, Folder::of_pictures(10_000, 24));
    let submit = |node: &Node, flags: &[&str]| {
        run(node.ctl_command().args(["submit", "faces", CASCADE, "--json", input.path()]).args(flags))?.json()
    };
    let first = submit(&nodes[0], &[])?;
    assert_eq!((&first["tallies"]["images"], &first["result_copies"]), (&json!(10_000), &json!(2)));

    let again = submit(&nodes[1], &[])?;
    assert_eq!((&again["result"], nodes_used(&again)), (&first["result"], 0));
    assert_eq!(again["tasks"]["cached"], again["tasks"]["total"]);

    input.add("05000 new.pgm", picture(1, 25));
    let grown = submit(&nodes[0], &[])?;
    let computed =
        |of: &str| 1.0 - grown[of]["cached"].as_f64().unwrap() / grown[of]["total"].as_f64().unwrap();
    assert!(computed("records") > 0.0 && computed("records") < 0.02 && computed("tasks") < 0.02, "{grown}");
    Ok(())
}

#[test]
fn other_flags_and_no_cache_compute_again() -> Result {
    let (node, input) = (Node::start(ONE_SLOT)?, Folder::of_pictures(20, 40));
    node.ctl(["put", input.path(), "--name", "pictures"])?.text()?;
    for flags in [&[CASCADE][..], &[CASCADE, "--no-cache"], &["--min-neighbors", "0"], &["--cascade", "eye"]]
    {
        let status =
            run(node.ctl_command().args(["submit", "faces", "--json", "pack:pictures"]).args(flags))?
                .json()?;
        assert_eq!(
            status["records"],
            json!({"total": 20, "done": 20, "cached": 0, "failed": 0}),
            "{flags:?}"
        );
    }
    assert_eq!(node.ctl(["jobs", "--json"])?.json()?.as_array().map(Vec::len), Some(4));
    Ok(())
}

#[test]
fn bad_files_and_one_that_crashes_its_worker_cost_only_themselves() -> Result {
    let node = Node::start_with(|daemon| daemon.args(ONE_SLOT).env("MESH_TEST_CRASH_ON", "00007.pgm"))?;
    let (input, out) = (Folder::of_pictures(20, 40), Folder::new());
    input.add("empty.jpg", "");
    input.add("notes \"1\".txt", "not a picture");
    let submitted =
        node.ctl(["submit", "faces", CASCADE, input.path(), "--out", out.path(), "--annotate", "--xml"])?;
    assert_eq!(submitted.code, Some(3), "{submitted:?}");

    let errors = out.lines("errors.jsonl");
    let crashes = usize::from(cfg!(debug_assertions));
    let keys: Vec<_> = errors.iter().map(|line| line["key"].as_str().unwrap()).collect();
    assert_eq!(keys, ["00007.pgm", "empty.jpg", "notes \"1\".txt"][1 - crashes..]);
    assert_eq!(errors[0]["error"].as_str().unwrap().contains("crashes the worker"), crashes == 1);
    assert_eq!(out.lines("faces.jsonl").len(), 20 - crashes);
    assert_eq!(out.files().len(), 2 + 2 * (20 - crashes));
    Ok(())
}

#[test]
fn local_needs_no_daemon_leaves_nothing_and_gives_the_same_result() -> Result {
    let (input, temporary) = (Folder::of_pictures(20, 40), Folder::new());
    let expected = Node::start(ONE_SLOT)?.ctl(["submit", "faces", CASCADE, input.path()])?.text()?;
    // The second run must not read the first one's result, which lies in its input.
    for _ in 0..2 {
        let mut command = program("meshctl");
        command
            .args(["submit", "faces", CASCADE, ".", "--local"])
            .current_dir(input.path())
            .env("TMPDIR", temporary.path());
        assert_eq!(run(&mut command)?.text()?, expected);
        assert_eq!(input.lines("faces-result/faces.jsonl").len(), 20);
        assert_eq!(fs::read_dir(temporary.path())?.count(), 0);
    }
    Ok(())
}

#[test]
fn a_job_says_why_it_waits_and_runs_when_a_node_joins() -> Result {
    let (store, input) = (Node::start(NO_SLOTS)?, Folder::of_pictures(20, 40));
    let job = store.ctl(["submit", "faces", CASCADE, input.path(), "--detach"])?.text()?;
    let waiting = store.status(&job)?;
    assert!(
        waiting["state"] == "waiting" && waiting["waiting_for"].as_str().unwrap().contains("--slots"),
        "{waiting}"
    );

    let rented = store.invite(&["--slots", "1", "--storage", "0"])?;
    let done = store.ctl(["wait", &job, "--json"])?.json()?;
    assert_eq!(done["merges"], json!([rented.id()?]));
    assert!(rented.ctl(["logs", &job])?.text()?.contains("20 images"));
    assert_eq!(files_below(&rented.data_dir().join("replicas")), [""; 0].map(std::path::PathBuf::from));
    Ok(())
}

#[test]
fn cancelling_from_another_node_kills_the_workers() -> Result {
    let (nodes, input) = (mesh(2, ONE_SLOT)?, Folder::of_pictures(40, 1000));
    let job =
        nodes[0].ctl(["submit", "faces", input.path(), "--scale-factor", "1.001", "--detach"])?.text()?;
    eventually("both nodes are running tasks", || {
        let busy = nodes[1]
            .ctl(["nodes", "--json"])?
            .json()?
            .as_array()
            .unwrap()
            .iter()
            .all(|node| node["busy"] == 2);
        Ok(busy.then_some(()))
    })?;
    nodes[1].ctl(["cancel", &job])?.text()?;
    assert_refused(&nodes[0].ctl(["wait", &job])?, 1, &["was cancelled"]);
    for node in &nodes {
        eventually("its worker is gone", || Ok(node.opencv_workers()?.is_empty().then_some(())))?;
    }
    nodes[0].ctl(["submit", "faces", CASCADE, Folder::of_pictures(3, 40).path()])?.text()?;
    assert_eq!(nodes[0].status(&job)?["state"], "cancelled");
    Ok(())
}

#[test]
fn an_urgent_job_overtakes_a_long_one() -> Result {
    let (node, long, short) =
        (Node::start(ONE_SLOT)?, Folder::of_pictures(2000, 100), Folder::of_pictures(100, 40));
    let slow = node.ctl(["submit", "faces", long.path(), "--scale-factor", "1.002", "--detach"])?.text()?;
    node.ctl(["submit", "faces", CASCADE, short.path(), "--priority", "1"])?.text()?;
    assert_eq!(node.status(&slow)?["state"], "running");
    Ok(())
}

#[test]
#[ignore = "skipped without MESH_TEST_DATA"]
fn real_photos_give_the_recorded_boxes_on_three_nodes() -> Result {
    let (nodes, out) = (mesh(3, ONE_SLOT)?, Folder::new());
    run(nodes[0]
        .ctl_command()
        .args(["submit", "faces", CASCADE, "--out", out.path()])
        .arg(test_data().join("photos")))?
    .text()?;
    let recorded: Value = serde_json::from_slice(&fs::read(test_data().join("opencv-boxes.json"))?)?;
    let lines = out.lines("faces.jsonl");
    assert_eq!(lines.len(), recorded["images"].as_object().unwrap().len());
    for line in lines {
        let face =
            |face: &Value| Value::from_iter(["x", "y", "w", "h", "score"].map(|field| face[field].clone()));
        let boxes = Value::from_iter(line["faces"].as_array().unwrap().iter().map(face));
        assert_eq!(
            boxes,
            recorded["images"][line["key"].as_str().unwrap()]["frontalface_default"]["boxes"],
            "{line}"
        );
    }
    Ok(())
}

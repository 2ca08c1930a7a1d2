//! `meshctl doctor`.

use mesh_testnet::{Host, Node, mesh, program_path, run, until};
use serde_json::Value;

use crate::support::*;

/// As `check: what`.
fn problems(node: &Node) -> Result<Vec<String>> {
    let output = node.ctl(["doctor", "--json"])?;
    let findings: Vec<Value> = serde_json::from_slice(&output.stdout)?;
    let problems = findings.iter().filter(|finding| finding["level"] == "problem");
    assert!(problems.clone().all(|problem| problem["remedy"].is_string()));
    assert_eq!(output.code, Some(problems.clone().count().min(1) as i32));
    Ok(problems.map(|problem| format!("{}: {}", problem["check"], problem["what"])).collect())
}

#[test]
fn it_finds_a_dead_node_and_a_worker_that_does_not_start_from_another_node() -> Result {
    let mut nodes = mesh(2, ONE_SLOT)?;
    // A machine may have a card with no driver, or a nearly full disk.
    let usual = problems(&nodes[0])?;
    assert!(usual.iter().all(|problem| problem.contains("NVIDIA") || problem.contains("disk")), "{usual:?}");

    let (alone, mut broken, ticket) =
        (tempfile::tempdir_in(program_path(""))?, Node::on(Host::LOCALHOST)?, nodes[0].ticket()?);
    std::fs::hard_link(program_path("meshd"), alone.path().join("meshd"))?;
    let mut daemon = Host::LOCALHOST.command(alone.path().join("meshd"));
    daemon.args(["--listen=127.0.0.1:0", "--api=127.0.0.1:0", "--data-dir"]).arg(broken.data_dir());
    broken.spawn(daemon.env("MESH_JOIN", ticket))?;
    broken.await_ready()?;
    nodes[1].kill();
    until("both are found", || {
        let found = problems(&nodes[0])?.join("\n");
        Ok(found.contains(r#""ports": "it does not answer"#) && found.contains("mesh-worker does not start"))
    })
}

/// A folder for `LD_LIBRARY_PATH`, with junk in place of one of a worker's libraries.
fn broken_library(worker: &str, stem: &str) -> Result<Folder> {
    let listing = run(Host::LOCALHOST.command("ldd").arg(program_path(worker)))?.text()?;
    let folder = Folder::new();
    folder.add(listing.split_whitespace().find(|word| word.starts_with(stem)).unwrap(), noise(1, 4096));
    Ok(folder)
}

#[test]
fn a_broken_library_costs_only_the_workloads_that_need_it() -> Result {
    // OpenCV may be built with GDAL, so `faces` need not outlive that.
    let cases = [
        ("mesh-worker-opencv", "libopencv_core", "faces", &["terrain"][..]),
        ("mesh-worker-gdal", "libgdal", "terrain", &[]),
    ];
    for (worker, library, lost, kept) in cases {
        let junk = broken_library(worker, library)?;
        let node = Node::start_with(|daemon| daemon.args(ONE_SLOT).env("LD_LIBRARY_PATH", junk.path()))?;
        let own = node.own()?;
        let runs =
            |name: &&str| own["workloads"].as_array().unwrap().iter().any(|able| able["name"] == *name);
        assert!(
            ["exec", "parse", "stream", "train-grammar"].iter().chain(kept).all(runs) && !runs(&lost),
            "{own}"
        );
        node.ctl(["submit", "exec", "--range", "1..2", "--", "echo", "{}"])?.text()?;
        let found = problems(&node)?;
        let words = [&format!("{lost} will not run here"), &format!("{worker} does not start"), library];
        assert!(found.iter().any(|problem| words.iter().all(|word| problem.contains(word))), "{found:?}");
    }
    Ok(())
}

#[test]
fn an_idle_node_offers_every_workers_workloads_but_keeps_no_worker() -> Result {
    let node = Node::start(ONE_SLOT)?;
    let own = node.own()?;
    for name in ["exec", "faces", "terrain"] {
        assert!(own["workloads"].as_array().unwrap().iter().any(|able| able["name"] == name), "{own}");
    }
    until("they have ended", || Ok(node.workers()?.is_empty()))
}

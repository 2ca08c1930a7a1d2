//! `meshctl doctor`.

use mesh_testnet::{Host, Node, mesh, program_path, until};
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

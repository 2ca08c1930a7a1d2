//! A mesh that starts and stops machines.

use std::process::Command;

use mesh_testnet::{Host, Node, eventually, mesh_with, run, until};

use crate::support::*;

pub fn write_config(folder: &Folder, provider: &str) -> String {
    let size =
        "[[fleet.size]]\nname = 'small'\nslots = 1\nmemory = '256MiB'\nlabel = { kind = \"it's rented\" }";
    folder.add(
        "meshd.toml",
        format!("slots = 1\n[fleet]\n{provider}\nmax-machines = 3\nidle = '2s'\npatience = '1s'\n{size}"),
    );
    folder.join("meshd.toml")
}

/// Grows two nodes to five, kills the leader, and waits until `machines` counts none.
pub fn burst(nodes: &mut [Node], machines: impl Fn() -> Result<usize>) -> Result {
    let gate = Folder::new();
    let script = format!("until [ -e {} ]; do sleep 0.2; done; echo {{}}", gate.join("open"));
    let submit = |_| nodes[0].ctl(["submit", "exec", "--detach", "--range", "1..8", "--", &script])?.text();
    let jobs = (0..3).map(submit).collect::<Result<Vec<_>>>()?;
    let rented = |node: &Node| -> Result<Vec<_>> {
        Ok(node.members()?.into_iter().filter(|member| member["rented"] == true).collect())
    };
    until("three rented nodes work", || {
        Ok(rented(&nodes[0])?.iter().filter(|node| node["busy"] != 0).count() == 3)
    })?;
    assert!(
        rented(&nodes[0])?
            .iter()
            .all(|node| node["storage_bytes"] == 0 && node["labels"]["kind"] == "it's rented")
    );
    assert_eq!(machines()?, 3);

    let leader = eventually("one has started them", || {
        Ok(nodes.iter().position(|node| node.log().contains("is started")))
    })?;
    nodes[leader].kill();
    let survivor = &nodes[1 - leader];
    until("the other leads", || Ok(survivor.log().contains("now starts and stops")))?;
    assert_eq!(machines()?, 3);
    gate.add("open", "");
    for job in jobs {
        let result = survivor.ctl(["wait", &job])?.text()?;
        assert_eq!(survivor.ctl(["cat", &result, "stdout"])?.text()?, "1\n2\n3\n4\n5\n6\n7\n8");
    }
    until("no machine is left", || Ok(machines()? == 0 && rented(survivor)?.is_empty()))
}

#[test]
fn a_burst_grows_the_mesh_to_five_processes_and_back_though_its_leader_is_killed() -> Result {
    let folder = Folder::new();
    let (config, home) = (write_config(&folder, "provider = 'local'"), folder.join("machines"));
    let hosts = [Host::loopback(), Host::loopback()];
    let mut nodes =
        mesh_with(hosts, |daemon| daemon.args(["--config", &config]).env("MESH_MACHINES_DIR", &home))?;
    burst(&mut nodes, || {
        let mut list = Command::new(repository("configs/providers/local"));
        Ok(run(list.arg("list").env("MESH_PREFIX", "mesh-").env("MESH_MACHINES_DIR", &home))?
            .text()?
            .lines()
            .count())
    })?;
    assert!(
        files_below(home.as_ref()).iter().all(|path| path.parent() == Some(home.as_ref())),
        "a data folder is left"
    );
    Ok(())
}

#[test]
fn a_job_says_why_a_provider_gives_no_machine_and_the_ticket_stays_out_of_the_log() -> Result {
    for (ending, words) in [("exit 75", "quota"), ("exit 1", "cannot be started: TICKET is no good")] {
        let folder = Folder::new();
        let commands =
            format!("start = 'echo $MESH_JOIN is no good >&2; {ending}'\nstop = 'true'\nlist = 'true'");
        let node = Node::start(&["--config", &write_config(&folder, &commands)])?;
        let job = node
            .ctl(["submit", "exec", "--detach", "--range=1..1", "--label=kind=it's rented", "--", "true"])?
            .text()?;
        await_why(&node, &job, &[words])?;
        assert!(!node.log().contains(&node.ticket()?));
    }
    Ok(())
}

#[test]
fn a_rented_node_never_takes_a_folder_that_has_something_else() -> Result {
    let mut node = Node::start(NO_SLOTS)?;
    let ticket = node.ticket()?;
    node.stop()?;
    assert_refused(
        &run(node.daemon().args(["--rented", "x"]).env("MESH_JOIN", ticket))?,
        1,
        &["must be empty"],
    );
    node.restart()
}

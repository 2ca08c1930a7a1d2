//! Draining, leaving, replacing the secret, and upgrading one node at a time.

use std::fs;

use mesh_testnet::{Node, mesh, program, run, until};
use serde_json::json;

use crate::support::*;

#[test]
fn a_drained_node_gets_no_work_until_it_is_resumed() -> Result {
    let (nodes, input) = (mesh(2, ONE_SLOT)?, Folder::of_pictures(100, 60));
    let ids = [nodes[0].id()?, nodes[1].id()?];
    for id in &ids {
        nodes[0].ctl(["drain", &id[..8]])?.text()?;
        nodes.iter().try_for_each(|node| node.await_state(id, "draining"))?;
    }
    let job = submit(&nodes[0], &input, &["--detach"])?.text()?;
    await_why(&nodes[1], &job, &["meshctl resume", &ids[0], &ids[1]])?;
    nodes[0].ctl(["resume", &ids[1]])?.text()?;
    let done = nodes[0].ctl(["wait", &job, "--json"])?.json()?;
    assert_eq!(Vec::from_iter(done["nodes"].as_object().unwrap().keys()), [&ids[1]]);
    assert_refused(&nodes[0].ctl(["drain", "nobody"])?, 1, &["no node", "meshctl nodes"]);
    Ok(())
}

#[test]
fn a_node_that_leaves_moves_its_only_copies_off_and_cannot_come_back() -> Result {
    let (mut first, input) = (Node::start(NO_SLOTS)?, Folder::of_noise(1, 6 << 20));
    let id = first.id()?;
    first.ctl(["put", input.path(), "--name", "only here", "--replicas", "1"])?.text()?;
    assert_refused(&first.ctl(["leave", &id])?, 1, &["nowhere to move", "add one"]);

    let second = first.invite(NO_SLOTS)?;
    first.ctl(["leave", &id])?.text()?;
    assert!(first.await_exit()? && replicas(&first).is_empty());
    second.await_state(&id, "left")?;
    assert_holds(&second, "only here", &input)?;
    assert_refused(&second.ctl(["resume", &id])?, 1, &["left for good"]);
    assert_refused(&run(&mut first.daemon())?, 1, &["has left its mesh", "delete"]);
    Ok(())
}

#[test]
fn a_dead_node_that_is_removed_is_replaced_at_once_and_stays_out() -> Result {
    let (mut nodes, input) = (mesh(2, NO_SLOTS)?, Folder::of_noise(1, 3 << 20));
    let id = nodes[0].id()?;
    nodes[0].ctl(["put", input.path(), "--name", "kept"])?.text()?;
    nodes[0].kill();
    nodes.push(nodes[1].invite(NO_SLOTS)?);
    nodes[2].ctl(["leave", &id])?.text()?;
    nodes[1].await_state(&id, "left")?;
    until("the new node has every chunk", || Ok(replicas(&nodes[2]).len() == replicas(&nodes[1]).len()))?;
    await_sound(&nodes[2])?;

    let mut daemon = nodes[0].daemon();
    nodes[0].spawn(&mut daemon)?;
    nodes[0].await_exit()?;
    assert!(nodes[0].log().contains("this node has left"));
    nodes[1].kill();
    assert_holds(&nodes[2], "kept", &input)
}

#[test]
fn a_node_with_last_copies_is_given_up_only_by_force_and_its_chunks_can_be_rescued() -> Result {
    let (mut holder, input) = (Node::start(NO_SLOTS)?, Folder::of_noise(1, 3 << 20));
    let id = holder.id()?;
    holder.ctl(["put", input.path(), "--name", "solo", "--replicas", "1"])?.text()?;
    let other = holder.invite(&["--slots", "0", "--storage", "0"])?;
    until("the other has the name", || Ok(other.ctl(["ls", "--json"])?.json()?[0]["name"] == "solo"))?;
    holder.stop()?;
    other.await_state(&id, "dead")?;
    assert_refused(&other.ctl(["leave", &id])?, 1, &[&id, "(solo)", "--force"]);
    assert_refused(&other.ctl(["leave", &id[..2], "--force"])?, 1, &["no node"]);
    other.ctl(["leave", &id, "--force"])?.text()?;

    let mut daemon = holder.daemon();
    holder.spawn(&mut daemon)?;
    holder.await_exit()?;
    assert!(holder.log().contains("last copies"), "{}", holder.log());
    for file in ["node.json", "rows.redb"] {
        fs::remove_file(holder.data_dir().join(file))?;
    }
    let ticket = other.ticket()?;
    holder.start_again(|daemon| daemon.env("MESH_JOIN", ticket))?;
    other.await_alive(2)?;
    assert_holds(&other, "solo", &input)
}

#[test]
fn a_data_folder_from_a_backup_is_refused_for_good() -> Result {
    let mut nodes = mesh(2, NO_SLOTS)?;
    let identity = nodes[1].data_dir().join("node.json");
    let backup = fs::read(&identity)?;
    for _ in 0..2 {
        nodes[1].restart()?;
        nodes[1].await_alive(2)?;
    }
    nodes[1].stop()?;
    fs::write(&identity, backup)?;
    for _ in 0..3 {
        assert_refused(&run(&mut nodes[1].daemon())?, 1, &["backup", "new node"]);
    }
    fs::remove_file(identity)?;
    assert_refused(&run(&mut nodes[1].daemon())?, 1, &["cannot read", "node.json"]);
    Ok(())
}

#[test]
fn rekey_keeps_the_settings_of_a_configuration_file_that_is_gone() -> Result {
    let files = Folder::new();
    files.add("meshd.toml", "slots = 0\nlabel = 'room=cellar'\ngrace = '2 Hours'");
    let node = Node::start(&["--config", &files.join("meshd.toml")])?;
    fs::remove_file(files.join("meshd.toml"))?;
    let (_, old_token) = node.access()?;
    node.ctl(["rekey"])?.text()?;
    until("it has the new secret", || Ok(node.access().is_ok_and(|(_, token)| token != old_token)))?;
    let own = &node.members()?[0];
    assert_eq!((&own["slots"], &own["labels"]), (&json!(0), &json!({"room": "cellar"})));
    Ok(())
}

#[test]
fn rekey_shuts_out_a_node_that_was_down_until_it_is_given_the_new_ticket() -> Result {
    let (mut nodes, input) = (mesh(3, ONE_SLOT)?, Folder::of_pictures(20, 40));
    let (lost, old_ticket, (_, old_token)) = (nodes[2].id()?, nodes[0].ticket()?, nodes[0].access()?);
    nodes[2].stop()?;
    nodes[0].await_state(&lost, "dead")?;
    assert_refused(&nodes[0].ctl(["rekey"])?, 1, &[&lost, "--force"]);
    nodes[1].warm_opencv_worker()?;
    let old_workers = nodes[1].workers()?;
    let rekeyed = nodes[0].ctl(["rekey", "--force"])?;
    assert!(rekeyed.stderr.contains(&lost), "{rekeyed:?}");
    until("both have the new secret", || {
        Ok(nodes[..2].iter().all(|node| node.access().is_ok_and(|(_, token)| token != old_token)))
    })?;
    nodes[..2].iter().try_for_each(|node| node.await_alive(2))?;
    until("the old workers are gone", || Ok(nodes[1].workers()?.iter().all(|id| !old_workers.contains(id))))?;

    let with_old_token = run(program("meshctl")
        .arg("nodes")
        .env("MESH_URL", nodes[1].access()?.0)
        .env("MESH_TOKEN", old_token))?;
    assert_refused(&with_old_token, 1, &["token"]);
    nodes[2].restart()?;
    nodes[0].ctl(["put", input.path(), "--name", "since"])?.text()?;
    let refusal = Node::start(&["--slots", "0", "--join", &old_ticket]).err().unwrap().to_string();
    assert!(refusal.contains("refused the ticket"), "{refusal}");
    assert_eq!(nodes[2].ctl(["ls", "--json"])?.json()?, json!([]));
    assert_eq!(nodes[2].members()?.iter().filter(|node| node["state"] == "dead").count(), 2);

    let ticket = rekeyed.text()?;
    nodes[2].start_again(|daemon| daemon.env("MESH_JOIN", ticket))?;
    nodes.iter().try_for_each(|node| node.await_alive(3))?;
    assert_eq!(submit(&nodes[2], &input, &[])?.text()?, undisturbed(&input)?);
    Ok(())
}

#[test]
fn a_node_can_be_held_to_a_protocol_that_it_speaks_and_to_no_other() -> Result {
    let mut node = Node::start(&["--slots", "0", "--protocol", "3"])?;
    assert_eq!(node.members()?[0]["protocol"], 3);
    node.kill();
    assert_refused(&run(node.daemon().args(["--protocol", "2"]))?, 2, &["--protocol is 2", "version 3"]);
    Ok(())
}

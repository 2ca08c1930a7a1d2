//! Partitions and loss between network namespaces.

use mesh_testnet::{Lan, eventually, mesh_on, process, until};

use crate::midway::Midway;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn both_sides_of_a_partition_go_on_and_agree_once_it_heals() -> Result {
    let lan = Lan::new(3)?;
    let (mesh, inputs) = (Midway::on(lan.hosts())?, [1, 2].map(|seed| Folder::of_noise(seed, 3 << 20)));
    let nodes = &mesh.nodes;
    lan.isolate(0)?;
    mesh.resume()?;
    mesh.assert_finishes_at(2)?;
    nodes[1].await_state(&mesh.ids[0], "dead")?;
    mesh.ids[1..].iter().try_for_each(|id| nodes[0].await_state(id, "dead"))?;
    assert_refused(&nodes[0].ctl(["put", inputs[0].path()])?, 1, &[&mesh.ids[1], &mesh.ids[2], "--replicas"]);
    nodes[0].ctl(["put", inputs[0].path(), "--name", "both", "--replicas", "1"])?.text()?;
    nodes[1].ctl(["put", inputs[1].path(), "--name", "both"])?.text()?;

    lan.heal()?;
    nodes.iter().try_for_each(|node| node.await_alive(3))?;
    mesh.assert_finishes_at(0)?;
    until("every node lists both packs alike", || {
        let listings =
            nodes.iter().map(|node| node.ctl(["ls", "--json"])?.json()).collect::<Result<Vec<_>>>()?;
        Ok(listings.iter().all(|listing| !listing[1].is_null() && *listing == listings[0]))
    })?;
    await_sound(&nodes[2])
}

/// One that stayed would keep the nodes apart, once the partition heals, until TCP next tries it.
#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_connection_that_is_cut_in_the_middle_of_a_chunk_is_given_up() -> Result {
    let (lan, input) = (Lan::new(2)?, Folder::of_noise(1, 8 << 20));
    let nodes = mesh_on(lan.hosts(), NO_SLOTS)?;
    let open = || process::remote_connections(nodes[0].pid()?);
    assert!(open()? > 0);
    lan.isolate(0)?;
    assert_refused(&nodes[0].ctl(["put", input.path()])?, 1, &["--replicas"]);
    until("no connection is left", || Ok(open()? == 0))?;
    lan.heal()?;
    nodes[0].await_alive(2)?;
    nodes[0].ctl(["put", input.path()])?.text().map(drop)
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_job_outlives_a_node_that_hears_but_is_not_heard() -> Result {
    let lan = Lan::new(3)?;
    let mesh = Midway::on(lan.hosts())?;
    (1..3).try_for_each(|other| lan.cut(0, other))?;
    mesh.resume()?;
    mesh.assert_finishes_at(1)?;
    lan.heal()?;
    mesh.nodes.iter().try_for_each(|node| node.await_alive(3))?;
    mesh.assert_finishes_at(0)
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn jobs_finish_while_two_nodes_cannot_reach_each_other() -> Result {
    let (lan, input) = (Lan::new(3)?, Folder::of_pictures(80, 100));
    let (nodes, expected) = (mesh_on(lan.hosts(), ONE_SLOT)?, undisturbed(&input)?);
    nodes[2].ctl(["put", input.path(), "--replicas", "3"])?.text()?;
    lan.cut(0, 1)?;
    for node in &nodes[1..] {
        assert_eq!(submit(node, &input, &["--no-cache"])?.text()?, expected);
    }
    Ok(())
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_node_that_can_only_dial_out_still_stores_and_works() -> Result {
    let (lan, input) = (Lan::new(3)?, Folder::of_pictures(40, 100));
    lan.firewall(2)?;
    let nodes = mesh_on(lan.hosts(), ONE_SLOT)?;
    for node in &nodes[..2] {
        let id = node.id()?;
        node.ctl(["drain", &id])?.text()?;
    }
    assert_eq!(submit(&nodes[1], &input, &["--replicas", "3"])?.text()?, undisturbed(&input)?);
    await_sound(&nodes[0])
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn packet_loss_changes_no_byte() -> Result {
    let (lan, input, out) = (Lan::new(3)?, Folder::of_pictures(80, 100), Folder::new());
    let nodes = mesh_on(lan.hosts(), ONE_SLOT)?;
    lan.lose(10)?;
    // An unlucky run of losses may make a put give up, and it then says to try again.
    until("the pictures are stored", || Ok(nodes[0].ctl(["put", input.path()])?.code == Some(0)))?;
    let job = eventually("the job is taken", || Ok(submit(&nodes[1], &input, &["--detach"])?.text().ok()))?;
    assert_eq!(nodes[1].ctl(["wait", &job, "--out", out.path()])?.text()?, undisturbed(&input)?);
    assert_eq!(out.lines("faces.jsonl").len(), 80);
    lan.heal()?;
    nodes.iter().try_for_each(|node| node.await_alive(3))?;
    await_sound(&nodes[2])
}

//! Nodes that die, freeze or lose bytes.

use std::fs;
use std::path::Path;

use mesh_testnet::{Node, eventually, mesh};
use rustix::process::Signal;

use crate::support::*;

#[test]
fn put_skips_a_silent_node_and_names_it_when_too_few_are_left() -> Result {
    let (mut nodes, input) = (mesh(3, NO_SLOTS)?, Folder::new());
    let (frozen, killed) = (nodes[1].id()?, nodes[2].id()?);
    input.add("file", noise(1, 6 << 20));
    nodes[1].signal(Signal::STOP)?;
    let id = nodes[0].ctl(["put", input.path()])?.text()?;

    nodes[2].kill();
    input.add("more", "bytes");
    assert_refused(&nodes[0].ctl(["put", input.path()])?, 1, &[&frozen, &killed, "--replicas"]);
    nodes[0].ctl(["put", input.path(), "--replicas", "1"])?.text()?;

    nodes[2].restart()?;
    nodes[1].signal(Signal::CONT)?;
    nodes[1].await_alive(3)?;
    nodes[0].kill();
    assert!(nodes[1].ctl(["cat", &id, "file"])?.stdout == noise(1, 6 << 20));
    Ok(())
}

#[test]
fn a_node_catches_up_on_what_it_missed() -> Result {
    let (mut nodes, input) = (mesh(3, NO_SLOTS)?, Folder::of_pictures(1, 8));
    nodes[0].ctl(["put", input.path(), "--name", "old", "--replicas", "3"])?.text()?;
    assert!(nodes[2].stop()?);
    nodes[0].ctl(["rm", "old"])?.text()?;
    nodes[0].ctl(["put", input.path(), "--name", "new"])?.text()?;
    nodes[2].restart()?;
    eventually("only the new name is listed", || {
        let names = nodes[2].ctl(["ls", "--json"])?.json()?;
        Ok((names[0]["name"] == "new" && names[1].is_null()).then_some(()))
    })
}

#[test]
fn a_rotten_copy_is_never_served_and_is_mended() -> Result {
    let (nodes, input) = (mesh(2, NO_SLOTS)?, Folder::new());
    input.add("file", noise(1, 100_000));
    let id = nodes[0].ctl(["put", input.path()])?.text()?;
    let copies = replicas(&nodes[0]);
    let read = |path: &Path| fs::read(path).unwrap_or_default();
    let sound: Vec<_> = copies.iter().map(|path| read(path)).collect();
    for (path, mut bytes) in copies.iter().zip(sound.clone()) {
        bytes[20] ^= 1;
        fs::write(path, bytes)?;
    }
    assert!(nodes[0].ctl(["cat", &id, "file"])?.stdout == noise(1, 100_000));
    eventually("the copies are mended", || {
        Ok(copies.iter().map(|path| read(path)).eq(sound.clone()).then_some(()))
    })
}

#[test]
fn a_cached_result_whose_holder_has_died_is_computed_again() -> Result {
    let (mut nodes, input) = (mesh(3, ONE_SLOT)?, Folder::of_pictures(200, 100));
    let submit = |node: &Node, out: &Folder| {
        node.ctl([
            "submit",
            "faces",
            CASCADE,
            input.path(),
            "--annotate",
            "--replicas",
            "1",
            "--out",
            out.path(),
        ])?
        .text()
    };
    let (first, second) = (Folder::new(), Folder::new());
    let result = submit(&nodes[0], &first)?;
    nodes[0].kill();
    assert_eq!(submit(&nodes[1], &second)?, result);
    assert_eq!(first.files(), second.files());
    Ok(())
}

#[test]
fn a_job_on_a_pack_from_before_the_mesh_grew_survives_the_first_node() -> Result {
    let (mut first, input) = (Node::start(NO_SLOTS)?, Folder::of_pictures(100, 200));
    first.ctl(["put", input.path(), "--name", "early"])?.text()?;
    let second = first.invite(NO_SLOTS)?;
    let job = first.ctl(["submit", "faces", CASCADE, "pack:early", "--detach"])?.text()?;
    first.kill();
    let done = second.invite(ONE_SLOT)?.ctl(["wait", &job, "--json"])?.json()?;
    assert_eq!(done["tallies"]["images"], 100);
    Ok(())
}

#[test]
fn putting_again_replaces_a_rotten_only_copy() -> Result {
    let (node, input) = (Node::start(NO_SLOTS)?, Folder::new());
    input.add("file", "precious");
    let id = node.ctl(["put", input.path()])?.text()?;
    for path in replicas(&node) {
        fs::write(&path, [fs::read(&path)?, vec![0]].concat())?;
    }
    node.ctl(["put", input.path()])?.text()?;
    assert_eq!(node.ctl(["cat", &id, "file"])?.text()?, "precious");
    Ok(())
}

#[test]
fn naming_a_stored_pack_reads_its_copies() -> Result {
    let (node, input) = (Node::start(&["--slots", "0", "--scrub-rate", "0"])?, Folder::new());
    input.add("file", noise(1, 100_000));
    let id = node.ctl(["put", input.path()])?.text()?;
    let files = replicas(&node);
    let data = files.iter().max_by_key(|path| fs::metadata(path).unwrap().len()).unwrap();
    fs::write(data, [fs::read(data)?, vec![0]].concat())?;
    assert_refused(&node.ctl(["put", &format!("pack:{id}"), "--name", "safe"])?, 1, &["chunk"]);
    Ok(())
}

//! Flipped bytes and quotas.

use std::fs;
use std::path::Path;

use mesh_testnet::{Node, mesh, run, until};

use crate::support::*;

fn flip_a_byte(path: &Path) -> Result {
    let mut bytes = fs::read(path)?;
    *bytes.last_mut().unwrap() ^= 1;
    Ok(fs::write(path, bytes)?)
}

#[test]
fn the_scrub_mends_rot_that_nobody_reads() -> Result {
    let (nodes, input) = (mesh(2, NO_SLOTS)?, Folder::of_noise(1, 5 << 20));
    nodes[0].ctl(["put", input.path()])?.text()?;
    let mut copies = replicas(&nodes[0]);
    copies.sort();
    let read_all = || copies.iter().map(|path| fs::read(path).unwrap_or_default()).collect::<Vec<_>>();
    let sound = read_all();
    fs::remove_file(&copies[0])?;
    fs::write(&copies[1], "")?;
    copies[2..].iter().try_for_each(|path| flip_a_byte(path))?;
    until("the copies are mended", || Ok(read_all() == sound))
}

#[test]
fn verify_names_damage_and_the_last_copy_is_never_served_rotten() -> Result {
    let (nodes, input) = (mesh(2, &["--slots", "0", "--scrub-rate", "0"])?, Folder::of_noise(1, 100_000));
    let id = nodes[0].ctl(["put", input.path(), "--name", "precious"])?.text()?;
    assert!(nodes[1].ctl(["verify"])?.text()?.contains("all sound"));
    let data = |node| replicas(node).into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();

    flip_a_byte(&data(&nodes[0]))?;
    let verified = nodes[1].ctl(["verify", "precious"])?;
    let report = String::from_utf8_lossy(&verified.stdout);
    assert!(
        verified.code == Some(1) && report.contains(&format!("damaged chunk on node {}", nodes[0].id()?)),
        "{report}"
    );
    await_sound(&nodes[1])?;

    nodes.iter().try_for_each(|node| flip_a_byte(&data(node)))?;
    assert_refused(&nodes[0].ctl(["cat", &id, "file"])?, 1, &["no reachable node holds"]);
    let verified = nodes[1].ctl(["verify"])?;
    let report = String::from_utf8_lossy(&verified.stdout);
    assert!(
        verified.code == Some(1) && report.contains("(precious): 1 chunk with no sound copy"),
        "{report}"
    );
    Ok(())
}

#[test]
fn damaged_rows_stop_the_start_and_are_had_again_from_the_mesh() -> Result {
    let (mut nodes, input) = (mesh(2, BRISK)?, Folder::of_noise(1, 100_000));
    nodes[0].ctl(["put", input.path(), "--name", "a name to find"])?.text()?;
    assert!(nodes[0].stop()?);
    let path = nodes[0].data_dir().join("rows.redb");
    let mut rows = fs::read(&path)?;
    let places: Vec<_> = (0..rows.len()).filter(|&at| rows[at..].starts_with(b"a name to find")).collect();
    places.into_iter().for_each(|at| rows[at] ^= 2);
    fs::write(&path, rows)?;
    assert_refused(&run(&mut nodes[0].daemon())?, 1, &["rows.redb is damaged", "--join"]);

    let ticket = nodes[1].ticket()?;
    nodes[0].start_again(|daemon| daemon.env("MESH_JOIN", ticket))?;
    until("the name is back", || Ok(nodes[0].ctl(["ls", "--json"])?.json()?[0]["name"] == "a name to find"))?;
    await_sound(&nodes[0])?;
    nodes[1].kill();
    assert_holds(&nodes[0], "a name to find", &input)
}

#[test]
fn a_quota_refuses_new_data_and_holds_up_a_job_until_room_is_made() -> Result {
    let node = Node::start(&["--slots", "1", "--storage", "8MiB", "--grace", "1s"])?;
    let (kept, ballast) = (Folder::of_pictures(10, 200), Folder::of_noise(1, 6 << 20));
    node.ctl(["put", kept.path(), "--name", "kept"])?.text()?;
    node.ctl(["put", ballast.path(), "--name", "ballast"])?.text()?;
    let refused = Folder::of_noise(2, 3 << 20);
    assert_refused(&node.ctl(["put", refused.path()])?, 1, &["no space", "meshctl rm", "--storage"]);
    assert_holds(&node, "ballast", &ballast)?;

    // Whatever room is left goes too, but for a little.
    let job = node
        .ctl(["drain", &node.id()?])
        .and_then(|_| submit(&node, &kept, &["--annotate", "--detach"]))?
        .text()?;
    let free = node.own()?["free_storage_bytes"].as_u64().unwrap() as usize;
    node.ctl(["put", Folder::of_noise(3, free - 20_000).path()])?.text()?;
    node.ctl(["resume", &node.id()?])?.text()?;
    await_why(&node, &job, &["--storage", "meshctl rm"])?;
    node.ctl(["rm", "ballast"])?.text()?;
    node.ctl(["wait", &job])?.text()?;
    until("there is room again", || Ok(node.ctl(["put", refused.path()])?.code == Some(0)))?;
    assert_holds(&node, "kept", &kept)
}

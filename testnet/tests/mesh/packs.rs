//! Storing and reading files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};

use mesh_protocols::Digest;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::PackBuilder;
use mesh_testnet::{Node, eventually, mesh, process, until};
use serde_json::json;

use crate::support::*;

#[test]
fn files_of_any_name_and_size_come_back_from_another_node() -> Result {
    let (nodes, input, out) = (mesh(3, NO_SLOTS)?, Folder::new(), Folder::new());
    let not_utf8 = OsStr::from_bytes(b"caf\xe9");
    input.add("a \"b\" $c'.txt", "quotes");
    input.add("фото/写真\n.txt", "scripts");
    input.add(not_utf8, "latin");
    input.add("empty", "");
    input.add("sub/big", noise(1, 7 << 20));
    let id = nodes[0].ctl(["put", input.path(), "--name", "my files"])?.text()?;

    let named = json!([{"name": "my files", "id": id, "records": 5, "size": (7 << 20) + 18, "replicas": 2}]);
    eventually("the name has spread", || {
        Ok((nodes[2].ctl(["ls", "--json"])?.json()? == named).then_some(()))
    })?;
    let listing = nodes[2].ctl(["ls", "my files", "--json"])?.json()?;
    assert_eq!(listing[1], json!({"key": "caf\u{fffd}e9", "size": 5}));
    for key in [not_utf8, "caf\u{fffd}e9".as_ref()] {
        assert_eq!(nodes[1].ctl(["cat".as_ref(), id.as_ref(), key])?.text()?, "latin");
    }
    assert!(nodes[1].ctl(["cat", &id, "sub/big"])?.stdout == noise(1, 7 << 20));
    nodes[2].ctl(["get", "my files", "--out", out.path()])?.text()?;
    assert_eq!(out.files(), input.files());

    assert_refused(&nodes[2].ctl(["rm", "typo", "my files"])?, 1, &["typo"]);
    eventually(
        "the name is gone",
        || Ok((nodes[0].ctl(["ls", "--json"])?.json()? == json!([])).then_some(())),
    )
}

#[test]
fn keys_follow_the_paths_given() -> Result {
    let (node, input) = (Node::start(NO_SLOTS)?, Folder::new());
    ["a/x", "b/x", "c/a/x", "loose"].iter().for_each(|name| input.add(name, name));
    symlink("x", input.join("a/link"))?;
    symlink("..", input.join("a/up"))?;
    symlink("gone", input.join("a/broken"))?;
    let put = node.ctl(["put", &input.join("a"), &input.join("b/"), &input.join("loose")])?;
    let listing = node.ctl(["ls", &put.text()?, "--json"])?.json()?;
    let keys: Vec<_> = listing.as_array().unwrap().iter().map(|line| line["key"].as_str().unwrap()).collect();
    assert_eq!(keys, ["a/link", "a/x", "b/x", "loose"]);
    assert!(put.stderr.contains("a/up") && put.stderr.contains("a/broken"));
    assert_refused(
        &node.ctl(["put", &input.join("a"), &input.join("c/a")])?,
        1,
        &[&input.join("a/x"), &input.join("c/a/x")],
    );

    assert_eq!(node.ctl(["ls", "--all", "--json"])?.json()?[0]["id"], put.text()?);
    node.ctl(["rm", &put.text()?])?.text()?;
    assert_eq!(node.ctl(["ls", "--all", "--json"])?.json()?, json!([]));
    Ok(())
}

#[test]
fn put_checks_for_space_and_sends_only_what_is_missing() -> Result {
    let (node, input) = (Node::start(&["--slots", "0", "--storage", "12MiB"])?, Folder::new());
    let replicas = || files_below(&node.data_dir().join("replicas")).len();
    input.add("first", noise(1, 8 << 20));
    let id = node.ctl(["put", input.path()])?.text()?;
    let again = node.ctl(["put", input.path()])?;
    assert!(again.text()? == id && again.stderr.contains("0 B had to be sent"), "{again:?}");

    input.add("second", noise(2, 2 << 20));
    assert!(node.ctl(["put", input.path()])?.stderr.contains("2.0 MiB had to be sent"));
    let before = replicas();
    input.add("third", noise(3, 4 << 20));
    assert_refused(&node.ctl(["put", input.path()])?, 1, &["no space", "4.0 MiB", "--storage"]);
    assert_eq!(replicas(), before);
    Ok(())
}

#[test]
fn get_resumes_and_mends() -> Result {
    let (node, input, out) = (Node::start(NO_SLOTS)?, Folder::new(), Folder::new());
    ["right", "wrong"].iter().for_each(|name| input.add(name, name));
    input.add("big", noise(1, 8 << 20));
    let id = node.ctl(["put", input.path()])?.text()?;
    out.add("right", "right");
    out.add("wrong", "WRONG");
    out.add(format!(".meshctl-{:.16}.partial", Digest::of(b"big")), noise(1, 5 << 20));
    // The part that is there cannot be fetched any more.
    let chunks = replicas(&node);
    fs::remove_file(
        chunks.iter().find(|path| fs::read(path).unwrap()[8..].starts_with(&noise(1, 64))).unwrap(),
    )?;

    let inode = fs::metadata(out.join("right"))?.ino();
    node.ctl(["get", &id, "--out", out.path()])?.text()?;
    assert_eq!(out.files(), input.files());
    assert_eq!(fs::metadata(out.join("right"))?.ino(), inode);
    Ok(())
}

#[test]
fn get_never_writes_outside_its_folder() -> Result {
    let (node, root) = (Node::start(NO_SLOTS)?, Folder::new());
    root.add("outside/victim", "untouched");
    fs::create_dir(root.join("out"))?;
    symlink("../outside", root.join("out/linked"))?;
    symlink("../outside/victim", root.join("out/victim"))?;

    let (mut pack, mut chunks) = (PackBuilder::default(), MemoryChunks::default());
    for key in
        ["../outside/up", &root.join("outside/absolute"), "a/../../outside/b", "linked/victim", "victim"]
    {
        pack.append(&mut chunks, &key.into(), b"written")?;
    }
    let id = pack.finish(&mut chunks)?.id.to_string();
    let (url, token) = node.access()?;
    for (id, chunk) in chunks.0 {
        let request = ureq::put(format!("{url}/v1/chunks/{id}")).config().proxy(None).build();
        request.header("authorization", format!("Bearer {token}")).send(&chunk.bytes()[..])?;
    }

    assert_refused(
        &node.ctl(["get", &id, "--out", &root.join("out")])?,
        1,
        &["4 records could not be written"],
    );
    assert_eq!(files_below(root.join("outside").as_ref()).len(), 1);
    assert_eq!(fs::read_to_string(root.join("outside/victim"))?, "untouched");
    assert_eq!(fs::read_to_string(root.join("out/victim"))?, "written");
    Ok(())
}

#[test]
fn a_node_lists_the_chunks_that_it_lacks_and_refuses_too_much_at_once() -> Result {
    let node = Node::start(NO_SLOTS)?;
    let (url, token) = node.access()?;
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let (agent, bearer) = (ureq::Agent::from(config.build()), format!("Bearer {token}"));
    let id = |bytes: &[u8]| mesh_protocols::ChunkId(mesh_protocols::Digest::of(bytes).0);
    // With no length ahead of it, a body shows its size only as it is read.
    let put = |mut bytes: &[u8]| {
        let request = agent.put(format!("{url}/v1/chunks/{}", id(bytes))).header("authorization", &bearer);
        request.send(ureq::SendBody::from_reader(&mut bytes)).map(|response| response.status().as_u16())
    };
    let keep = |ids: &[_]| {
        let request = agent.post(format!("{url}/v1/keep")).header("authorization", &bearer);
        let body = request.content_type("application/json").send(serde_json::to_vec(ids)?)?;
        anyhow::Ok(body.into_body().read_to_string()?)
    };
    let (largest, ids) = (vec![7; 4 << 20], Vec::from_iter((0..17).map(|byte| id(&[byte]))));
    assert_eq!((put(&[0])?, put(&largest)?), (204, 204));
    assert_eq!(put(&vec![7; (4 << 20) + 1])?, 400);

    assert_eq!(keep(&[id(&largest)])?, "[]");
    assert_eq!(keep(&ids[..16])?, serde_json::to_string(&ids[1..16])?);
    assert!(keep(&ids)?.contains("at most 16 chunks"));
    Ok(())
}

#[test]
fn a_node_gives_back_the_memory_that_a_big_file_took() -> Result {
    let (node, input) = (Node::start(NO_SLOTS)?, Folder::of_noise(1, 40 << 20));
    let before = process::anonymous_bytes(node.pid()?)?;
    assert_holds(&node, &node.ctl(["put", input.path()])?.text()?, &input)?;
    until("the memory is free", || Ok(process::anonymous_bytes(node.pid()?)? < before + (4 << 20)))
}

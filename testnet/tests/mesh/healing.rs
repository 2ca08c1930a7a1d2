//! What the mesh does for its data with no command given.

use std::collections::BTreeMap;

use mesh_testnet::{Node, mesh, until};
use serde_json::json;

use crate::support::*;

/// How many copies each chunk has.
fn copies(nodes: &[Node]) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    for path in nodes.iter().flat_map(replicas) {
        *counts.entry(path.file_name().unwrap().to_owned()).or_default() += 1;
    }
    counts.into_values().collect()
}

/// So many chunks that every node of a small mesh gets some.
fn put_many_chunks(node: &Node) -> Result<Vec<(String, Folder)>> {
    let put = |seed| {
        let input = Folder::of_noise(seed, 10_000);
        Ok((node.ctl(["put", input.path()])?.text()?, input))
    };
    (0..12).map(put).collect()
}

#[test]
fn the_copies_of_a_dead_node_are_made_again() -> Result {
    let mut nodes = mesh(3, BRISK)?;
    let packs = put_many_chunks(&nodes[0])?;
    assert!(!replicas(&nodes[0]).is_empty());
    nodes[0].kill();
    until("the survivors have two copies", || Ok(copies(&nodes[1..]).iter().all(|&count| count == 2)))?;
    await_sound(&nodes[1])?;
    nodes[1].kill();
    packs.iter().try_for_each(|(id, input)| assert_holds(&nodes[2], id, input))
}

#[test]
fn a_new_node_gets_its_share_and_the_others_drop_the_surplus() -> Result {
    let mut nodes = mesh(2, BRISK)?;
    let packs = put_many_chunks(&nodes[0])?;
    let before = copies(&nodes);
    nodes.push(nodes[0].invite(BRISK)?);
    until("the chunks have moved", || Ok(!replicas(&nodes[2]).is_empty() && copies(&nodes) == before))?;
    await_sound(&nodes[2])?;
    packs.iter().try_for_each(|(id, input)| assert_holds(&nodes[2], id, input))
}

#[test]
fn a_removed_pack_is_collected_once_every_member_has_been_heard() -> Result {
    let (mut nodes, kept, dropped) =
        (mesh(3, BRISK)?, Folder::of_noise(1, 3 << 20), Folder::of_noise(1, 3 << 20));
    dropped.add("more", noise(2, 3 << 20));
    nodes[0].ctl(["put", kept.path(), "--name", "kept"])?.text()?;
    let (before, absent) = (copies(&nodes), nodes[2].id()?);
    nodes[0].ctl(["put", dropped.path(), "--name", "dropped"])?.text()?;
    let chunks = copies(&nodes).len();

    nodes[2].kill();
    nodes[0].ctl(["rm", "dropped"])?.text()?;
    until("collection says whom it waits for", || {
        Ok(nodes[0].own()?["upkeep_waiting_for"].as_str().is_some_and(|cause| cause.contains(&absent)))
    })?;
    assert!(chunks > before.len() && copies(&nodes).len() == chunks);

    nodes[2].restart()?;
    until("only the kept pack is left", || Ok(copies(&nodes) == before))?;
    assert_eq!(nodes[2].ctl(["ls", "--json"])?.json()?.as_array().map(Vec::len), Some(1));
    assert_holds(&nodes[2], "kept", &kept)
}

#[test]
fn an_old_job_goes_with_its_result_and_its_cached_tasks() -> Result {
    let nodes = mesh(2, &["--slots", "1", "--grace", "1s", "--retention", "4s"])?;
    let (input, out) = (Folder::of_pictures(40, 60), Folder::new());
    nodes[0].ctl(["put", input.path(), "--name", "pictures"])?.text()?;
    let before = copies(&nodes);
    let job =
        nodes[0].ctl(["submit", "faces", CASCADE, "pack:pictures", "--annotate", "--detach"])?.text()?;
    until("the job is forgotten", || Ok(nodes[1].ctl(["status", &job])?.stderr.contains("no job")))?;
    until("only the input is left", || Ok(copies(&nodes) == before))?;
    assert_eq!(nodes[0].ctl(["jobs", "--json"])?.json()?, json!([]));

    let again = nodes[1]
        .ctl(["submit", "faces", CASCADE, "pack:pictures", "--annotate", "--json", "--out", out.path()])?
        .json()?;
    assert_eq!((&again["records"]["cached"], out.lines("faces.jsonl").len()), (&json!(0), 40));
    Ok(())
}

#[test]
fn a_result_that_was_named_outlasts_its_job() -> Result {
    let node = Node::start(&["--slots", "1", "--grace", "1s"])?;
    let (input, out) = (Folder::of_pictures(5, 60), Folder::new());
    let done = submit(&node, &input, &["--no-cache", "--json", "--out", out.path()])?.json()?;
    let (job, result) = (done["id"].as_str().unwrap(), done["result"].as_str().unwrap());
    node.ctl(["put", &format!("pack:{result}"), "--name", "found"])?.text()?;
    node.ctl(["rm", job])?.text()?;
    assert_refused(&node.ctl(["status", job])?, 1, &["no job"]);
    let chunks = node.ctl(["verify", "found", "--json"])?.json()?[0]["chunks"].clone();
    until("only the result is left", || Ok(chunks == replicas(&node).len()))?;
    assert_holds(&node, "found", &out)
}

#[test]
fn a_removed_job_takes_its_cached_outputs_and_their_fetched_copies_along() -> Result {
    let mut nodes = mesh(2, &["--slots", "1", "--grace", "1s"])?;
    let submit = |node: &Node, range| {
        let script = "test {} = 1 && echo small || seq {} 90000";
        node.ctl(["submit", "exec", "--range", range, "--cache", "--replicas=1", "--json", "--", script])?
            .json()
    };
    let chunks = |nodes: &[Node]| {
        let fetched = nodes.iter().flat_map(|node| files_below(&node.data_dir().join("cache")));
        let all = nodes.iter().flat_map(replicas).chain(fetched);
        std::collections::BTreeSet::from_iter(all.map(|path| path.file_name().unwrap().to_owned()))
    };
    submit(&nodes[0], "7..8")?;
    let before = chunks(&nodes);
    let removed = submit(&nodes[0], "1..6")?;
    nodes[1].restart()?;
    nodes[0].ctl(["rm", removed["id"].as_str().unwrap()])?.text()?;
    until("only the other job's chunks are left", || Ok(chunks(&nodes).is_subset(&before)))?;
    assert_eq!(submit(&nodes[1], "1..6")?["records"]["cached"], 0);
    assert_eq!(submit(&nodes[1], "7..8")?["records"]["cached"], 2);
    Ok(())
}

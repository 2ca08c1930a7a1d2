//! The commands that change who is in the mesh, and who works.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use mesh_protocols::membership::MemberState;
use mesh_protocols::{DataError, NodeId};

use super::arguments::Format;
use super::chunks::for_each_chunk;
use super::client::Client;
use super::text::{byte_bar, counted, print_json, print_line, tell};
use super::verify::owners;
use crate::api::NodeInfo;

const REFRESH: Duration = Duration::from_millis(200);
const MIN_PREFIX_LEN: usize = 4;
const RESTART_TIME: Duration = Duration::from_secs(15);

/// Takes an id, the start of one, or a host name.
fn find(client: &Client, text: &str) -> anyhow::Result<NodeInfo> {
    let (wanted, nodes) = (text.trim().to_ascii_lowercase(), client.nodes()?);
    let is_named =
        |node: &NodeInfo| node.name.to_ascii_lowercase() == wanted && node.state != MemberState::Left;
    let mut found = nodes.into_iter().filter(|node| {
        is_named(node) || (wanted.len() >= MIN_PREFIX_LEN && node.id.to_string().starts_with(&wanted))
    });
    let node =
        found.next().with_context(|| format!("there is no node {text:?}: `meshctl nodes` lists them"))?;
    match found.next() {
        Some(other) => bail!("{text:?} may mean node {} or node {}: give an id", node.id, other.id),
        None => Ok(node),
    }
}

pub fn drain(client: &Client, node: &str) -> anyhow::Result<()> {
    let id = find(client, node)?.id;
    client.tell_node(id, "drain")?;
    tell(format_args!(
        "node {id} finishes its running tasks and starts no more, until `meshctl resume {id}`"
    ));
    Ok(())
}

pub fn resume(client: &Client, node: &str) -> anyhow::Result<()> {
    let id = find(client, node)?.id;
    client.tell_node(id, "resume")?;
    tell(format_args!("node {id} takes work and data again"));
    Ok(())
}

pub fn leave(client: &Client, node: &str, force: bool) -> anyhow::Result<()> {
    let node = find(client, node)?;
    let id = node.id;
    let is_up = !force && !matches!(node.state, MemberState::Dead | MemberState::Left);
    if node.state == MemberState::Left || (is_up && follow_leaving(client, &node)?) {
        tell(format_args!("node {id} has left"));
        return Ok(());
    }
    if !force && node.storage_bytes > 0 {
        check_dispensable(client, id)?;
    }
    client.tell_node(id, "leave?force=true")?;
    tell(format_args!(
        "node {id} has left; the others make its copies again where they have one, and `meshctl verify` shows how far"
    ));
    Ok(())
}

/// A node that is down may only be rebooting, so it is given up only if every pack is whole without it.
fn check_dispensable(client: &Client, node: NodeId) -> anyhow::Result<()> {
    for pack in client.pins()? {
        let has_copy = |chunk| {
            let is_held =
                client.lacking(&[chunk], 1, false)?.is_empty() || !client.copies(chunk, 1)?.sound.is_empty();
            if is_held { Ok(()) } else { Err(DataError::Missing(chunk).into()) }
        };
        match for_each_chunk(client, pack.id, "looking for other copies", has_copy) {
            Err(error) if error.is::<DataError>() => {
                let owner =
                    owners(client)?.remove(&pack.id).map(|owner| format!(" ({owner})")).unwrap_or_default();
                bail!(
                    "node {node} is down, and the nodes that are up lack part of pack {}{owner}: start what is down, or give up that data with --force",
                    pack.id
                )
            }
            other => other?,
        }
    }
    Ok(())
}

/// Returns false if the node is found dead.
fn follow_leaving(client: &Client, before: &NodeInfo) -> anyhow::Result<bool> {
    let (id, bar) = (before.id, byte_bar("moving data off", before.stored_bytes));
    client.tell_node(id, "leave")?;
    tell(format_args!("node {id} is leaving, and goes on if this command is interrupted"));
    let mut told = None;
    loop {
        // A rented node is no longer listed once it has left.
        let Some(node) = client.nodes()?.into_iter().find(|node| node.id == id) else { return Ok(true) };
        match node.state {
            MemberState::Left => return Ok(true),
            MemberState::Dead => return Ok(false),
            _ if !node.leaving => bail!("node {id} has been resumed"),
            _ => bar.set_position(before.stored_bytes.saturating_sub(node.stored_bytes)),
        }
        let running = (node.stored_bytes == 0 && node.busy > 0)
            .then(|| format!("it is finishing {}", counted(node.busy.into(), "tasks")));
        if let Some(cause) = running.or(node.upkeep_waiting_for).filter(|cause| told.as_ref() != Some(cause))
        {
            bar.suspend(|| tell(format_args!("waiting: {}", told.insert(cause))));
        }
        std::thread::sleep(REFRESH);
    }
}

pub fn rekey(
    connect: impl Fn() -> anyhow::Result<Client>,
    force: bool,
    format: Format,
) -> anyhow::Result<()> {
    let client = connect()?;
    let rekeyed = client.rekey(force)?;
    if format.json {
        print_json(&rekeyed)?
    } else {
        print_line(&rekeyed.ticket)?
    }
    // A client that was given its token cannot see the node come back.
    let (began, reads_folder) = (Instant::now(), client.is_from_folder);
    while reads_folder
        && began.elapsed() < RESTART_TIME
        && connect().is_ok_and(|client| client.token() != rekeyed.token)
    {
        std::thread::sleep(REFRESH);
    }
    tell("the members restart with the new secret; old tickets and tokens no longer work");
    if !reads_folder {
        tell("the new MESH_TOKEN is in each node's api.json");
    }
    for node in &rekeyed.missed {
        tell(format_args!(
            "node {node} may have missed it: if so, start it once with --join and the new ticket"
        ));
    }
    ensure!(force || rekeyed.missed.is_empty(), "the secret was replaced, but not every member confirmed it");
    Ok(())
}

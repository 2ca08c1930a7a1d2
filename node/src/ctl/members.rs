//! The commands that change who is in the mesh, and who works.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use mesh_protocols::NodeId;
use mesh_protocols::membership::MemberState;

use super::arguments::Format;
use super::client::Client;
use super::text::{byte_bar, counted, print_json, print_line, tell};
use crate::api::NodeInfo;

const REFRESH: Duration = Duration::from_millis(200);
/// A dead node is suspected by then.
const SUSPICION_TIME: Duration = Duration::from_secs(5);
const RESTART_TIME: Duration = Duration::from_secs(15);

/// Takes an id, the start of one, or a host name.
fn find(client: &Client, text: &str) -> anyhow::Result<NodeInfo> {
    let (wanted, nodes) = (text.trim().to_ascii_lowercase(), client.nodes()?);
    let is_named =
        |node: &NodeInfo| node.name.to_ascii_lowercase() == wanted && node.state != MemberState::Left;
    let mut found = nodes
        .into_iter()
        .filter(|node| !wanted.is_empty() && (is_named(node) || node.id.to_string().starts_with(&wanted)));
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
    let mut has_moved_data = false;
    // A node that died a moment ago is only suspected, and would never be seen to leave.
    while !has_left(client, node.id, force)? {
        has_moved_data = follow_leaving(client, &node)?;
    }
    if has_moved_data || node.state == MemberState::Left {
        tell(format_args!("node {} has left", node.id));
    } else {
        tell(format_args!(
            "node {} has left, and the others are making its copies again: `meshctl verify` shows how far",
            node.id
        ));
    }
    Ok(())
}

fn has_left(client: &Client, node: NodeId, force: bool) -> anyhow::Result<bool> {
    client.tell_node(node, &format!("leave?force={force}"))?;
    Ok(find(client, &node.to_string())?.state == MemberState::Left)
}

/// Returns false if the node turns out to have been dead all along.
fn follow_leaving(client: &Client, before: &NodeInfo) -> anyhow::Result<bool> {
    let (id, bar) = (before.id, byte_bar("moving data off", before.stored_bytes));
    tell(format_args!("node {id} is leaving, and goes on if this command is interrupted"));
    let (mut told, mut was_heard, began) = (None, false, Instant::now());
    loop {
        let node = find(client, &id.to_string())?;
        was_heard |= node.stored_bytes < before.stored_bytes
            || (node.state == MemberState::Draining && began.elapsed() > SUSPICION_TIME);
        match node.state {
            MemberState::Left => return Ok(true),
            MemberState::Dead if !was_heard => return Ok(false),
            MemberState::Dead => {
                bail!("node {id} died while leaving: start it again, or run this again to give up its copies")
            }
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
    let rekeyed = connect()?.rekey(force)?;
    if format.json {
        print_json(&rekeyed)?
    } else {
        print_line(&rekeyed.ticket)?
    }
    // A client that was given its token cannot see the node come back.
    let (began, reads_folder) = (Instant::now(), std::env::var_os("MESH_URL").is_none());
    while reads_folder
        && began.elapsed() < RESTART_TIME
        && connect().is_ok_and(|client| client.token() != rekeyed.token)
    {
        std::thread::sleep(REFRESH);
    }
    tell("the members restart with the new secret; old tickets and tokens no longer work");
    for node in &rekeyed.missed {
        tell(format_args!(
            "node {node} may have missed it: if so, start it once with --join and the new ticket"
        ));
    }
    Ok(())
}

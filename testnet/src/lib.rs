//! Real daemons on loopback, for end-to-end tests and benchmarks.
//!
//! It runs the programs that lie beside the running one, so build the whole workspace first.

mod node;
mod output;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::bail;

pub use self::node::Node;
pub use self::output::{Output, run};

/// Only a hang lasts this long.
const HANG_TIME: Duration = Duration::from_secs(120);

/// A command for one of the mesh's programs, cut off from the user's own mesh.
pub fn program(name: &str) -> Command {
    let own = std::env::current_exe().unwrap_or_default();
    let folder = own.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).map(PathBuf::from);
    let mut command = Command::new(folder.unwrap_or_default().join(name));
    for variable in ["MESH_DIR", "MESH_URL", "MESH_TOKEN", "MESH_JOIN"] {
        command.env_remove(variable);
    }
    command.stdin(Stdio::null());
    command
}

/// Polls until `probe` gives a value.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    let started = Instant::now();
    while started.elapsed() < HANG_TIME {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    bail!("gave up waiting until {what}")
}

/// Starts `count` nodes with the same flags, and waits until each knows the others.
pub fn mesh(count: usize, flags: &[&str]) -> anyhow::Result<Vec<Node>> {
    let mut nodes = vec![Node::start(flags)?];
    for _ in 1..count {
        nodes.push(nodes[0].invite(flags)?);
    }
    nodes.iter().try_for_each(|node| node.await_alive(count))?;
    Ok(nodes)
}

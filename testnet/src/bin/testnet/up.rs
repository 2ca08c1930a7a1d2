//! A mesh on loopback that lasts until Ctrl-C.

use std::io::Write;
use std::time::Duration;

use mesh_testnet::{Host, Node, mesh_on, pause, program_path};

const MAX_NODES: i64 = 64;
const LOOK_PERIOD: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    /// How many nodes, from 1 to 64
    #[arg(value_name = "N", value_parser = clap::value_parser!(u8).range(1..=MAX_NODES))]
    count: u8,
    /// How many tasks each node runs at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    slots: u16,
    /// Start a node again this many seconds after it ends [default: leave it down]
    #[arg(long, value_name = "SECONDS")]
    restart_after: Option<u32>,
    /// More flags for every meshd, such as --repair-delay 5s
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

pub fn up(options: &Options) -> anyhow::Result<()> {
    let slots = options.slots.to_string();
    let flags: Vec<_> =
        ["--slots", &slots].into_iter().chain(options.flags.iter().map(String::as_str)).collect();
    let mut nodes = mesh_on(vec![Host::LOCALHOST; options.count.into()], &flags)?;
    let mut listing = String::new();
    for (number, node) in (1..).zip(&nodes) {
        let (id, pid, folder) = (node.id()?, node.pid()?, node.data_dir());
        listing += &format!("node {number}  id {id}  pid {pid}  MESH_DIR={}\n", folder.display());
    }
    std::io::stdout().write_all(listing.as_bytes())?;
    eprintln!(
        "\nIn another terminal:\n  export MESH_DIR={}\n  {} nodes\n\nEach node's log lies beside its folder. \
         Ctrl-C ends the nodes and deletes their data.",
        nodes[0].data_dir().display(),
        program_path("meshctl").display()
    );
    watch(&mut nodes, options.restart_after.map(|seconds| Duration::from_secs(seconds.into())));
    Ok(())
}

/// Returns when interrupted.
fn watch(nodes: &mut [Node], restart_after: Option<Duration>) {
    let mut ended_at = vec![None; nodes.len()];
    while pause(LOOK_PERIOD).is_ok() {
        for ((number, node), ended_at) in (1..).zip(&mut *nodes).zip(&mut ended_at) {
            if node.is_up() && node.check_running().is_err() {
                eprintln!("node {number} has ended; its log is {}", node.log_path().display());
                *ended_at = Some(std::time::Instant::now());
            }
            if ended_at.take_if(|at| restart_after.is_some_and(|after| at.elapsed() >= after)).is_some() {
                match node.restart().and_then(|()| node.pid()) {
                    Ok(pid) => eprintln!("node {number} is back, with pid {pid}"),
                    Err(error) => eprintln!("node {number} stays down, as {error}"),
                }
            }
        }
    }
}

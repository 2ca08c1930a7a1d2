//! Kills and restarts nodes at seeded moments while clients store packs and submit jobs, and then audits the mesh.

mod audit;
mod clients;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::anyhow;
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

use self::clients::Clients;
use crate::{Node, mesh, pause};

const NODES: usize = 4;
/// Repair and collection are hurried, so that the kills interrupt them too.
const FLAGS: &[&str] = &["--slots", "1", "--grace", "3s", "--repair-delay", "1s"];
const MAX_PAUSE_MS: u64 = 1200;
/// The chance that the next step is a kill and not a start, by how many nodes are down.
const KILL_CHANCES: [f64; NODES + 1] = [1.0, 0.3, 0.15, 0.15, 0.0];

/// Puts, removals and jobs count only if they were acknowledged.
#[derive(Debug, Default)]
pub struct StormReport {
    pub kills: usize,
    pub puts: usize,
    pub removals: usize,
    pub jobs: usize,
    /// Commands that failed, as when their node was down.
    pub refusals: usize,
    pub losses: Vec<String>,
    pub changed_results: Vec<String>,
}

pub fn storm(seed: u64, kills: usize) -> anyhow::Result<StormReport> {
    let (mut nodes, mut rng) = (mesh(NODES, FLAGS)?, Rng::seed_from_u64(seed));
    let clients = Clients::new(&nodes);
    let (put_rng, job_rng, is_over) =
        (Rng::from_rng(&mut rng), Rng::from_rng(&mut rng), AtomicBool::new(false));
    let (raged, puts, jobs) = std::thread::scope(|scope| {
        let puts = scope.spawn(|| clients.put_until(&is_over, put_rng));
        let jobs = scope.spawn(|| clients.submit_until(&is_over, job_rng));
        let raged = rage(&mut nodes, &mut rng, kills);
        is_over.store(true, Ordering::Relaxed);
        (raged, puts.join(), jobs.join())
    });
    raged?;
    let crashed = |_| anyhow!("a client has panicked");
    let (puts, jobs) = (puts.map_err(crashed)??, jobs.map_err(crashed)??);

    nodes.iter_mut().try_for_each(Node::await_ready)?;
    nodes.iter().try_for_each(|node| node.await_alive(NODES))?;
    let mut report = StormReport { kills, refusals: clients.refusals(), ..StormReport::default() };
    audit::packs(&nodes, &puts, &mut report)?;
    audit::jobs(&nodes, &jobs, &mut report)?;
    audit::copies(&nodes[0], &mut report)?;
    Ok(report)
}

/// Starts are not waited for, so some kills hit a node that is still recovering from the last.
fn rage(nodes: &mut [Node], rng: &mut Rng, mut kills: usize) -> anyhow::Result<()> {
    loop {
        let down = nodes.iter().filter(|node| !node.is_up()).count();
        let is_kill = kills > 0 && rng.random_bool(KILL_CHANCES[down]);
        let Some(node) = nodes.iter_mut().filter(|node| node.is_up() == is_kill).choose(rng) else {
            return Ok(());
        };
        pause(Duration::from_millis(rng.random_range(0..MAX_PAUSE_MS)))?;
        if is_kill {
            node.check_running()?;
            node.kill();
            kills -= 1;
        } else {
            node.spawn(&mut node.daemon())?;
        }
    }
}

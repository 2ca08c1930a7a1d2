//! Nodes that freeze, die, are overworked or are told to stop.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::ensure;
use mesh_testnet::{Node, mesh, pause, process, until};
use rustix::process::Signal;

use super::load::{Load, await_midway, finish};
use super::{ONE_SLOT, Scorecard, seconds, timed};

const BUSY_TIME: Duration = Duration::from_secs(60);
/// Of each node, for each core of the machine.
const BUSY_SLOTS: usize = 4;

/// The runs freeze each of the three nodes in turn, beginning with the one that took the job.
pub fn freeze(scorecard: &mut Scorecard, runs: u8) -> anyhow::Result<()> {
    let load = Load::lasting(15.0)?;
    let (mut without, mut extra, mut results) = (Vec::new(), Vec::new(), BTreeSet::new());
    let mut time_job = |count: usize, victim: Option<usize>| {
        let nodes = mesh(count, ONE_SLOT)?;
        let job = load.submit(&nodes[0])?;
        timed(|| {
            if let Some(victim) = victim {
                await_midway(&nodes[victim], &job)?;
                nodes[victim].signal(Signal::STOP)?;
            }
            results.insert(finish(&nodes[victim.map_or(0, |victim| (victim + 1) % count)], &job)?.0);
            Ok(())
        })
    };
    for run in 0..usize::from(runs) {
        without.push(time_job(2, None)?);
        extra.push(time_job(3, Some(run % 3))? - without[run]);
    }
    scorecard.note("a job on 2 nodes", seconds(&without));
    scorecard.within("  extra time with a third that freezes mid-job", &extra, 15.0);
    scorecard.none("  changed result ids", results.len() - 1);
    Ok(())
}

/// A frozen node keeps its sockets open, and so is as silent as a machine that has lost power.
pub fn death(scorecard: &mut Scorecard, runs: u8) -> anyhow::Result<()> {
    for (signal, how) in [(Signal::KILL, "killed"), (Signal::STOP, "silent")] {
        let time_death = |_| {
            let nodes = mesh(5, ONE_SLOT)?;
            let victim = nodes[0].id()?;
            nodes[0].signal(signal)?;
            timed(|| nodes[1..].iter().try_for_each(|node| node.await_state(&victim, "dead")))
        };
        let times = (0..runs).map(time_death).collect::<anyhow::Result<Vec<_>>>()?;
        scorecard.within(&format!("a {how} node is dead to all 4 others after"), &times, 10.0);
    }
    Ok(())
}

pub fn busy(scorecard: &mut Scorecard, cores: usize) -> anyhow::Result<()> {
    let (load, slots) = (Load::lasting(10.0 * cores as f64)?, BUSY_SLOTS * cores);
    let (nodes, began) = (mesh(3, &["--slots", &slots.to_string()])?, Instant::now());
    while began.elapsed() < BUSY_TIME {
        // The second keeps the slots full while the first merges.
        for job in [load.submit(&nodes[0])?, load.submit(&nodes[1])?] {
            finish(&nodes[2], &job)?;
        }
    }
    let what =
        format!("deaths declared in {} s of 3 nodes with {slots} busy slots each", began.elapsed().as_secs());
    scorecard.none(&what, nodes.iter().map(Node::deaths_seen).sum());
    Ok(())
}

pub fn sigterm(scorecard: &mut Scorecard, runs: u8) -> anyhow::Result<()> {
    let (load, mut exits, mut orphans) = (Load::lasting(20.0)?, Vec::new(), Vec::new());
    for _ in 0..runs {
        let mut nodes = mesh(3, ONE_SLOT)?;
        let job = load.submit(&nodes[0])?;
        nodes[..2].iter().try_for_each(|node| await_midway(node, &job))?;
        exits.push(timed(|| {
            ensure!(nodes[0].stop()?, "meshd did not exit with success");
            Ok(())
        })?);
        pause(Duration::from_millis(500))?;
        let workers = nodes[1].workers()?;
        nodes[1].kill();
        orphans.push(timed(|| {
            until("the workers end", || Ok(!workers.iter().any(|&id| process::is_running(id))))
        })?);
    }
    scorecard.note("a busy daemon exits at SIGTERM within", seconds(&exits));
    scorecard.note("a killed daemon's busy worker ends within", seconds(&orphans));
    Ok(())
}

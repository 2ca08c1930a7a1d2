//! Partitions and floods.

use std::time::Duration;

use mesh_testnet::{Flood, Folder, Lan, Node, mesh, mesh_on, pause, process};

use super::load::{Load, await_midway, finish};
use super::{ONE_SLOT, Scorecard, timed};

const HALF_OPEN: usize = 5000;
const MIB: f64 = (1 << 20) as f64;

pub fn partitions(scorecard: &mut Scorecard, runs: u8, spans: &[u32]) -> anyhow::Result<()> {
    for &span in spans {
        let times = (0..runs).map(|_| heal_after(Duration::from_secs(span.into())));
        let times = times.collect::<anyhow::Result<Vec<_>>>()?;
        scorecard.within(&format!("4 nodes split in two for {span} s are whole again after"), &times, 10.0);
    }
    Ok(())
}

/// Each side is sending chunks when the partition begins, so that the connections are stuck with full buffers.
/// The mesh is whole once every node sees all alive, and has stored a pack on all.
fn heal_after(span: Duration) -> anyhow::Result<f64> {
    let (lan, input) = (Lan::new(4)?, Folder::of_noise(1, 4 << 20));
    let nodes = mesh_on(lan.hosts(), ONE_SLOT)?;
    for (near, far) in [(0, 2), (0, 3), (1, 2), (1, 3)] {
        lan.cut(near, far)?;
        lan.cut(far, near)?;
    }
    std::thread::scope(|scope| {
        for node in &nodes {
            scope.spawn(|| node.ctl(["put", input.path(), "--replicas", "4"]));
        }
        pause(span)?;
        lan.heal()?;
        timed(|| {
            nodes.iter().try_for_each(|node| node.await_alive(nodes.len()))?;
            let put = |(seed, node): (u32, &Node)| {
                node.ctl(["put", Folder::of_noise(seed, 1000).path(), "--replicas", "4"])?.text()
            };
            (2..).zip(&nodes).try_for_each(|each| put(each).map(drop))
        })
    })
}

pub fn flood(scorecard: &mut Scorecard) -> anyhow::Result<()> {
    let (load, nodes) = (Load::lasting(10.0)?, mesh(2, ONE_SLOT)?);
    let (expected, _) = finish(&nodes[0], &load.submit(&nodes[0])?)?;
    let job = load.submit(&nodes[0])?;
    await_midway(&nodes[0], &job)?;
    let before = nodes[0].peak_memory_bytes()? as f64 / MIB;
    let flood = Flood::new(&nodes[0], HALF_OPEN)?;
    let files = process::open_files(nodes[0].pid()?)?;
    let (result, _) = finish(&nodes[0], &job)?;
    let (after, sent) = (nodes[0].peak_memory_bytes()? as f64 / MIB, flood.sent_bytes as f64 / MIB);
    scorecard.note(
        "a flood of a busy node's two ports",
        format_args!("{} connections, {sent:.0} MiB", flood.connections()),
    );
    scorecard.note("  its peak memory before and after", format_args!("{before:.0} MiB, {after:.0} MiB"));
    scorecard.note("  its open files at the end of the flood", files);
    scorecard.none("  deaths declared", nodes.iter().map(Node::deaths_seen).sum());
    scorecard.none("  changed result ids", usize::from(result != expected));
    Ok(())
}

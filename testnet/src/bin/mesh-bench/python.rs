//! The Python executor beside Dask's `LocalCluster` and loky. Each side times a warm run, in turns.

use anyhow::Context;
use mesh_testnet::{Folder, Node, mesh, run_unlimited};

use crate::table::Row;
use crate::{ONE_SLOT, median};

const ROUNDS: usize = 3;
/// Enough for a steady rate from Dask.
const PEER_CALLS: u32 = 3000;

/// The seconds, and the client's peak MiB.
fn measure(node: &Node, work: &str, size: u32, side: &str) -> anyhow::Result<(f64, f64)> {
    let folder = Folder::new();
    folder.add("work.py", include_str!("../../../peers/python_work.py"));
    let words = [&folder.join("work.py"), work, &size.to_string(), side];
    let text = run_unlimited(node.with_tools("python3").args(words))?.text();
    let text = text.context("Python did not run: use scripts/bench, which installs its packages")?;
    let (seconds, memory) = text.split_once(' ').context("it printed no figures")?;
    Ok((seconds.parse()?, memory.parse()?))
}

pub fn beside_dask() -> anyhow::Result<Vec<Row>> {
    let nodes = mesh(2, ONE_SLOT)?;
    let compare = |work, size, (peer, peer_size)| -> anyhow::Result<(f64, f64)> {
        let (mut ours, mut theirs, mut peak) = (Vec::new(), Vec::new(), 0.0);
        for _ in 0..ROUNDS {
            let (seconds, memory) = measure(&nodes[0], work, size, "meshd")?;
            ours.push(seconds);
            theirs.push(measure(&nodes[0], work, peer_size, peer)?.0);
            peak = memory.max(peak);
        }
        println!("{work} of {size}: {ours:.3?} s beside {theirs:.3?} s; our client peaked at {peak:.0} MiB");
        Ok((median(ours), median(theirs)))
    };
    let rates = |what, work, count: u32| -> anyhow::Result<Row> {
        let (ours, dask) = compare(work, count, ("dask", PEER_CALLS))?;
        Ok(Row::of_rates(what, f64::from(count) / ours, ("Dask", f64::from(PEER_CALLS) / dask)))
    };
    let times = |what, unit, work, size, peer: &str| -> anyhow::Result<Row> {
        let (ours, theirs) = compare(work, size, (if peer == "loky" { "loky" } else { "dask" }, size))?;
        Ok(Row::of_times(what, unit, ours, (peer, theirs)))
    };
    Ok(vec![
        // So the seconds of all are the milliseconds of one.
        times("Python, one call after another", "ms", "serial", 1000, "Dask")?,
        rates("Python, `map` of 3,000 calls", "mapped", PEER_CALLS)?,
        rates("Python, `map` of 100,000 calls", "mapped", 100_000)?,
        rates("Python, 100,000 calls with `as_completed`", "trivial", 100_000)?,
        times("A Dask array graph of 1,000 tasks", "s", "graph", 17, "Dask")?,
        times("200 calls on one array of 100 MB", "s", "array", 100, "Dask with `scatter`")?,
        times("A grid search of 300 fits", "s", "search", 1500, "loky")?,
    ])
}

//! `meshctl run` beside GNU parallel, xargs and HyperQueue. Each is timed from its start to its exit.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};

use anyhow::{Context, ensure};
use mesh_testnet::{Folder, Node, mesh, process, run_unlimited};

use crate::table::Row;
use crate::{MIB, ONE_SLOT, median};

const COMMANDS: u32 = 10_000;
/// Enough for a steady rate from GNU parallel.
const PEER_COMMANDS: u32 = 2000;
const ROUNDS: usize = 3;
const LATENCY_ROUNDS: usize = 21;
const COPY: &str = "'cp in/{} out/{}'";

/// With `COPY`, each command has a small file to read, and must write one.
fn rate(node: &Node, runner: &str, command: &str, count: u32) -> anyhow::Result<f64> {
    let folder = Folder::new();
    if command == COPY {
        (1..=count).for_each(|number| folder.add(format!("in/{number}"), format!("{number:100}")));
        std::fs::create_dir(folder.join("out"))?;
    }
    let (began, script) = (Instant::now(), format!("seq {count} | {runner} {command}"));
    run_unlimited(node.with_tools("sh").args(["-c", &script]).current_dir(folder.path()))?.text()?;
    let rate = f64::from(count) / began.elapsed().as_secs_f64();
    ensure!(command != COPY || folder.files().len() == 2 * count as usize, "{runner} made too few files");
    Ok(rate)
}

fn rate_of_hyperqueue() -> anyhow::Result<f64> {
    let folder = Folder::new();
    folder.add("tasks.py", include_str!("../../../peers/hyperqueue_tasks.py"));
    let output = run_unlimited(
        Command::new("python3").args(["tasks.py", &COMMANDS.to_string()]).current_dir(folder.path()),
    )?;
    let text = output.text().context("HyperQueue did not run: use scripts/bench, which installs it")?;
    Ok(text.lines().last().unwrap_or_default().parse()?)
}

/// From the end of a command to its line's arrival, in milliseconds.
fn latency(node: &Node) -> anyhow::Result<f64> {
    let mut ctl = node.ctl_command();
    let mut run = ctl
        .args(["run", "sleep {}; date +%s.%N", ":::", "0.2", "0.4", "0.4"])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(run.stdout.take().context("it has no output")?).lines();
    let ended: f64 = lines.next().context("it printed nothing")??.parse()?;
    let arrived = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    ensure!(lines.count() == 2 && run.wait()?.success(), "it failed");
    Ok((arrived - ended) * 1e3)
}

pub fn beside_parallel() -> anyhow::Result<Vec<Row>> {
    let nodes = mesh(2, ONE_SLOT)?;
    let mut rates: [Vec<f64>; 6] = Default::default();
    for _ in 0..ROUNDS {
        let round = [
            rate(&nodes[0], "meshctl run", "/bin/true", COMMANDS)?,
            rate(&nodes[0], "parallel -j2", "/bin/true", PEER_COMMANDS)?,
            rate(&nodes[0], "xargs -P2 -n1", "/bin/true", COMMANDS)?,
            rate_of_hyperqueue()?,
            rate(&nodes[0], "meshctl run", COPY, COMMANDS)?,
            rate(&nodes[0], "parallel -j2", COPY, PEER_COMMANDS)?,
        ];
        rates.iter_mut().zip(round).for_each(|(rates, rate)| rates.push(rate));
    }
    let times = (0..LATENCY_ROUNDS).map(|_| latency(&nodes[0])).collect::<anyhow::Result<Vec<_>>>()?;
    let worst = times.iter().copied().fold(0.0, f64::max);
    println!(
        "run's first line comes {:.1} ms after its command's end, and at worst {worst:.1}",
        median(times)
    );
    let [ours, parallel, xargs, hyperqueue, ours_copying, parallel_copying] = rates.map(median);
    let peers = [("GNU parallel", parallel), ("`xargs -P2`", xargs), ("HyperQueue", hyperqueue)];
    let mut rows = Vec::from(peers.map(|peer| Row::of_rates("`run` of `/bin/true`", ours, peer)));
    rows.push(Row::of_rates(
        "`run` of `cp`, on small files",
        ours_copying,
        ("GNU parallel", parallel_copying),
    ));
    Ok(rows)
}

pub fn a_million() -> anyhow::Result<()> {
    let (nodes, folder, began) = (mesh(2, ONE_SLOT)?, Folder::new(), Instant::now());
    folder.add("list", String::from_iter((1..=1_000_000).map(|number| format!("{number}\n"))));
    let mut ctl = nodes[0].ctl_command();
    ctl.args(["run", "-k", "/bin/echo", "::::", "list"]).current_dir(folder.path());
    let (mut run, mut peak, mut count) = (ctl.stdout(Stdio::piped()).spawn()?, 0, 0);
    for line in BufReader::new(run.stdout.take().context("it has no output")?).lines() {
        count += 1;
        ensure!(line? == count.to_string(), "line {count} is wrong");
        if count % 1000 == 0 {
            peak = process::peak_memory_bytes(run.id()).unwrap_or(0).max(peak);
        }
    }
    ensure!(run.wait()?.success() && count == 1_000_000, "it failed");
    let daemon = nodes[0].peak_memory_bytes()?.max(nodes[1].peak_memory_bytes()?) as f64 / MIB;
    let (seconds, peak) = (began.elapsed().as_secs_f64(), peak as f64 / MIB);
    println!(
        "run -k of a million echoes: {seconds:.0} s; meshctl peaked at {peak:.0} MiB, and meshd at {daemon:.0}"
    );
    Ok(())
}

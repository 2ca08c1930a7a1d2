//! `exec` beside xargs, GNU parallel and Dask. Ours is timed from `meshctl`'s start to its exit, with the result fetched.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mesh_testnet::{Folder, Node, mesh, pause, run_unlimited};

use crate::table::Row;
use crate::{MIB, ONE_SLOT, median};

const COMMANDS: u32 = 10_000;
/// Enough for a steady rate from the slower peers.
const PEER_TASKS: u32 = 3000;
const RECORDS: u32 = 100_000;
const ROUNDS: usize = 3;

fn scripts() -> Folder {
    let folder = Folder::new();
    folder.add("dask_tasks.py", include_str!("../../../peers/dask_tasks.py"));
    folder.add("idle_worker.py", include_str!("../../../peers/idle_worker.py"));
    folder
}

fn rate_of_ours(node: &Node, count: u32, words: &[&str]) -> anyhow::Result<f64> {
    let (out, range, began) = (Folder::new(), format!("1..{count}"), Instant::now());
    let flags = ["submit", "exec", "--json", "--range", &range, "--out", out.path()];
    let status = run_unlimited(node.ctl_command().args(flags).args(words))?.json()?;
    let rate = f64::from(count) / began.elapsed().as_secs_f64();
    ensure!(status["tallies"]["records"] == count, "not every record ran: {status}");
    Ok(rate)
}

fn rate_of_pipe(count: u32, runner: &str) -> anyhow::Result<f64> {
    let began = Instant::now();
    run_unlimited(Command::new("sh").args(["-c", &format!("seq {count} | {runner} /bin/true")]))?.text()?;
    Ok(f64::from(count) / began.elapsed().as_secs_f64())
}

fn rate_of_dask(task: &str) -> anyhow::Result<f64> {
    let scripts = scripts();
    let output = run_unlimited(Command::new("python3").args([
        &scripts.join("dask_tasks.py"),
        task,
        &PEER_TASKS.to_string(),
    ]))?;
    Ok(output.text().context("Dask did not run: use scripts/bench, which installs it")?.parse()?)
}

pub fn beside_xargs() -> anyhow::Result<Vec<Row>> {
    let nodes = mesh(2, ONE_SLOT)?;
    let round = |_| {
        Ok((
            rate_of_ours(&nodes[0], COMMANDS, &["--", "/bin/true", "{}"])?,
            rate_of_pipe(COMMANDS, "xargs -P2 -n1")?,
        ))
    };
    let (ours, xargs) = (0..ROUNDS).map(round).collect::<anyhow::Result<(Vec<_>, Vec<_>)>>()?;
    let ours = median(ours);
    drop(nodes);
    let peers = [
        ("`xargs -P2`", median(xargs)),
        ("GNU parallel", rate_of_pipe(PEER_TASKS, "parallel -j2")?),
        ("Dask", rate_of_dask("true")?),
    ];
    Ok(peers.map(|peer| Row::of_rates("`exec` of `/bin/true`", ours, peer)).into())
}

pub fn worker_beside_dask() -> anyhow::Result<Vec<Row>> {
    let (nodes, scripts) = (mesh(2, ONE_SLOT)?, scripts());
    let words = ["--worker", "--file", &scripts.join("idle_worker.py"), "--", "python3", "idle_worker.py"];
    let ours =
        median((0..ROUNDS).map(|_| rate_of_ours(&nodes[0], RECORDS, &words)).collect::<anyhow::Result<_>>()?);
    drop(nodes);
    Ok(vec![Row::of_rates("A Python `--worker` that does nothing", ours, ("Dask", rate_of_dask("nothing")?))])
}

pub fn a_million() -> anyhow::Result<()> {
    let (nodes, began) = (mesh(2, ONE_SLOT)?, Instant::now());
    let job = nodes[0]
        .ctl(["submit", "exec", "--detach", "--range", "1..1000000", "--", "/bin/echo", "{}"])?
        .text()?;
    let taken = began.elapsed().as_secs_f64();
    while nodes[0].status(&job)?["state"] == "waiting" {
        pause(Duration::from_millis(5))?;
    }
    let (running, out) = (began.elapsed().as_secs_f64(), Folder::new());
    run_unlimited(nodes[1].ctl_command().args(["wait", &job, "--out", out.path()]))?.text()?;
    let (seconds, stdout) = (began.elapsed().as_secs_f64(), std::fs::read_to_string(out.join("stdout"))?);
    ensure!(
        stdout.lines().map(str::parse::<u32>).eq((1..=1_000_000).map(Ok)),
        "the numbers are not all there, in order"
    );
    let memory = nodes[0].peak_memory_bytes()?.max(nodes[1].peak_memory_bytes()?) as f64 / MIB;
    println!(
        "echo for 1..1000000: taken in {taken:.2} s, running in {running:.2} s, done in {seconds:.0} s; meshd peaked at {memory:.0} MiB"
    );
    Ok(())
}

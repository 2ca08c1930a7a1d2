//! What a node costs when it has little to do, and when it holds a lot.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use mesh_protocols::{Chunk, Role, chunk_file};
use mesh_testnet::{Folder, Node, mesh, pause, process, program, run_unlimited};

use crate::{MIB, median};

const SETTLING_TIME: Duration = Duration::from_secs(15);
const IDLE_TIME: Duration = Duration::from_secs(30);
const ROUNDS: usize = 21;
const RECORDS: u32 = 10_000_000;
const CHUNKS: u32 = 1_000_000;
/// How many chunks a running node has, on average, that its lists of sizes lack: 256 in each shard.
const UNLISTED_CHUNKS: u32 = 1 << 16;
const JOBS: u32 = 10_000;
const ONE_COMMAND: [&str; 7] = ["submit", "exec", "--range", "1..1", "--", "/bin/true", "{}"];

fn timed<T>(action: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<(f64, T)> {
    let began = Instant::now();
    action().map(|outcome| (began.elapsed().as_secs_f64(), outcome))
}

/// The memory of the daemons and their workers in MiB, and their share of a core in percent.
pub fn of_idle(nodes: &[Node]) -> anyhow::Result<(f64, f64)> {
    pause(SETTLING_TIME)?;
    let mut processes = Vec::new();
    for node in nodes {
        processes.extend(node.workers()?.into_iter().chain([node.pid()?]));
    }
    let sum = |figure: fn(u32) -> anyhow::Result<f64>| {
        processes.iter().map(|&id| figure(id)).sum::<anyhow::Result<f64>>()
    };
    let before = sum(process::cpu_seconds)?;
    pause(IDLE_TIME)?;
    let percent = 100.0 * (sum(process::cpu_seconds)? - before) / IDLE_TIME.as_secs_f64();
    Ok((sum(|id| Ok(process::memory_bytes(id)? as f64))? / MIB, percent))
}

pub fn idle() -> anyhow::Result<()> {
    let (memory, percent) = of_idle(&mesh(3, &[])?)?;
    println!("three idle nodes: {memory:.0} MiB and {percent:.2}% of a core together");
    Ok(())
}

pub fn one_command() -> anyhow::Result<()> {
    let time = |command: &mut Command| {
        let rounds = (0..ROUNDS).map(|_| Ok(1e3 * timed(|| run_unlimited(command)?.text())?.0));
        anyhow::Ok(median(rounds.collect::<anyhow::Result<_>>()?))
    };
    let local = time(program("meshctl").args(&ONE_COMMAND[..2]).arg("--local").args(&ONE_COMMAND[2..]))?;
    let node = Node::start(&[])?;
    let running = time(node.ctl_command().args(ONE_COMMAND))?;
    println!("one command: {local:.0} ms with --local, and {running:.0} ms on a running node");
    Ok(())
}

/// A SequenceFile of numbers, as ten million files would take longer to make than to store.
fn write_records(path: &str) -> anyhow::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    file.write_all(
        b"SEQ\x06\x19org.apache.hadoop.io.Text\x19org.apache.hadoop.io.Text\0\0\0\0\0\0a marker of 16 b",
    )?;
    for number in 0..RECORDS {
        write!(file, "\0\0\0\x12\0\0\0\x09\x08{number:08}\x08{number:08}")?;
    }
    Ok(file.flush()?)
}

pub fn big_pack() -> anyhow::Result<()> {
    let (node, folder) = (Node::start(&["--slots", "0"])?, Folder::new());
    let (path, key) = (folder.join("numbers.seq"), format!("{:08}", RECORDS / 3));
    write_records(&path)?;
    let (put, pack) = timed(|| run_unlimited(node.ctl_command().args(["put", &path]))?.text())?;
    let (listed, listing) = timed(|| run_unlimited(node.ctl_command().args(["ls", &pack]))?.text())?;
    let (read, value) = timed(|| node.ctl(["cat", &pack, &key])?.text())?;
    ensure!(listing.lines().count() >= RECORDS as usize && value == key, "the pack is not the input");
    let memory = node.peak_memory_bytes()? as f64 / MIB;
    println!(
        "{RECORDS} records: stored in {put:.1} s, listed in {listed:.1} s, one read in {read:.3} s; meshd peaked at {memory:.0} MiB"
    );
    Ok(())
}

/// Returns the seconds until it answers, and its memory in MiB.
fn restart(node: &mut Node) -> anyhow::Result<(f64, f64)> {
    rustix::fs::syncfs(File::open(node.data_dir())?)?;
    let (seconds, _) = timed(|| node.restart().and_then(|()| node.own()))?;
    Ok((seconds, node.peak_memory_bytes()? as f64 / MIB))
}

pub fn start_with_chunks() -> anyhow::Result<()> {
    let mut node = Node::start(&[])?;
    let data_dir = node.data_dir();
    for numbers in [0..CHUNKS, CHUNKS..CHUNKS + UNLISTED_CHUNKS] {
        node.stop()?;
        let (unlisted, all) = (numbers.len(), numbers.end);
        for number in numbers {
            let chunk = Chunk::new(number.to_le_bytes().to_vec())?;
            fs::create_dir_all(chunk_file::shard(&data_dir, chunk.id(), Role::Replica))?;
            let path = chunk_file::path(&data_dir, chunk.id(), Role::Replica);
            fs::write(path, [&chunk_file::HEADER[..], chunk.bytes()].concat())?;
        }
        let (seconds, memory) = restart(&mut node)?;
        ensure!(node.own()?["stored_bytes"] == 4 * all, "the node has not found every chunk");
        println!(
            "a node with {all} chunks, {unlisted} of unlisted size, starts in {seconds:.1} s and {memory:.0} MiB"
        );
    }
    Ok(())
}

pub fn start_with_jobs() -> anyhow::Result<()> {
    let mut node = Node::start(&[])?;
    (0..JOBS).try_for_each(|_| node.ctl(ONE_COMMAND)?.text().map(drop))?;
    node.stop()?;
    let (seconds, memory) = restart(&mut node)?;
    let listed = node.ctl(["jobs", "--json"])?.json()?.as_array().map(Vec::len);
    ensure!(listed == Some(JOBS as usize), "the node lists {listed:?} jobs");
    println!("a node with {JOBS} finished jobs starts in {seconds:.1} s and {memory:.0} MiB");
    Ok(())
}

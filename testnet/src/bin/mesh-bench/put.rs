//! Times `put` on one node beside `tar` into a synced file.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::ensure;
use mesh_testnet::{Node, run_unlimited};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::table::Row;
use crate::{clock, median};

const SMALL_FILES: u64 = 100_000;
const FILES_A_FOLDER: u64 = 1000;
const MAX_SMALL_BYTES: usize = 8 << 10;
const MB: usize = 1_000_000;
const BIG_FILE_MB: u64 = 2000;
const ROUNDS: usize = 3;

pub struct Input {
    pub folder: TempDir,
    files: u64,
    bytes: u64,
}

struct Cost {
    seconds: f64,
    cpu_seconds: f64,
}

pub fn beside_tar() -> anyhow::Result<Vec<Row>> {
    Ok(vec![compare("100,000 files", &small_files()?)?, compare("one file", &big_file(BIG_FILE_MB)?)?])
}

fn scratch() -> std::io::Result<TempDir> {
    TempDir::with_prefix("mesh-bench-")
}

/// The bytes are random, so that no chunk repeats.
fn small_files() -> anyhow::Result<Input> {
    let (folder, mut random, mut bytes) = (scratch()?, Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for index in 0..SMALL_FILES {
        let inner = folder.path().join((index / FILES_A_FOLDER).to_string());
        if index % FILES_A_FOLDER == 0 {
            fs::create_dir(&inner)?;
        }
        let mut content = vec![0; random.random_range(1..=MAX_SMALL_BYTES)];
        random.fill(&mut content[..]);
        fs::write(inner.join(format!("{index}.bin")), &content)?;
        bytes += content.len() as u64;
    }
    Ok(Input { folder, files: SMALL_FILES, bytes })
}

pub fn big_file(megabytes: u64) -> anyhow::Result<Input> {
    let (folder, mut random, mut content) = (scratch()?, Xoshiro256PlusPlus::seed_from_u64(2), vec![0; MB]);
    let mut file = File::create(folder.path().join("big.bin"))?;
    for _ in 0..megabytes {
        random.fill(&mut content[..]);
        file.write_all(&content)?;
    }
    Ok(Input { folder, files: 1, bytes: megabytes * MB as u64 })
}

/// The two take turns, which evens out a disk whose speed drifts. Both find the input in the page cache.
fn compare(title: &str, input: &Input) -> anyhow::Result<Row> {
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        theirs.push(tar(input)?);
        ours.push(put(input)?);
    }
    let median = |costs: &[Cost], of: fn(&Cost) -> f64| median(costs.iter().map(of).collect());
    let [tar, put] = [&theirs, &ours].map(|costs| median(costs, |cost| cost.seconds));
    let [tar_cpu, put_cpu] = [&theirs, &ours].map(|costs| median(costs, |cost| cost.cpu_seconds));
    println!("{title}: tar takes {tar_cpu:.2} CPU-s, and meshctl and meshd {put_cpu:.2}");
    Ok(Row::of_times(
        format!("`put` of {title}, {} MB", input.bytes / MB as u64),
        "s",
        put,
        ("`tar` and a sync", tar),
    ))
}

/// So that nobody pays for what was written or deleted before.
fn settle(folder: &Path) -> anyhow::Result<()> {
    Ok(rustix::fs::syncfs(File::open(folder)?)?)
}

fn tar(input: &Input) -> anyhow::Result<Cost> {
    let out = scratch()?;
    let archive = out.path().join("archive.tar");
    settle(out.path())?;
    let (before, started) = (clock::children_seconds()?, Instant::now());
    run_unlimited(Command::new("tar").arg("-cf").arg(&archive).arg("-C").arg(input.folder.path()).arg("."))?
        .text()?;
    File::open(&archive)?.sync_all()?;
    let seconds = started.elapsed().as_secs_f64();
    ensure!(archive.metadata()?.len() > input.bytes, "the archive lacks some of the input");
    Ok(Cost { seconds, cpu_seconds: clock::children_seconds()? - before })
}

/// The node is new, so every chunk is sent and synced.
fn put(input: &Input) -> anyhow::Result<Cost> {
    let before = clock::children_seconds()?;
    let mut node = Node::start(&["--slots", "0"])?;
    settle(&node.data_dir())?;
    let started = Instant::now();
    run_unlimited(node.ctl_command().args(["put", "--name", "input"]).arg(input.folder.path()))?.text()?;
    let seconds = started.elapsed().as_secs_f64();
    let pack = &node.ctl(["ls", "--json"])?.json()?[0];
    ensure!(
        pack["records"] == input.files && pack["size"] == input.bytes,
        "the pack is not the input: {pack}"
    );
    node.stop()?;
    Ok(Cost { seconds, cpu_seconds: clock::children_seconds()? - before })
}

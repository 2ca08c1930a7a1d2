//! The `faces` job beside OpenCV, and the mesh beside bare workers.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use mesh_testnet::{Node, mesh, run_unlimited};
use serde_json::Value;

use crate::table::Row;
use crate::{MIB, ONE_SLOT, bare, clock, median, opencv_peer};

pub fn files_of(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!files.is_empty(), "{} has no photos", folder.display());
    files.sort();
    Ok(files)
}

/// Counts every process from the daemon's start to its end: storing, syncing, scheduling and fetching the result.
fn cpu_seconds(photos: &Path) -> anyhow::Result<(f64, f64)> {
    let (files, out) = (files_of(photos)?, tempfile::tempdir()?);
    let before = clock::children_seconds()?;
    let mut node = Node::start(ONE_SLOT)?;
    run_unlimited(
        node.ctl_command()
            .args(["submit", "faces", mesh_testnet::CASCADE, "--device", "cpu", "--out"])
            .arg(out.path())
            .arg(photos),
    )?
    .text()?;
    let memory = node.peak_memory_bytes()? as f64 / MIB;
    node.stop()?;
    let ours = clock::children_seconds()? - before;

    let (theirs, boxes) = opencv_peer::detect_all(&files)?;
    let lines = std::fs::read_to_string(out.path().join("faces.jsonl"))?;
    ensure!(lines.lines().count() == files.len(), "the result lacks some photos");
    for ((line, expected), file) in lines.lines().zip(boxes).zip(&files) {
        let line: Value = serde_json::from_str(line)?;
        let face = |face: &Value| {
            ["x", "y", "w", "h", "score"].map(|field| face[field].as_i64().unwrap_or(-1) as i32)
        };
        let mut found: Vec<_> = line["faces"].as_array().into_iter().flatten().map(face).collect();
        found.sort();
        ensure!(
            found == expected,
            "{} has the boxes {found:?}, but OpenCV gives {expected:?}",
            file.display()
        );
    }
    println!("{} photos: the same boxes; meshd peaked at {memory:.0} MiB", files.len());
    Ok((ours, theirs))
}

pub fn beside_opencv(photos: &Path, rounds: usize) -> anyhow::Result<Vec<Row>> {
    let (ours, theirs) =
        (0..rounds).map(|_| cpu_seconds(photos)).collect::<anyhow::Result<(Vec<_>, Vec<_>)>>()?;
    let what = format!("`faces`, {} photos", files_of(photos)?.len());
    Ok(vec![Row::of_times(what, "CPU-s", median(ours), ("OpenCV", median(theirs)))])
}

pub fn beside_bare_workers(photos: &Path) -> anyhow::Result<Vec<Row>> {
    let files = files_of(photos)?;
    let nodes = mesh(2, ONE_SLOT)?;
    let pack = format!("pack:{}", run_unlimited(nodes[0].ctl_command().arg("put").arg(photos))?.text()?);
    let submit = |input: &dyn AsRef<std::ffi::OsStr>| {
        run_unlimited(
            nodes[1]
                .ctl_command()
                .args(["submit", "faces", mesh_testnet::CASCADE, "--device", "cpu", "--json"])
                .arg(input),
        )?
        .json()
    };
    // The bare workers run before and after, which evens out a machine whose speed drifts.
    let first_bare = bare::seconds_on_two(&files)?;
    let started = Instant::now();
    submit(&pack)?;
    let ours = files.len() as f64 / started.elapsed().as_secs_f64();
    let bare = 2.0 * files.len() as f64 / (first_bare + bare::seconds_on_two(&files)?);

    let computed = |status: Value| {
        status["records"]["total"]
            .as_u64()
            .zip(status["records"]["cached"].as_u64())
            .map(|(total, cached)| total - cached)
    };
    let again = computed(submit(&pack)?).context("the status has no counts")?;
    let added = files[files.len() / 2].with_extension("added.jpg");
    std::fs::copy(&files[0], &added)?;
    let with_one_more = computed(submit(&photos)?).context("the status has no counts")?;
    std::fs::remove_file(added)?;
    let memory = nodes
        .iter()
        .map(Node::peak_memory_bytes)
        .try_fold(0, |most, bytes| bytes.map(|bytes| bytes.max(most)))?;
    println!(
        "photos computed on a rerun: {again}; with one added: {with_one_more}; meshd peaked at {:.0} MiB",
        memory as f64 / MIB
    );
    Ok(vec![Row::of_rates("`faces` on two nodes, in photos", ours, ("Two bare workers", bare))])
}

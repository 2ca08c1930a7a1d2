//! Times the `faces` job beside OpenCV, the mesh beside bare workers, and `put` beside `tar`.

mod bare;
mod clock;
mod opencv_peer;
mod put;
mod variants;
mod word_count;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use clap::Parser;
use mesh_testnet::{Node, mesh, run_unlimited};
use serde_json::Value;

const ONE_SLOT: &[&str] = &["--slots", "1"];
const MIB: f64 = (1 << 20) as f64;

/// Times the faces job beside OpenCV, on a folder of photos and on many variants of them, and put beside tar.
#[derive(Parser)]
#[command(name = "mesh-bench")]
struct Arguments {
    /// A folder that holds only photos; the comparisons photos, mesh and variants need it
    photos: Option<PathBuf>,
    /// How many distinct variants to make; OpenCV takes about 0.14 s for each
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    variants: usize,
    /// The comparisons to run
    #[arg(long, value_delimiter = ',', default_value = "photos,mesh,variants,put,word-count", value_parser = ["photos", "mesh", "variants", "put", "word-count"])]
    only: Vec<String>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { photos, variants, only } = Arguments::parse();
    ensure!(!cfg!(debug_assertions), "build with --release");
    let runs = |name: &str| only.iter().any(|chosen| chosen == name);
    let photos = || photos.as_deref().context("name a folder of photos, or choose with --only");
    clock::adopt_orphans()?;
    if runs("photos") {
        beside_opencv(photos()?)?;
    }
    if runs("mesh") || runs("variants") {
        let folder = tempfile::TempDir::with_prefix("mesh-bench-")?;
        variants::write(&files_of(photos()?)?, variants, folder.path())?;
        if runs("mesh") {
            beside_bare_workers(folder.path())?;
        }
        if runs("variants") {
            beside_opencv(folder.path())?;
        }
    }
    if runs("put") {
        put::beside_tar()?;
    }
    if runs("word-count") {
        word_count::beside_sort()?;
    }
    Ok(())
}

fn files_of(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!files.is_empty(), "{} has no photos", folder.display());
    files.sort();
    Ok(files)
}

/// Counts every process from the daemon's start to its end: storing, syncing, scheduling and fetching the result.
fn beside_opencv(photos: &Path) -> anyhow::Result<()> {
    let (files, out) = (files_of(photos)?, tempfile::tempdir()?);
    let before = clock::children_seconds()?;
    let mut node = Node::start(ONE_SLOT)?;
    run_unlimited(
        node.ctl_command().args(["submit", "faces", "--device", "cpu", "--out"]).arg(out.path()).arg(photos),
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
    let (count, ratio) = (files.len(), theirs / ours);
    println!(
        "{count} photos: OpenCV {theirs:.2} CPU-s, the whole job {ours:.2} CPU-s: {ratio:.1} times as fast"
    );
    println!("    the same boxes; meshd peaked at {memory:.0} MiB");
    Ok(())
}

fn beside_bare_workers(photos: &Path) -> anyhow::Result<()> {
    let files = files_of(photos)?;
    let nodes = mesh(2, ONE_SLOT)?;
    let pack = format!("pack:{}", run_unlimited(nodes[0].ctl_command().arg("put").arg(photos))?.text()?);
    let submit = |input: &dyn AsRef<std::ffi::OsStr>| {
        run_unlimited(
            nodes[1].ctl_command().args(["submit", "faces", "--device", "cpu", "--json"]).arg(input),
        )?
        .json()
    };
    // The bare workers run before and after, which evens out a machine whose speed drifts.
    let first_bare = bare::seconds_on_two(&files)?;
    let started = Instant::now();
    submit(&pack)?;
    let ours = files.len() as f64 / started.elapsed().as_secs_f64();
    let bare = 2.0 * files.len() as f64 / (first_bare + bare::seconds_on_two(&files)?);
    println!(
        "a stored pack of {}: two bare workers {bare:.0} a second, two one-slot nodes {ours:.0}: {:.0}%",
        files.len(),
        100.0 * ours / bare
    );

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
        "    photos computed on a rerun: {again}; with one added: {with_one_more}; meshd peaked at {:.0} MiB",
        memory as f64 / MIB
    );
    Ok(())
}

//! The `terrain` job beside PDAL, and on big surveys.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use mesh_testnet::{Folder, Node, Output, pause, process, run_unlimited};
use serde_json::Value;

use crate::table::Row;
use crate::{MIB, ONE_SLOT, clock, median};

const ROUNDS: usize = 3;
const TOLERANCE: f64 = 0.001;
/// A point exactly on a cell's rim falls on either side in PDAL, by rounding.
const MAX_RIM_SHARE: f64 = 0.05;

fn submit(node: &Node, survey: &Path, flags: &[&str], out: &Folder) -> anyhow::Result<Output> {
    run_unlimited(
        node.ctl_command()
            .args(["submit", "terrain", "--device", "cpu", "--json", "--out", out.path()])
            .args(flags)
            .arg(survey),
    )
}

/// Counts every process from a new daemon's start to its end.
fn cpu_seconds_of_ours(survey: &Path, flags: &[&str], out: &Folder) -> anyhow::Result<f64> {
    let round = |_| {
        let before = clock::children_seconds()?;
        let mut node = Node::start(ONE_SLOT)?;
        submit(&node, survey, flags, out)?.text()?;
        node.stop()?;
        Ok(clock::children_seconds()? - before)
    };
    Ok(median((0..ROUNDS).map(round).collect::<anyhow::Result<_>>()?))
}

/// On the grid of our result.
fn cpu_seconds_of_pdal(survey: &Path, radius: &str, out: &Folder) -> anyhow::Result<f64> {
    let report: Value = serde_json::from_slice(&std::fs::read(out.join("report.json"))?)?;
    let (west, south, width, height) =
        (&report["bounds"][0], &report["bounds"][1], &report["width"], &report["height"]);
    let options = format!(
        "output_type=idw resolution=1 power=2 radius={radius} origin_x={west} origin_y={south} width={width} height={height}"
    );
    let mut pdal = Command::new("pdal");
    pdal.arg("translate").arg(survey).args([&out.join("pdal.tif"), "--readers.las.threads=1"]);
    pdal.args(options.split(' ').map(|option| format!("--writers.gdal.{option}")));
    let before = clock::children_seconds()?;
    run_unlimited(&mut pdal).context("install PDAL, as from conda-forge")?.text()?;
    Ok(clock::children_seconds()? - before)
}

pub fn beside_pdal(survey: &Path) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for radius in ["10", "1.5"] {
        let out = Folder::new();
        // They take turns, since a shared machine's speed drifts.
        let round = |_| {
            let ours = cpu_seconds_of_ours(survey, &["--radius", radius, "--layers", "dsm"], &out)?;
            Ok((ours, cpu_seconds_of_pdal(survey, radius, &out)?))
        };
        let (ours, theirs) = (0..ROUNDS).map(round).collect::<anyhow::Result<(Vec<_>, Vec<_>)>>()?;
        let (ours, theirs) = (median(ours), median(theirs));
        let read =
            |name| anyhow::Ok(gdal::Dataset::open(out.join(name))?.rasterband(1)?.read_band_as::<f64>()?);
        let (found, expected) = (read("dsm.tif")?, read("pdal.tif")?);
        let apart =
            found.data().iter().zip(expected.data()).filter(|(one, other)| (*one - *other).abs() > TOLERANCE);
        let share = apart.count() as f64 / expected.len() as f64;
        ensure!(found.shape() == expected.shape() && share < MAX_RIM_SHARE, "the surfaces differ");
        println!("radius {radius}: {:.3}% of the cells are within 1 mm of PDAL's", 100.0 * (1.0 - share));
        for (what, ours) in [
            ("the surface", ours),
            ("eight layers", cpu_seconds_of_ours(survey, &["--radius", radius], &out)?),
        ] {
            rows.push(Row::of_times(
                format!("`terrain` at {radius} m, {what}"),
                "CPU-s",
                ours,
                ("PDAL", theirs),
            ));
        }
    }
    Ok(rows)
}

/// From the file to the fetched rasters, on one new node with two slots.
pub fn at_scale(surveys: &[PathBuf]) -> anyhow::Result<()> {
    for survey in surveys {
        let (mut node, out, began) = (Node::start(&["--slots", "2"])?, Folder::new(), Instant::now());
        let mut memory = 0;
        let status = std::thread::scope(|scope| {
            let job = scope.spawn(|| submit(&node, survey, &["--surface", "idw", "--dtm", "min"], &out));
            while !job.is_finished() {
                // Each process at its own peak, so no moment between two looks is missed.
                let processes = [process::children(std::process::id())?, node.workers()?].concat();
                memory = memory
                    .max(processes.into_iter().filter_map(|id| process::peak_memory_bytes(id).ok()).sum());
                pause(Duration::from_millis(100))?;
            }
            job.join().map_err(|_| anyhow!("a thread panicked"))??.json()
        })?;
        let (seconds, points) =
            (began.elapsed().as_secs_f64(), status["tallies"]["points"].as_f64().context("no points")?);
        node.stop()?;
        println!(
            "{}: {points} points in {seconds:.1} s, {:.0} ns each; all processes' peaks add up to {:.0} MiB",
            survey.display(),
            1e9 * seconds / points,
            memory as f64 / MIB
        );
    }
    Ok(())
}

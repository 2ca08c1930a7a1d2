//! The `drone` job beside COLMAP's own commands, and on a growing area.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mesh_testnet::{Folder, Node, mesh, pause, process, run_unlimited};
use serde_json::Value;

use crate::table::Row;
use crate::{MIB, ONE_SLOT, clock};

const THREE_SUBMODELS: [&str; 4] = ["--split", "20", "--split-overlap", "60"];
const RECIPE: [&str; 4] = [
    "feature_extractor --database_path db --image_path images --ImageReader.single_camera 1 --ImageReader.camera_model OPENCV
     --SiftExtraction.use_gpu 0 --SiftExtraction.max_num_features 4000 --SiftExtraction.first_octave 0 --SiftExtraction.num_threads 1",
    "spatial_matcher --database_path db --SiftMatching.use_gpu 0 --SpatialMatching.max_num_neighbors 10
     --SpatialMatching.max_distance 150 --SiftMatching.num_threads 1",
    "mapper --database_path db --image_path images --output_path . --Mapper.ba_refine_focal_length 0 --Mapper.num_threads 1",
    "model_aligner --input_path 0 --output_path . --database_path db --ref_is_gps 1 --alignment_type enu --robust_alignment_max_error 5",
];
/// A job's progress when COLMAP is done, and when about half of the tiles are measured.
const CAMERAS_PERCENT: u64 = 68;
const MEASURING_PERCENT: u64 = 80;
/// So far that no photo is matched with another copy's.
const COPY_SPACING_METRES: f64 = 700.0;

fn submit(node: &Node, photos: &Path, flags: &[&str]) -> anyhow::Result<String> {
    run_unlimited(
        node.ctl_command()
            .args(["submit", "drone", "--engine", "colmap", "--detach"])
            .args(flags)
            .arg(photos),
    )?
    .text()
}

/// Returns the job's status. Some photos may have been left out.
fn wait(node: &Node, job: &str, out: &Folder) -> anyhow::Result<Value> {
    let output = run_unlimited(node.ctl_command().args(["wait", job, "--json", "--out", out.path()]))?;
    ensure!(matches!(output.code, Some(0 | 3)), "{}", output.stderr);
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn read(out: &Folder, name: &str) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(out.join(&format!("odm_report/{name}")))?)?)
}

fn quality(out: &Folder) -> anyhow::Result<String> {
    let report = read(out, "report.json")?;
    let seams = report["seams"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|seam| seam["median_distance_m"].as_f64());
    let (under, photos, widest) =
        (&report["cameras_over_orthophoto"], &report["photos"], seams.fold(0.0, f64::max));
    let measured = &report["measured_share"];
    Ok(format!(
        "an orthophoto under {under} of {photos} cameras, {measured} of it measured; submodels differ by at most {widest:.3} m"
    ))
}

fn cpu_seconds_of_colmap(photos: &Path) -> anyhow::Result<f64> {
    let (folder, before) = (Folder::new(), clock::children_seconds()?);
    std::os::unix::fs::symlink(photos.canonicalize()?, folder.join("images"))?;
    for command in RECIPE {
        run_unlimited(Command::new("colmap").args(command.split_whitespace()).current_dir(folder.path()))?
            .text()?;
    }
    Ok(clock::children_seconds()? - before)
}

/// Returns the status once the job is this far.
fn await_percent(node: &Node, job: &str, percent: u64) -> anyhow::Result<Value> {
    loop {
        let status = node.status(job)?;
        if status["percent"].as_u64() >= Some(percent) || !status["error"].is_null() {
            return Ok(status);
        }
        pause(Duration::from_millis(250))?;
    }
}

/// Maps the photos on two one-slot nodes, and returns the CPU seconds.
fn time(what: &str, photos: &Path, flags: &[&str]) -> anyhow::Result<f64> {
    let before = clock::children_seconds()?;
    let (mut nodes, out, began) = (mesh(2, ONE_SLOT)?, Folder::new(), Instant::now());
    let job = submit(&nodes[0], photos, flags)?;
    let statuses = [await_percent(&nodes[0], &job, CAMERAS_PERCENT)?, wait(&nodes[0], &job, &out)?];
    let seconds = began.elapsed().as_secs_f64();
    nodes.iter_mut().try_for_each(|node| node.stop().map(drop))?;
    let [cameras, whole] =
        statuses.map(|status| status["devices"]["cpu"]["busy_ms"].as_f64().unwrap_or(f64::NAN) / 1e3);
    let shots = read(&out, "shots.geojson")?;
    let pixels =
        |shot: &Value| Some(shot["properties"]["width"].as_f64()? * shot["properties"]["height"].as_f64()?);
    let megapixels = shots["features"].as_array().into_iter().flatten().filter_map(pixels).sum::<f64>() / 1e6;
    println!(
        "{what}: {seconds:.0} s on two slots, {:.0}% busy; {:.2} slot seconds a megapixel after COLMAP; {}",
        100.0 * whole / (2.0 * seconds),
        (whole - cameras) / megapixels,
        quality(&out)?
    );
    Ok(clock::children_seconds()? - before)
}

pub fn beside_colmap(photos: &Path) -> anyhow::Result<Vec<Row>> {
    let theirs = cpu_seconds_of_colmap(photos)?;
    let mut rows = Vec::new();
    for (what, flags) in
        [("in three submodels", &THREE_SUBMODELS[..]), ("unsplit", &[]), ("with `--sparse`", &["--sparse"])]
    {
        let ours = time(what, photos, flags)?;
        rows.push(Row::of_times(
            format!("`drone`, {what}"),
            "CPU-s",
            ours,
            ("COLMAP's cameras alone", theirs),
        ));
    }
    let (mut nodes, out) = (mesh(2, ONE_SLOT)?, Folder::new());
    let job = submit(&nodes[0], photos, &THREE_SUBMODELS)?;
    await_percent(&nodes[1], &job, MEASURING_PERCENT)?;
    nodes[0].kill();
    wait(&nodes[1], &job, &out)?;
    println!("with the node that took the job killed among the tiles: {}", quality(&out)?);
    Ok(rows)
}

/// Maps one submodel's photos, and then ten copies of them side by side.
pub fn ten_times_the_area(photos: &Path) -> anyhow::Result<()> {
    let (node, whole) = (Node::start(&["--slots", "2"])?, Folder::new());
    wait(&node, &submit(&node, photos, &THREE_SUBMODELS)?, &whole)?;
    let (shots, crs) = (read(&whole, "shots.geojson")?, read(&whole, "report.json")?["crs"].clone());
    let shots = shots["features"].as_array().into_iter().flatten().map(|shot| &shot["properties"]);
    let shots = Vec::from_iter(shots.filter(|shot| shot["submodel"] == 0));
    for copies in [1, 10] {
        let (input, mut geo, mut groups) =
            (Folder::new(), format!("{}\n", crs.as_str().context("no CRS")?), String::new());
        for (copy, shot) in (0..copies).flat_map(|copy| shots.iter().map(move |shot| (copy, shot))) {
            let (name, [x, y, z]): (String, [f64; 3]) =
                serde_json::from_value(serde_json::json!([shot["filename"], shot["translation"]]))?;
            input.add(format!("{copy}-{name}"), std::fs::read(photos.join(&name))?);
            let [east, north] = [copy % 4, copy / 4].map(|step| f64::from(step) * COPY_SPACING_METRES);
            geo += &format!("{copy}-{name} {} {} {z}\n", x + east, y + north);
            groups += &format!("{copy}-{name} {copy}\n");
        }
        input.add("geo.txt", geo);
        input.add("image_groups.txt", groups);
        let (node, out) = (Node::start(&["--slots", "2"])?, Folder::new());
        let (job, mut peak) = (submit(&node, input.path().as_ref(), &["--split-overlap", "0"])?, 0.0);
        for percent in [CAMERAS_PERCENT, MEASURING_PERCENT, 95] {
            await_percent(&node, &job, percent)?;
            peak = peak_mebibytes(&node)?.max(peak);
        }
        wait(&node, &job, &out)?;
        let (area, whole) = (&read(&out, "report.json")?["area_m2"], peak_mebibytes(&node)?.max(peak));
        println!(
            "{area} square metres: a worker's peak is {peak:.0} MiB for the tiles, and {whole:.0} MiB with the files"
        );
    }
    Ok(())
}

fn peak_mebibytes(node: &Node) -> anyhow::Result<f64> {
    let peaks = node.workers()?.into_iter().filter_map(|id| process::peak_memory_bytes(id).ok());
    Ok(peaks.max().context("the node has no worker")? as f64 / MIB)
}

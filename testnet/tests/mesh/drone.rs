//! `drone` on real daemons, with the real COLMAP.

use std::path::PathBuf;

use gdal::Dataset;
use mesh_testnet::{Node, mesh, run_unlimited, until};
use serde_json::Value;

use crate::support::*;

/// One band of a GeoTIFF.
struct Band {
    transform: [f64; 6],
    width: usize,
    values: Vec<f64>,
}

impl Band {
    fn read(path: impl AsRef<std::path::Path>, band: usize) -> Result<Self> {
        let dataset = Dataset::open(path)?;
        let values = dataset.rasterband(band)?.read_band_as::<f64>()?.into_iter().collect();
        Ok(Self { transform: dataset.geo_transform()?, width: dataset.raster_size().0, values })
    }

    fn at(&self, [east, north]: [f64; 2]) -> Option<f64> {
        let [west, side, _, top, ..] = self.transform;
        let (column, row) = ((east - west) / side, (top - north) / side);
        let is_within = column >= 0.0 && row >= 0.0 && column < self.width as f64;
        self.values.get(row as usize * self.width + column as usize).copied().filter(|_| is_within)
    }

    fn cells(&self) -> impl Iterator<Item = ([f64; 2], f64)> {
        let [west, side, _, top, ..] = self.transform;
        let centre = move |index: usize| {
            [
                west + ((index % self.width) as f64 + 0.5) * side,
                top - ((index / self.width) as f64 + 0.5) * side,
            ]
        };
        self.values.iter().enumerate().map(move |(index, &value)| (centre(index), value))
    }
}

fn brighton() -> PathBuf {
    test_data().with_file_name("drone").join("brighton")
}

fn photo(number: u32) -> Vec<u8> {
    std::fs::read(brighton().join(format!("images/DJI_{number:04}.JPG"))).unwrap()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn correlation(pairs: &[[f64; 2]]) -> f64 {
    let means = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).sum::<f64>() / pairs.len() as f64);
    let moment = |one: usize, other: usize| {
        pairs.iter().map(|pair| (pair[one] - means[one]) * (pair[other] - means[other])).sum::<f64>()
    };
    moment(0, 1) / (moment(0, 0) * moment(1, 1)).sqrt()
}

/// The orthophoto's best correlation with the reference within 2 m, and the surface's median difference beside an offset.
fn against_reference(out: &Folder) -> Result<(f64, f64)> {
    let (reference, ours) = (brighton().join("reference"), out.join("odm_orthophoto/odm_orthophoto.tif"));
    let (green, alpha, surface) =
        (Band::read(&ours, 2)?, Band::read(&ours, 4)?, Band::read(out.join("odm_dem/dsm.tif"), 1)?);
    let (their_green, their_surface) =
        (Band::read(reference.join("colour.tif"), 2)?, Band::read(reference.join("dsm.tif"), 1)?);
    let known = Vec::from_iter(their_surface.cells().filter(|(_, height)| *height > 0.0).step_by(7));
    let shifted = |[by_east, by_north]: [f64; 2]| {
        let pair = |&([east, north], _): &([f64; 2], f64)| {
            let moved = [east + by_east, north + by_north];
            Some([green.at(moved).filter(|_| alpha.at(moved) > Some(0.0))?, their_green.at([east, north])?])
        };
        let pairs = Vec::from_iter(known.iter().filter_map(pair));
        assert!(pairs.len() > known.len() * 9 / 10);
        correlation(&pairs)
    };
    let shifts = (0..17 * 17).map(|step| [step % 17, step / 17].map(|quarter| f64::from(quarter - 8) / 4.0));
    let best = shifts.filter(|[east, north]| east.hypot(*north) <= 2.0).map(shifted).fold(0.0, f64::max);
    let excess = Vec::from_iter(
        known
            .iter()
            .filter_map(|&(place, height)| Some(surface.at(place).filter(|ours| *ours > 0.0)? - height)),
    );
    let offset = median(excess.clone());
    assert!(excess.len() > known.len() * 9 / 10);
    Ok((best, median(excess.iter().map(|excess| (excess - offset).abs()).collect())))
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn two_submodels_give_the_reference_map_despite_bad_photos_and_a_dead_node() -> Result {
    let (input, out, mut nodes) = (Folder::new(), Folder::new(), mesh(3, ONE_SLOT)?);
    (18..=35).for_each(|number| input.add(format!("{number}.JPG"), &photo(number)));
    let untagged =
        photo(20).split_off(photo(20).windows(2).rposition(|marker| marker == [0xff, 0xe1]).unwrap());
    let untagged = [&[0xff, 0xd8][..], &untagged].concat();
    [("cut.jpg", &photo(18)[..90_000]), ("far.jpg", &photo(19)), ("untagged.jpg", &untagged)]
        .into_iter()
        .for_each(|(name, bytes)| input.add(name, bytes));
    input.add("geo.txt", b"EPSG:4326\r\nFAR.JPG -91.9 46.8 200\r\n");
    let submit = [
        "submit",
        "drone",
        input.path(),
        "--split",
        "9",
        "--split-overlap",
        "30",
        "--features",
        "2000",
        "--detach",
    ];
    let job = nodes[0].ctl(submit)?.text()?;
    until("some photos have been examined", || Ok(nodes[1].status(&job)?["records"]["done"] != 0))?;
    nodes[0].kill();
    let output = run_unlimited(nodes[1].ctl_command().args(["wait", &job, "--out", out.path()]))?;
    assert_eq!(output.code, Some(3), "{output:?}");
    let errors = Vec::from_iter(
        out.lines("errors.jsonl").iter().map(|line| format!("{} {}", line["key"], line["error"])),
    );
    let causes = [
        "cut.jpg\" \"the photo is cut short",
        "far.jpg\" \"its GPS position is far",
        "untagged.jpg\" \"the photo has no GPS",
    ];
    assert!(
        errors.len() == 3 && errors.iter().zip(causes).all(|(error, cause)| error.contains(cause)),
        "{errors:?}"
    );
    let report: Value = serde_json::from_slice(&std::fs::read(out.join("odm_report/report.json"))?)?;
    assert!(report["submodels"] == 2 && report["cameras_over_orthophoto"] == 18, "{report}");
    assert!(
        report["seams"][0]["median_distance_m"].as_f64().is_some_and(|distance| distance < 0.2),
        "{report}"
    );
    let (correlation, difference) = against_reference(&out)?;
    println!("correlation {correlation:.3}, median difference {difference:.3} m");
    assert!(correlation >= 0.7 && difference < 0.5);
    Ok(())
}

#[test]
#[ignore = "needs MESH_TEST_DATA"]
fn too_few_photos_and_no_overlap_are_said_plainly() -> Result {
    let (node, input) = (Node::start(ONE_SLOT)?, Folder::new());
    input.add("alone.jpg", &photo(18));
    assert_refused(&node.ctl(["submit", "drone", input.path()])?, 1, &["at least 3", "has 1"]);
    let others = std::fs::read_dir(test_data().with_file_name("drone").join("seneca/images"))?
        .map(|entry| entry.unwrap().path());
    [("other.jpg", std::fs::read(others.min().unwrap())?), ("third.jpg", photo(35))]
        .iter()
        .for_each(|(name, bytes)| input.add(name, bytes));
    input.add("geo.txt", b"WGS84 UTM 15N\nalone.jpg 5e5 5e6\nother.jpg 500010 5e6\nthird.jpg 500020 5e6\n");
    assert_refused(&node.ctl(["submit", "drone", input.path()])?, 1, &["should overlap"]);
    Ok(())
}

#[test]
fn without_an_engine_the_job_says_what_to_install() -> Result {
    let (node, input) = (Node::start_with(|daemon| daemon.env("PATH", ""))?, Folder::new());
    input.add("photo.jpg", b"");
    assert_refused(
        &node.ctl(["submit", "drone", input.path()])?,
        1,
        &["no node can run drone", "apt install colmap"],
    );
    Ok(())
}

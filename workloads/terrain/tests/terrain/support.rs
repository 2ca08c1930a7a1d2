//! Runs a job as `meshctl` and a worker would, and reads its rasters back through GDAL.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use gdal::spatial_ref::SpatialRef;
use gdal::{Dataset, Metadata};
use mesh_lidar::synthetic::{Recipe, point};
use mesh_lidar::{Point, Rules};
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::Finish;
use mesh_protocols::pack::PackCursor;
use mesh_terrain::{CLI, Cuts, workload_with};
use mesh_workload::{Computation, Device, Prepared, job_alone, run_alone};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

pub type Files = BTreeMap<String, Vec<u8>>;

pub const LAYERS: [&str; 8] = ["dsm", "dtm", "hag", "hillshade", "max", "min", "mean", "count"];
/// In UTM zone 32.
pub const CORNER: (f64, f64) = (500_100.0, 5_400_100.0);
pub const UTM_32: u16 = 32632;

pub struct Outcome {
    pub finish: Finish,
    pub notes: String,
    pub files: Files,
    /// Every chunk of the job, the input's included.
    pub stored_bytes: usize,
}

pub struct Grid {
    pub width: usize,
    pub transform: [f64; 6],
    /// From the north. No data is NaN.
    pub values: Vec<f64>,
    pub system: Option<SpatialRef>,
    pub is_cloud_optimised: bool,
}

impl Outcome {
    pub fn grid(&self, layer: &str) -> Grid {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &self.files[&format!("{layer}.tif")]).unwrap();
        Grid::read(file.path())
    }

    pub fn report(&self) -> Value {
        serde_json::from_slice(&self.files["report.json"]).unwrap()
    }

    /// Each failed key with its cause.
    pub fn errors(&self) -> BTreeMap<String, String> {
        let lines = str::from_utf8(&self.files["errors.jsonl"])
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines
            .map(|line| ["key", "error"].map(|field| line[field].as_str().unwrap().to_owned()).into())
            .collect()
    }
}

impl Grid {
    pub fn read(path: &Path) -> Self {
        let _turn = mesh_terrain::files::raster_turn();
        let dataset = Dataset::open(path).unwrap();
        let band = dataset.rasterband(1).unwrap();
        let (no_data, values) = (band.no_data_value(), band.read_band_as::<f64>().unwrap());
        Self {
            width: band.x_size(),
            transform: dataset.geo_transform().unwrap(),
            values: values
                .into_iter()
                .map(|value| if Some(value) == no_data { f64::NAN } else { value })
                .collect(),
            system: dataset.spatial_ref().ok(),
            is_cloud_optimised: dataset.metadata_item("LAYOUT", "IMAGE_STRUCTURE").as_deref() == Some("COG"),
        }
    }

    pub fn centre(&self, index: usize) -> (f64, f64) {
        let [west, cell, _, north, ..] = self.transform;
        (
            west + ((index % self.width) as f64 + 0.5) * cell,
            north - ((index / self.width) as f64 + 0.5) * cell,
        )
    }

    pub fn index(&self, x: f64, y: f64) -> usize {
        let [west, cell, _, north, ..] = self.transform;
        let south = north - (self.values.len() / self.width) as f64 * cell;
        let row = self.values.len() / self.width - 1 - ((y - south) / cell + 1e-7) as usize;
        row * self.width + ((x - west) / cell + 1e-7) as usize
    }

    /// At a place east and north of [`CORNER`].
    pub fn at(&self, east: f64, north: f64) -> f64 {
        self.values[self.index(CORNER.0 + east, CORNER.1 + north)]
    }

    /// The greatest difference, which is infinite if only one has data somewhere.
    pub fn distance(&self, other: &Self) -> f64 {
        assert_eq!(
            (self.width, self.values.len(), self.transform),
            (other.width, other.values.len(), other.transform)
        );
        let apart = |(one, other): (&f64, &f64)| {
            if one.is_nan() != other.is_nan() { f64::INFINITY } else { (one - other).abs() }
        };
        self.values.iter().zip(&other.values).map(apart).fold(0.0, f64::max)
    }

    pub fn range(&self) -> (f64, f64) {
        self.values
            .iter()
            .fold((f64::MAX, f64::MIN), |(least, most), &value| (least.min(value), most.max(value)))
    }
}

pub fn prepare(flags: &str) -> Result<Prepared, String> {
    let command = (CLI.describe)(clap::Command::new("terrain").no_binary_name(true));
    let flags = command.try_get_matches_from(flags.split_whitespace()).map_err(|error| error.to_string())?;
    (CLI.prepare)(&flags).map_err(|error| error.to_string())
}

pub fn run(flags: &str, input: &Files) -> Outcome {
    try_run(flags, input, Cuts::default(), Device::Cpu).unwrap()
}

pub fn refusal(flags: &str, input: &Files) -> String {
    try_run(flags, input, Cuts::default(), Device::Cpu).err().expect("the job fails")
}

pub fn job(flags: &str, input: &Files, chunks: &mut MemoryChunks) -> Result<Computation, String> {
    let records = input.iter().map(|(key, bytes)| (key[..].into(), &bytes[..]));
    Ok(job_alone(&CLI, &prepare(flags)?, records, chunks).unwrap())
}

/// `Device::Gpu` is the host shim.
pub fn try_run(flags: &str, input: &Files, cuts: Cuts, device: Device) -> Result<Outcome, String> {
    let mut chunks = MemoryChunks::default();
    let job = job(flags, input, &mut chunks)?;
    let workload = workload_with(|_| Ok(mesh_idw::shim_stream()), cuts);
    let (finish, notes) =
        run_alone(&*workload, &job, device, &mut chunks).map_err(|error| error.to_string())?;
    if let Some(failure) = finish.failure {
        return Err(failure);
    }
    let (mut cursor, mut files) = (PackCursor::open(&mut chunks, finish.result.id).unwrap(), Files::new());
    while let Some(record) = cursor.next(&mut chunks).unwrap() {
        files.insert(record.key.to_string(), record.read(&mut chunks).unwrap().to_vec());
    }
    let stored_bytes = chunks.0.values().map(|chunk| chunk.bytes().len()).sum();
    Ok(Outcome { finish, notes: notes.join("\n"), files, stored_bytes })
}

pub fn files<const N: usize>(files: [(&str, Vec<u8>); N]) -> Files {
    files.map(|(key, bytes)| (key.into(), bytes)).into()
}

pub fn recipe(code: u16) -> Recipe {
    Recipe { format: 1, keys: vec![(1024, 1), (3072, code)], ..Recipe::default() }
}

pub fn in_utm(points: &[Point]) -> Vec<u8> {
    recipe(UTM_32).write(points)
}

pub fn hills(x: f64, y: f64) -> f64 {
    300.0 + 0.1 * (x - CORNER.0) + 4.0 * ((y - CORNER.1) / 40.0).sin()
}

/// Ground, of class 2, with trees and with roofs 20 m wide. The points come in no order.
pub fn survey(count: usize, width: u32, height: u32) -> Vec<Point> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(count as u64);
    let one = |_| {
        let [east, north] = [width, height].map(|side| f64::from(random.random_range(0..100 * side)) / 100.0);
        let (x, y) = (CORNER.0 + east, CORNER.1 + north);
        let (class, rise) = if [east, north].iter().all(|along| (25.0..45.0).contains(&(along % 70.0))) {
            (6, 9.0)
        } else if random.random_bool(0.2) {
            (5, random.random_range(3.0..15.0))
        } else {
            (2, 0.0)
        };
        Point { class, is_last: class != 5, ..point(x, y, ((hills(x, y) + rise) * 100.0).round() / 100.0) }
    };
    (0..count).map(one).collect()
}

/// The folder of real surveys and recorded answers.
pub fn data() -> PathBuf {
    PathBuf::from(std::env::var_os("MESH_TEST_DATA").expect("MESH_TEST_DATA is set")).join("terrain")
}

pub fn read_json(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(data().join(name)).unwrap()).unwrap()
}

/// A file, or a folder's files.
pub fn read_files(name: &str) -> Files {
    let path = data().join(name);
    let paths = path
        .read_dir()
        .map_or(vec![path.clone()], |entries| entries.map(|entry| entry.unwrap().path()).collect());
    paths
        .iter()
        .map(|path| (path.file_name().unwrap().to_str().unwrap().into(), std::fs::read(path).unwrap()))
        .collect()
}

pub fn points_of(files: &Files) -> Vec<Point> {
    let mut points = Vec::new();
    for mut file in files.values().map(std::io::Cursor::new) {
        let (description, sections) = mesh_lidar::inspect(&mut file, 1 << 20, None, Rules::Strict).unwrap();
        let mut sink = |batch: &[Point]| {
            points.extend(batch);
            Ok(())
        };
        for section in &sections {
            description.layout.read(&mut file, section, Rules::Strict, &mut sink).unwrap();
        }
    }
    points
}

//! The half of the `drone` workload that runs in `meshctl`, which must not load GDAL.

use std::ops::RangeInclusive;

use clap::{ArgMatches, Args, FromArgMatches, value_parser};
use mesh_workload::{Front, FrontError, Prepared};
use serde::{Deserialize, Serialize};

pub const FRONT: Front = Front { name: "drone", version: 1, respell: |words| words, describe, prepare };

const OVERLAPS: RangeInclusive<f64> = 0.0..=10_000.0;
const RESOLUTIONS: RangeInclusive<f64> = 0.1..=1000.0;
pub const MAX_FEATURES: u32 = 16_000;

/// Makes an orthophoto, a point cloud and surface models from a drone's photos
#[derive(Args, Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    /// About how many photos a submodel has, before its overlap
    #[arg(long, value_name = "N", default_value_t = 400, value_parser = value_parser!(u32).range(3..))]
    pub split: u32,
    /// A submodel also takes the photos that are this near to its own
    #[arg(long, value_name = "METRES", default_value_t = 150.0)]
    pub split_overlap: f64,
    /// The side of a pixel; it is never finer than the photos'
    #[arg(long, value_name = "CM", default_value_t = 5.0)]
    pub orthophoto_resolution: f64,
    /// The side of a cell of dsm.tif and dtm.tif [default: a quarter of the points' spacing]
    #[arg(long, value_name = "CM")]
    pub dem_resolution: Option<f64>,
    /// About how many features are kept of each photo
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = value_parser!(u32).range(500..=i64::from(MAX_FEATURES)))]
    pub features: u32,
    /// With how many of its nearest photos each is matched
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u8).range(2..=100))]
    pub matcher_neighbors: u8,
}

impl Params {
    pub fn check(&self) -> Result<(), String> {
        let lengths = [
            ("--split-overlap", Some(self.split_overlap), OVERLAPS),
            ("--orthophoto-resolution", Some(self.orthophoto_resolution), RESOLUTIONS),
            ("--dem-resolution", self.dem_resolution, RESOLUTIONS),
        ];
        match lengths.into_iter().find(|(_, value, range)| value.is_some_and(|value| !range.contains(&value)))
        {
            Some((flag, _, range)) => {
                Err(format!("{flag} must be from {} to {}", range.start(), range.end()))
            }
            None => Ok(()),
        }
    }
}

fn describe(command: clap::Command) -> clap::Command {
    Params::augment_args(command)
}

fn prepare(matches: &ArgMatches) -> Result<Prepared, FrontError> {
    let params = Params::from_arg_matches(matches).map_err(|error| FrontError::Usage(error.to_string()))?;
    params.check().map_err(FrontError::Usage)?;
    let needs_installed = Some("install COLMAP, as with `apt install colmap`, and restart meshd");
    Ok(Prepared { params: serde_json::json!(params), needs_installed, ..Prepared::default() })
}

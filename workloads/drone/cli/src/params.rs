//! All that a map depends on, beside its photos and its engine.

use std::ops::RangeInclusive;

use clap::{Args, value_parser};
use serde::{Deserialize, Serialize};

use crate::odm_options;

const OVERLAPS: RangeInclusive<f64> = 0.0..=10_000.0;
const RESOLUTIONS: RangeInclusive<f64> = 0.1..=1000.0;
const FILM_LENGTHS: RangeInclusive<f64> = 10.0..=600.0;
pub const MIN_FEATURES: u32 = 500;
pub const MAX_FEATURES: u32 = 16_000;

/// What is `None` is left to the engine.
#[derive(Args, Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// The most photos in a submodel, before its overlap [default: 400; with odm, no split]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(3..))]
    pub split: Option<u32>,
    /// A submodel also takes the photos that are this near to its own [default: 150]
    #[arg(long, value_name = "METRES")]
    pub split_overlap: Option<f64>,
    /// The side of a pixel; it is never finer than the photos' [default: 5]
    #[arg(long, value_name = "CM")]
    pub orthophoto_resolution: Option<f64>,
    /// The side of a cell of dsm.tif and dtm.tif [default: 2 to 4 of the photos' pixels]
    #[arg(long, value_name = "CM")]
    pub dem_resolution: Option<f64>,
    /// About how many features are kept of each photo [default: 4000; with odm, its own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(i64::from(MIN_FEATURES)..=i64::from(MAX_FEATURES)))]
    pub features: Option<u32>,
    /// With how many of its nearest photos each is matched [default: 10; with odm, its own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(2..=100))]
    pub matcher_neighbors: Option<u8>,
    /// The lens's focal length as on 35 mm film, or `estimate`, which can put heights metres off [default: the photos' own]
    #[arg(long, value_name = "MM", value_parser = FocalLength::parse)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub focal_length: Option<FocalLength>,
    /// Leave out the dense step and the mesh, for a quick look
    #[arg(long)]
    pub sparse: bool,
    /// The map's projected CRS, whose unit its heights take too [default: the photos' UTM zone]
    #[arg(long, value_name = "EPSG:CODE", value_parser = parse_code)]
    pub crs: Option<u32>,
    /// Points of gcp_list.txt that only check the map, and do not place it
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub check_points: Vec<String>,
    /// An option for ODM, such as pc-quality=high; may repeat
    #[arg(long = "odm-option", value_name = "NAME[=VALUE]", value_parser = odm_options::parse)]
    pub odm_options: Vec<(String, String)>,
    #[arg(skip)]
    pub delivery: Option<Delivery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FocalLength {
    /// In millimetres, of every photo.
    Film(f64),
    /// Of the photos that have none.
    Estimate,
}

impl FocalLength {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match &text.to_lowercase()[..] {
            "estimate" => Ok(Self::Estimate),
            text => {
                text.trim_end_matches("mm").parse().map(Self::Film).or(Err("give millimetres, or `estimate`"))
            }
        }
    }
}

fn parse_code(text: &str) -> Result<u32, &'static str> {
    text.to_uppercase()
        .trim_start_matches("EPSG:")
        .trim()
        .parse()
        .or(Err("give one EPSG code, such as EPSG:25832"))
}

/// For a client of the NodeODM API.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delivery {
    /// The files and folders to archive, if not the usual ones.
    pub outputs: Vec<String>,
    /// Once it is unpacked.
    pub max_seed_bytes: u64,
}

impl Params {
    pub fn colmap_split(&self) -> u32 {
        self.split.unwrap_or(400)
    }

    pub fn overlap(&self) -> f64 {
        self.split_overlap.unwrap_or(150.0)
    }

    pub fn pixel_cm(&self) -> f64 {
        self.orthophoto_resolution.unwrap_or(5.0)
    }

    pub fn colmap_features(&self) -> u32 {
        self.features.unwrap_or(4000)
    }

    pub fn colmap_neighbours(&self) -> u8 {
        self.matcher_neighbors.unwrap_or(10)
    }

    pub fn check(&self) -> Result<(), String> {
        let film = if let Some(FocalLength::Film(length)) = self.focal_length { Some(length) } else { None };
        let lengths = [
            ("--focal-length, as on 35 mm film,", film, FILM_LENGTHS),
            ("--split-overlap", self.split_overlap, OVERLAPS),
            ("--orthophoto-resolution", self.orthophoto_resolution, RESOLUTIONS),
            ("--dem-resolution", self.dem_resolution, RESOLUTIONS),
        ];
        let outside =
            lengths.into_iter().find(|(_, value, range)| value.is_some_and(|value| !range.contains(&value)));
        if let Some((flag, _, range)) = outside {
            return Err(format!("{flag} must be from {} to {}", range.start(), range.end()));
        }
        self.odm_options
            .iter()
            .try_for_each(|(name, value)| odm_options::parse(&format!("{name}={value}")).map(drop))
    }
}

//! What `meshctl` tells the tasks.

use std::ops::{Not, RangeInclusive};

use mesh_haar::{Settings, SettingsError, Size};
use mesh_workload::Named;
use serde::{Deserialize, Serialize};

/// The names under which the cascade or the model travels with the job.
pub const CASCADE_FILE: &str = "cascade";
pub const MODEL_FILE: &str = "model";
pub const MAX_MODEL_BYTES: u64 = 64 << 20;

/// Those that a job may lack are off, as they are in jobs of version 1.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    pub scale_factor: f64,
    pub min_neighbors: u32,
    /// Width and height.
    pub min_size: [u32; 2],
    pub max_size: Option<[u32; 2]>,
    pub annotate: bool,
    pub xml: bool,
    #[serde(default)]
    pub blur: bool,
    /// Set if a model takes the cascade's place.
    #[serde(default)]
    pub model: Option<ModelParams>,
    /// Names the detector in the job's summary.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub method: String,
    /// Otherwise only a file's first page or frame is read.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub all_pages: bool,
    /// Otherwise only those orientation tags count that OpenCV reads.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub all_orientations: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub skips_companions: bool,
    #[serde(default, skip_serializing_if = "Named::is_empty")]
    pub named: Named,
}

pub fn is_hidden(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').any(|name| name.starts_with(b".") && !matches!(name, b"." | b".."))
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelParams {
    pub min_score: f64,
    /// A photo with a longer side is shrunk to this.
    pub side: Option<u32>,
    /// Whether a photo is searched in all four quarter turns, and at more sizes.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_thorough: bool,
}

impl ModelParams {
    pub const SCORES: RangeInclusive<f64> = 0.05..=1.0;
    pub const SIDES: RangeInclusive<u32> = 64..=4096;

    pub fn is_sound(&self) -> bool {
        Self::SCORES.contains(&self.min_score) && self.side.is_none_or(|side| Self::SIDES.contains(&side))
    }
}

impl Params {
    pub fn settings(&self) -> Result<Settings, SettingsError> {
        let size = |[width, height]: [u32; 2]| Size::new(width, height);
        Settings::new(self.scale_factor, self.min_neighbors, size(self.min_size), self.max_size.map(size))
    }
}

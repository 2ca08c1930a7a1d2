//! A job's parameters.

use std::collections::BTreeSet;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

/// Lengths are in metres.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    pub cell: f64,
    /// This and the power are 0 for the top surface.
    pub radius: f64,
    pub power: f64,
    pub window: f64,
    /// West, south, east and north, in the rasters' coordinates.
    pub bounds: Option<[f64; 4]>,
    /// `None` exactly if no layer needs the ground.
    pub dtm: Method,
    pub layers: BTreeSet<Layer>,
    /// Without them, all but noise.
    pub classes: Option<BTreeSet<u8>>,
    pub returns: Returns,
    pub keep_withheld: bool,
    /// Each is `EPSG:` and a code, or WKT.
    pub crs: Option<String>,
    pub input_crs: Option<String>,
    #[serde(default, skip_serializing_if = "Surface::is_idw")]
    pub surface: Surface,
    /// The ground is lowered wherever it would be above the surface.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub caps_ground: bool,
    /// Of text files, as `--columns` lists them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<String>,
}

impl Params {
    pub const MAX_RADIUS_CELLS: f64 = 256.0;
    pub const MAX_WINDOW_CELLS: f64 = 1024.0;
    pub const MAX_POWER: f64 = 16.0;

    /// How many cells the ground's window reaches each way.
    pub fn half_window(&self) -> i32 {
        ((self.window / self.cell / 2.0 + 1e-6) as i32).clamp(1, Self::MAX_WINDOW_CELLS as i32 / 2)
    }
}

/// A job whose parameters name none has the inverse-distance one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Surface {
    Top,
    #[default]
    Idw,
}

impl Surface {
    pub fn is_idw(&self) -> bool {
        *self == Self::Idw
    }
}

/// How the ground is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Auto,
    Class,
    Opening,
    Min,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Returns {
    All,
    First,
    Last,
}

/// A raster of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Dsm,
    Dtm,
    Hag,
    Hillshade,
    Max,
    Min,
    Mean,
    Count,
}

impl Layer {
    pub fn file_name(self) -> String {
        format!("{self:?}.tif").to_lowercase()
    }

    pub fn needs_ground(self) -> bool {
        matches!(self, Self::Dtm | Self::Hag)
    }

    /// Whether it sums up the points within each cell.
    pub fn is_tally(self) -> bool {
        matches!(self, Self::Max | Self::Min | Self::Mean | Self::Count)
    }
}

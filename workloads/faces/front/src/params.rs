//! What the front tells the tasks.

use mesh_haar::{Settings, SettingsError, Size};
use serde::{Deserialize, Serialize};

/// The name under which the cascade travels with the job.
pub const CASCADE_FILE: &str = "cascade";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    pub scale_factor: f64,
    pub min_neighbors: u32,
    /// Width and height.
    pub min_size: [u32; 2],
    pub max_size: Option<[u32; 2]>,
    pub annotate: bool,
    pub xml: bool,
}

impl Params {
    pub fn settings(&self) -> Result<Settings, SettingsError> {
        let size = |[width, height]: [u32; 2]| Size::new(width, height);
        Settings::new(self.scale_factor, self.min_neighbors, size(self.min_size), self.max_size.map(size))
    }
}

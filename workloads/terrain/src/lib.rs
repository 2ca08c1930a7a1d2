//! The `terrain` workload: surface and ground models from point clouds.
//!
//! Its stages survey the files, read their sections into partial sums, add those by tile, derive the ground by region,
//! and write a GeoTIFF for each layer. `docs/internals/gridding.md` has the design.

mod crs;
pub mod files;
mod frame;
mod gdal_setup;
mod partial;
mod payload;
mod plan;
mod sheet;
mod shuffle;
mod tasks;
mod tile;
mod workload;

pub use mesh_terrain_cli::CLI;
use workload::is_strict;
pub use workload::{Cuts, workload, workload_with};

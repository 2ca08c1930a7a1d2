//! The `drone` workload: maps from a survey's photos, in submodels.
//!
//! With COLMAP, its stages find each photo's features, match neighbours, reconstruct submodels, adjust them to one
//! calibration, align them, paint the orthophoto by tiles, and hand the points to `terrain`. With ODM, each stage is runs
//! of that program. `docs/reference/drone.md` has the design.

mod colmap;
mod geometry;
mod georeference;
mod lens;
mod matcher;
mod model;
mod odm;
mod payload;
mod photo;
mod plan;
mod tasks;
mod workload;

pub use mesh_drone_cli::CLI;
pub use workload::{dense, odm, sparse};

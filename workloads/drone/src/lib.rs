//! The `drone` workload: maps from a survey's photos, by COLMAP in submodels.
//!
//! Its stages find each photo's features, match neighbours, reconstruct submodels, adjust them to one calibration, align
//! them, paint the orthophoto by tiles, and hand the points to `terrain`. `docs/drone.md` has the design.

mod colmap;
mod duty;
mod geometry;
mod lens;
mod matcher;
mod model;
mod photo;
mod plan;
mod tasks;
mod workload;

pub use mesh_drone_front::FRONT;
pub use workload::workload;

//! The `drone` workload: maps from a survey's photos, in submodels and tiles.
//!
//! Each step is a stage of ordinary, cached tasks, so no node is a primary. With COLMAP:
//!
//! 1. Examine each photo: its tags, and COLMAP's SIFT features.
//! 2. Match each pair once, by trying every two features. COLMAP verifies the geometry.
//! 3. Reconstruct each submodel with COLMAP's mapper, on one core, and fit it to GPS.
//! 4. Align them, and adjust the whole survey to GPS and the control points.
//! 5. Rectify each photo: lay it on a level plane, in pieces.
//! 6. Measure each tile's heights, and then find the ground in larger regions.
//! 7. Finish each tile: its orthophoto, models, points and triangles.
//! 8. Write each file, a tile at a time. `docs/internals/mapping.md` has the design.
//!
//! With ODM, the mesh splits the photos by GPS and gives all submodels one origin. ODM reconstructs each, aligns them in an
//! elected merge, maps each, and joins the maps on one node. It can end well without making a file, so each run's are checked.

mod bundle;
mod colmap;
mod control;
mod exposure;
mod gcp_list;
mod geometry;
mod georeference;
mod grid;
mod lens;
mod matcher;
mod model;
mod odm;
mod payload;
mod photo;
mod placer;
mod places;
mod plan;
mod rectified;
mod tasks;
mod workload;
mod write;

pub use mesh_drone_cli::CLI;
pub use workload::{colmap, odm};

//! The `drone` workload: maps from a survey's photos, in submodels.
//!
//! Each step is a stage of ordinary, cached tasks, so no node is a primary. With COLMAP:
//!
//! 1. Examine each photo: its tags, and COLMAP's SIFT features.
//! 2. Match each pair once, by trying every two features. COLMAP verifies the geometry.
//! 3. Reconstruct each submodel with COLMAP's mapper, on one core. The focal length stays fixed, since over flat ground it
//!    would drift and bend the model.
//! 4. Adjust each to the mean of their calibrations, and fit it to GPS, checking the way down against the cameras' viewing
//!    directions. The dense step follows here.
//! 5. Align them in an elected merge, by their shared points and GPS, and find the gains that balance the exposure.
//! 6. Paint the orthophoto in tiles. Each place takes the photo that sees it most steeply, blended with those nearly as good.
//! 7. Write the orthophoto and the cloud, a piece at a time, and hand the points to `terrain`.
//!
//! With ODM, the mesh splits the photos by GPS and gives all submodels one origin. ODM reconstructs each, aligns them in an
//! elected merge, maps each, and joins the maps on one node. It can end well without making a file, so each run's are checked.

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

//! Raster filters that find the ground under a survey.
//!
//! Each has a reach: a cell's value depends on no cell further away. So a region that is read with that halo gets the
//! values of the whole raster. `docs/gridding.md` has the design.

mod fit;
mod hillshade;
mod opening;
mod raster;
mod window;

pub use fit::{Fit, Samples};
pub use hillshade::hillshade;
pub use opening::Opening;
pub use raster::Raster;
pub use window::{maximum, minimum};

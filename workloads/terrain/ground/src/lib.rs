//! Raster filters that find a survey's top surface and the ground under it.
//!
//! Each has a reach: a cell's value depends on no cell further away. So a region that is read with that halo gets the
//! values of the whole raster. `docs/internals/gridding.md` has the design.

mod coverage;
mod fit;
mod hillshade;
mod opening;
mod raster;
mod top;
mod window;

pub use coverage::Coverage;
pub use fit::{Fit, Samples};
pub use hillshade::hillshade;
pub use opening::Opening;
pub use raster::Raster;
pub use top::Top;
pub use window::{maximum, minimum};

//! Coordinate reference systems: what each file is in, and what the rasters are to be in.

mod choice;
mod geokeys;
mod system;

pub use choice::{Placing, Reference, Source, choose};
pub use system::{transform, unit_name};

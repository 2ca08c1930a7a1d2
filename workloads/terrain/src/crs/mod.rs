//! Coordinate reference systems: what each file is in, and what the rasters are to be in.

mod choice;
mod geokeys;
mod source;
mod system;

pub use choice::{Placing, Reference, choose};
pub use source::Source;
pub use system::{transform, unit_name};

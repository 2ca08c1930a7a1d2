//! The half of the `terrain` workload that runs in `meshctl`, which must not load GDAL.

mod flags;
mod params;

pub use flags::CLI;
pub use params::{Layer, Method, Params, Returns, Surface};

//! The half of the `faces` workload that runs in `meshctl`.
//!
//! It is a crate of its own because a program that names `mesh-faces` loads OpenCV even if it never calls it:
//! the linker cannot drop all of the bindings' C++ glue.

mod cascade;
mod download;
mod flags;
mod model;
mod params;

pub use flags::CLI;
pub use params::{CASCADE_FILE, MAX_MODEL_BYTES, MODEL_FILE, ModelParams, Params, is_hidden};

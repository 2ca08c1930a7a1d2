//! The `faces` workload: finds faces, or whatever a cascade was trained on, in each image of a pack.
//!
//! [`FRONT`] runs in `meshctl` and reaches neither OpenCV nor CUDA. [`workload`] runs in `mesh-worker`.
//! `docs/faces.md` describes the flags and the result.

mod codec;
mod finder;
mod front;
mod header;
mod mapper;
mod params;
mod voc;
mod workload;

pub use front::FRONT;
pub use workload::workload;

//! The `faces` workload: finds faces, or whatever a cascade was trained on, in each image of a pack.
//!
//! [`workload`] runs in `mesh-worker-opencv`. `meshctl` takes [`CLI`] from `mesh-faces-cli`, to stay free of OpenCV.
//! `docs/reference/faces.md` describes the flags and the result.

mod codec;
mod companions;
mod face;
mod finder;
mod mapper;
mod paged;
mod voc;
mod workload;

pub use mesh_faces_cli::CLI;
pub use workload::{workload, workload_on};

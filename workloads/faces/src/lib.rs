//! The `faces` workload: finds faces, or whatever a cascade was trained on, in each image of a pack.
//!
//! [`workload`] runs in `mesh-worker`. `meshctl` takes [`FRONT`] from `mesh-faces-front`, to stay free of OpenCV.
//! `docs/faces.md` describes the flags and the result.

mod codec;
mod companions;
mod face;
mod finder;
mod mapper;
mod paged;
mod voc;
mod workload;

pub use mesh_faces_front::FRONT;
pub use workload::{workload, workload_on};

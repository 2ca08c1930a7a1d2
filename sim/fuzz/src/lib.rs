//! Seeded mutation fuzzers, run as ordinary tests. Nothing that a user, a peer or a disk supplies may cause a
//! panic, a hang, or memory out of proportion.
//!
//! `MESH_FUZZ_SCALE` multiplies the number of cases, and `MESH_FUZZ_SEED` is the seed of the first.

mod cases;
pub mod copier;
mod liar;
mod memory;
pub mod mutate;
mod trio;

pub use cases::{Rng, fuzz, pick};
pub use liar::Liar;
pub use memory::within_memory;
pub use trio::Trio;

//! The fuzzers, and a test for each fault that they have found.

mod faces;
mod formats;
mod nodes;
mod packs;
mod regressions;

// These are private: one to a crate that needs OpenCV, and one to a program.
#[expect(dead_code)]
#[path = "../../../../workloads/faces/src/header.rs"]
mod header;
#[path = "../../../../workloads/gpu-check/src/pgm.rs"]
mod pgm;

//! The fuzzers, and a test for each fault that they have found.

mod faces;
mod formats;
// The module is private, and its crate needs OpenCV.
#[path = "../../../../workloads/faces/src/header.rs"]
mod header;
mod nodes;
mod packs;

//! The fuzzers, and a test for each fault that they have found.

mod faces;
mod formats;
// The module is private, and its crate needs OpenCV.
#[expect(dead_code)]
#[path = "../../../../workloads/faces/src/header.rs"]
mod header;
mod nodes;
mod packs;
mod regressions;

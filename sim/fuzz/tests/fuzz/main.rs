//! The fuzzers, and a test for each fault that they have found.

mod faces;
mod formats;
mod nodes;
mod packs;
mod regressions;

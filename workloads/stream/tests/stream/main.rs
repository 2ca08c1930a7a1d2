//! Whole jobs, from their flags to their files, with no mesh.

mod contract;
mod flags;
mod programs;
mod sorting;
mod support;

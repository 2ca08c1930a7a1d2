//! Whole jobs, run without a mesh.

mod bad_input;
mod cutting;
mod flags;
mod formats;
mod ground;
mod references;
mod reported;
mod support;
mod systems;
mod top;
mod version_1;

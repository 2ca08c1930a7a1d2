//! The Python or conda environment that a job's commands run in.
//!
//! The submitter has uv or micromamba install it, once, and turns that folder into an [`image`], which travels as a
//! pack. A node only writes the image out, with its own path in place of the submitter's. So nodes need no installer,
//! compiler or network, all have the same bytes, and no index's address or password leaves the submitter.

mod conda;
mod image;
mod installed;
mod interpreter;
mod made;
mod packages;
mod platform;
mod shelf;
mod sources;
mod tool;
mod uv;

pub(crate) use installed::{FOLDER, Installed, Trouble};
pub use made::Environment;

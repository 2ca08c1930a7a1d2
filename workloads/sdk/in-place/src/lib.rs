//! Files that a job reads where they are: objects in S3, and files on a shared disk.
//!
//! Each program takes its credentials from its own environment, so none travels through the mesh.

mod bucket;
mod connect;
mod files;
mod reader;

pub use bucket::{Bucket, Location, S3Error};
pub use files::file_original;
pub use reader::Reader;

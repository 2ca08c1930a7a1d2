//! A file that holds some of the disk in reserve. When another program fills the rest, giving it up lets the node
//! start, and record the removals that free space.

use std::fs::{self, File};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};

const FILE: &str = "reserve";
const BYTES: u64 = 8 << 20;

/// Returns whether there was one.
pub fn release_reserve(data_dir: &Path) -> bool {
    fs::remove_file(data_dir.join(FILE)).is_ok()
}

/// A file system that cannot set space aside gets an empty file.
pub(crate) fn restore_reserve(data_dir: &Path, free_bytes: u64) {
    if free_bytes >= 2 * BYTES
        && let Ok(file) = File::create_new(data_dir.join(FILE))
    {
        let _ = fallocate(&file, FallocateFlags::empty(), 0, BYTES);
    }
}

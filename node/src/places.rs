//! Where the programs find each other and their files.

use std::path::{Path, PathBuf};

use anyhow::Context;
pub use mesh_command::SERVICE_DIR;

pub const API_FILE: &str = "api.json";
/// Holds the daemon's process id.
pub const LOCK_FILE: &str = "lock";

pub fn default_data_dir() -> anyhow::Result<PathBuf> {
    mesh_command::default_data_dirs().next().context("this user has no home folder: give --data-dir")
}

/// The programs are installed side by side.
pub fn sibling_program(name: &str) -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe().with_context(|| format!("cannot find {name}"))?.with_file_name(name))
}

/// Trying the lock itself could make a starting daemon lose it.
pub fn has_daemon(data_dir: &Path) -> bool {
    let process =
        std::fs::read_to_string(data_dir.join(LOCK_FILE)).ok().and_then(|text| text.parse::<u32>().ok());
    process.is_some_and(|id| Path::new("/proc").join(id.to_string()).exists())
}

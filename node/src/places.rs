//! Where the programs find each other and their files.

use std::path::{Path, PathBuf};

use anyhow::Context;

pub const API_FILE: &str = "api.json";
/// Holds the daemon's process id.
pub const LOCK_FILE: &str = "lock";
/// The packaged service's data folder.
pub const SERVICE_DIR: &str = "/var/lib/meshd";

pub fn default_data_dir() -> anyhow::Result<PathBuf> {
    let chosen = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data_home = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/share")));
    Ok(data_home.context("this user has no home folder: give --data-dir")?.join("meshd"))
}

/// The three programs are installed side by side.
pub fn sibling_program(name: &str) -> anyhow::Result<PathBuf> {
    Ok(std::env::current_exe().with_context(|| format!("cannot find {name}"))?.with_file_name(name))
}

/// Trying the lock itself could make a starting daemon lose it.
pub fn has_daemon(data_dir: &Path) -> bool {
    let process =
        std::fs::read_to_string(data_dir.join(LOCK_FILE)).ok().and_then(|text| text.parse::<u32>().ok());
    process.is_some_and(|id| Path::new("/proc").join(id.to_string()).exists())
}

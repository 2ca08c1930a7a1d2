//! Where the programs find each other and their files.

use std::path::PathBuf;

use anyhow::Context;

pub const API_FILE: &str = "api.json";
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

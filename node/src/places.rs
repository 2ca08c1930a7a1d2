//! Where the programs find each other and their files.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use mesh_command::HOSTS_FOLDER;
pub use mesh_command::SERVICE_DIR;

use crate::file_server;

pub const API_FILE: &str = "api.json";
/// Holds the daemon's process id.
pub const LOCK_FILE: &str = "lock";
/// A link in the usual folder. It names the machine that has that folder, after how that machine reaches it.
const CLAIM_FILE: &str = "host";
const LOCAL: &str = "local";
const REMOTE: &str = "remote";

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The domain comes and goes with the network's settings.
fn short_host_name() -> String {
    host_name().split('.').next().unwrap_or_default().into()
}

fn usual_data_dir() -> anyhow::Result<PathBuf> {
    mesh_command::default_data_dirs().next().context("this user has no home folder: give --data-dir")
}

pub fn default_data_dir() -> anyhow::Result<PathBuf> {
    let usual = usual_data_dir()?;
    Ok(folder_of(&short_host_name(), || file_server::of(&usual).is_some(), &usual))
}

/// Many machines may share a home folder. The first to start a node has the usual folder, and each other one of its own.
pub fn claim_data_dir() -> anyhow::Result<PathBuf> {
    let usual = usual_data_dir()?;
    // Locking the folder reports what is wrong with it.
    if DirBuilder::new().recursive(true).mode(0o700).create(&usual).is_ok() {
        claim(&short_host_name(), file_server::of(&usual).is_some(), &usual);
    }
    let folder = default_data_dir()?;
    if folder != usual && !folder.exists() {
        let (usual, folder) = (usual.display(), folder.display());
        eprintln!(
            "{usual} is another host's, so this one gets {folder}; if this machine was renamed, give --data-dir {usual}"
        );
    }
    Ok(folder)
}

/// A link is made whole or not at all, even over NFS.
fn claim(host: &str, is_remote: bool, usual: &Path) {
    // An earlier release made no claim, and may be running on another machine.
    let is_in_use = || File::open(usual.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock_shared().is_err());
    let claim = usual.join(CLAIM_FILE);
    let has_own = usual.with_file_name(HOSTS_FOLDER).join(host).exists();
    if claim.read_link().is_err() && !has_own && !(is_remote && is_in_use()) {
        let _ = symlink(Path::new(if is_remote { REMOTE } else { LOCAL }).join(host), claim);
    }
}

fn folder_of(host: &str, is_remote: impl Fn() -> bool, usual: &Path) -> PathBuf {
    let is_anothers = match usual.join(CLAIM_FILE).read_link() {
        // A laptop's name may change with its network.
        Ok(claim) => !claim.ends_with(host) && (claim.starts_with(REMOTE) || is_remote()),
        Err(_) => usual.with_file_name(HOSTS_FOLDER).join(host).exists(),
    };
    if is_anothers { usual.with_file_name(HOSTS_FOLDER).join(host) } else { usual.into() }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_that_share_a_home_each_get_a_folder_and_a_renamed_laptop_keeps_its_own() {
        // Whether the first and the second reach the home through a file server.
        for (first, second, shares) in
            [(true, true, true), (true, false, true), (false, true, true), (false, false, false)]
        {
            let home = tempfile::tempdir().unwrap();
            let usual = home.path().join("meshd");
            std::fs::create_dir(&usual).unwrap();
            let start = |host, is_remote| {
                claim(host, is_remote, &usual);
                folder_of(host, || is_remote, &usual)
            };
            let seconds = if shares { home.path().join("meshd-hosts/b") } else { usual.clone() };
            assert_eq!(
                [start("a", first), start("b", second), start("a", first)],
                [&*usual, &seconds, &usual]
            );
        }
    }
}

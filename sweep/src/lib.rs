//! Clears away what users' programs leave behind. A daemon does so for a dead worker, and a worker for a dead daemon.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

/// A process may fork between being listed and being killed.
const MAX_PASSES: usize = 100;

/// Kills every process that a worker has started, but not the worker. It must lead their session, or be their
/// subreaper and still alive: either finds what the other may miss.
pub fn kill_offspring(worker: Pid) {
    let mut killed = HashSet::from([worker]);
    for _ in 0..MAX_PASSES {
        let before = killed.len();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let process = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
            if let Some(process) = process
                && let Some([parent, session]) = parent_and_session(&entry.path())
                && (session == Some(worker) || parent.is_some_and(|parent| killed.contains(&parent)))
                && killed.insert(process)
            {
                let _ = kill_process(process, Signal::KILL);
            }
        }
        if killed.len() == before {
            return;
        }
    }
}

fn parent_and_session(process: &Path) -> Option<[Option<Pid>; 2]> {
    let status = fs::read(process.join("stat")).ok()?;
    let after_name = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some([1, 3].map(|field| {
        Pid::from_raw(after_name.split_whitespace().nth(field)?.parse().ok().filter(|&id| id > 0)?)
    }))
}

/// Removes a file or a folder, if it is there, even if a program has made parts of it read-only.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            make_writable(path)?;
            fs::remove_dir_all(path)
        }),
        found => found.and_then(|_| fs::remove_file(path)),
    };
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn make_writable(folder: &Path) -> io::Result<()> {
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        let entries = fs::read_dir(folder)?.flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

    use super::*;

    #[test]
    fn a_locked_folder_is_removed_and_a_link_is_not_followed() {
        let mut sets = capabilities(None).unwrap();
        sets.effective = CapabilitySet::empty();
        set_capabilities(None, sets).unwrap();
        let root = tempfile::tempdir().unwrap();
        let (kept, doomed) = (root.path().join("kept/file"), root.path().join("doomed"));
        fs::create_dir_all(&kept).unwrap();
        fs::create_dir_all(doomed.join("locked/inner")).unwrap();
        std::os::unix::fs::symlink(root.path().join("kept"), doomed.join("locked/link")).unwrap();
        fs::set_permissions(doomed.join("locked"), Permissions::from_mode(0o000)).unwrap();
        remove(&doomed).and_then(|()| remove(&doomed)).unwrap();
        assert!(kept.exists() && !doomed.exists());
    }
}

//! Clears away what users' programs leave behind. A daemon does so for a dead worker, and a worker for a dead daemon.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Once, RwLock};

use procfs::process::all_processes;
use rustix::process::{Pid, Signal, getpid, kill_process};

/// A process may fork between being listed and being killed.
const MAX_PASSES: usize = 100;

/// Held for good once this process is about to exit.
static STARTING: RwLock<()> = RwLock::new(());

/// A worker starts each program through this, so that none starts after [`kill_descendants_for_good`].
pub fn while_alive<T>(start: impl FnOnce() -> T) -> T {
    let _turn = STARTING.read();
    start()
}

/// For a worker that is about to exit.
pub fn kill_descendants_for_good() {
    static CLOSED: Once = Once::new();
    CLOSED.call_once(|| std::mem::forget(STARTING.write()));
    kill_descendants();
}

/// Kills all that this process has started.
pub fn kill_descendants() {
    sweep(getpid(), || {});
}

/// Kills a worker with all that it has started.
pub fn kill_process_tree(worker: Pid) {
    sweep(worker, || _ = kill_process(worker, Signal::KILL));
    // It may have started one more while they were listed.
    sweep(worker, || {});
}

/// A worker leads its programs' session, which finds them once it is dead, and adopts their orphans, which finds those
/// that have left the session. So they are listed before it is killed.
fn sweep(worker: Pid, mut once_listed: impl FnMut()) {
    let mut tree = HashSet::from([worker]);
    for _ in 0..MAX_PASSES {
        let listed = all_processes().into_iter().flatten().flatten().filter_map(|process| {
            let stat = process.stat().ok()?;
            Some((pid(stat.pid)?, [stat.ppid, stat.session].map(pid)))
        });
        let (listed, mut found): (Vec<_>, _) = (listed.collect(), Vec::new());
        // A child is listed before its parent once ids have wrapped round.
        loop {
            let before = found.len();
            for &(process, [parent, session]) in &listed {
                let is_in_tree =
                    session == Some(worker) || parent.is_some_and(|parent| tree.contains(&parent));
                found.extend((is_in_tree && tree.insert(process)).then_some(process));
            }
            if found.len() == before {
                break;
            }
        }
        once_listed();
        if found.is_empty() {
            return;
        }
        found.into_iter().for_each(|process| _ = kill_process(process, Signal::KILL));
    }
}

/// The kernel gives 0 for one that is outside this namespace, and -1 for a dying process's session.
fn pid(raw: i32) -> Option<Pid> {
    Pid::from_raw(raw.max(0))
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

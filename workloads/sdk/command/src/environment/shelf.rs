//! Folders that processes share, kept within a quota. The submitter's images are on one, and a node's environments too.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

pub const QUOTA_VARIABLE: &str = "MESH_ENVIRONMENT_QUOTA";
const USUAL_QUOTA: ByteSize = ByteSize::gib(20);
const LOCK_PAUSE: Duration = Duration::from_millis(20);
const SIZE_FILE: &str = ".mesh-bytes";
const UNFINISHED: &str = "unfinished";
const DISCARDED: &str = "discarded";

pub struct Shelf {
    pub folder: PathBuf,
    pub quota: ByteSize,
}

/// A folder that stays for as long as this does.
pub struct Held {
    pub folder: PathBuf,
    in_use: File,
}

/// The right to add and remove folders, which one process has at a time.
pub struct Turn<'a> {
    shelf: &'a Shelf,
    /// Empty at first. It goes unless it is finished.
    pub unfinished: PathBuf,
    _lock: File,
}

impl Shelf {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let quota = std::env::var(QUOTA_VARIABLE).map_or(Ok(USUAL_QUOTA), |text| {
            mesh_workload::parse_size(&text)
                .map_err(|cause| io::Error::other(format!("in {QUOTA_VARIABLE}, {cause}")))
        })?;
        fs::create_dir_all(folder)?;
        Ok(Self { folder: folder.canonicalize()?, quota })
    }

    pub fn hold(&self, name: &str) -> Option<Held> {
        let folder = self.folder.join(name);
        let in_use = File::open(&folder).ok()?;
        // It may have been removed while this waited.
        (in_use.lock_shared().is_ok() && folder.exists()).then_some(Held { folder, in_use })
    }

    pub fn await_turn(&self, mut meanwhile: impl FnMut()) -> io::Result<Turn<'_>> {
        let lock = File::open(&self.folder)?;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => meanwhile(),
                Err(TryLockError::Error(error)) => return Err(error),
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        let unfinished = self.folder.join(UNFINISHED);
        mesh_cleanup::remove(&self.folder.join(DISCARDED))?;
        mesh_cleanup::remove(&unfinished)?;
        fs::create_dir(&unfinished)?;
        Ok(Turn { shelf: self, unfinished, _lock: lock })
    }
}

impl Turn<'_> {
    /// Removes the folders that were used longest ago, until `bytes` more fit the quota and the disk. Those in use stay.
    pub fn make_room(&self, bytes: u64) -> io::Result<()> {
        let Shelf { folder, quota } = self.shelf;
        let describe = |entry: fs::DirEntry| {
            let size: u64 = fs::read_to_string(entry.path().join(SIZE_FILE)).ok()?.parse().ok()?;
            Some((entry.metadata().ok()?.modified().ok()?, size, entry.path()))
        };
        let mut kept = Vec::from_iter(fs::read_dir(folder)?.flatten().filter_map(describe));
        kept.sort();
        let mut total = kept.iter().map(|(_, size, _)| *size).fold(bytes, u64::saturating_add);
        for (_, size, path) in kept {
            let disk = rustix::fs::statvfs(folder)?;
            if total <= quota.as_u64() && bytes <= disk.f_bavail.saturating_mul(disk.f_frsize) {
                break;
            }
            let in_use = File::open(&path)?;
            if in_use.try_lock().is_ok() {
                // Nobody may find it half gone.
                fs::rename(path, folder.join(DISCARDED))?;
                mesh_cleanup::remove(&folder.join(DISCARDED))?;
                total = total.saturating_sub(size);
            }
        }
        Ok(())
    }

    pub fn finish(self, name: &str, bytes: u64) -> io::Result<Held> {
        // The folder holds a user's files, and this must not follow a link among them.
        write!(File::create_new(self.unfinished.join(SIZE_FILE))?, "{bytes}")?;
        fs::rename(&self.unfinished, self.shelf.folder.join(name))?;
        self.shelf.hold(name).ok_or_else(|| io::Error::other("its folder cannot be opened"))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // The next turn tries again.
        let _ = mesh_cleanup::remove(&self.unfinished);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = self.in_use.set_modified(SystemTime::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_used_longest_ago_makes_room_unless_it_is_in_use() {
        let root = tempfile::tempdir().unwrap();
        let shelf = Shelf { folder: root.path().into(), quota: ByteSize(30) };
        let add = |name| {
            let turn = shelf.await_turn(|| {}).unwrap();
            turn.make_room(10).and_then(|()| turn.finish(name, 10)).unwrap()
        };
        let _busy = add("busy");
        drop((add("used again"), add("idle")));
        drop(shelf.hold("used again"));
        add("new");
        let kept = ["busy", "used again", "idle", "new"].map(|name| shelf.hold(name).is_some());
        assert_eq!(kept, [true, true, false, true]);
    }
}

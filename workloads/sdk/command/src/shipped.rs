//! A job's shipped files, written out once for all of a node's workers.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use mesh_protocols::pack::{Key, PackCursor};
use mesh_protocols::{Digest, PackId};
use mesh_workload::{Host, TaskError, node_fault, write_spans};
use tempfile::TempDir;

use crate::sandbox::Bounds;
use crate::setup::{SHIPPED, is_plain};
use crate::{environment, os_text};

/// Files that no worker has used for this long go when others come.
const UNUSED_TIME: Duration = Duration::from_secs(600);
const LOCK_PAUSE: Duration = Duration::from_millis(20);
/// Packs keep no permissions, and any file may be a script.
const FILE_MODE: u32 = 0o555;
const WRITING: &str = "write out the job's files";

/// The part of the node's data folder that tasks may use. If there is no node, it lies in the folder that comes with it.
pub(crate) fn work_place(host: &dyn Host) -> io::Result<(Bounds, Option<TempDir>)> {
    let stand_in = host.data_folder().is_none().then(tempfile::tempdir).transpose()?;
    let data = host.data_folder().or(stand_in.as_ref().map(TempDir::path));
    Ok((Bounds::new(data.unwrap_or(Path::new("")))?, stand_in))
}

pub struct Shipped {
    pub(crate) folder: PathBuf,
    /// Shared by all who use the folder.
    in_use: File,
}

impl Shipped {
    /// Gives `open` the folder, which may be gone once that returns.
    pub fn with<T>(pack: PackId, host: &mut dyn Host, open: impl FnOnce(&Path) -> T) -> Result<T, TaskError> {
        let (place, _stand_in) = work_place(host).map_err(node_fault(WRITING))?;
        Ok(open(&Self::fetch(&place.read_only, pack, &[], host)?.folder))
    }

    pub(crate) fn fetch(
        store: &Path,
        pack: PackId,
        aliases: &[(Key, Key)],
        host: &mut dyn Host,
    ) -> Result<Self, TaskError> {
        let folder = store.join(format!("{:.32}", Digest::of_value("shipped", &(pack, aliases))));
        loop {
            if let Some(shipped) = Self::open(&folder) {
                return Ok(shipped);
            }
            // One worker writes at a time, and the others then find the folder there.
            let turn = File::open(store).map_err(node_fault(WRITING))?;
            match turn.try_lock() {
                Ok(()) if folder.exists() => {}
                Ok(()) => {
                    evict(store).map_err(node_fault(WRITING))?;
                    let unfinished = store.join("unfinished");
                    write_out(&unfinished, pack, aliases, host)?;
                    fs::rename(unfinished, &folder).map_err(node_fault(WRITING))?;
                }
                Err(TryLockError::WouldBlock) => {
                    host.show_progress();
                    std::thread::sleep(LOCK_PAUSE);
                    continue;
                }
                Err(TryLockError::Error(error)) => return Err(node_fault(WRITING)(error)),
            }
            return Self::open(&folder).ok_or_else(|| node_fault(WRITING)("their folder cannot be opened"));
        }
    }

    fn open(folder: &Path) -> Option<Self> {
        let in_use = File::open(folder).ok()?;
        // It may have been evicted while this waited.
        (in_use.lock_shared().is_ok() && folder.exists()).then(|| Self { folder: folder.into(), in_use })
    }

    pub(crate) fn links(&self) -> io::Result<Vec<(OsString, PathBuf)>> {
        fs::read_dir(&self.folder)?
            .map(|entry| entry.map(|entry| (entry.file_name(), entry.path())))
            .collect()
    }
}

impl Drop for Shipped {
    fn drop(&mut self) {
        let _ = self.in_use.set_modified(SystemTime::now());
    }
}

fn evict(store: &Path) -> io::Result<()> {
    let unfinished = store.join("unfinished");
    mesh_cleanup::remove(&unfinished)?;
    for entry in fs::read_dir(store)? {
        let path = entry?.path();
        if path.ends_with(environment::FOLDER) {
            continue;
        }
        let folder = File::open(&path)?;
        if folder.metadata()?.modified()?.elapsed().is_ok_and(|age| age > UNUSED_TIME)
            && folder.try_lock().is_ok()
        {
            // Nobody may find it half gone.
            fs::rename(path, &unfinished)?;
            mesh_cleanup::remove(&unfinished)?;
        }
    }
    Ok(())
}

fn write_out(
    folder: &Path,
    pack: PackId,
    aliases: &[(Key, Key)],
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    let checked = |path: &Path| match is_plain(path) {
        true => Ok(folder.join(path)),
        false => Err(TaskError::Job(format!("the shipped file {path:?} has no plain path"))),
    };
    fs::create_dir(folder).map_err(node_fault(WRITING))?;
    let mut cursor = PackCursor::seek(host, pack, &Key::from(SHIPPED).wrapped("", "/"))?;
    while let Some(record) = cursor.next(host)?
        && let Ok(name) = Path::new(os_text(&record.key)).strip_prefix(SHIPPED)
    {
        let path = checked(name)?;
        let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
        let file =
            parent.and_then(|()| File::options().write(true).create_new(true).mode(FILE_MODE).open(path));
        write_spans(&record.spans, file.map_err(node_fault(WRITING))?, host)?;
    }
    for (name, target) in aliases {
        // Of several that want one name, the first has it.
        match symlink(os_text(target), checked(Path::new(os_text(name)))?) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(node_fault(WRITING)(error));
            }
            _ => {}
        }
    }
    Ok(())
}

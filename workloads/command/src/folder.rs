//! The folders that a command is given, emptied between commands.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

pub struct Folder {
    root: PathBuf,
    /// The command starts here. It holds a link to each shipped file.
    pub current: PathBuf,
    /// `$MESH_OUT`.
    pub out: PathBuf,
    /// `$TMPDIR`.
    pub temporary: PathBuf,
    /// For the workload's own files. Only dropping empties it.
    pub spool: PathBuf,
    /// Sorted by name.
    links: Vec<(OsString, PathBuf)>,
}

impl Folder {
    pub(crate) fn new(parent: &Path, mut links: Vec<(OsString, PathBuf)>) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        let root = tempfile::TempDir::with_prefix_in("", parent)?.keep();
        let [current, out, temporary, spool] = ["task", "out", "tmp", "spool"].map(|name| root.join(name));
        links.sort();
        let folder = Self { root, current, out, temporary, spool, links };
        fs::create_dir(&folder.spool)?;
        folder.clean()?;
        Ok(folder)
    }

    /// Undoes what the last command did. Looking is cheaper than remaking, and most commands leave nothing.
    pub fn clean(&self) -> io::Result<()> {
        for (folder, links) in [(&self.current, &self.links[..]), (&self.out, &[]), (&self.temporary, &[])] {
            if tidy(folder, links).is_err() {
                mesh_sweep::remove(folder)?;
                fs::create_dir_all(folder)?;
                tidy(folder, links)?;
            }
        }
        Ok(())
    }

    /// Makes a file at a plain path in the current folder. A shipped file of the same name gives way.
    pub fn create(&self, path: &Path) -> io::Result<fs::File> {
        let top = path.iter().next().unwrap_or_default();
        if self.links.iter().any(|(name, _)| name == top) && self.current.join(top).is_symlink() {
            fs::remove_file(self.current.join(top))?;
        }
        if let Some(parent) = path.parent().filter(|parent| *parent != OsStr::new("")) {
            fs::create_dir_all(self.current.join(parent))?;
        }
        fs::File::create(self.current.join(path))
    }
}

/// Leaves the folder with the links and nothing else.
fn tidy(folder: &Path, links: &[(OsString, PathBuf)]) -> io::Result<()> {
    // A link in the folder's place must not have its target emptied.
    if !fs::symlink_metadata(folder)?.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let mut is_there = vec![false; links.len()];
    for entry in fs::read_dir(folder)? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        match links.binary_search_by(|(link, _)| link.cmp(&name)) {
            Ok(index) if path.read_link().is_ok_and(|target| target == links[index].1) => {
                is_there[index] = true
            }
            _ => mesh_sweep::remove(&path)?,
        }
    }
    let mut missing = links.iter().zip(is_there).filter(|(_, is_there)| !is_there);
    missing.try_for_each(|((name, target), _)| symlink(target, folder.join(name)))
}

impl Drop for Folder {
    fn drop(&mut self) {
        // The daemon tries again when the worker ends.
        let _ = mesh_sweep::remove(&self.root);
    }
}

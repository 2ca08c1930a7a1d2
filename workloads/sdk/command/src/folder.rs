//! The folders that a command is given, emptied between commands.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::Access;
use walkdir::WalkDir;

const MAX_OUTPUTS: usize = 1_000_000;
/// File times are coarse, so a command's first write could otherwise leave them as they were.
const BACKDATING: Duration = Duration::from_secs(2);

/// The files that a command finds in its folder, each with what would show a change.
#[derive(Default)]
pub struct Given(BTreeMap<PathBuf, [i64; 6]>);

impl Given {
    /// Call once the file at `path` in the current folder is written.
    pub fn add(&mut self, path: &Path, file: &fs::File) -> io::Result<()> {
        file.set_modified(SystemTime::now() - BACKDATING)?;
        self.0.insert(path.into(), stamp(&file.metadata()?));
        Ok(())
    }
}

fn stamp(file: &fs::Metadata) -> [i64; 6] {
    [file.ino() as i64, file.len() as i64, file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()]
}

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
        restore(&self.current, &self.links)?;
        restore(&self.temporary, &[])?;
        self.clean_out()
    }

    /// The files under `out` with their sizes, by their paths below it. An error is the command's failure, in words.
    pub fn outputs(&self) -> Result<Vec<(PathBuf, u64)>, String> {
        let (mut files, work) = (Vec::new(), self.root.ancestors().nth(2).unwrap_or(&self.root));
        for entry in WalkDir::new(&self.out).follow_root_links(false).min_depth(1) {
            let entry = entry.map_err(|error| format!("its output cannot be read: {error}"))?;
            let path = entry.path().strip_prefix(&self.out).unwrap_or(entry.path());
            if entry.file_type().is_dir() {
                continue;
            }
            // The worker can read what the command cannot.
            let is_own = !entry.path_is_symlink()
                || entry.path().canonicalize().is_ok_and(|target| target.starts_with(work));
            match entry.path().metadata().ok().filter(|file| is_own && file.is_file()) {
                Some(_) if files.len() == MAX_OUTPUTS => {
                    return Err(format!("it wrote over {MAX_OUTPUTS} files"));
                }
                Some(_) if rustix::fs::access(entry.path(), Access::READ_OK).is_err() => {
                    return Err(format!("its output {path:?} cannot be read: mend its permissions"));
                }
                Some(file) => files.push((path.to_owned(), file.len())),
                None => {
                    return Err(format!(
                        "its output {path:?} is not a file, or links outside the task: copy it instead"
                    ));
                }
            }
        }
        Ok(files)
    }

    /// As [`Self::outputs`], for what the command has made or changed in its current folder. That is its scratch space
    /// too, so pipes, links that lead elsewhere and what cannot be read are passed over.
    pub fn changes(&self, given: &Given) -> Result<Vec<(PathBuf, u64)>, String> {
        let mut files = Vec::new();
        for entry in WalkDir::new(&self.current).follow_root_links(false).min_depth(1).into_iter().flatten() {
            let path = entry.path().strip_prefix(&self.current).unwrap_or(entry.path());
            let is_own = !entry.path_is_symlink()
                || entry.path().canonicalize().is_ok_and(|target| target.starts_with(&self.root));
            if is_own
                && let Ok(file) = entry.path().metadata()
                && file.is_file()
                && given.0.get(path) != Some(&stamp(&file))
                && rustix::fs::access(entry.path(), Access::READ_OK).is_ok()
            {
                if files.len() == MAX_OUTPUTS {
                    return Err(format!("it made over {MAX_OUTPUTS} files: give --no-collect"));
                }
                files.push((path.to_owned(), file.len()));
            }
        }
        Ok(files)
    }

    /// How much a running command has put under `out`.
    pub fn output_bytes(&self) -> u64 {
        let entries =
            WalkDir::new(&self.out).follow_root_links(false).into_iter().flatten().take(MAX_OUTPUTS);
        entries
            .filter(|entry| entry.file_type().is_file())
            .flat_map(|entry| entry.metadata())
            .map(|file| file.len())
            .sum()
    }

    pub fn clean_out(&self) -> io::Result<()> {
        restore(&self.out, &[])
    }

    /// Makes a file at a plain path in the current folder. A shipped file of the same name gives way.
    pub fn create(&self, path: &Path) -> io::Result<fs::File> {
        self.unlink(path)?;
        if let Some(parent) = path.parent().filter(|parent| *parent != OsStr::new("")) {
            fs::create_dir_all(self.current.join(parent))?;
        }
        fs::File::create(self.current.join(path))
    }

    pub fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.unlink(path).and_then(|()| fs::create_dir_all(self.current.join(path)))
    }

    /// Whether a shipped file or folder has the path's first part as its name.
    pub fn is_shipped(&self, path: &Path) -> bool {
        self.links.iter().any(|(name, _)| Some(&**name) == path.iter().next())
    }

    fn unlink(&self, path: &Path) -> io::Result<()> {
        let top = self.current.join(path.iter().next().unwrap_or_default());
        if self.is_shipped(path) && top.is_symlink() { fs::remove_file(top) } else { Ok(()) }
    }
}

fn restore(folder: &Path, links: &[(OsString, PathBuf)]) -> io::Result<()> {
    tidy(folder, links).or_else(|_| {
        mesh_cleanup::remove(folder)?;
        fs::create_dir_all(folder)?;
        tidy(folder, links)
    })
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
            _ => mesh_cleanup::remove(&path)?,
        }
    }
    let mut missing = links.iter().zip(is_there).filter(|(_, is_there)| !is_there);
    missing.try_for_each(|((name, target), _)| symlink(target, folder.join(name)))
}

impl Drop for Folder {
    fn drop(&mut self) {
        // The daemon tries again when the worker ends.
        let _ = mesh_cleanup::remove(&self.root);
    }
}

//! The folders that a command is given, emptied between commands.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::Access;
use walkdir::WalkDir;

/// A command that writes to `../out` or `../tmp` must not find one of these.
const NAMES: [&str; 4] = ["task", "mesh-out", "mesh-tmp", "mesh-spool"];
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
        self.add_dated(path, &file.metadata()?);
        Ok(())
    }

    /// For a file that has a time of its own, or a folder.
    pub fn add_dated(&mut self, path: &Path, file: &fs::Metadata) {
        self.0.insert(path.into(), stamp(file));
    }
}

fn stamp(file: &fs::Metadata) -> [i64; 6] {
    // Other commands' links to a shared file change its `ctime`.
    let [changed, nanos] =
        if file.nlink() > 1 { [file.mode().into(), 0] } else { [file.ctime(), file.ctime_nsec()] };
    [file.ino() as i64, file.len() as i64, file.mtime(), file.mtime_nsec(), changed, nanos]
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
    /// Folders within the current one that cleaning only empties, as the next command needs them.
    pub spared: BTreeSet<PathBuf>,
    /// Sorted by name.
    links: Vec<(OsString, PathBuf)>,
}

impl Folder {
    pub(crate) fn new(parent: &Path, mut links: Vec<(OsString, PathBuf)>) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        let root = tempfile::TempDir::with_prefix_in("", parent)?.keep();
        let [current, out, temporary, spool] = NAMES.map(|name| root.join(name));
        links.sort();
        let folder = Self { root, current, out, temporary, spool, spared: BTreeSet::new(), links };
        fs::create_dir(&folder.spool)?;
        folder.clean()?;
        Ok(folder)
    }

    /// Undoes what the last command did. Looking is cheaper than remaking, and most commands leave nothing.
    pub fn clean(&self) -> io::Result<()> {
        restore(&self.current, &self.links, &self.spared)?;
        restore(&self.temporary, &[], &self.spared)?;
        self.clean_out()
    }

    /// The files under `out` with their sizes, by their paths below it. An error is the command's failure, in words.
    pub fn outputs(&self) -> Result<Vec<(PathBuf, u64)>, String> {
        let (mut files, work) = (Vec::new(), self.work());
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

    /// The folders that the command has made and left empty.
    pub fn empty_folders(&self, given: &Given) -> Vec<PathBuf> {
        let entries = WalkDir::new(&self.current).follow_root_links(false).min_depth(1).into_iter().flatten();
        let is_empty = |path: &Path| path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let folders = entries.filter(|entry| entry.file_type().is_dir() && is_empty(entry.path()));
        let paths =
            folders.filter_map(|entry| Some(entry.path().strip_prefix(&self.current).ok()?.to_owned()));
        paths.filter(|path| !given.0.contains_key(path)).take(MAX_OUTPUTS).collect()
    }

    /// Removes what the command has written to `..` or `../..`, and names one such path.
    pub fn take_strays(&self) -> io::Result<Option<PathBuf>> {
        let mut first = None;
        for (above, folder) in ["..", "../.."].into_iter().zip(self.root.ancestors()) {
            for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
                let name = path.file_name().unwrap_or_default();
                let is_own = if folder == self.root {
                    NAMES.iter().any(|own| name == *own)
                } else {
                    path.join(NAMES[3]).exists()
                };
                if !is_own {
                    first.get_or_insert_with(|| Path::new(above).join(name));
                    mesh_cleanup::remove(&path)?;
                }
            }
        }
        Ok(first)
    }

    /// What the command was given and has removed.
    pub fn deletions(&self, given: &Given) -> Vec<PathBuf> {
        given.0.keys().filter(|path| self.current.join(path).symlink_metadata().is_err()).cloned().collect()
    }

    /// Makes a folder that can be written to. Where shipped files are in it, it has a link to each.
    pub fn open_up(&self, path: &Path) -> io::Result<()> {
        let mut place = self.current.clone();
        for part in path.iter().take_while(|_| self.is_shipped(path)) {
            place.push(part);
            let Ok(shipped) = place.read_link() else { continue };
            let shipped = place.with_file_name("").join(shipped);
            fs::remove_file(&place).and_then(|()| fs::create_dir(&place))?;
            for entry in fs::read_dir(shipped).into_iter().flatten().flatten() {
                symlink(entry.path(), place.join(entry.file_name()))?;
            }
        }
        fs::create_dir_all(self.current.join(path))
    }

    /// The spool folders of all of the node's workers.
    pub fn spools(&self) -> impl Iterator<Item = PathBuf> {
        let within =
            |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        within(self.work()).flat_map(move |own| within(&own)).map(|root| root.join(NAMES[3]))
    }

    /// It holds the folders of all of the node's workers.
    pub fn work(&self) -> &Path {
        self.root.ancestors().nth(2).unwrap_or(&self.root)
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
        restore(&self.out, &[], &self.spared)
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

fn restore(folder: &Path, links: &[(OsString, PathBuf)], spared: &BTreeSet<PathBuf>) -> io::Result<()> {
    tidy(folder, links, spared).or_else(|_| {
        mesh_cleanup::remove(folder)?;
        fs::create_dir_all(folder)?;
        tidy(folder, links, spared)
    })
}

/// Leaves the folder with the links, any of the spared folders, and nothing else.
fn tidy(folder: &Path, links: &[(OsString, PathBuf)], spared: &BTreeSet<PathBuf>) -> io::Result<()> {
    // A link in the folder's place must not have its target emptied.
    let own = fs::symlink_metadata(folder)?;
    if !own.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let mut is_there = vec![false; links.len()];
    for entry in fs::read_dir(folder)? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        match links.binary_search_by(|(link, _)| link.cmp(&name)) {
            Ok(index) if path.read_link().is_ok_and(|target| target == links[index].1) => {
                is_there[index] = true
            }
            Err(_) if spared.contains(&path) && path.symlink_metadata()?.mode() == own.mode() => {
                tidy(&path, &[], spared)?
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

//! An environment on a node, written out once for all of its workers and jobs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use bytesize::ByteSize;
use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_protocols::{DataError, PackId};
use mesh_workload::{Host, TaskError};

use super::image::{CONTENTS, Entry, FILE_TIME, FileEntry, LISTING, Listing, Variables};
use super::interpreter::is_needless_here;
use super::platform::Platform;
use super::shelf::{Held, QUOTA_VARIABLE, Shelf};
use crate::{is_plain, os_text};

/// Among what commands may only read.
pub const FOLDER: &str = "environments";
const VARIABLES_FILE: &str = ".mesh-variables";
const MAX_LISTING_BYTES: u64 = 256 << 20;
const MAX_PREFIX_BYTES: usize = 4096;
/// The environment's folders go before the node's in these.
const SEARCH_PATHS: [&str; 2] = ["PATH", "LD_LIBRARY_PATH"];
/// With these, the node's own packages would take the place of the environment's.
const DISPLACED: [&str; 3] = ["CONDA_PREFIX", "PYTHONPATH", "VIRTUAL_ENV"];
const READ_ONLY: u32 = 0o444;
const READ_AND_ENTER: u32 = 0o555;

pub struct Installed {
    variables: Variables,
    _held: Held,
}

pub enum Trouble {
    /// This node cannot have it, though another may.
    Unfit(String),
    Task(TaskError),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Unfit(format!("the environment cannot be written to the node's data folder: {error}"))
    }
}

impl From<DataError> for Trouble {
    fn from(error: DataError) -> Self {
        Self::Task(error.into())
    }
}

fn damaged(cause: impl std::fmt::Display) -> Trouble {
    Trouble::Task(TaskError::Job(format!(
        "the job's environment is damaged ({cause}): remove ~/.cache/meshd/{FOLDER}, and submit it again"
    )))
}

impl Installed {
    pub fn fetch(read_only: &Path, pack: PackId, host: &mut dyn Host) -> Result<Self, Trouble> {
        let (shelf, name) = (Shelf::new(&read_only.join(FOLDER))?, format!("{pack:.32}"));
        let held = shelf.hold(&name).map_or_else(|| install(&shelf, &name, pack, host), Ok)?;
        let variables = fs::read(held.folder.join(VARIABLES_FILE))?;
        Ok(Self { variables: serde_json::from_slice(&variables).map_err(io::Error::from)?, _held: held })
    }

    /// Call before the job's own variables are set, which may replace these.
    pub fn set_variables(&self, env: &mut BTreeMap<OsString, OsString>) {
        env.retain(|name, _| !DISPLACED.iter().any(|displaced| name == displaced));
        let plain = self.variables.iter().filter(|(name, _)| !is_search_path(name));
        env.extend(plain.map(|(name, value)| (os_text(name).into(), os_text(value).into())));
    }

    pub fn lead_search_paths(&self, env: &mut BTreeMap<OsString, OsString>) {
        for (name, own) in self.variables.iter().filter(|(name, _)| is_search_path(name)) {
            let rest = env.remove(os_text(name)).filter(|rest| !rest.is_empty());
            let folders = Vec::from_iter([os_text(own)].into_iter().chain(rest.as_deref()));
            env.insert(os_text(name).into(), folders.join(OsStr::new(":")));
        }
    }
}

fn is_search_path(name: &Key) -> bool {
    SEARCH_PATHS.iter().any(|path| os_text(name) == *path)
}

fn install(shelf: &Shelf, name: &str, pack: PackId, host: &mut dyn Host) -> Result<Held, Trouble> {
    let turn = shelf.await_turn(|| host.show_progress())?;
    if let Some(held) = shelf.hold(name) {
        return Ok(held);
    }
    let (listing, contents) = (find(pack, LISTING, host)?, find(pack, CONTENTS, host)?);
    if listing.size() > MAX_LISTING_BYTES {
        return Err(damaged("its listing is too long"));
    }
    let listing: Listing = serde_json::from_slice(&listing.read(host)?).map_err(damaged)?;
    listing.platform.check(&Platform::here()).map_err(Trouble::Unfit)?;
    let bytes = contents.size();
    if bytes > shelf.quota.as_u64() {
        return Err(Trouble::Unfit(format!(
            "the environment takes {}, and the node allows {}: raise {QUOTA_VARIABLE} for its meshd",
            ByteSize(bytes),
            shelf.quota
        )));
    }
    let moved = Move::new(&listing.prefix, &shelf.folder.join(name))?;
    turn.make_room(bytes)?;
    let contents = Contents { spans: contents.spans.iter(), rest: Bytes::new(), host };
    write_out(&listing, &moved, contents, &turn.unfinished)?;
    let held = turn.finish(name, bytes)?;
    fs::set_permissions(&held.folder, Permissions::from_mode(READ_AND_ENTER))?;
    Ok(held)
}

fn find(pack: PackId, name: &str, host: &mut dyn Host) -> Result<Record, Trouble> {
    PackCursor::find(host, pack, &name.into())?.ok_or_else(|| damaged(format_args!("it has no {name}")))
}

/// From the submitter's prefix to the node's.
struct Move<'a> {
    from: &'a [u8],
    to: Vec<u8>,
    /// As long as `from`.
    padded: Vec<u8>,
}

impl<'a> Move<'a> {
    fn new(from: &'a Key, to: &Path) -> Result<Self, Trouble> {
        let (from, to) = (from.as_bytes(), to.as_os_str().as_bytes().to_vec());
        if from.len() > MAX_PREFIX_BYTES {
            return Err(damaged("its path is too long"));
        }
        if to.len() > from.len() || to.contains(&b':') {
            let cause = "the node's data folder has a colon in its path, or too long a path: move it";
            return Err(Trouble::Unfit(cause.into()));
        }
        Ok(Self { from, padded: [to.clone(), vec![b'/'; from.len() - to.len()]].concat(), to })
    }

    fn apply(&self, text: &Key) -> Key {
        let (text, mut moved, mut done) = (text.as_bytes(), Vec::new(), 0);
        for at in memchr::memmem::find_iter(text, self.from) {
            moved.extend([&text[done..at], &self.to].concat());
            done = at + self.from.len();
        }
        Key::new([&moved, &text[done..]].concat())
    }
}

struct Contents<'a> {
    spans: std::slice::Iter<'a, Span>,
    rest: Bytes,
    host: &'a mut dyn Host,
}

impl Contents<'_> {
    fn copy(&mut self, mut len: u64, to: &mut impl Write) -> Result<(), Trouble> {
        while len > 0 {
            if self.rest.is_empty() {
                self.rest = self.spans.next().ok_or_else(|| damaged("it ends early"))?.read(self.host)?;
                self.host.show_progress();
            }
            let part = self.rest.split_to(len.min(self.rest.len() as u64) as usize);
            to.write_all(&part)?;
            len -= part.len() as u64;
        }
        Ok(())
    }

    fn write_file(&mut self, path: &Path, entry: &FileEntry, moved: &Move<'_>) -> Result<(), Trouble> {
        let mode = if entry.is_program { READ_AND_ENTER } else { READ_ONLY };
        let (mut file, mut done) = (File::options().write(true).create_new(true).mode(mode).open(path)?, 0);
        let up_to =
            |end: u64, done| end.checked_sub(done).ok_or_else(|| damaged("its listing is out of order"));
        for &at in &entry.mentions {
            self.copy(up_to(at, done)?, &mut file)?;
            self.copy(moved.from.len() as u64, &mut io::sink())?;
            file.write_all(if entry.is_binary { &moved.padded } else { &moved.to })?;
            done = at + moved.from.len() as u64;
        }
        self.copy(up_to(entry.size, done)?, &mut file)?;
        Ok(file.set_modified(UNIX_EPOCH + Duration::from_secs(FILE_TIME.into()))?)
    }
}

/// Links come last, each in a folder that is there already, so nothing is written through one.
fn write_out(
    listing: &Listing,
    moved: &Move<'_>,
    mut contents: Contents<'_>,
    root: &Path,
) -> Result<(), Trouble> {
    let (mut folders, mut links) = (Vec::<PathBuf>::new(), Vec::new());
    for (name, entry) in &listing.entries {
        let (name, path) = (Path::new(os_text(name)), root.join(os_text(name)));
        if !is_plain(name) || !path.parent().is_some_and(Path::is_dir) {
            return Err(damaged(format_args!("{name:?} is in none of its folders")));
        }
        match entry {
            Entry::Folder => fs::create_dir(&path).map(|()| folders.push(path))?,
            Entry::File(file) => contents.write_file(&path, file, moved)?,
            Entry::Link(_) if is_needless_here(name) => {}
            Entry::Link(target) => links.push((moved.apply(target), path)),
        }
    }
    let variables = Vec::from_iter(listing.variables.iter().map(|(name, value)| (name, moved.apply(value))));
    fs::write(root.join(VARIABLES_FILE), serde_json::to_vec(&variables).map_err(io::Error::from)?)?;
    links.iter().try_for_each(|(target, path)| symlink(os_text(target), path))?;
    // For nodes whose sandbox cannot keep commands from writing here.
    Ok(folders
        .iter()
        .try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(READ_AND_ENTER)))?)
}

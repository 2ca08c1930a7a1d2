//! Puts the files that go with a command in its folder.
//!
//! Each command gets plain files of its own. The exception is a large one that several use: a node's workers then have
//! hard links to one copy, as commands on one machine would share it.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use mesh_command::{Folder, Given, Piece, SharedFiles, is_plain, os_text};
use mesh_protocols::pack::Key;
use mesh_protocols::{Blob, Digest};
use mesh_workload::{Host, TaskError, node_fault};

use super::journal::{Before, Entry, Journal};
use super::task::{Line, Sent, Stamp, read_json};
use crate::capture::Fault;

const PLACING: &str = "write out a command's files";

#[derive(Default)]
pub struct Placer {
    /// What the client had at each path that it told the last command of.
    pub(super) before: BTreeMap<Key, Before>,
    shared: SharedFiles,
}

fn plain(path: &Key) -> Result<&Path, Fault> {
    let refusal = || Fault::hopeless(format!("its file {path:?} is not below its folder"));
    Some(Path::new(os_text(path))).filter(|path| is_plain(path)).ok_or_else(refusal)
}

/// Gives the whole path, at which nothing is.
fn make_way(folder: &Folder, path: &Path) -> io::Result<PathBuf> {
    path.parent()
        .filter(|parent| *parent != Path::new(""))
        .map(|parent| folder.open_up(parent))
        .transpose()?;
    let place = folder.current.join(path);
    let _ = fs::remove_file(&place);
    Ok(place)
}

fn write(
    place: &Path,
    (mode, stamp): (u32, Stamp),
    pieces: &[Piece],
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    let fault = node_fault(PLACING);
    let mut file = File::create(place).map_err(&fault)?;
    for piece in pieces {
        file.write_all(&piece.read(host)?).map_err(&fault)?;
    }
    file.set_modified(stamp.modified())
        .and_then(|()| file.set_permissions(Permissions::from_mode(mode & 0o777)))
        .map_err(&fault)
}

impl Placer {
    /// `outputs` are those of the tasks that it comes after.
    pub fn place(
        &mut self,
        folder: &Folder,
        (line, outputs): (&Line, &[(u32, Blob)]),
        given: &mut Given,
        host: &mut dyn Host,
    ) -> Result<(), Fault> {
        self.before.clear();
        for sent in &line.files {
            let Sent::Listing(pieces, is_shared) = sent else {
                self.place_one(folder, (sent, false), given, host)?;
                continue;
            };
            for sent in read_json::<Vec<Sent>>(pieces, host)? {
                self.place_one(folder, (&sent, *is_shared), given, host)?;
            }
        }
        outputs.iter().try_for_each(|(index, output)| place_made(folder, *index, output, given, host))
    }

    fn place_one(
        &mut self,
        folder: &Folder,
        (sent, is_listed_as_shared): (&Sent, bool),
        given: &mut Given,
        host: &mut dyn Host,
    ) -> Result<(), Fault> {
        let fault = node_fault(PLACING);
        let path = match sent {
            &Sent::File { ref path, mode, stamp, ref pieces, is_shared } => {
                let place = make_way(folder, plain(path)?).map_err(&fault)?;
                if (is_shared || is_listed_as_shared) && stamp.size >= SharedFiles::MIN_BYTES {
                    let name = Digest::of_value("shared", &(host.attempt().job, mode, stamp, pieces));
                    // A command may have written to it.
                    let is_intact = |file: &fs::Metadata| Stamp::of(file) == stamp;
                    let write = |path: &Path, host: &mut dyn Host| write(path, (mode, stamp), pieces, host);
                    let shared = self.shared.link(folder, (name, stamp.size), is_intact, write, host)?;
                    fs::hard_link(shared, place).map_err(&fault)?;
                } else {
                    write(&place, (mode, stamp), pieces, host)?;
                }
                self.before.insert(path.clone(), Before::Stamped(stamp));
                plain(path)?
            }
            Sent::Folder(path) => {
                plain(path).and_then(|path| Ok(folder.open_up(path).map(|()| path).map_err(&fault)?))?
            }
            Sent::Target(path, stamp) => {
                self.before.entry(path.clone()).or_insert(stamp.map_or(Before::AppendedTo, Before::Stamped));
                return Ok(());
            }
            Sent::Listing(..) => {
                return Err(Fault::hopeless("a list of its files names another list".into()));
            }
        };
        given.add_dated(path, &folder.current.join(path).metadata().map_err(&fault)?);
        Ok(())
    }
}

/// A command whose output would be lost has to fail.
pub fn check_strays(folder: &Folder) -> Result<(), Fault> {
    match folder.take_strays().map_err(node_fault("clean the task's folder"))? {
        Some(path) => Err(Fault::because(format!(
            "it wrote {path:?}, but only what is below the current folder comes back: run it from the folder above"
        ))),
        None => Ok(()),
    }
}

/// The files that the commands of an earlier task made.
fn place_made(
    folder: &Folder,
    index: u32,
    output: &Blob,
    given: &mut Given,
    host: &mut dyn Host,
) -> Result<(), Fault> {
    let (fault, mut open) = (node_fault(PLACING), None::<(Key, File)>);
    let mut journal = Journal::of_output(output.clone(), host)?;
    while let Some(entry) = journal.next(host)? {
        if let (Entry::Bytes(bytes), Some((_, file))) = (&entry, &mut open) {
            file.write_all(&bytes.read(host)?).map_err(&fault)?;
            continue;
        }
        if let Some((path, file)) = open.take() {
            given.add(plain(&path)?, &file).map_err(&fault)?;
        }
        match entry {
            Entry::Begin(ran) if !ran.has_passed() => {
                return Err(Fault::hopeless(format!("it comes after task {index}, which failed")));
            }
            Entry::File(made) => {
                let file = make_way(folder, plain(&made.path)?).and_then(File::create).map_err(&fault)?;
                file.set_permissions(Permissions::from_mode(made.mode & 0o777)).map_err(&fault)?;
                open = Some((made.path, file));
            }
            _ => {}
        }
    }
    Ok(())
}

//! Puts the files that go with a command in its folder.
//!
//! Each command gets plain files of its own. The exception is a large one that several use: a node's workers then have
//! hard links to one copy, as commands on one machine would share it.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mesh_command::{Folder, Given, is_plain, os_text};
use mesh_protocols::chunk::read_slice;
use mesh_protocols::pack::Key;
use mesh_protocols::{Blob, Digest};
use mesh_workload::{Host, TaskError, node_fault};

use super::journal::{Before, Entry, Journal};
use super::task::{Line, Piece, Sent, Stamp, read_json};
use crate::capture::Fault;

const MIN_SHARED_BYTES: u64 = 1 << 20;
const MAX_SHARED_FILES: usize = 256;
/// Beyond it a worker keeps only its last few.
const MAX_SHARED_BYTES: u64 = 2 << 30;
const FEW_SHARED_FILES: usize = 8;
const LOCK_PAUSE: Duration = Duration::from_millis(20);
const PLACING: &str = "write out a command's files";

#[derive(Default)]
pub struct Placer {
    /// What the client had at each path that it told the last command of.
    pub(super) before: BTreeMap<Key, Before>,
    /// This worker's links to shared files, in its spool. The last one that was used is at the back.
    shared: VecDeque<(PathBuf, u64)>,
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
        file.write_all(&read_slice(host, piece.chunk.id, piece.at, piece.len)?).map_err(&fault)?;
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
                if (is_shared || is_listed_as_shared) && stamp.size >= MIN_SHARED_BYTES {
                    fs::hard_link(self.share(folder, (mode, stamp), pieces, host)?, place).map_err(&fault)?;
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

    /// Gives this worker's link to the node's copy.
    fn share(
        &mut self,
        folder: &Folder,
        kind: (u32, Stamp),
        pieces: &[Piece],
        host: &mut dyn Host,
    ) -> Result<PathBuf, TaskError> {
        let fault = node_fault(PLACING);
        let name = format!("{:.32}", Digest::of_value("shared", &(host.attempt().job, kind, pieces)));
        let own = folder.spool.join(&name);
        // A command may have written to it.
        let is_intact = |path: &Path| path.metadata().is_ok_and(|file| Stamp::of(&file) == kind.1);
        if !is_intact(&own) {
            // One worker writes at a time, and the others then find its copy.
            let turn = File::open(folder.work()).map_err(&fault)?;
            while let Err(fs::TryLockError::WouldBlock) = turn.try_lock() {
                host.show_progress();
                std::thread::sleep(LOCK_PAUSE);
            }
            let _ = fs::remove_file(&own);
            let mut copies = folder.spools().map(|spool| spool.join(&name));
            if !copies.any(|copy| is_intact(&copy) && fs::hard_link(copy, &own).is_ok()) {
                write(&own, kind, pieces, host)?;
            }
        }
        self.shared.retain(|(link, _)| *link != own);
        self.shared.push_back((own.clone(), kind.1.size));
        let bytes =
            |shared: &VecDeque<(_, u64)>| shared.iter().fold(0, |sum, (_, size)| size.saturating_add(sum));
        while self.shared.len()
            > if bytes(&self.shared) > MAX_SHARED_BYTES { FEW_SHARED_FILES } else { MAX_SHARED_FILES }
        {
            self.shared.pop_front().map(|(link, _)| fs::remove_file(link)).transpose().map_err(&fault)?;
        }
        Ok(own)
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

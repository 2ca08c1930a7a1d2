//! Puts the files that commands made into the user's folder.
//!
//! A file appears whole or not at all. Nothing of the user's is lost: a file that has changed since it was sent stays, and
//! one that the command never saw is set aside.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use mesh_command::{is_plain, os_text};
use mesh_exec::open::Stamp;
use mesh_exec::open::journal::{Before, Made};
use mesh_protocols::pack::Key;
use mesh_protocols::{Digest, JobId};
use mesh_workload::Cli;
use tempfile::NamedTempFile;

use crate::ctl::out::SET_ASIDE;
use crate::ctl::text::{counted, tell};

/// Has a folder for each command whose file could not have its name.
pub const CONFLICTS: &str = "meshd-conflicts";
/// Of each kind of remark, this many are made in full.
const MAX_TOLD: u64 = 5;

#[derive(Clone, Copy)]
enum Remark {
    Changed,
    Clash,
    SetAside,
    Deleted,
    Failed,
}

pub struct Landing {
    folder: PathBuf,
    job: JobId,
    started: SystemTime,
    /// The hashes of the paths that have been written.
    landed: HashSet<u64>,
    /// The hashes of what has been appended, which a later `meshctl wait` must not repeat; and their file.
    appended: (BTreeSet<String>, Option<PathBuf>),
    counts: [u64; 5],
}

/// A file on its way.
pub struct Arriving {
    made: Made,
    pub file: NamedTempFile,
}

fn plain(path: &Key) -> io::Result<&Path> {
    let refusal = || io::Error::other("it is not below this folder");
    Some(Path::new(os_text(path))).filter(|path| is_plain(path)).ok_or_else(refusal)
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    if parent.is_dir() { Ok(parent) } else { fs::create_dir_all(parent).map(|()| parent) }
}

impl Landing {
    pub fn new(folder: PathBuf, job: JobId, started: SystemTime) -> Self {
        let list = Cli::cache_folder().map(|cache| cache.join("appended").join(job.to_string()));
        let lines = list
            .iter()
            .flat_map(File::open)
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        Self {
            folder,
            job,
            started,
            landed: HashSet::new(),
            appended: (lines.collect(), list),
            counts: [0; 5],
        }
    }

    /// Whether some file is not where its command put it.
    pub fn has_failed(&self) -> bool {
        [Remark::Changed, Remark::Clash, Remark::Failed].iter().any(|&kind| self.counts[kind as usize] > 0)
    }

    pub fn begin(&mut self, made: Made) -> Option<Arriving> {
        // Each command that imports a module makes its own.
        if Path::new(os_text(&made.path)).iter().any(|part| part == "__pycache__") {
            return None;
        }
        let create = |place: &Path| {
            // A file may be where its folder belongs.
            let parent = make_parent(place).unwrap_or(&self.folder);
            tempfile::Builder::new().prefix(".meshctl-").suffix(".partial").tempfile_in(parent)
        };
        match plain(&made.path).and_then(|path| create(&self.folder.join(path))) {
            Ok(file) => Some(Arriving { made, file }),
            Err(error) => {
                self.fail(&made.path, &error);
                None
            }
        }
    }

    pub fn finish(&mut self, number: u64, arriving: Arriving) {
        let path = arriving.made.path.clone();
        if let Err(error) = self.place(number, arriving) {
            self.fail(&path, &error);
        }
    }

    pub fn abandon(&mut self, arriving: Arriving, error: &io::Error) {
        self.fail(&arriving.made.path, error);
    }

    pub fn make_folder(&mut self, path: &Key) {
        if let Err(error) = plain(path).and_then(|path| fs::create_dir_all(self.folder.join(path))) {
            self.fail(path, &error);
        }
    }

    pub fn note_deletion(&mut self, number: u64, path: &Key) {
        if plain(path).is_ok_and(|path| self.folder.join(path).exists()) {
            self.remark(
                Remark::Deleted,
                format_args!("command {number} deleted {path:?}, but the deletion is not applied here"),
            );
        }
    }

    /// Sums up the remarks that were not made in full.
    pub fn conclude(&self) {
        let fates = [
            format!("had changed since they were sent, and the commands' versions are in {CONFLICTS}"),
            format!("were also made by another command, and are in {CONFLICTS}"),
            format!("were in the way, and are now in {SET_ASIDE}"),
            "were deleted by commands, but not here".into(),
            format!("could not be written, and `meshctl get job:{} --out DIR` fetches them", self.job),
        ];
        for (&count, fate) in self.counts.iter().zip(fates).filter(|(count, _)| **count > MAX_TOLD) {
            tell(format_args!("meshctl: in all, {} {fate}", counted(count, "files")));
        }
    }

    fn place(&mut self, number: u64, Arriving { made, mut file }: Arriving) -> io::Result<()> {
        let path = plain(&made.path)?;
        let (place, hash) = (self.folder.join(path), Digest::of(made.path.as_bytes()).draw());
        if made.before == Before::AppendedTo {
            return self.append(
                &place,
                Digest::of_value("appended", &(number, &made.path)),
                file.as_file_mut(),
            );
        }
        file.as_file().set_permissions(Permissions::from_mode(made.mode & 0o777))?;
        made.stamp.map(|stamp| file.as_file().set_modified(stamp.modified())).transpose()?;
        let is_first = self.landed.insert(hash);
        let file = match file.persist_noclobber(&place) {
            Ok(_) => return Ok(()),
            Err(refused) => refused.file,
        };
        let there = place.metadata().ok().filter(Metadata::is_file);
        let is_untouched =
            |there: &Metadata| is_first && there.modified().is_ok_and(|time| time < self.started);
        match there {
            Some(there) if made.before == Before::Stamped(Stamp::of(&there)) && is_first => {}
            Some(_) if mesh_exec::have_same_bytes(&place, file.path())? => return Ok(()),
            Some(there) if made.before == Before::Unknown && is_untouched(&there) => {
                let aside = Path::new(SET_ASIDE).join(self.job.to_string()).join(path);
                make_parent(&self.folder.join(&aside))?;
                fs::rename(&place, self.folder.join(&aside))?;
                self.remark(
                    Remark::SetAside,
                    format_args!("command {number} made {path:?} anew, and the old one is now {aside:?}"),
                );
            }
            _ => {
                let aside = Path::new(CONFLICTS).join(number.to_string()).join(path);
                let (remark, cause) = match is_first {
                    true => (Remark::Changed, "has changed here since the command was sent"),
                    false => (Remark::Clash, "was made by another command too"),
                };
                make_parent(&self.folder.join(&aside))?;
                file.persist(self.folder.join(&aside))
                    .map(drop)
                    .or_else(|refused| fs::copy(refused.file.path(), self.folder.join(&aside)).map(drop))?;
                self.remark(
                    remark,
                    format_args!("{path:?} {cause}, so it stays, and that of command {number} is {aside:?}"),
                );
                return Ok(());
            }
        }
        Ok(file.persist(&place).map(drop)?)
    }

    fn append(&mut self, place: &Path, id: Digest, bytes: &mut File) -> io::Result<()> {
        let (id, open) = (format!("{id:.16}"), |path| File::options().create(true).append(true).open(path));
        if self.appended.0.contains(&id) {
            return Ok(());
        }
        let mut file = open(place)?;
        let len = file.metadata()?.len();
        bytes.rewind().and_then(|()| io::copy(bytes, &mut file)).inspect_err(|_| drop(file.set_len(len)))?;
        if let Some(list) = &self.appended.1 {
            // Without it, only a second delivery is the worse.
            let _ = make_parent(list).and_then(|_| open(list)?.write_all(format!("{id}\n").as_bytes()));
        }
        Ok(())
    }

    fn fail(&mut self, path: &Key, error: &io::Error) {
        let job = self.job;
        self.remark(
            Remark::Failed,
            format_args!("cannot write {path:?} ({error}): `meshctl get job:{job} --out DIR` fetches it"),
        );
    }

    fn remark(&mut self, kind: Remark, text: std::fmt::Arguments<'_>) {
        self.counts[kind as usize] += 1;
        if self.counts[kind as usize] <= MAX_TOLD {
            tell(format_args!("meshctl: {text}"));
        }
    }
}

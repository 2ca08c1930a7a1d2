//! What one record's command writes, spooled until it is known how it has fared.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use mesh_command::{Ending, Folder, Given};
use mesh_workload::{TaskError, node_fault};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

const IN_MEMORY_BYTES: usize = 1 << 20;
const TAIL_BYTES: u64 = 2048;
/// As shells report a program that cannot be run, or is not found.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;
const IMPORT_ERRORS: [&str; 2] = ["ImportError: ", "ModuleNotFoundError: "];

pub struct Capture {
    pub stdout: SpooledTempFile,
    pub stderr: SpooledTempFile,
    /// Below `$MESH_OUT`.
    pub files: Vec<PathBuf>,
    /// Below its current folder.
    pub made: Vec<PathBuf>,
    /// How a command's process ended, if it started.
    pub ending: Option<Ending>,
    spooled_bytes: u64,
    max_bytes: u64,
}

/// Why a record failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
    pub status: Option<i32>,
    /// Another try would only fill another disk.
    pub is_hopeless: bool,
}

impl Failure {
    /// It could not start, or import what it needs, which says more of the node than of the record.
    pub fn blames_node(&self) -> bool {
        let last_line = self.error.lines().next_back().unwrap_or_default();
        matches!(self.status, Some(CANNOT_RUN | NOT_FOUND))
            || IMPORT_ERRORS.iter().any(|name| last_line.contains(name))
    }
}

/// The ends of a failed record's streams.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tails {
    pub stdout: String,
    pub stderr: String,
}

/// What keeps a record from passing.
pub enum Fault {
    Record(Failure),
    Task(TaskError),
    /// The job is stopped, so the record counts as not tried.
    Stopped,
}

impl<E: Into<TaskError>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Task(error.into())
    }
}

impl Fault {
    pub fn because(error: String) -> Self {
        Self::Record(Failure { error, status: None, is_hopeless: false })
    }

    pub fn hopeless(error: String) -> Self {
        Self::Record(Failure { error, status: None, is_hopeless: true })
    }

    pub fn unstarted(error: String) -> Self {
        Self::Record(Failure { error, status: Some(NOT_FOUND), is_hopeless: false })
    }

    /// A signal's status is as a shell gives it.
    pub fn of_ending(ending: Ending, stderr: &str) -> Self {
        let status = match ending {
            Ending::Exited(status) => Some(status),
            Ending::Signalled(signal) => Some(128 + signal),
            Ending::TimedOut(_) | Ending::OverMemory(_) => None,
        };
        let error = if stderr.is_empty() { ending.to_string() } else { format!("{ending}: {stderr}") };
        Self::Record(Failure { error, status, is_hopeless: false })
    }
}

impl Capture {
    pub fn new(folder: &Folder, max_bytes: u64) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| SpooledTempFile::new_in(IN_MEMORY_BYTES, &folder.spool));
        Self {
            stdout,
            stderr,
            files: Vec::new(),
            made: Vec::new(),
            ending: None,
            spooled_bytes: 0,
            max_bytes,
        }
    }

    pub fn add_stdout(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.spooled_bytes += bytes.len() as u64;
        self.check(0)?;
        Ok(self.stdout.write_all(bytes).map_err(node_fault("spool a command's output"))?)
    }

    pub fn add_stderr(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.spooled_bytes += bytes.len() as u64;
        self.check(0)?;
        Ok(self.stderr.write_all(bytes).map_err(node_fault("spool a command's output"))?)
    }

    pub fn check(&self, file_bytes: u64) -> Result<(), Fault> {
        if self.spooled_bytes.saturating_add(file_bytes) <= self.max_bytes {
            return Ok(());
        }
        let error = format!("it wrote more than the --max-output of {}", ByteSize(self.max_bytes));
        Err(Fault::hopeless(error))
    }

    /// Call once the command has ended. Its current folder is searched only if what it was `given` there is known.
    pub fn find_files(&mut self, folder: &Folder, given: Option<&Given>) -> Result<(), Fault> {
        let mut files = folder.outputs().map_err(Fault::because)?;
        let mut made = given.map_or(Ok(Vec::new()), |given| folder.changes(given)).map_err(Fault::because)?;
        files.sort();
        // Many make a file, and then copy it to `$MESH_OUT`.
        made.retain(|file @ (path, _)| {
            files.binary_search(file).is_err()
                || !have_same_bytes(&folder.out.join(path), &folder.current.join(path)).unwrap_or(false)
        });
        self.check(files.iter().chain(&made).map(|(_, size)| *size).fold(0, u64::saturating_add))?;
        [self.files, self.made] =
            [files, made].map(|found| found.into_iter().map(|(path, _)| path).collect());
        Ok(())
    }

    pub fn tails(&mut self) -> io::Result<Tails> {
        let tail = |spooled: &mut SpooledTempFile| {
            let (start, mut bytes) = (spooled.stream_position()?.saturating_sub(TAIL_BYTES), Vec::new());
            spooled.seek(SeekFrom::Start(start))?;
            spooled.read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into())
        };
        Ok(Tails { stdout: tail(&mut self.stdout)?, stderr: tail(&mut self.stderr)? })
    }
}

pub fn have_same_bytes(left: &Path, right: &Path) -> io::Result<bool> {
    let (mut left, mut right) = (BufReader::new(File::open(left)?), BufReader::new(File::open(right)?));
    loop {
        let (ours, theirs) = (left.fill_buf()?, right.fill_buf()?);
        let len = ours.len().min(theirs.len());
        if len == 0 || ours[..len] != theirs[..len] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        left.consume(len);
        right.consume(len);
    }
}

//! What one record's command writes, spooled until it is known to have passed.

use std::io::Write;
use std::path::PathBuf;

use bytesize::ByteSize;
use mesh_command::{Ending, Folder};
use mesh_workload::{TaskError, node_fault};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

const IN_MEMORY_BYTES: usize = 1 << 20;

pub struct Capture {
    pub stdout: SpooledTempFile,
    pub stderr: SpooledTempFile,
    /// Below `$MESH_OUT`.
    pub files: Vec<PathBuf>,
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

/// What keeps a record from passing.
pub enum Fault {
    Record(Failure),
    Task(TaskError),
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
        Self { stdout, stderr, files: Vec::new(), spooled_bytes: 0, max_bytes }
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
        Err(Fault::Record(Failure { error, status: None, is_hopeless: true }))
    }

    pub fn with_files(mut self, folder: &Folder) -> Result<Self, Fault> {
        let (files, sizes): (_, Vec<_>) = folder.outputs().map_err(Fault::because)?.into_iter().unzip();
        self.files = files;
        self.check(sizes.into_iter().fold(0, u64::saturating_add)).map(|()| self)
    }
}

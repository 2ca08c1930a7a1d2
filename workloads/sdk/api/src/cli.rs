//! The half of a workload that runs in `meshctl`. It must call no heavy library, so that only workers link those.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use mesh_protocols::job::{Finish, Needs};
use mesh_protocols::worker::{Capability, TaskError};
use mesh_protocols::{Blob, ChunkSource, DataError};

use crate::Host;

#[derive(Clone, Copy)]
pub struct Cli {
    pub name: &'static str,
    /// Raised whenever the same job could give other bytes. Jobs of earlier versions must still run.
    pub version: u32,
    /// What a node must have to run it, for `meshctl doctor`.
    pub requires: &'static str,
    /// Rewrites the words after the workload's name, for spellings that clap cannot take.
    pub respell: fn(Vec<OsString>) -> Vec<OsString>,
    /// Adds the workload's description and flags to its `submit` subcommand. That has a required argument, `input`.
    pub describe: fn(clap::Command) -> clap::Command,
    /// Checks the flags and reads the files that they name, before anything is stored.
    pub prepare: fn(&clap::ArgMatches) -> Result<Prepared, CliError>,
    /// Makes a result of some of the first stage's outputs. With it, a job that is stopped keeps what it had finished.
    pub merge_so_far: Option<MergeSoFar>,
    /// Gives the lines of `errors.jsonl` that one of those outputs has, so that failures show while the job runs.
    pub failures_in: Option<FailuresIn>,
}

pub type FailuresIn = fn(Blob, &mut dyn ChunkSource) -> Result<Vec<u8>, DataError>;
pub type MergeSoFar = fn(Vec<Blob>, &mut dyn Host) -> Result<Finish, TaskError>;

impl Cli {
    /// For a workload that the plain worker runs, and whose flags clap can take as they are.
    pub const fn new(
        name: &'static str,
        version: u32,
        describe: fn(clap::Command) -> clap::Command,
        prepare: fn(&clap::ArgMatches) -> Result<Prepared, CliError>,
    ) -> Self {
        Self {
            name,
            version,
            requires: "mesh-worker",
            respell: std::convert::identity,
            describe,
            prepare,
            merge_so_far: None,
            failures_in: None,
        }
    }

    /// `libraries` names the versions of those that results depend on.
    pub fn capability(&self, libraries: String) -> Capability {
        Capability { workload: self.name.into(), version: self.version, libraries }
    }

    /// Where workloads keep, for this user, what is slow to make or to fetch.
    pub fn cache_folder() -> Option<PathBuf> {
        let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("meshd"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Prepared {
    pub params: serde_json::Value,
    /// Files that travel with the job, by the names that tasks ask for.
    pub files: BTreeMap<&'static str, Bytes>,
    /// Files and folders that travel likewise, by the same names, but are read only as they are stored.
    pub shipped: BTreeMap<PathBuf, PathBuf>,
    /// The file of `--requirements`, or of `--conda`. Its environment is made only when the job is submitted, and is then
    /// named in the parameters, as `setup.environment`.
    pub requirements: Option<PathBuf>,
    pub conda: Option<PathBuf>,
    /// Further INPUTs, and the folder for the result unless `--out` names one.
    pub inputs: Vec<PathBuf>,
    pub out: Option<PathBuf>,
    /// Names the job in listings, in place of its INPUTs.
    pub title: Option<String>,
    pub needs: Needs,
    /// Its tasks never use a GPU, so they are kept to the slots.
    pub needs_cpu: bool,
    pub no_cache: bool,
    pub no_speculate: bool,
    /// It runs users' programs, so it applies `--timeout` and `--device` itself, through its parameters and needs.
    pub runs_programs: bool,
    /// It reads files as lines, as Hadoop does: so several may have one name, and none may be a SequenceFile.
    pub reads_text_files: bool,
    /// For a workload that skips some paths: whether this is one, and is read all the same if the user names it.
    pub is_read_if_named: Option<fn(&[u8]) -> bool>,
    /// It can take the records that passed from an earlier result, for `--retry-failed`.
    pub takes_earlier: bool,
    /// For a workload that has several engines, and picks one by what the nodes have installed.
    pub fit: Option<Fit>,
    /// The parameters that no map task's output depends on, beyond what its identity covers. The cache ignores them.
    pub uncached_params: &'static [&'static str],
    /// A file that is the job's input, by its key. Unlike one of `files`, it is no part of each task's cache key.
    pub input_file: Option<(&'static str, Bytes)>,
    /// Makes the job open.
    pub lease: Option<Duration>,
    /// Lines for the user.
    pub remarks: Vec<String>,
}

/// Takes the flags again, and the live nodes. The error says what to install.
pub type Fit = fn(&clap::ArgMatches, &[Machine]) -> Result<Fitted, CliError>;

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub slots: u16,
    pub memory_bytes: u64,
    pub gpus: u16,
    /// Each with its libraries.
    pub workloads: BTreeMap<String, String>,
}

/// These replace what was prepared.
#[derive(Clone, Debug)]
pub struct Fitted {
    pub workload: &'static str,
    pub params: serde_json::Value,
    pub needs: Needs,
    pub no_speculate: bool,
}

/// One line that names the cause and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CliError {
    /// A flag's value can never be right.
    #[error("{0}")]
    Usage(String),
    /// A file that a flag names is missing or bad.
    #[error("{0}")]
    File(String),
}

/// For flags that derive [`clap::Args`], whose `augment_args` is then the workload's `describe`.
pub fn read_flags<T: clap::FromArgMatches>(matches: &clap::ArgMatches) -> Result<T, CliError> {
    T::from_arg_matches(matches).map_err(|error| CliError::Usage(error.to_string()))
}

pub fn parse_size(text: &str) -> Result<ByteSize, String> {
    text.parse().map_err(|_| format!("{text:?} is no size: write it like 512MB or 20GiB"))
}

/// Refuses a size so small that its unit must have been forgotten.
pub fn parse_memory(text: &str) -> Result<ByteSize, String> {
    let size = parse_size(text)?;
    if size < ByteSize::mib(1) {
        Err(format!("that is only {size}: add a unit, as in 512MB"))
    } else {
        Ok(size)
    }
}

//! The half of a workload that runs in `meshctl`. It must call no heavy library, so that only `mesh-worker`
//! links those.

use std::collections::BTreeMap;

use bytes::Bytes;

#[derive(Clone, Copy)]
pub struct Front {
    pub name: &'static str,
    /// Raised whenever the same job could give other bytes.
    pub version: u32,
    /// Adds the workload's description and flags to its `submit` subcommand.
    pub describe: fn(clap::Command) -> clap::Command,
    /// Checks the flags and reads the files that they name, before anything is stored.
    pub prepare: fn(&clap::ArgMatches) -> Result<Prepared, FrontError>,
}

#[derive(Clone, Debug)]
pub struct Prepared {
    pub params: serde_json::Value,
    /// Files that travel with the job, by the names that tasks ask for.
    pub files: BTreeMap<&'static str, Bytes>,
}

/// One line that names the cause and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrontError {
    /// A flag's value can never be right.
    #[error("{0}")]
    Usage(String),
    /// A file that a flag names is missing or bad.
    #[error("{0}")]
    File(String),
}

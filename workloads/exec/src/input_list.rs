//! The lines or numbers of a job, so that a retry can tell whether it was given the same ones.

use bytes::Bytes;
use mesh_protocols::Digest;
use mesh_protocols::pack::{Key, PackCursor};
use mesh_workload::{Computation, Host, TaskError, read_file};

use crate::list::MAX_LIST_BYTES;
use crate::params::{LIST_FILE, Params, Source};

pub enum InputList {
    /// They are known by their keys.
    Records,
    Range {
        first: Key,
        count: u64,
    },
    List(Vec<Key>),
}

impl InputList {
    pub fn read(job: &Computation, params: &Params, host: &mut dyn Host) -> Result<Self, TaskError> {
        Ok(match params.source {
            Source::Records | Source::Appended => Self::Records,
            Source::Range(first, last) => Self::Range {
                first: first.to_string()[..].into(),
                count: first.abs_diff(last).saturating_add(1),
            },
            Source::List => {
                let list = read_list(job, host)?;
                let lines = list.split(|&byte| byte == 0).filter(|line| !line.is_empty());
                Self::List(lines.map(|line| Key::new(list.slice_ref(line))).collect())
            }
        })
    }

    pub fn line(&self, number: u64) -> Option<&Key> {
        let Self::List(lines) = self else { return None };
        lines.get((number as usize).wrapping_sub(1))
    }

    /// An exclusive or, so that a mended line's share can be exchanged.
    pub fn checksum(&self) -> u64 {
        match self {
            Self::Records => 0,
            Self::Range { first, .. } => share(0, first),
            Self::List(lines) => (1..).zip(lines).fold(0, |sum, (number, line)| sum ^ share(number, line)),
        }
    }
}

/// It is the job's input if the job uses the cache, and otherwise among its files.
pub fn read_list(job: &Computation, host: &mut dyn Host) -> Result<Bytes, TaskError> {
    let shipped =
        job.files.map(|files| PackCursor::find(host, files, &LIST_FILE.into())).transpose()?.flatten();
    let files = if shipped.is_some() { job.files } else { job.inputs.first().copied() };
    read_file(&Computation { files, ..job.clone() }, LIST_FILE, MAX_LIST_BYTES, host)
}

/// What a line adds to the checksum.
pub fn share(number: u64, line: &Key) -> u64 {
    Digest::of_value("line", &(number, line.as_bytes())).draw()
}

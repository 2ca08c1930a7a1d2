//! What a client appends: a batch of commands, as JSON.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use mesh_command::{Launcher, Piece, os_text};
use mesh_protocols::job::{Assembled, Task};
use mesh_protocols::pack::Key;
use mesh_protocols::{Blob, codec};
use mesh_workload::{Host, TaskError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Content, Item, Step};
use crate::plan::{COMMAND_SHARES, MAX_BATCH, MAX_INPUT_BYTES};

/// Of a batch, or of the list of a folder's files.
const MAX_JSON_BYTES: u64 = 1 << 30;
/// Batches start with one command, so that the first output comes at once, and grow by this part of those before.
const GROWTH_SHARES: u64 = 8;
/// A task costs the mesh about a millisecond.
const SHORT_BATCH_TIME: Duration = Duration::from_millis(100);
/// Later commands may be long ones, so each slot still has this many batches to come.
const SHARES_A_SLOT: u64 = 16;
const MAX_KEY_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Payload {
    Commands(Vec<Line>),
    /// Where the list of commands lies.
    Stored(Vec<Piece>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Line {
    /// It tells the command from all others of the job.
    pub number: u64,
    pub script: Key,
    /// Its key in the result. By default that is the script.
    #[serde(default)]
    pub tag: Key,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Sent>,
}

/// Paths are below the command's folder.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Sent {
    File {
        path: Key,
        mode: u32,
        #[serde(default)]
        stamp: Stamp,
        pieces: Vec<Piece>,
        /// Other commands use it too, so a node may keep one copy for all.
        #[serde(default)]
        is_shared: bool,
    },
    Folder(Key),
    /// The command redirects output to this path, so its bytes are not needed. With no stamp, it appends.
    Target(Key, Option<Stamp>),
    /// Where a list of more lies, and whether its files are shared.
    Listing(Vec<Piece>, bool),
}

/// What shows the client that its file has changed. It comes back with the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub size: u64,
    pub modified_ns: i64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let modified_ns = file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec());
        Self { size: file.len(), modified_ns }
    }

    pub fn modified(self) -> SystemTime {
        let span = Duration::from_nanos(self.modified_ns.unsigned_abs());
        if self.modified_ns < 0 { SystemTime::UNIX_EPOCH - span } else { SystemTime::UNIX_EPOCH + span }
    }
}

/// How many commands the next task is to have: as many as a closed job's plan would give it, or more if they have proved
/// `short`, which is their mean time and the mesh's slots.
pub fn batch_size(given: u64, left: u64, short: Option<(Duration, u64)>) -> u64 {
    let timely = short.map_or(0, |(mean, slots)| {
        (SHORT_BATCH_TIME.div_duration_f64(mean) as u64)
            .min(left / SHARES_A_SLOT.saturating_mul(slots.max(1)))
    });
    (left / COMMAND_SHARES).min(given / GROWTH_SHARES).max(timely).clamp(1, MAX_BATCH)
}

/// Whether a task with this much input is to get no more commands.
pub fn is_heavy(input_bytes: u64) -> bool {
    input_bytes >= MAX_INPUT_BYTES
}

impl Line {
    /// Starting a shell takes as long as a short command does.
    pub(crate) fn words(&self, launcher: &Launcher) -> Vec<OsString> {
        let plain = mesh_parallel::plain_words(self.script.as_bytes());
        let plain = plain.map(|words| Vec::from_iter(words.into_iter().map(OsString::from_vec)));
        let in_shell =
            || [launcher.shell().as_ref(), "-c".as_ref(), os_text(&self.script)].map(OsStr::to_owned).into();
        plain.unwrap_or_else(in_shell)
    }

    /// Those that it needs below `top`. Making and removing one can take as long as a short command does.
    pub(crate) fn folders(&self, top: &Path) -> BTreeSet<PathBuf> {
        let folders = self.files.iter().filter_map(|sent| match sent {
            Sent::File { path, .. } => Path::new(os_text(path)).parent(),
            Sent::Folder(path) => Some(Path::new(os_text(path))),
            Sent::Target(..) | Sent::Listing(..) => None,
        });
        folders.flat_map(Path::ancestors).map(|folder| top.join(folder)).collect()
    }

    fn into_step(self) -> Step {
        let key = if self.tag.as_bytes().is_empty() { &self.script } else { &self.tag }.as_bytes();
        let key = Key::new(key[..key.len().min(MAX_KEY_BYTES)].to_vec());
        Step::Run(Item { number: self.number, key, content: Content::Line(self.into()) })
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, TaskError> {
    serde_json::from_slice(json)
        .map_err(|error| TaskError::Job(format!("an appended task does not suit exec: {error}")))
}

pub(super) fn read_json<T: DeserializeOwned>(pieces: &[Piece], host: &mut dyn Host) -> Result<T, TaskError> {
    if pieces.iter().map(|piece| u64::from(piece.len)).sum::<u64>() > MAX_JSON_BYTES {
        return Err(TaskError::Job("a list of commands or files is over 1 GiB: send fewer at once".into()));
    }
    let bytes = pieces.iter().map(|piece| piece.read(host));
    parse(&bytes.collect::<Result<Vec<_>, _>>()?.concat())
}

/// With the outputs of the tasks that it comes after.
pub fn read_task(task: &Task, host: &mut dyn Host) -> Result<(Batch, Vec<(u32, Blob)>), TaskError> {
    let Assembled { payload, outputs } = codec::decode(&task.payload)?;
    let lines: Vec<Line> = match parse(&payload)? {
        Payload::Commands(lines) => lines,
        Payload::Stored(pieces) => read_json(&pieces, host)?,
    };
    Ok((Batch(lines.into_iter().map(Line::into_step).collect()), outputs))
}

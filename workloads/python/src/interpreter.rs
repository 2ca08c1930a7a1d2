//! A warm Python that runs the package's `_runner.py`.
//!
//! It gets a line for each batch and gives one back. All else it appends to files, which are read when the batch ends or
//! takes long. So a short call wakes no other process, and a crash loses no answer.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use mesh_command::{Ending, ErrorLog, Event, Input, Launcher, Process};
use mesh_protocols::chunk::{MAX_CHUNK_BYTES, write_bytes};
use mesh_workload::{AttemptReport, Host, TaskError, node_fault};
use serde::Serialize;

use crate::flags::Params;
use crate::outcome::Outcome;

/// The package travels with the job. This much runs in any Python.
const START: &str = "import os, sys
if sys.argv[1] != '%d.%d' % sys.version_info[:2]: sys.exit('it is %d.%d' % sys.version_info[:2])
sys.path.insert(0, os.getcwd())
from meshd._runner import main
main(sys.argv[2])";
const START_TIME: Duration = Duration::from_secs(60);
const EXIT_TIME: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: usize = 64 << 10;
/// Of each of a task's two printed streams.
const MAX_PRINTED_BYTES: u64 = 64 << 20;
const LEFT_OUT: &[u8] = b"\n(over 64 MiB were printed, so the rest is left out)\n";
const READING: &str = "read what a call gave";

#[derive(Serialize)]
pub struct Request<'a> {
    pub pickled: &'a serde_json::Value,
    /// The positions of the calls to make.
    pub calls: [u32; 2],
    /// In seconds of the monotonic clock. No call but the first starts after it.
    pub deadline: f64,
    /// How many bytes of values the task has already.
    pub offset: u64,
    pub max_output_bytes: u64,
}

pub enum Heard {
    Line(String),
    Tick,
    Ended(Ending),
}

pub struct Interpreter {
    pub process: Process,
    line: Vec<u8>,
    log: ErrorLog,
    answers: Spool,
    values: Spool,
    printed: [Spool; 2],
}

/// A file to which the interpreter appends.
struct Spool {
    file: File,
    taken: u64,
}

impl Spool {
    fn new(folder: &Path, name: &str) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(folder.join(name))?;
        Ok(Self { file, taken: 0 })
    }

    fn take(&mut self, most: usize) -> Result<Vec<u8>, TaskError> {
        let size = self.file.metadata().map_err(node_fault(READING))?.len();
        let mut bytes = vec![0; size.saturating_sub(self.taken).min(most as u64) as usize];
        self.file.read_exact_at(&mut bytes, self.taken).map_err(node_fault(READING))?;
        self.taken += bytes.len() as u64;
        Ok(bytes)
    }

    fn empty(&mut self) -> Result<(), TaskError> {
        match std::mem::take(&mut self.taken) {
            0 => Ok(()),
            _ => self.file.set_len(0).map_err(node_fault(READING)),
        }
    }
}

impl Interpreter {
    /// The inner error says why this node has none that will do.
    pub fn start(
        launcher: &Launcher,
        params: &Params,
        host: &mut dyn Host,
    ) -> Result<Result<Self, String>, TaskError> {
        let (spool, mut causes) = (&launcher.folder.spool, Vec::new());
        for python in &params.pythons {
            let [answers, values, stdout, stderr] = ["answers", "values", "stdout", "stderr"]
                .map(|name| Spool::new(spool, name).map_err(node_fault("make the task's folder")));
            let words = [python.into(), "-c".into(), START.into(), (&params.version).into(), spool.into()];
            let process = match launcher.start(&words, &[], Input::Fed) {
                Ok(process) => process,
                Err(cause) if cause.contains(AttemptReport::UNFIT) => return Ok(Err(cause)),
                Err(_) => {
                    causes.push(format!("; {python} does not start"));
                    continue;
                }
            };
            let (line, log, printed) = (Vec::new(), ErrorLog::new("python".into()), [stdout?, stderr?]);
            let mut started = Self { process, line, log, answers: answers?, values: values?, printed };
            started.process.allow(Some(START_TIME));
            match started.next(host)? {
                Heard::Ended(ending) => {
                    causes.push(format!("; {python}: {}", started.last_words(ending, host)))
                }
                Heard::Line(_) | Heard::Tick => return Ok(Ok(started)),
            }
        }
        let (unfit, version, causes) = (AttemptReport::UNFIT, &params.version, causes.concat());
        Ok(Err(format!(
            "{unfit}: it has no Python {version}{causes}. Install that, give the executor requirements=, or name \
             that version in its conda= file"
        )))
    }

    pub fn ask(&mut self, request: &Request<'_>) {
        self.process.feed(format!("{}\n", serde_json::json!(request)).into());
    }

    pub fn next(&mut self, host: &mut dyn Host) -> Result<Heard, TaskError> {
        while self.line.last() != Some(&b'\n') {
            match self.process.next(host)? {
                Event::Output(bytes) => {
                    self.line.truncate(MAX_LINE_BYTES);
                    self.line.extend(bytes);
                }
                Event::Errors(bytes) => self.log.add(bytes, host),
                Event::Hungry => {}
                Event::Tick => return Ok(Heard::Tick),
                Event::Ended(ending) => return Ok(Heard::Ended(ending)),
            }
        }
        Ok(Heard::Line(String::from_utf8_lossy(std::mem::take(&mut self.line).trim_ascii_end()).into()))
    }

    /// Adds what has come since the last call. Returns whether anything had.
    pub fn collect(&mut self, outcome: &mut Outcome, host: &mut dyn Host) -> Result<bool, TaskError> {
        let answers = self.answers.take(usize::MAX)?;
        // Each begins with its length, and the last may not be whole yet.
        let mut rest = &answers[..];
        while let Some((len, after)) = rest.split_first_chunk()
            && let Some(after) = after.get(u32::from_le_bytes(*len) as usize..)
        {
            (rest, outcome.answered) = (after, outcome.answered + 1);
        }
        self.answers.taken -= rest.len() as u64;
        let whole = &answers[..answers.len() - rest.len()];
        outcome.answers.add(whole, host)?;
        while !whole.is_empty()
            && let value = self.values.take(MAX_CHUNK_BYTES)?
            && !value.is_empty()
        {
            outcome.values.chunks.push(write_bytes(host, value)?);
        }
        let mut is_news = !whole.is_empty();
        for (spool, stream) in self.printed.iter_mut().zip([&mut outcome.stdout, &mut outcome.stderr]) {
            let room = MAX_PRINTED_BYTES.saturating_sub(stream.len());
            let text = spool.take(room.max(1) as usize)?;
            if room == 0 {
                spool.empty()?;
                continue;
            }
            is_news |= !text.is_empty();
            self.log.add(&text, host);
            stream.add(&text, host)?;
            stream.add(if text.len() as u64 == room { LEFT_OUT } else { b"" }, host)?;
        }
        Ok(is_news)
    }

    /// Call between batches, once all is collected.
    pub fn empty_spools(&mut self) -> Result<(), TaskError> {
        [&mut self.answers, &mut self.values].into_iter().chain(&mut self.printed).try_for_each(Spool::empty)
    }

    /// How it ended, with the end of what it printed.
    pub fn last_words(self, ending: Ending, host: &mut dyn Host) -> String {
        format!("{ending}. {}", self.log.finish(host)).trim_end_matches(['.', ' ']).into()
    }

    pub fn dismiss(&mut self) {
        self.process.dismiss(EXIT_TIME);
    }
}

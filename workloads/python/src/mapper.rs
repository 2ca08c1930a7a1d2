//! Runs a batch, or the one call that an earlier attempt has left of it.
//!
//! The client guesses how long calls take. So a batch stops once it has had its time, and its other calls go back to the
//! client, to be cut anew or cancelled.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use mesh_command::{Ending, Launcher, SharedFiles};
use mesh_protocols::job::Task;
use mesh_protocols::{Blob, Digest};
use mesh_workload::{AttemptReport, Computation, Host, Mapper, TaskError, node_fault};
use rustix::time::{ClockId, clock_gettime};
use serde::Deserialize;

use crate::flags::Params;
use crate::interpreter::{Heard, Interpreter, Request};
use crate::outcome::{Outcome, Stream};
use crate::task::{Batch, Input, Payload};

const BATCH_TIME: Duration = Duration::from_millis(100);
/// What a long call prints reaches the client after this part of its time so far, within these bounds.
const DRAFT_SHARE: u32 = 50;
const DRAFT_PAUSES: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(30)];
const PLACING: &str = "write out a call's arguments";

pub struct PythonMapper {
    params: Params,
    interpreter: Option<Interpreter>,
    /// Why none would start.
    unfitness: Option<String>,
    shared: SharedFiles,
    launcher: Launcher,
}

/// Why the next call has no answer. The interpreter's line names the last two.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Fault {
    Crash(String),
    Stopped,
    Import(String),
    /// No call can be made here.
    Unfit(String),
}

impl PythonMapper {
    pub fn new(job: &Computation, params: Params, host: &mut dyn Host) -> Result<Self, TaskError> {
        let launcher = Launcher::new(job.files, &params.setup, host)?;
        Ok(Self { params, interpreter: None, unfitness: None, shared: SharedFiles::default(), launcher })
    }

    fn place(&mut self, position: u32, input: &Input, host: &mut dyn Host) -> Result<(), TaskError> {
        let (folder, fault) = (&self.launcher.folder, node_fault(PLACING));
        let write = |path: &std::path::Path, host: &mut dyn Host| {
            let mut file = File::create(path).map_err(&fault)?;
            input.pieces.iter().try_for_each(|piece| file.write_all(&piece.read(host)?).map_err(&fault))
        };
        let (place, size) =
            (folder.spool.join(position.to_string()), input.pieces.iter().map(|it| u64::from(it.len)).sum());
        if size < SharedFiles::MIN_BYTES {
            return write(&place, host);
        }
        let name = Digest::of_value("input", &(host.attempt().job, &input.pieces));
        let shared = self.shared.link(folder, (name, size), |file| file.len() == size, write, host)?;
        fs::hard_link(shared, place).map_err(&fault)
    }

    fn run(
        &mut self,
        (batch, end): (&Batch, u32),
        outcome: &mut Outcome,
        host: &mut dyn Host,
    ) -> Result<Option<Fault>, TaskError> {
        for (position, input) in (0..).zip(&batch.inputs) {
            match self.place(position, input, host) {
                Err(TaskError::Missing(_)) if input.may_be_lost => outcome.lost.push(position),
                placed => placed?,
            }
        }
        while outcome.lost.is_empty() {
            let (mut interpreter, is_warm) = match (self.interpreter.take(), &self.unfitness) {
                (Some(interpreter), _) => (interpreter, true),
                (None, Some(cause)) => return Ok(Some(Fault::Unfit(cause.clone()))),
                (None, None) => {
                    self.launcher.clean()?;
                    match Interpreter::start(&self.launcher, &self.params, host)? {
                        Ok(interpreter) => (interpreter, false),
                        Err(cause) => return Ok(Some(Fault::Unfit(self.unfitness.insert(cause).clone()))),
                    }
                }
            };
            let fed_before = interpreter.process.written_bytes();
            let heard = self.follow(&mut interpreter, (batch, end), outcome, host)?;
            interpreter.collect(outcome, host)?;
            return Ok(match heard {
                Heard::Line(line) => {
                    interpreter.empty_spools()?;
                    let fault = serde_json::from_str(&line).unwrap_or(Some(Fault::Crash(line)));
                    self.interpreter = matches!(fault, None | Some(Fault::Import(_))).then_some(interpreter);
                    fault
                }
                Heard::Tick => Some(Fault::Stopped),
                // It had ended between batches, so no call is to blame.
                Heard::Ended(Ending::Exited(_) | Ending::Signalled(_))
                    if is_warm && interpreter.process.read_bytes() <= fed_before =>
                {
                    continue;
                }
                Heard::Ended(_) if outcome.answered >= end => None,
                Heard::Ended(ending) => Some(Fault::Crash(format!(
                    "its interpreter ended: {}",
                    interpreter.last_words(ending, host)
                ))),
            });
        }
        Ok(None)
    }

    /// Gives a tick only if the job is stopped.
    fn follow(
        &self,
        interpreter: &mut Interpreter,
        (batch, end): (&Batch, u32),
        outcome: &mut Outcome,
        host: &mut dyn Host,
    ) -> Result<Heard, TaskError> {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        interpreter.ask(&Request {
            pickled: &batch.pickled,
            calls: [outcome.answered, end],
            deadline: (now + BATCH_TIME).as_secs_f64(),
            offset: outcome.values.len(),
            max_output_bytes: self.params.max_output_bytes,
        });
        let (began, timeout) = (Instant::now(), self.params.setup.timeout());
        // Ticks come after the deadline, so a draft holds at most the call that is under way.
        interpreter.process.wake_every(BATCH_TIME);
        interpreter.process.allow(timeout.map(|limit| limit.saturating_add(BATCH_TIME)));
        let (mut draft_at, mut has_news) = (began, end > outcome.answered + 1);
        loop {
            match interpreter.next(host)? {
                Heard::Tick if !host.is_stopped() => has_news |= interpreter.collect(outcome, host)?,
                heard => return Ok(heard),
            }
            if Instant::now() >= draft_at && std::mem::take(&mut has_news) {
                let draft = outcome.write(host)?;
                host.checkpoint(draft);
                draft_at =
                    Instant::now() + (began.elapsed() / DRAFT_SHARE).clamp(DRAFT_PAUSES[0], DRAFT_PAUSES[1]);
            }
        }
    }

    fn judge(&self, fault: Option<Fault>, outcome: &mut Outcome) -> AttemptReport {
        let report = AttemptReport { keeps_going: true, ..AttemptReport::default() };
        let (least, error) = match fault {
            // An output that counts a failure is not cached.
            None => {
                return AttemptReport {
                    is_final: true,
                    given_up: (!outcome.lost.is_empty()).into(),
                    ..report
                };
            }
            Some(Fault::Stopped) => return report,
            Some(Fault::Crash(error)) => (0, error),
            Some(Fault::Import(error)) => (AttemptReport::MIN_NODE_RETRIES, error),
            Some(Fault::Unfit(error)) => {
                let cause = error.trim_start_matches(AttemptReport::UNFIT).trim_start_matches(": ");
                (AttemptReport::MIN_UNFIT_RETRIES, format!("{}: {cause}", AttemptReport::UNFIT))
            }
        };
        outcome.tries += 1;
        let summary = error.lines().next_back().filter(|_| !error.contains(AttemptReport::UNFIT));
        let report = AttemptReport { error: summary.unwrap_or(&error).into(), ..report };
        if outcome.tries <= self.params.setup.retries.max(least) {
            return AttemptReport { failing: 1, ..report };
        }
        outcome.failure = Some(error);
        AttemptReport { is_final: true, given_up: 1, ..report }
    }
}

impl Mapper for PythonMapper {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let batch = match Payload::of(task, host)? {
            Payload::Calls(batch) => batch,
            Payload::Keep(chunks) => {
                return Outcome { values: Stream::of(chunks), ..Outcome::default() }.write(host);
            }
        };
        let earlier = host.attempt().earlier.map(|draft| Outcome::read(&draft, host)).transpose()?;
        let end = earlier.as_ref().map_or(batch.count, |it| batch.count.min(it.answered.saturating_add(1)));
        let mut outcome = earlier.unwrap_or_default();
        let (first, had_failed) = (outcome.answered, outcome.tries > 0);
        let fault = self.run((&batch, end), &mut outcome, host)?;
        for position in 0..batch.inputs.len() {
            // A value may still map the file, so the next batch must make a new one.
            let _ = fs::remove_file(self.launcher.folder.spool.join(position.to_string()));
        }
        let (passed, report) = (outcome.answered - first, self.judge(fault, &mut outcome));
        let output = outcome.write(host)?;
        host.report_attempt(AttemptReport { passed, mended: (had_failed && passed > 0).into(), ..report });
        Ok(output)
    }
}

impl Drop for PythonMapper {
    fn drop(&mut self) {
        self.interpreter.iter_mut().for_each(Interpreter::dismiss);
    }
}

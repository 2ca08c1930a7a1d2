//! Runs a batch, or what an earlier attempt has left of it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mesh_command::{Given, Input, Launcher};
use mesh_protocols::job::Task;
use mesh_protocols::pack::{Key, Span};
use mesh_protocols::{Blob, codec};
use mesh_workload::records::Counts;
use mesh_workload::{AttemptReport, Computation, Host, Mapper, TaskError, node_fault};

use crate::batch::{Batch, Item, Step};
use crate::batch_output::{BatchOutput, Failed, Kind, Tag};
use crate::capture::{Capture, Failure, Fault};
use crate::command;
use crate::params::{Params, Source};
use crate::paths::path_of;
use crate::program::{Answer, Program};
use crate::template::{Name, Template};

/// An attempt ends after this many failures with no pass, as the node or the command is then likely at fault.
const MAX_FIRST_FAILURES: u32 = 10;
/// A program that has failed to start this often, and never started, is not tried again.
const MAX_FALSE_STARTS: u32 = 3;
/// A failure that is the node's is tried again this often whatever the job says, so that another node gets its turn.
const MIN_NODE_RETRIES: u32 = 2;
/// An earlier job ends as it began, and may share its tasks with nodes that are not upgraded. So it keeps nothing
/// of a failure, makes no folders in `$MESH_OUT`, and gives no line on standard input.
const GENEROUS_FROM: u32 = 2;
pub const COLLECTED: &str = "collected files";
pub const PASSED: &str = "records";
pub const KEPT: &str = "kept records";
/// Holds a record whose key starts with the name of a shipped file.
const ASIDE: &str = "_input";

pub struct ExecMapper {
    job: Computation,
    params: Params,
    words: Vec<Key>,
    template: Template,
    program: Option<Program>,
    has_started: bool,
    false_starts: Vec<Failure>,
    launcher: Launcher,
}

/// One attempt at a batch.
struct Round {
    batch_output: BatchOutput,
    counts: Counts,
    failed: BTreeMap<u32, Failed>,
    untried_from: u32,
    report: AttemptReport,
    new_failures: u32,
}

impl Round {
    fn count(&mut self, name: &str, count: usize) {
        if count > 0 {
            *self.counts.tallies.entry(name.into()).or_default() += count as u64;
        }
    }
}

impl ExecMapper {
    pub fn new(job: &Computation, params: Params, host: &mut dyn Host) -> Result<Self, TaskError> {
        let on_gpu = params.gpu_command.clone().filter(|_| !host.attempt().gpus.is_empty());
        let (launcher, is_script) =
            (Launcher::new(job.files, &params.setup, host)?, params.is_script || on_gpu.is_some());
        let mut words = on_gpu.unwrap_or_else(|| params.command.clone());
        if let Some(shell) = words.first_mut().filter(|_| is_script) {
            *shell = launcher.shell().into();
        }
        Ok(Self {
            job: job.clone(),
            template: Template::new(&words, params.replace.as_ref()),
            launcher,
            params,
            words,
            program: None,
            has_started: false,
            false_starts: Vec::new(),
        })
    }

    fn begin(&self, host: &mut dyn Host) -> Result<Round, TaskError> {
        let mut batch_output = BatchOutput::new(&self.launcher.folder.spool);
        let resumed = host.attempt().earlier.map(|draft| batch_output.resume(draft, host)).transpose()?;
        let mut untried_from = if resumed.is_some() { u32::MAX } else { 0 };
        let ((counts, open), mut failed) = (resumed.unwrap_or_default(), BTreeMap::new());
        for Tag { position, kind } in open {
            match kind {
                Kind::Failed(record) => drop(failed.insert(position, *record)),
                _ => untried_from = position,
            }
        }
        let report = AttemptReport { keeps_going: self.params.keeps_going, ..AttemptReport::default() };
        Ok(Round { batch_output, counts, failed, untried_from, report, new_failures: 0 })
    }

    fn has_tries_left(&self, record: &Failed) -> bool {
        let least = if record.failure.blames_node() { MIN_NODE_RETRIES } else { 0 };
        record.tries <= self.params.setup.retries.max(least) && !record.failure.is_hopeless
    }

    fn try_item(
        &mut self,
        round: &mut Round,
        position: u32,
        item: Item,
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        let tries = 1 + round.failed.remove(&position).map_or(0, |record| record.tries);
        let mut capture = Capture::new(&self.launcher.folder, self.params.max_output_bytes);
        let outcome = match host.enter_record(position) {
            Ok(()) => self.run(&item, tries, &mut capture, host),
            Err(error) => Err(Fault::Record(Failure { error, status: None, is_hopeless: true })),
        };
        let folder = &self.launcher.folder;
        let place = (folder, Path::new(if folder.is_shipped(&path_of(&item.key)) { ASIDE } else { "" }));
        match outcome {
            Ok(()) => {
                round.count(COLLECTED, capture.made.len());
                round.batch_output.add_capture((position, &item.key), true, capture, place, host)?;
                round.count(PASSED, 1);
                round.report.passed += 1;
                round.report.mended += u32::from(tries > 1);
            }
            Err(Fault::Record(failure)) => {
                round.report.error = summary(&item.key, &failure.error);
                host.say(vec![format!("{} (try {tries})", round.report.error)]);
                round.new_failures += 1;
                let record = Failed { key: item.key, number: item.number, failure, tries };
                if !self.has_tries_left(&record) && self.job.version >= GENEROUS_FROM {
                    let tails = capture.tails().map_err(node_fault("read a command's output"))?;
                    round.batch_output.mark(Tag { position, kind: Kind::Tails(tails.into()) });
                    // Output past the limit would fill the mesh instead.
                    if !record.failure.is_hopeless {
                        round.batch_output.add_capture(
                            (position, &record.key),
                            false,
                            capture,
                            place,
                            host,
                        )?;
                        round.counts.failed_records += 1;
                    }
                }
                round.failed.insert(position, record);
            }
            Err(Fault::Task(error)) => return Err(error),
        }
        Ok(())
    }

    /// `capture` gets what the record gave, whether or not it passes.
    fn run(
        &mut self,
        item: &Item,
        tries: u32,
        capture: &mut Capture,
        host: &mut dyn Host,
    ) -> Result<(), Fault> {
        let (spans, mut given) = (item.spans(&self.job, host)?, Given::default());
        let ran = if self.params.worker {
            self.feed(&item.key, spans.as_deref(), capture, host)
        } else {
            self.launcher.clean()?;
            let (words, input) = self.prepare(item, spans.as_deref(), &mut given, host)?;
            let env = [("MESH_KEY", item.key.as_bytes()), ("MESH_TRY", tries.to_string().as_bytes())]
                .map(command::variable);
            let timeout = self.params.setup.timeout();
            command::run(&self.launcher, timeout, (&words, &env, input), item.key.to_string(), capture, host)
        };
        // A worker's folder outlasts its records, so what is in it belongs to none.
        let collects = self.params.collects && !self.params.worker;
        ran.and(capture.find_files(&self.launcher.folder, collects.then_some(&given)))
    }

    /// Writes out the record, and gives the command's words and its standard input.
    fn prepare(
        &self,
        item: &Item,
        spans: Option<&[Span]>,
        given: &mut Given,
        host: &mut dyn Host,
    ) -> Result<(Vec<OsString>, Input), Fault> {
        let (folder, path) = (&self.launcher.folder, spans.map(|_| path_of(&item.key)));
        let path = path.map(|path| if folder.is_shipped(&path) { Path::new(ASIDE).join(path) } else { path });
        let text = path.as_ref().map_or(item.key.as_bytes(), |path| path.as_os_str().as_bytes());
        let name = Name { text, is_file: path.is_some(), number: item.number };
        let words = self.template.fill(&name).map_err(Fault::because)?;
        let is_generous = self.job.version >= GENEROUS_FROM;
        if let Some((path, spans)) = path.as_ref().zip(spans) {
            command::write_record(folder, path, spans, given, host)?;
            if let Some(parent) = path.parent().filter(|parent| is_generous && *parent != Path::new("")) {
                fs::create_dir_all(folder.out.join(parent)).map_err(node_fault("make the task's folder"))?;
            }
        }
        let input = match &path {
            _ if self.template.names_record() => Input::Nothing,
            Some(path) => command::file_input(folder, path)?,
            None if is_generous && self.params.source == Source::List => {
                command::line_input(folder, &item.key)?
            }
            None => Input::Nothing,
        };
        Ok((words, input))
    }

    fn feed(
        &mut self,
        key: &Key,
        spans: Option<&[Span]>,
        capture: &mut Capture,
        host: &mut dyn Host,
    ) -> Result<(), Fault> {
        loop {
            self.launcher.folder.clean_out().map_err(node_fault("clean the task's folder"))?;
            let mut program = self.program.take().map_or_else(|| self.start_program(host), Ok)?;
            let outcome = match program.serve(&self.launcher.folder, key, spans, capture, host)? {
                Answer::Done => Ok(()),
                Answer::Failed(message) => Err(Fault::because(message)),
                // A new one never retires, so this repeats once at most.
                Answer::Retired => continue,
            };
            self.program = Some(program);
            return outcome;
        }
    }

    fn start_program(&mut self, host: &mut dyn Host) -> Result<Program, Fault> {
        if let Some(failure) =
            self.false_starts.get(MAX_FALSE_STARTS as usize - 1).filter(|_| !self.has_started)
        {
            return Err(Fault::Record(failure.clone()));
        }
        self.launcher.clean()?;
        let started = Program::start(&self.launcher, &self.params, &self.words, host);
        match &started {
            Ok(_) => {
                self.has_started = true;
                self.launcher.folder.clean_out().map_err(node_fault("clean the task's folder"))?;
            }
            Err(Fault::Record(failure)) if !self.has_started => self.false_starts.push(failure.clone()),
            Err(_) => {}
        }
        started
    }

    fn conclude(
        &self,
        round: Round,
        untried_from: Option<u32>,
        host: &mut dyn Host,
    ) -> Result<Blob, TaskError> {
        let Round { mut batch_output, counts, failed, mut report, .. } = round;
        for (position, record) in failed {
            *if self.has_tries_left(&record) { &mut report.failing } else { &mut report.given_up } += 1;
            batch_output.mark(Tag { position, kind: Kind::Failed(Box::new(record)) });
        }
        untried_from.inspect(|&position| batch_output.mark(Tag { position, kind: Kind::Untried }));
        report.is_final = report.failing == 0 && untried_from.is_none();
        let output = batch_output.store(counts, report.is_final, host)?;
        host.report_attempt(report);
        Ok(output)
    }
}

/// One line. A traceback ends with its cause.
pub fn summary(key: &Key, error: &str) -> String {
    let mut lines = error.lines();
    let (first, last) = (lines.next().unwrap_or_default(), lines.next_back());
    format!(
        "{:.200}: {first:.300}{:.400}",
        key.to_string(),
        last.map(|line| format!(" ... {line}")).unwrap_or_default()
    )
}

impl Mapper for ExecMapper {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let batch: Batch = codec::decode(&task.payload)?;
        let (mut round, mut untried_from) = (self.begin(host)?, None);
        Span::foresee(batch.listed_spans().filter(|_| round.untried_from == 0), host)?;
        for (position, step) in (0..).zip(batch.steps(self.params.digits)) {
            let is_new = position >= round.untried_from;
            if round.report.passed == 0 && round.new_failures >= MAX_FIRST_FAILURES {
                untried_from = is_new.then_some(position);
                if is_new { break } else { continue }
            }
            match step {
                Step::Run(item)
                    if is_new
                        || round.failed.get(&position).is_some_and(|record| self.has_tries_left(record)) =>
                {
                    self.try_item(&mut round, position, item, host)?
                }
                Step::Kept(count) if is_new => drop(round.counts.tallies.insert(KEPT.into(), count)),
                Step::Keep { key, mut kind, spans } if is_new => {
                    round.count(COLLECTED, matches!(kind, Kind::Made(_)).into());
                    for span in spans {
                        let tag = Tag { position, kind: std::mem::replace(&mut kind, Kind::Bytes) };
                        round.batch_output.add(&key, tag, &span.read(host)?[..], host)?;
                    }
                }
                _ => {}
            }
        }
        host.leave_records();
        // The worker may now be idle for minutes. A running program keeps its current folder.
        let folder = &self.launcher.folder;
        let cleaned = if self.program.is_some() { folder.clean_out() } else { folder.clean() };
        cleaned.map_err(node_fault("clean the task's folder"))?;
        self.conclude(round, untried_from, host)
    }
}

impl Drop for ExecMapper {
    fn drop(&mut self) {
        self.program.iter_mut().for_each(Program::dismiss);
    }
}

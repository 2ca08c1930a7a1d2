//! Runs a batch, or what an earlier attempt has left of it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mesh_command::{Input, Launcher};
use mesh_protocols::job::Task;
use mesh_protocols::pack::{Key, Span};
use mesh_protocols::{Blob, codec};
use mesh_workload::records::Counts;
use mesh_workload::{Computation, Host, Mapper, TaskError, Trial, node_fault};

use crate::batch::{Batch, Item, Step};
use crate::capture::{Capture, Failure, Fault};
use crate::command;
use crate::harvest::{Failed, Harvest, Kind, Tag};
use crate::params::Params;
use crate::program::{Answer, Program};
use crate::template::{Name, Template};

/// An attempt ends after this many failures with no pass, as the node or the command is then likely at fault.
const MAX_FIRST_FAILURES: u32 = 10;
/// A program that has failed to start this often, and never started, is not tried again.
const MAX_FALSE_STARTS: u32 = 3;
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
    harvest: Harvest,
    counts: Counts,
    failed: BTreeMap<u32, Failed>,
    untried_from: u32,
    trial: Trial,
    new_failures: u32,
}

impl ExecMapper {
    pub fn new(job: &Computation, params: Params, host: &mut dyn Host) -> Result<Self, TaskError> {
        let on_gpu = params.gpu_command.clone().filter(|_| !host.attempt().gpus.is_empty());
        let words = on_gpu.unwrap_or_else(|| params.command.clone());
        Ok(Self {
            job: job.clone(),
            template: Template::new(&words, params.replace.as_ref()),
            launcher: Launcher::new(job.files, &params.setup, host)?,
            params,
            words,
            program: None,
            has_started: false,
            false_starts: Vec::new(),
        })
    }

    fn begin(&self, host: &mut dyn Host) -> Result<Round, TaskError> {
        let mut harvest = Harvest::new(&self.launcher.folder);
        let resumed = host.attempt().earlier.map(|draft| harvest.resume(draft, host)).transpose()?;
        let mut untried_from = if resumed.is_some() { u32::MAX } else { 0 };
        let ((counts, open), mut failed) = (resumed.unwrap_or_default(), BTreeMap::new());
        for Tag { position, kind } in open {
            match kind {
                Kind::Failed(record) => drop(failed.insert(position, *record)),
                _ => untried_from = position,
            }
        }
        let trial = Trial { keeps_going: self.params.keeps_going, ..Trial::default() };
        Ok(Round { harvest, counts, failed, untried_from, trial, new_failures: 0 })
    }

    fn has_tries_left(&self, record: &Failed) -> bool {
        record.tries <= self.params.setup.retries && !record.failure.is_hopeless
    }

    fn try_item(
        &mut self,
        round: &mut Round,
        position: u32,
        item: Item,
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        let tries = 1 + round.failed.remove(&position).map_or(0, |record| record.tries);
        let outcome = match host.enter_record(position) {
            Ok(()) => self.run(&item, tries, host),
            Err(error) => Err(Fault::Record(Failure { error, status: None, is_hopeless: true })),
        };
        match outcome {
            Ok(capture) => {
                round.harvest.add_capture(position, &item.key, capture, &self.launcher.folder, host)?;
                *round.counts.tallies.entry(PASSED.into()).or_default() += 1;
                round.trial.passed += 1;
                round.trial.mended += u32::from(tries > 1);
            }
            Err(Fault::Record(failure)) => {
                round.trial.error = summary(&item.key, &failure.error);
                host.say(vec![format!("{} (try {tries})", round.trial.error)]);
                round.new_failures += 1;
                round.failed.insert(position, Failed { key: item.key, number: item.number, failure, tries });
            }
            Err(Fault::Task(error)) => return Err(error),
        }
        Ok(())
    }

    fn run(&mut self, item: &Item, tries: u32, host: &mut dyn Host) -> Result<Capture, Fault> {
        let spans = item.spans(&self.job, host)?;
        if self.params.worker {
            return self.feed(&item.key, spans.as_deref(), host);
        }
        self.launcher.clean()?;
        let (folder, path) = (&self.launcher.folder, spans.as_ref().map(|_| command::path_of(&item.key)));
        let path = path.map(|path| if folder.is_shipped(&path) { Path::new(ASIDE).join(path) } else { path });
        let text = path.as_ref().map_or(item.key.as_bytes(), |path| path.as_os_str().as_bytes());
        let name = Name { text, is_file: path.is_some(), number: item.number };
        let words = self.template.fill(&name).map_err(Fault::because)?;
        let env = [("MESH_KEY", item.key.as_bytes()), ("MESH_TRY", tries.to_string().as_bytes())]
            .map(command::variable);
        let mut input = Input::Nothing;
        if let (Some(path), Some(spans)) = (&path, &spans) {
            command::write_record(folder, path, spans, host)?;
            if !self.template.names_record() {
                input = command::as_input(folder, path)?;
            }
        }
        command::run(&self.launcher, &self.params, (&words, &env), input, item.key.to_string(), host)
    }

    fn feed(&mut self, key: &Key, spans: Option<&[Span]>, host: &mut dyn Host) -> Result<Capture, Fault> {
        loop {
            let mut program = self.program.take().map_or_else(|| self.start_program(host), Ok)?;
            self.launcher.folder.clean_out().map_err(node_fault("clean the task's folder"))?;
            let outcome = match program.serve(&self.launcher.folder, &self.params, key, spans, host)? {
                Answer::Done(capture) => Ok(*capture),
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
            Ok(_) => self.has_started = true,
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
        let Round { mut harvest, counts, failed, mut trial, .. } = round;
        for (position, record) in failed {
            *if self.has_tries_left(&record) { &mut trial.failing } else { &mut trial.given_up } += 1;
            harvest.mark(Tag { position, kind: Kind::Failed(Box::new(record)) });
        }
        untried_from.inspect(|&position| harvest.mark(Tag { position, kind: Kind::Untried }));
        trial.is_final = trial.failing == 0 && untried_from.is_none();
        let output = harvest.store(counts, trial.is_final, host)?;
        host.report_trial(trial);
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
            if round.trial.passed == 0 && round.new_failures >= MAX_FIRST_FAILURES {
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
                    for span in spans {
                        let tag = Tag { position, kind: std::mem::replace(&mut kind, Kind::Bytes) };
                        round.harvest.add(&key, tag, &span.read(host)?[..], host)?;
                    }
                }
                _ => {}
            }
        }
        host.leave_records();
        self.conclude(round, untried_from, host)
    }
}

impl Drop for ExecMapper {
    fn drop(&mut self) {
        self.program.iter_mut().for_each(Program::dismiss);
    }
}

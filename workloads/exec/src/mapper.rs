//! Runs a batch, or what an earlier attempt has left of it.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use mesh_command::{Given, Input, Launcher};
use mesh_protocols::job::Task;
use mesh_protocols::pack::{Key, Record, Span};
use mesh_protocols::{Blob, codec};
use mesh_workload::{AttemptReport, Computation, Host, Mapper, TaskError, node_fault};

use crate::batch::{Batch, Content, Item, Step};
use crate::batch_output::{Failed, Kind, MARKS_EXECUTABLES_FROM, Tag};
use crate::capture::{Capture, Failure, Fault};
use crate::command::{self, Meanwhile};
use crate::open::journal::{self, Ran};
use crate::open::{self, Placer};
use crate::params::{Params, Source};
use crate::paths::path_of;
use crate::program::{Answer, Program};
use crate::round::{COLLECTED, PASSED, Round};
use crate::template::{Name, Template};

/// An attempt ends after this many failures with no pass, as the node or the command is then likely at fault.
const MAX_FIRST_FAILURES: u32 = 10;
/// A program that has failed to start this often, and never started, is not tried again.
const MAX_FALSE_STARTS: u32 = 3;
/// An earlier job ends as it began, and may share its tasks with nodes that are not upgraded. So it keeps nothing
/// of a failure, makes no folders in `$MESH_OUT`, and gives no line on standard input.
const GENEROUS_FROM: u32 = 2;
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
    placer: Placer,
    launcher: Launcher,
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
            placer: Placer::default(),
        })
    }

    fn has_tries_left(&self, record: &Failed) -> bool {
        let least = match &record.failure {
            failure if failure.error.contains(AttemptReport::UNFIT) => AttemptReport::MIN_UNFIT_RETRIES,
            failure if failure.blames_node() => AttemptReport::MIN_NODE_RETRIES,
            _ => 0,
        };
        record.tries <= self.params.setup.retries.max(least) && !record.failure.is_hopeless
    }

    fn try_item(
        &mut self,
        round: &mut Round,
        (steps, outputs): (&[Step], &[(u32, Blob)]),
        (position, item): (u32, &Item),
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        let (tries, began) =
            (1 + round.failed.get(&position).map_or(0, |record| record.tries), Instant::now());
        let (mut capture, mut given) =
            (Capture::new(&self.launcher.folder, self.params.max_output_bytes), Given::default());
        round.checkpoint(steps, host)?;
        let mut meanwhile = |host: &mut dyn Host| {
            host.report_slow(item.key.to_string(), began.elapsed());
            if host.is_stopped() { Err(Fault::Stopped) } else { Ok(round.checkpoint(steps, host)?) }
        };
        let outcome = match host.enter_record(position) {
            Ok(()) => self.run((item, outputs), tries, &mut given, (&mut capture, &mut meanwhile), host),
            Err(error) => Err(Fault::hopeless(error)),
        };
        let failed = match outcome {
            Ok(()) => None,
            Err(Fault::Record(failure)) => {
                Some(Failed { key: item.key.clone(), number: item.number, failure, tries })
            }
            Err(Fault::Task(error)) => return Err(error),
            Err(Fault::Stopped) => return Ok(()),
        };
        round.untried_from = round.untried_from.max(position + 1);
        let (folder, ending, first_part) =
            (&self.launcher.folder, capture.ending, round.batch_output.part_count());
        let is_last = failed.as_ref().is_none_or(|record| !self.has_tries_left(record));
        self.add_try(round, (position, item, tries), failed.as_ref(), capture, host)?;
        if let (Content::Line(line), true) = (&item.content, is_last) {
            let ran = Ran::new(
                line,
                host.attempt().node,
                began.elapsed(),
                ending,
                failed.as_ref().map(|it| &it.failure),
            );
            journal::add(
                &mut round.batch_output,
                (position, first_part),
                ran,
                (folder, &given, &self.placer),
            )?;
        }
        match failed {
            Some(record) => round.failed.insert(position, record),
            None => round.failed.remove(&position),
        };
        Ok(())
    }

    fn add_try(
        &self,
        round: &mut Round,
        (position, item, tries): (u32, &Item, u32),
        failed: Option<&Failed>,
        mut capture: Capture,
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        let folder = &self.launcher.folder;
        let is_aside = self.params.source != Source::Appended && folder.is_shipped(&path_of(&item.key));
        let place = (folder, Path::new(if is_aside { ASIDE } else { "" }));
        let Some(record) = failed else {
            round.count(COLLECTED, capture.made.len() as u64);
            round.count(PASSED, 1);
            round.report.passed += 1;
            round.report.mended += u32::from(tries > 1);
            return round.batch_output.add_capture((position, &item.key), true, capture, place, host);
        };
        round.report.error = summary(&item.key, &record.failure.error);
        host.say(vec![format!("{} (try {tries})", round.report.error)]);
        round.new_failures += 1;
        if !self.has_tries_left(record) && self.job.version >= GENEROUS_FROM {
            let tails = capture.tails().map_err(node_fault("read a command's output"))?;
            round.batch_output.mark(Tag { position, kind: Kind::Tails(tails.into()) });
            // Output past the limit would fill the mesh instead.
            if !record.failure.is_hopeless {
                round.batch_output.add_capture((position, &item.key), false, capture, place, host)?;
                round.counts.failed_records += 1;
            }
        }
        Ok(())
    }

    /// `capture` gets what the record gave, whether or not it passes. `outputs` are of the tasks that it comes after.
    fn run(
        &mut self,
        (item, outputs): (&Item, &[(u32, Blob)]),
        tries: u32,
        given: &mut Given,
        (capture, meanwhile): (&mut Capture, Meanwhile<'_>),
        host: &mut dyn Host,
    ) -> Result<(), Fault> {
        let record = item.record(&self.job, host)?;
        let ran = if self.params.worker {
            self.feed(&item.key, record.as_ref().map(|record| &record.spans[..]), (capture, meanwhile), host)
        } else {
            if let Content::Line(line) = &item.content {
                self.launcher.folder.spared = line.folders(&self.launcher.folder.current);
            }
            self.launcher.clean()?;
            let (words, input) = match &item.content {
                Content::Line(line) => {
                    self.placer.place(&self.launcher.folder, (line, outputs), given, host)?;
                    (line.words(&self.launcher), Input::Nothing)
                }
                _ => self.prepare(item, record.as_ref(), given, host)?,
            };
            let env = [("MESH_KEY", item.key.as_bytes()), ("MESH_TRY", tries.to_string().as_bytes())]
                .map(command::variable);
            let (timeout, label) = (self.params.setup.timeout(), item.key.to_string());
            command::run(&self.launcher, timeout, (&words, &env, input), label, (capture, meanwhile), host)
        };
        let ran = match self.params.source {
            Source::Appended => ran.and(open::check_strays(&self.launcher.folder)),
            _ => ran,
        };
        // A worker's folder outlasts its records, so what is in it belongs to none.
        let collects =
            (self.params.collects || self.params.source == Source::Appended) && !self.params.worker;
        ran.and(capture.find_files(&self.launcher.folder, collects.then_some(given)))
    }

    /// Writes out the record, and gives the command's words and its standard input.
    fn prepare(
        &self,
        item: &Item,
        record: Option<&Record>,
        given: &mut Given,
        host: &mut dyn Host,
    ) -> Result<(Vec<OsString>, Input), Fault> {
        let (folder, path) = (&self.launcher.folder, record.map(|_| path_of(&item.key)));
        let path = path.map(|path| if folder.is_shipped(&path) { Path::new(ASIDE).join(path) } else { path });
        let text = path.as_ref().map_or(item.key.as_bytes(), |path| path.as_os_str().as_bytes());
        let name = Name { text, is_file: path.is_some(), number: item.number };
        let words = self.template.fill(&name).map_err(Fault::because)?;
        let is_generous = self.job.version >= GENEROUS_FROM;
        if let Some((path, record)) = path.as_ref().zip(record) {
            command::write_record(folder, path, record, given, host)?;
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
        (capture, meanwhile): (&mut Capture, Meanwhile<'_>),
        host: &mut dyn Host,
    ) -> Result<(), Fault> {
        loop {
            self.launcher.folder.clean_out().map_err(node_fault("clean the task's folder"))?;
            let mut program = self.program.take().map_or_else(|| self.start_program(host), Ok)?;
            let outcome =
                match program.serve(&self.launcher.folder, key, spans, (capture, meanwhile), host)? {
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
            let (unfit, cause) = (AttemptReport::UNFIT, &failure.error);
            return Err(Fault::unstarted(format!(
                "{unfit}: its worker failed to start {MAX_FALSE_STARTS} times: {cause}"
            )));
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

    fn conclude(&self, mut round: Round, steps: &[Step], host: &mut dyn Host) -> Result<Blob, TaskError> {
        let failing = round.failed.values().filter(|record| self.has_tries_left(record)).count() as u32;
        let mut untried = steps.iter().skip(round.untried_from as usize);
        let is_final = failing == 0 && !untried.any(|step| matches!(step, Step::Run(_)));
        let output = round.store(steps, is_final, host)?;
        let (given_up, keeps_going) = (round.failed.len() as u32 - failing, self.params.keeps_going);
        host.report_attempt(AttemptReport { failing, given_up, is_final, keeps_going, ..round.report });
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
        let (batch, outputs) = match self.params.source {
            Source::Appended => open::read_task(task, host)?,
            _ => (codec::decode::<Batch>(&task.payload)?, Vec::new()),
        };
        let mut round = Round::new(&self.launcher.folder.spool);
        round.batch_output.marks_executables = self.job.version >= MARKS_EXECUTABLES_FROM;
        match host.attempt().earlier {
            Some(draft) => round.resume(draft, host)?,
            None => Span::foresee(batch.listed_spans(), host)?,
        }
        let steps = Vec::from_iter(batch.steps(self.params.digits));
        round.keep(&steps, host)?;
        for (position, step) in (0..).zip(&steps) {
            if host.is_stopped() || (round.report.passed == 0 && round.new_failures >= MAX_FIRST_FAILURES) {
                break;
            }
            let is_due = position >= round.untried_from
                || round.failed.get(&position).is_some_and(|record| self.has_tries_left(record));
            if let (Step::Run(item), true) = (step, is_due) {
                self.try_item(&mut round, (&steps, &outputs), (position, item), host)?;
            }
        }
        host.leave_records();
        // The worker may now be idle for minutes. A running program keeps its current folder.
        let folder = &mut self.launcher.folder;
        folder.spared.clear();
        let cleaned = if self.program.is_some() { folder.clean_out() } else { folder.clean() };
        cleaned.map_err(node_fault("clean the task's folder"))?;
        self.conclude(round, &steps, host)
    }
}

impl Drop for ExecMapper {
    fn drop(&mut self) {
        self.program.iter_mut().for_each(Program::dismiss);
    }
}

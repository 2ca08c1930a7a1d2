//! Runs a mapper, combiner or reducer: its environment, its pipes, and what it leaves beside its output.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;

use bytes::Bytes;
use mesh_command::{Ending, ErrorLog, Event, Input, Launcher, Process, os_text, word};
use mesh_protocols::pack::{Key, PackBuilder, PackInfo};
use mesh_workload::{Host, TaskError, append_file, node_fault};

use crate::contract::{Counters, Lines, Report};
use crate::input::Text;
use crate::settings::{Settings, names};
use crate::splits::Split;

/// A longer line of standard error is taken in pieces.
const MAX_ERROR_LINE_BYTES: usize = 4096;
/// The mesh cuts a long error short, and the end of a traceback says the most.
const STDERR_TAIL_BYTES: usize = 600;

/// Why an attempt gave no output.
pub enum TaskFailure {
    Task(TaskError),
    /// It may pass on another try.
    Program(String),
}

impl From<TaskError> for TaskFailure {
    fn from(error: TaskError) -> Self {
        Self::Task(error)
    }
}

/// Which program of the job is meant.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    Mapper(&'a Split),
    /// With its task's first split.
    Combiner(&'a Split),
    Reducer(u32),
}

impl Role<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::Mapper(_) => "mapper",
            Self::Combiner(_) => "combiner",
            Self::Reducer(_) => "reducer",
        }
    }

    fn label(self) -> String {
        match self {
            Self::Reducer(number) => format!("reducer {number}"),
            Self::Mapper(split) | Self::Combiner(split) => {
                format!("{} {} ({})", self.name(), split.number, split.file)
            }
        }
    }
}

pub type TakeLine<'a> = dyn FnMut(&[u8], &mut dyn Host) -> Result<(), TaskError> + 'a;

/// The programs of one attempt at a task.
pub struct Programs<'a> {
    pub settings: &'a Settings,
    pub launcher: &'a mut Launcher,
    /// From 0.
    pub attempt: u32,
    pub counters: Counters,
    /// What they wrote to their output folder.
    pub side_files: Vec<PackInfo>,
}

impl Programs<'_> {
    pub fn run(
        &mut self,
        (role, command): (Role<'_>, &[String]),
        text: &mut dyn Text,
        take: &mut TakeLine<'_>,
        host: &mut dyn Host,
    ) -> Result<(), TaskFailure> {
        let failed = |cause| TaskFailure::Program(format!("{}: {cause}", role.label()));
        self.launcher.clean()?;
        self.settings.params.archives.iter().try_for_each(|archive| archive.link(&self.launcher.folder))?;
        let words = Vec::from_iter(command.iter().map(OsString::from));
        let process =
            self.launcher.start(&words, &self.environment(role, host), Input::Fed).map_err(failed)?;
        let (ending, stderr_tail) = self.follow(role, process, text, take, host)?;
        let cause = match ending {
            Ending::Exited(0) => None,
            Ending::Exited(_) | Ending::Signalled(_) if !self.settings.exit_status_counts => None,
            Ending::TimedOut(time) => Some(format!(
                "it neither read nor wrote for {} s (see --timeout and mapreduce.task.timeout)",
                time.as_secs_f64()
            )),
            other => Some(other.to_string()),
        };
        if let Some(cause) = cause {
            return Err(failed(if stderr_tail.is_empty() {
                cause
            } else {
                format!("{cause}: {stderr_tail}")
            }));
        }
        let files = self.launcher.folder.outputs().map_err(failed)?;
        Ok(self.keep_side_files(files.into_iter().map(|(path, _)| word(path)).collect(), host)?)
    }

    /// Returns the end of its standard error too.
    fn follow(
        &mut self,
        role: Role<'_>,
        mut process: Process,
        text: &mut dyn Text,
        take: &mut TakeLine<'_>,
        host: &mut dyn Host,
    ) -> Result<(Ending, String), TaskError> {
        let mut output = Lines::new(format!("the {}'s output", role.name()));
        let (mut log, mut error_line) = (ErrorLog::new(role.label()), Vec::new());
        process.await_end_of_output();
        let ending = loop {
            process.allow(self.settings.timeout);
            match process.next(host)? {
                Event::Hungry => match text.next_block(host)? {
                    Some(block) => process.feed(Bytes::copy_from_slice(block)),
                    None => process.close_input(),
                },
                Event::Output(block) => output.push(block, |line| take(line, host))?,
                Event::Errors(block) => {
                    for piece in block.split_inclusive(|&byte| byte == b'\n') {
                        error_line.extend_from_slice(piece);
                        if piece.ends_with(b"\n") || error_line.len() > MAX_ERROR_LINE_BYTES {
                            self.hear(&mut error_line, &mut log, host);
                        }
                    }
                }
                Event::Tick => {}
                Event::Ended(ending) => break ending,
            }
        };
        host.report_memory(0);
        self.hear(&mut error_line, &mut log, host);
        output.finish(|line| take(line, host))?;
        let mut said = log.finish(host);
        Ok((ending, said.split_off(said.ceil_char_boundary(said.len().saturating_sub(STDERR_TAIL_BYTES)))))
    }

    /// Takes a line of standard error, and clears it.
    fn hear(&mut self, line: &mut Vec<u8>, log: &mut ErrorLog, host: &mut dyn Host) {
        let text = String::from_utf8_lossy(line);
        match Report::parse(&text, &self.settings.reporter_prefix) {
            Report::Counter { group, name, amount } => self.counters.add(format!("{group}.{name}"), amount),
            Report::Status(status) => log.add(format!("status: {status}\n").as_bytes(), host),
            Report::Malformed => log.add(format!("neither a counter nor a status: {text}").as_bytes(), host),
            Report::Log => log.add(line, host),
        }
        line.clear();
    }

    fn environment(&self, role: Role<'_>, host: &dyn Host) -> Vec<(OsString, OsString)> {
        let (params, job) = (&self.settings.params, format!("{}_0001", host.attempt().job));
        let (kind, number, split) = match role {
            Role::Mapper(split) | Role::Combiner(split) => ('m', split.number, Some(split)),
            Role::Reducer(number) => ('r', number, None),
        };
        let mut settings =
            BTreeMap::from_iter(params.settings.iter().map(|(name, value)| (&name[..], value.into())));
        let own = [
            (names::REDUCERS, self.settings.reducers().to_string()),
            ("mapreduce.job.id", format!("job_{job}")),
            ("mapreduce.task.id", format!("task_{job}_{kind}_{number:06}")),
            ("mapreduce.task.attempt.id", format!("attempt_{job}_{kind}_{number:06}_{}", self.attempt)),
            ("mapreduce.task.partition", number.to_string()),
            ("mapreduce.task.ismap", split.is_some().to_string()),
        ];
        settings.extend(own.map(|(name, value)| (name, OsString::from(value))));
        settings.insert("mapreduce.task.output.dir", self.launcher.folder.out.clone().into());
        if let Some(split) = split {
            settings.insert("mapreduce.map.input.file", os_text(&split.file).into());
            settings.insert("mapreduce.map.input.start", split.bytes.start.to_string().into());
            settings.insert("mapreduce.map.input.length", split.size().to_string().into());
        }
        let is_free =
            |variable: &String| params.setup.env.iter().all(|(name, _)| os_text(name) != &variable[..]);
        let variables = settings.into_iter().flat_map(|(name, value)| {
            names::variables(name).filter(is_free).map(move |variable| (variable.into(), value.clone()))
        });
        let of_phase = if split.is_some() { &self.settings.map_env } else { &self.settings.reduce_env };
        let of_phase = of_phase.iter().filter(|(variable, _)| is_free(variable));
        of_phase.map(|(variable, value)| (variable.into(), value.into())).chain(variables).collect()
    }

    fn keep_side_files(&mut self, mut names: Vec<Key>, host: &mut dyn Host) -> Result<(), TaskError> {
        if names.is_empty() {
            return Ok(());
        }
        names.sort();
        let (mut pack, fault) = (PackBuilder::default(), node_fault("read a file that a program wrote"));
        for name in names {
            let file = File::open(self.launcher.folder.out.join(os_text(&name))).map_err(&fault)?;
            append_file(&mut pack, &name, file, host)?;
        }
        self.side_files.push(pack.finish(host)?);
        Ok(())
    }
}

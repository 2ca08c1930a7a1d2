//! Runs one command to its end.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use mesh_command::{ErrorLog, Event, Folder, Given, Input, Launcher};
use mesh_protocols::pack::{Key, Record};
use mesh_workload::{Host, TaskError, make_executable, node_fault, write_spans};

use crate::capture::{Capture, Fault};

pub const OUTPUT_CHECK_PERIOD: Duration = Duration::from_millis(500);

/// Called twice a second while a record runs.
pub type Meanwhile<'a> = &'a mut dyn FnMut(&mut dyn Host) -> Result<(), Fault>;

/// `label` starts its lines in the job's log.
pub fn run(
    launcher: &Launcher,
    timeout: Option<Duration>,
    (words, env, input): (&[OsString], &[(OsString, OsString)], Input),
    label: String,
    (capture, meanwhile): (&mut Capture, Meanwhile<'_>),
    host: &mut dyn Host,
) -> Result<(), Fault> {
    let mut process = launcher.start(words, env, input).map_err(Fault::unstarted)?;
    process.allow(timeout);
    process.wake_every(OUTPUT_CHECK_PERIOD);
    let mut log = ErrorLog::new(label);
    loop {
        match process.next(host)? {
            Event::Output(bytes) => capture.add_stdout(bytes)?,
            Event::Errors(bytes) => {
                log.add(bytes, host);
                capture.add_stderr(bytes)?;
            }
            Event::Tick => {
                capture.check(launcher.folder.output_bytes())?;
                meanwhile(host)?;
            }
            Event::Hungry => process.close_input(),
            Event::Ended(ending) => {
                let stderr = log.finish(host);
                capture.ending = Some(ending);
                return if ending.is_success() { Ok(()) } else { Err(Fault::of_ending(ending, &stderr)) };
            }
        }
    }
}

pub fn variable((name, value): (&str, &[u8])) -> (OsString, OsString) {
    let before_zero = value.split(|&byte| byte == 0).next().unwrap_or_default();
    (name.into(), OsStr::from_bytes(before_zero).into())
}

pub fn write_record(
    folder: &Folder,
    path: &Path,
    record: &Record,
    given: &mut Given,
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    let fault = node_fault("write out a record");
    let file = folder.create(path).map_err(&fault)?;
    write_spans(&record.spans, &file, host)?;
    if record.is_executable {
        make_executable(&file).map_err(&fault)?;
    }
    given.add(path, &file).map_err(&fault)
}

pub fn file_input(folder: &Folder, path: &Path) -> Result<Input, TaskError> {
    File::open(folder.current.join(path)).map(Input::File).map_err(node_fault("open a record"))
}

pub fn line_input(folder: &Folder, line: &Key) -> Result<Input, TaskError> {
    let fault = node_fault("write out a line");
    let file = tempfile::tempfile_in(&folder.spool).map_err(&fault)?;
    file.write_all_at(line.wrapped("", "\n").as_bytes(), 0).map_err(&fault)?;
    Ok(Input::File(file))
}

//! Runs one command to its end.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mesh_command::{ErrorLog, Event, Folder, Input, Launcher};
use mesh_protocols::pack::{Key, Span};
use mesh_workload::{Host, TaskError, node_fault, write_spans};

use crate::capture::{Capture, Fault};
use crate::params::Params;

pub const OUTPUT_CHECK_PERIOD: Duration = Duration::from_millis(500);
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 2048;

/// `label` starts its lines in the job's log.
pub fn run(
    launcher: &Launcher,
    params: &Params,
    (words, env): (&[OsString], &[(OsString, OsString)]),
    input: Input,
    label: String,
    host: &mut dyn Host,
) -> Result<Capture, Fault> {
    let mut process = launcher.start(words, env, input).map_err(Fault::because)?;
    process.allow(params.setup.timeout());
    process.wake_every(OUTPUT_CHECK_PERIOD);
    let (mut capture, mut log) =
        (Capture::new(&launcher.folder, params.max_output_bytes), ErrorLog::new(label));
    loop {
        match process.next(host)? {
            Event::Output(bytes) => capture.add_stdout(bytes)?,
            Event::Errors(bytes) => {
                log.add(bytes, host);
                capture.add_stderr(bytes)?;
            }
            Event::Tick => capture.check(launcher.folder.output_bytes())?,
            Event::Hungry => process.close_input(),
            Event::Ended(ending) => {
                let stderr = log.finish(host);
                return if ending.is_success() {
                    capture.with_files(&launcher.folder)
                } else {
                    Err(Fault::of_ending(ending, &stderr))
                };
            }
        }
    }
}

pub fn variable((name, value): (&str, &[u8])) -> (OsString, OsString) {
    let before_zero = value.split(|&byte| byte == 0).next().unwrap_or_default();
    (name.into(), OsStr::from_bytes(before_zero).into())
}

/// The key itself, unless it is no plain path, as a SequenceFile's may not be. Then as much of its end as can be one.
pub fn path_of(key: &Key) -> PathBuf {
    let key = &key.as_bytes()[key.as_bytes().len().saturating_sub(MAX_PATH_BYTES)..];
    let parts = key.split(|byte| b"/\0".contains(byte)).filter(|part| !matches!(*part, b"" | b"." | b".."));
    let path: PathBuf =
        parts.map(|part| OsStr::from_bytes(&part[part.len().saturating_sub(MAX_NAME_BYTES)..])).collect();
    if path == Path::new("") { "record".into() } else { path }
}

pub fn write_record(
    folder: &Folder,
    path: &Path,
    spans: &[Span],
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    write_spans(spans, folder.create(path).map_err(node_fault("write out a record"))?, host)
}

pub fn as_input(folder: &Folder, path: &Path) -> Result<Input, TaskError> {
    File::open(folder.current.join(path)).map(Input::File).map_err(node_fault("open a record"))
}

//! Runs COLMAP, confined as a user's program is.

pub mod database;
pub mod dense;
pub mod sparse;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mesh_command::{Ending, Event, Input, Launcher, Setup};
use mesh_workload::{Host, TaskError};

const PROGRAM: &str = "colmap";
const KEPT_OUTPUT_BYTES: usize = 400;

/// Tells builds apart by their size, if one is installed. Asking for its version would slow every worker's start.
pub fn build() -> Option<String> {
    let folders = std::env::var_os("PATH")?;
    let mut programs =
        std::env::split_paths(&folders).filter_map(|folder| folder.join(PROGRAM).metadata().ok());
    Some(format!("COLMAP of {} bytes", programs.find(|program| program.is_file())?.len()))
}

/// It is asked only where there may be a GPU.
pub fn has_cuda() -> bool {
    let has_driver = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists());
    let says_so = || {
        let help = Command::new(PROGRAM).arg("help").stdin(Stdio::null()).output();
        help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("with CUDA"))
    };
    (has_driver || std::env::var_os("CUDA_VISIBLE_DEVICES").is_some()) && says_so()
}

/// With an empty folder to work in.
pub struct Colmap(Launcher);

impl Colmap {
    pub fn new(host: &mut dyn Host) -> Result<Self, TaskError> {
        let mut launcher = Launcher::new(None, &Setup::default(), host)?;
        launcher.clean()?;
        Ok(Self(launcher))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.folder.current.join(name)
    }

    /// `command` is words between spaces, none of them a user's. The inner error is COLMAP's own failure.
    pub fn run(&self, command: &str, host: &mut dyn Host) -> Result<Result<(), String>, TaskError> {
        let words =
            Vec::from_iter([PROGRAM].into_iter().chain(command.split_whitespace()).map(OsString::from));
        let (mut process, mut said) =
            (self.0.start(&words, &[], Input::Nothing).map_err(TaskError::Node)?, Vec::new());
        loop {
            match process.next(host)? {
                Event::Output(bytes) | Event::Errors(bytes) => {
                    said.extend(bytes);
                    said.drain(..said.len().saturating_sub(KEPT_OUTPUT_BYTES));
                }
                Event::Ended(ending) if ending.is_success() => return Ok(Ok(())),
                // Neither follows from the photos, so it must not be cached as their fault.
                Event::Ended(ending @ (Ending::OverMemory(_) | Ending::Signalled(9 | 15))) => {
                    return Err(TaskError::Node(format!("COLMAP was stopped: {ending}; lower --split")));
                }
                // An instruction that the CPU lacks, a failing or full disk, and a missing library.
                Event::Ended(ending @ (Ending::Signalled(4 | 7 | 25) | Ending::Exited(126 | 127))) => {
                    return Err(TaskError::Node(format!("COLMAP cannot run here: {ending}")));
                }
                Event::Ended(ending) => {
                    let said = String::from_utf8_lossy(&said);
                    let last = said.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default().trim();
                    return Ok(Err(format!("COLMAP failed with {ending}: {last}")));
                }
                Event::Hungry | Event::Tick => {}
            }
        }
    }
}

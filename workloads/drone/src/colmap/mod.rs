//! Runs COLMAP, confined as a user's program is.

pub mod database;
pub mod sparse;
mod version;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use mesh_command::{Ending, Event, Input, Launcher, Setup};
use mesh_workload::{Host, TaskError};

pub use self::version::Installed;

const PROGRAM: &str = "colmap";
/// COLMAP can miss the signal that ends its threads, and then sleeps for ever. Otherwise it always computes.
const MAX_IDLE_SECONDS: u32 = 15;
const KEPT_OUTPUT_BYTES: usize = 8 << 10;
/// In what its mapper says, up to case, when the photos give no model.
const NO_MODEL: [&str; 2] = ["failed to create sparse model", "failed to create any sparse model"];

/// Tells builds apart by their version and size, if one that works is installed.
pub fn build() -> Option<String> {
    let folders = std::env::var_os("PATH")?;
    let mut programs =
        std::env::split_paths(&folders).filter_map(|folder| folder.join(PROGRAM).metadata().ok());
    Some(format!(
        "{} of {} bytes",
        Installed::find()?.name,
        programs.find(|program| program.is_file())?.len()
    ))
}

/// With an empty folder to work in.
pub struct Colmap {
    launcher: Launcher,
}

impl Colmap {
    pub fn new(host: &mut dyn Host) -> Result<Self, TaskError> {
        let mut launcher = Launcher::new(None, &Setup::default(), host)?;
        launcher.clean()?;
        Ok(Self { launcher })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.launcher.folder.current.join(name)
    }

    /// `command` is words between spaces, none of them a user's, with options as 3.8 spells them. That its mapper finds
    /// no model is no failure. Any other is the node's.
    pub fn run(&self, command: &str, host: &mut dyn Host) -> Result<(), TaskError> {
        let installed =
            Installed::find().ok_or(TaskError::Node("this node has no COLMAP 3.8 to 4.x".into()))?;
        let words = [PROGRAM].into_iter().chain(command.split_whitespace());
        let words = Vec::from_iter(words.map(|word| OsString::from(installed.spell(word))));
        let (mut process, mut said) =
            (self.launcher.start(&words, &[], Input::Nothing).map_err(TaskError::Node)?, Vec::new());
        process.wake_every(Duration::from_secs(1));
        let (mut cpu_ticks, mut idle_seconds) = (0, 0);
        loop {
            match process.next(host)? {
                Event::Output(bytes) | Event::Errors(bytes) => {
                    said.extend(bytes);
                    said.drain(..said.len().saturating_sub(KEPT_OUTPUT_BYTES));
                }
                Event::Ended(ending) if ending.is_success() => return Ok(()),
                Event::Ended(ending @ (Ending::OverMemory(_) | Ending::Signalled(9 | 15))) => {
                    return Err(TaskError::Node(format!("COLMAP was stopped: {ending}; lower --split")));
                }
                Event::Ended(ending) => {
                    let said = String::from_utf8_lossy(&said);
                    if NO_MODEL.iter().any(|words| said.to_lowercase().contains(words)) {
                        return Ok(());
                    }
                    let cause = format!("{} failed with {ending}: {:.300}", installed.name, cause_in(&said));
                    // Only an abort or a bad access may come of one submodel, which then leaves a hole.
                    if !matches!(ending, Ending::Signalled(6 | 11)) {
                        host.leave_records();
                    }
                    return Err(TaskError::Node(cause));
                }
                Event::Tick if idle_seconds == MAX_IDLE_SECONDS => {
                    host.leave_records();
                    return Err(TaskError::Node(format!("{} hung, and was stopped", installed.name)));
                }
                Event::Tick => {
                    let before = std::mem::replace(&mut cpu_ticks, process.cpu_ticks());
                    idle_seconds = if cpu_ticks == before { idle_seconds + 1 } else { 0 };
                }
                Event::Hungry => {}
            }
        }
    }
}

/// A crash ends with its stack, so the last line may say nothing.
fn cause_in(said: &str) -> &str {
    let mut lines = said.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_cause =
        |line: &&str| ["error", "failed", "what()"].iter().any(|word| line.to_lowercase().contains(word));
    lines.clone().rfind(is_cause).or(lines.next_back()).unwrap_or_default()
}

//! What a finished program printed.

use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::waiting::{HANG_TIME, POLL_PERIOD, is_interrupted};

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// Kills a program that hangs.
pub fn run(command: &mut Command) -> anyhow::Result<Output> {
    run_within(command, HANG_TIME)
}

pub fn run_unlimited(command: &mut Command) -> anyhow::Result<Output> {
    run_within(command, Duration::MAX)
}

fn run_within(command: &mut Command, limit: Duration) -> anyhow::Result<Output> {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let (id, began, (sender, finished)) = (Pid::from_child(&child), Instant::now(), mpsc::channel());
    std::thread::spawn(move || sender.send(child.wait_with_output()));
    while began.elapsed() < limit && !is_interrupted() {
        if let Ok(output) = finished.recv_timeout(POLL_PERIOD) {
            let std::process::Output { status, stdout, stderr } = output?;
            return Ok(Output {
                code: status.code(),
                stdout,
                stderr: String::from_utf8_lossy(&stderr).into(),
            });
        }
    }
    let _ = kill_process(id, Signal::KILL);
    ensure!(!is_interrupted(), "interrupted");
    let said = finished.recv_timeout(HANG_TIME)??.stderr;
    bail!("{:?} hangs, having said: {}", command.get_args(), String::from_utf8_lossy(&said))
}

impl Output {
    /// The standard output of a program that must have succeeded.
    pub fn text(&self) -> anyhow::Result<String> {
        ensure!(self.code == Some(0), "exit status {:?}: {}", self.code, self.stderr);
        Ok(String::from_utf8_lossy(&self.stdout).trim().into())
    }

    pub fn json(&self) -> anyhow::Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.text()?)?)
    }
}

//! What a finished program printed.

use std::process::Command;

use anyhow::{Context, ensure};

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> anyhow::Result<Output> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&output.stderr).into();
    Ok(Output { code: output.status.code(), stdout: output.stdout, stderr })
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

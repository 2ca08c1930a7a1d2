//! `exec` on real daemons.

mod confinement;
mod failures;
mod output;
mod requests;
mod workers;

use std::fs;

use mesh_testnet::{Node, Output, run};
use serde_json::Value;

use crate::support::*;

struct Ran {
    output: Output,
    out: Folder,
}

/// Runs `script` in a shell, after the flags and inputs in `words`.
fn shell(node: &Node, words: &[&str], script: &str) -> Result<Ran> {
    exec(node, &[words, &["--", "sh", "-c", script]].concat())
}

fn exec(node: &Node, words: &[&str]) -> Result<Ran> {
    let out = Folder::new();
    let output = run(node.ctl_command().args(["submit", "exec", "--json", "--out", out.path()]).args(words))?;
    Ok(Ran { output, out })
}

fn detach(node: &Node, words: &[&str], script: &str) -> Result<String> {
    node.ctl([&["submit", "exec", "--detach"], words, &["--", "sh", "-c", script]].concat())?.text()
}

fn numbers(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|number| format!("{number}\n")).collect()
}

/// The lines that commands have appended to a file.
fn noted(folder: &Folder, name: &str) -> Vec<String> {
    fs::read_to_string(folder.join(name)).unwrap_or_default().lines().map(Into::into).collect()
}

impl Ran {
    #[track_caller]
    fn ends(self, code: i32) -> Self {
        assert_eq!(self.output.code, Some(code), "{}", self.output.stderr);
        self
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.out.join(name)).unwrap()
    }

    fn status(&self) -> Value {
        serde_json::from_slice(&self.output.stdout).unwrap()
    }

    /// Each as its key and its error.
    fn errors(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap().into();
        self.out.lines("errors.jsonl").iter().map(|line| (text(&line["key"]), text(&line["error"]))).collect()
    }
}

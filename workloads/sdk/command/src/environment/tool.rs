//! Runs the installers, on the submitter.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Tool {
    name: &'static str,
    path: PathBuf,
    /// Of the user's file, where its relative paths and the tool's settings are.
    folder: PathBuf,
}

impl Tool {
    pub fn uv(folder: &Path) -> Result<Self, String> {
        let advice = "--requirements needs uv on this machine, though not on the nodes: run `pip install uv`";
        Self::find("uv", "UV", folder).ok_or_else(|| advice.into())
    }

    pub fn micromamba(folder: &Path) -> Result<Self, String> {
        let advice = "--conda needs micromamba on this machine, though not on the nodes: run `conda install -c \
                      conda-forge micromamba`, or see https://mamba.readthedocs.io";
        Self::find("micromamba", "MAMBA_EXE", folder).ok_or_else(|| advice.into())
    }

    /// Micromamba is often only a function of the shell, which names the program in a variable.
    fn find(name: &'static str, variable: &str, folder: &Path) -> Option<Self> {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.ends_with(name));
        let mut places = std::env::split_paths(&search).map(|folder| folder.join(name)).chain(named);
        let path = std::path::absolute(places.find(|path| path.is_file())?).ok()?;
        Some(Self { name, path, folder: folder.into() })
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(words).current_dir(&self.folder);
        // The user's settings may ask for links into a cache, which nodes do not have.
        command.env("UV_LINK_MODE", "hardlink").env_remove("VIRTUAL_ENV");
        command
    }

    /// It says what it does, and why it fails, on this program's standard error.
    pub fn run(&self, command: &mut Command) -> Result<(), String> {
        match command.stdin(Stdio::null()).stdout(Stdio::null()).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("{} failed ({status}): mend what it says above", self.name)),
            Err(error) => {
                Err(format!("{} cannot be started ({error}): install it again", self.path.display()))
            }
        }
    }
}

/// What the program prints, if it succeeds. The error is what it said otherwise.
pub fn answer(command: &mut Command) -> io::Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output =
        command.output().map_err(|error| io::Error::other(format!("cannot run {program}: {error}")))?;
    let words = String::from_utf8_lossy(&output.stderr);
    let words = Vec::from_iter(words.split_whitespace()).join(" ");
    output.status.success().then_some(output.stdout).ok_or_else(|| io::Error::other(words))
}

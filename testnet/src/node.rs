//! One `meshd` process with a temporary data folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Output, eventually, program, run};

/// Dropping it kills the daemon, and prints its log if a test is failing.
pub struct Node {
    root: TempDir,
    process: Option<Child>,
}

impl Node {
    /// Founds a mesh, unless the flags have a ticket.
    pub fn start(flags: &[&str]) -> anyhow::Result<Self> {
        Self::start_with(|daemon| daemon.args(flags))
    }

    pub fn start_with(set_up: impl FnOnce(&mut Command) -> &mut Command) -> anyhow::Result<Self> {
        let mut node = Self { root: TempDir::with_prefix("testnet-")?, process: None };
        node.launch(set_up(node.daemon().args(["--listen", "127.0.0.1:0", "--api", "127.0.0.1:0"])))?;
        Ok(node)
    }

    /// Starts another node of this one's mesh.
    pub fn invite(&self, flags: &[&str]) -> anyhow::Result<Self> {
        let ticket = self.ctl(["invite"])?.text()?;
        Self::start_with(|daemon| daemon.args(flags).env("MESH_JOIN", ticket))
    }

    /// With nothing but the data folder.
    pub fn restart(&mut self) -> anyhow::Result<()> {
        self.kill();
        // A killed daemon leaves it behind, and it would look like readiness.
        let _ = fs::remove_file(self.data_dir().join("api.json"));
        self.launch(&mut self.daemon())
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Sends SIGTERM, and returns whether the daemon then exited with success.
    pub fn stop(&mut self) -> anyhow::Result<bool> {
        self.signal(Signal::TERM)?;
        Ok(self.process.take().context("the node is down")?.wait()?.success())
    }

    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(kill_process(Pid::from_child(self.process.as_ref().context("the node is down")?), signal)?)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.root.path().join("data")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.root.path().join("log")).unwrap_or_default()
    }

    pub fn ctl_command(&self) -> Command {
        let mut command = program("meshctl");
        command.env("MESH_DIR", self.data_dir());
        command
    }

    pub fn ctl(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> anyhow::Result<Output> {
        run(self.ctl_command().args(arguments))
    }

    pub fn id(&self) -> anyhow::Result<String> {
        Ok(self.ctl(["nodes", "--json"])?.json()?[0]["id"].as_str().context("a node has no id")?.into())
    }

    /// Until it sees just `count` nodes alive, itself included, and has their profiles.
    pub fn await_alive(&self, count: usize) -> anyhow::Result<()> {
        eventually(&format!("{count} nodes are alive"), || {
            let nodes = self.ctl(["nodes", "--json"])?.json()?;
            let known =
                nodes.as_array().into_iter().flatten().filter(|node| !node["free_storage_bytes"].is_null());
            Ok((known.filter(|node| node["state"] == "alive").count() == count).then_some(()))
        })
    }

    /// The process ids of the daemon's workers.
    pub fn workers(&self) -> anyhow::Result<Vec<u32>> {
        let is_child = |id: &u32| {
            status_field(*id, "PPid").ok() == self.process.as_ref().map(|daemon| daemon.id().into())
        };
        let ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(ids.filter(is_child).collect())
    }

    /// The most memory that the daemon has had resident.
    pub fn peak_memory_bytes(&self) -> anyhow::Result<u64> {
        Ok(1024 * status_field(self.process.as_ref().context("the node is down")?.id(), "VmHWM")?)
    }

    fn daemon(&self) -> Command {
        let mut command = program("meshd");
        command.arg("--data-dir").arg(self.data_dir());
        command
    }

    fn launch(&mut self, daemon: &mut Command) -> anyhow::Result<()> {
        let log = File::options().create(true).append(true).open(self.root.path().join("log"))?;
        self.process =
            Some(daemon.stderr(log).spawn().context("cannot start meshd: build the whole workspace first")?);
        eventually("the daemon is ready", || {
            if let Some(status) = self.process.as_mut().map(Child::try_wait).transpose()?.flatten() {
                bail!("meshd ended with {status}: {}", self.log());
            }
            Ok(self.data_dir().join("api.json").exists().then_some(()))
        })
    }
}

fn status_field(process: u32, name: &str) -> anyhow::Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let value =
        status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    Ok(value.with_context(|| format!("process {process} has no {name}"))?.parse()?)
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("log of {}:\n{}", self.data_dir().display(), self.log());
        }
    }
}

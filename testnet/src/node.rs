//! One `meshd` process with a temporary data folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::server::spawn_tied;
use crate::{Host, Output, eventually, process, program_path, run, until};

/// Dropping it kills the daemon, as does the end of the thread that started it. A test prints its log, which is
/// shown if the test fails.
pub struct Node {
    host: Host,
    root: TempDir,
    process: Option<Child>,
}

/// Starts `count` nodes with the same flags, and waits until each knows the others.
pub fn mesh(count: usize, flags: &[&str]) -> anyhow::Result<Vec<Node>> {
    mesh_on(std::iter::repeat_with(Host::loopback).take(count), flags)
}

pub fn mesh_on(hosts: impl IntoIterator<Item = Host>, flags: &[&str]) -> anyhow::Result<Vec<Node>> {
    mesh_with(hosts, |daemon| daemon.args(flags))
}

pub fn mesh_with(
    hosts: impl IntoIterator<Item = Host>,
    set_up: impl Fn(&mut Command) -> &mut Command,
) -> anyhow::Result<Vec<Node>> {
    let mut nodes = Vec::<Node>::new();
    for host in hosts {
        let (mut node, ticket) = (Node::on(host)?, nodes.first().map(Node::ticket).transpose()?);
        node.start_again(|daemon| set_up(daemon).envs(ticket.map(|ticket| ("MESH_JOIN", ticket))))?;
        nodes.push(node);
    }
    nodes.iter().try_for_each(|node| node.await_alive(nodes.len()))?;
    Ok(nodes)
}

impl Node {
    /// One that is yet to be started.
    pub fn on(host: Host) -> anyhow::Result<Self> {
        let root = TempDir::with_prefix("testnet-").context("cannot make a temporary folder (set TMPDIR)")?;
        Ok(Self { host, root, process: None })
    }

    /// Founds a mesh, unless the flags have a ticket.
    pub fn start(flags: &[&str]) -> anyhow::Result<Self> {
        Self::start_with(|daemon| daemon.args(flags))
    }

    pub fn start_with(set_up: impl FnOnce(&mut Command) -> &mut Command) -> anyhow::Result<Self> {
        let mut node = Self::on(Host::loopback())?;
        node.start_again(set_up)?;
        Ok(node)
    }

    /// Starts another node of this one's mesh.
    pub fn invite(&self, flags: &[&str]) -> anyhow::Result<Self> {
        let ticket = self.ticket()?;
        Self::start_with(|daemon| daemon.args(flags).env("MESH_JOIN", ticket))
    }

    /// With nothing but the data folder.
    pub fn restart(&mut self) -> anyhow::Result<()> {
        self.spawn(&mut self.daemon())?;
        self.await_ready()
    }

    /// Kills the daemon if it runs, and starts it as `set_up` says.
    pub fn start_again(&mut self, set_up: impl FnOnce(&mut Command) -> &mut Command) -> anyhow::Result<()> {
        let any_port = format!("{}:0", self.host.address);
        self.spawn(set_up(self.daemon().args(["--listen", &any_port, "--api", &any_port])))?;
        self.await_ready()
    }

    /// Does not wait until it is ready.
    pub fn spawn(&mut self, daemon: &mut Command) -> anyhow::Result<()> {
        self.kill();
        // A killed daemon leaves it behind, and it would look like readiness.
        let _ = fs::remove_file(self.data_dir().join("api.json"));
        let log = File::options().create(true).append(true).open(self.log_path())?;
        let process = spawn_tied(daemon.stderr(log));
        self.process = Some(process.context("cannot start meshd: build the whole workspace first")?);
        Ok(())
    }

    pub fn await_ready(&mut self) -> anyhow::Result<()> {
        until("the daemon is ready", || {
            self.check_running()?;
            Ok(self.data_dir().join("api.json").exists())
        })
    }

    /// Fails if the daemon has ended by itself.
    pub fn check_running(&mut self) -> anyhow::Result<()> {
        let Some(status) = self.exit_status()? else { return Ok(()) };
        let log = self.log();
        let cause =
            log.lines().rev().find_map(|line| line.strip_prefix("meshd: ").or(line.strip_prefix("error: ")));
        bail!("meshd ended with {status}: {}", cause.or(log.lines().last()).unwrap_or_default())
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
        self.await_exit()
    }

    /// Returns whether the daemon exited with success.
    pub fn await_exit(&mut self) -> anyhow::Result<bool> {
        Ok(eventually("the daemon exits", || self.exit_status())?.success())
    }

    pub fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(kill_process(Pid::from_child(self.process.as_ref().context("the node is down")?), signal)?)
    }

    pub fn is_up(&self) -> bool {
        self.process.is_some()
    }

    pub fn pid(&self) -> anyhow::Result<u32> {
        Ok(self.process.as_ref().context("the node is down")?.id())
    }

    /// The process ids of the daemon's workers.
    pub fn workers(&self) -> anyhow::Result<Vec<u32>> {
        process::children(self.pid()?)
    }

    /// Its living workers that run `faces`.
    pub fn opencv_workers(&self) -> anyhow::Result<Vec<u32>> {
        Ok(self.workers()?.into_iter().filter(|&id| process::runs(id, "mesh-worker-opencv")).collect())
    }

    /// Runs a small job, and returns the worker that then waits for the next `faces` task.
    pub fn warm_opencv_worker(&self) -> anyhow::Result<u32> {
        self.ctl(["submit", "faces", crate::CASCADE, crate::Folder::of_pictures(1, 32).path()])?.text()?;
        crate::eventually("it has one such worker", || {
            Ok(<[u32; 1]>::try_from(self.opencv_workers()?).ok().map(|[worker]| worker))
        })
    }

    /// The most memory that the daemon has had resident.
    pub fn peak_memory_bytes(&self) -> anyhow::Result<u64> {
        process::peak_memory_bytes(self.pid()?)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.root.path().join("data")
    }

    pub fn log_path(&self) -> PathBuf {
        self.root.path().join("log")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    pub fn daemon(&self) -> Command {
        let mut command = self.host.program("meshd");
        command.arg("--data-dir").arg(self.data_dir());
        command
    }

    pub fn ctl_command(&self) -> Command {
        let mut command = self.host.program("meshctl");
        command.env("MESH_DIR", self.data_dir());
        command
    }

    /// Another program, which finds `meshctl` on its `PATH`, and through that this node.
    pub fn with_tools(&self, program: impl AsRef<OsStr>) -> Command {
        let (mut command, mut path) = (Command::new(program), program_path("").into_os_string());
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
        command
            .env("PATH", path)
            .env("MESH_DIR", self.data_dir())
            .env_remove("MESH_URL")
            .stdin(Stdio::null());
        command
    }

    pub fn ctl(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> anyhow::Result<Output> {
        run(self.ctl_command().args(arguments))
    }

    fn exit_status(&mut self) -> anyhow::Result<Option<ExitStatus>> {
        let status = self.process.as_mut().context("the node is down")?.try_wait()?;
        self.process.take_if(|_| status.is_some());
        Ok(status)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        // The test harness names its threads after the tests.
        let is_test = std::thread::current().name().is_some_and(|name| name != "main");
        if is_test || std::env::var_os("MESH_LOG").is_some() {
            eprintln!("log of {}:\n{}", self.data_dir().display(), self.log());
        }
    }
}

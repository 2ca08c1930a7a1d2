//! A program that a test starts beside the mesh.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::Context;
use rustix::process::{Signal, set_parent_process_death_signal};

/// Dropping it kills the program, as does the end of the thread that started it.
pub struct Server(Child);

pub(crate) fn spawn_tied(command: &mut Command) -> std::io::Result<Child> {
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }.spawn()
}

impl Server {
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        let child = spawn_tied(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()));
        Ok(Self(child.with_context(|| {
            format!("cannot start {:?}: scripts/test installs it", command.get_program())
        })?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

//! Starts workers in a user namespace, where one who is not root may mount, and so hide the node's files from programs.
//!
//! Only a process with one thread can enter one, and a worker's libraries start threads before its own code runs.

use std::io;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{getegid, geteuid};
use rustix::thread::{self, CapabilitySet, UnshareFlags};
use tokio::process::Command;

/// Many systems forbid such namespaces, or mounts within them. A start that finds nothing to run says which this does.
static IS_ALLOWED: LazyLock<bool> = LazyLock::new(|| {
    let mut probe = Command::new("/nonexistent/probe");
    add_hook(&mut probe);
    let is_allowed = probe.as_std_mut().spawn().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    // CUDA runs this set-user-id program to load its module, which it could not do from within.
    if is_allowed && Path::new("/proc/driver/nvidia").exists() && !Path::new("/dev/nvidia-uvm").exists() {
        drop(std::process::Command::new("nvidia-modprobe").args(["-c", "0", "-u"]).output());
    }
    is_allowed
});

pub(crate) fn enter_if_allowed(worker: &mut Command) {
    if !geteuid().is_root() && *IS_ALLOWED {
        add_hook(worker);
    }
}

fn add_hook(command: &mut Command) {
    let [user, group] = [geteuid().as_raw(), getegid().as_raw()].map(|id| format!("{id} {id} 1"));
    // SAFETY: between fork and exec the hook only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(move || enter(&user, &group).map_err(|_| rustix::io::Errno::PERM.into())) };
}

/// The user keeps their ids, and gains the right to mount.
fn enter(user_map: &str, group_map: &str) -> rustix::io::Result<()> {
    // SAFETY: the process has one thread, and keeps its descriptors.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)? };
    let settings = [
        (c"/proc/self/setgroups", "deny"),
        (c"/proc/self/uid_map", user_map),
        (c"/proc/self/gid_map", group_map),
    ];
    for (file, text) in settings {
        rustix::io::write(rustix::fs::open(file, OFlags::WRONLY, Mode::empty())?, text.as_bytes())?;
    }
    mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    let sets = thread::capabilities(None)?;
    thread::set_capabilities(None, thread::CapabilitySets { inheritable: CapabilitySet::SYS_ADMIN, ..sets })?;
    thread::configure_capability_in_ambient_set(CapabilitySet::SYS_ADMIN, true)
}

//! Starts programs so that they cannot read the node's data folder, which holds the mesh's secret.
//!
//! Confinement belongs to a thread and passes to what it starts, so one thread is confined and starts every program.
//! That keeps `posix_spawn`: a hook between fork and exec would copy the worker's page tables for each command.

use std::fs;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use landlock::{AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus};
use rustix::mount::{self, MountFlags, MountPropagationFlags};
use rustix::thread::{CapabilitySet, UnshareFlags, capabilities, set_capabilities};

#[derive(Clone)]
pub(crate) struct Bounds {
    pub hidden: PathBuf,
    /// Within `hidden`.
    pub allowed: PathBuf,
    /// Within `allowed`.
    pub read_only: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Confinement {
    /// An empty mount lies over the folder.
    Covered,
    /// Landlock lets programs read what lay beside the path to the folder when the rules were made.
    Fenced,
    None,
}

pub(crate) struct Sandbox {
    pub confinement: Confinement,
    bounds: Option<Bounds>,
    /// When the folders above the hidden one had last changed.
    seen: Vec<(i64, i64)>,
    commands: SyncSender<Command>,
    children: Receiver<io::Result<Child>>,
}

impl Sandbox {
    pub fn new(bounds: Option<Bounds>) -> io::Result<Self> {
        let ((commands, queued), (started, children)) = (sync_channel::<Command>(1), sync_channel(1));
        let ((report, confined), own_bounds, seen) =
            (sync_channel(1), bounds.clone(), changes(bounds.as_ref()));
        std::thread::Builder::new().spawn(move || {
            let _ = report.send(own_bounds.as_ref().map_or(Ok(Confinement::None), confine));
            for mut command in queued {
                let child = mesh_sweep::while_alive(|| command.spawn());
                // It holds the child's ends of the pipes.
                drop(command);
                let _ = started.send(child);
            }
        })?;
        let confinement = confined.recv().map_err(io::Error::other)??;
        Ok(Self { confinement, bounds, seen, commands, children })
    }

    /// Makes the rules anew if they would keep a command from a file that has appeared since.
    pub fn refresh(&mut self) -> io::Result<()> {
        if self.confinement == Confinement::Fenced && changes(self.bounds.as_ref()) != self.seen {
            *self = Self::new(self.bounds.clone())?;
        }
        Ok(())
    }

    pub fn spawn(&self, command: Command) -> io::Result<Child> {
        self.commands
            .send(command)
            .map_err(|_| io::Error::other("the thread that starts programs has ended"))?;
        self.children.recv().map_err(io::Error::other)?
    }
}

fn changes(bounds: Option<&Bounds>) -> Vec<(i64, i64)> {
    let above = bounds.into_iter().flat_map(|bounds| bounds.hidden.ancestors().skip(1));
    above.flat_map(fs::metadata).map(|folder| (folder.mtime(), folder.mtime_nsec())).collect()
}

/// Landlock can only allow, so a fence also shuts out files made later beside the path. A mount has no such fault, but
/// needs privilege. Landlock then still keeps programs from removing it, and from the daemon's view in `/proc`.
fn confine(bounds: &Bounds) -> io::Result<Confinement> {
    let is_covered = cover(bounds).is_ok();
    // With either of these, the kernel shows any process's environment despite Landlock.
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        set.remove(CapabilitySet::SYS_ADMIN | CapabilitySet::PERFMON);
    }
    set_capabilities(None, sets)?;
    if is_covered {
        return restrict(vec!["/".into()]).map(|_| Confinement::Covered);
    }
    let mut readable = vec![bounds.allowed.clone()];
    for (inner, outer) in bounds.hidden.ancestors().zip(bounds.hidden.ancestors().skip(1)) {
        let entries = fs::read_dir(outer).into_iter().flatten().flatten();
        // A link could lead to the hidden folder, and any other target is allowed where it lies.
        let beside = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
        readable.extend(beside.map(|entry| entry.path()).filter(|path| path != inner));
    }
    Ok(if restrict(readable)? { Confinement::Fenced } else { Confinement::None })
}

fn cover(Bounds { hidden, allowed, read_only }: &Bounds) -> io::Result<()> {
    // SAFETY: only this thread's mounts and current folder part from the others', not its descriptors.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS)? };
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    let kept = fs::File::open(allowed)?;
    mount::mount("none", hidden, "tmpfs", MountFlags::empty(), c"size=64k,mode=0700")?;
    fs::create_dir(allowed)?;
    mount::mount_bind(format!("/proc/self/fd/{}", kept.as_raw_fd()), allowed)?;
    mount::mount_bind(read_only, read_only)?;
    Ok(mount::mount_remount(read_only, MountFlags::BIND | MountFlags::RDONLY, "")?)
}

/// Returns whether the kernel has Landlock.
fn restrict(readable: Vec<PathBuf>) -> io::Result<bool> {
    let rule = |path: &Path, access| PathFd::new(path).ok().map(|place| PathBeneath::new(place, access));
    let reads = readable.iter().filter_map(|path| rule(path, AccessFs::ReadFile));
    // Any ruleset forbids moving files between folders, unless it allows that.
    let rules = reads.chain(rule(Path::new("/"), AccessFs::Refer)).map(Ok::<_, landlock::RulesetError>);
    let ruleset =
        Ruleset::default().handle_access(AccessFs::ReadFile | AccessFs::Refer).and_then(Ruleset::create);
    let status = ruleset.and_then(|ruleset| ruleset.add_rules(rules)?.restrict_self());
    Ok(status.map_err(io::Error::other)?.ruleset != RulesetStatus::NotEnforced)
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;

    fn check(root: &Path) -> Confinement {
        let bounds = Bounds {
            hidden: root.join("data"),
            allowed: root.join("data/work"),
            read_only: root.join("data/work/files"),
        };
        fs::create_dir_all(&bounds.read_only).unwrap();
        fs::write(root.join("data/secret"), "secret").unwrap();
        std::os::unix::fs::symlink(root.join("data"), root.join("link")).unwrap();
        let mut sandbox = Sandbox::new(Some(bounds)).unwrap();
        // File times may be as coarse as a tick of the kernel's clock.
        let seen = sandbox.seen.clone();
        while changes(sandbox.bounds.as_ref())[0] == seen[0] {
            fs::write(root.join("new"), "later")
                .and_then(|()| fs::rename(root.join("new"), root.join("later")))
                .unwrap();
        }
        sandbox.refresh().unwrap();
        let passes = |script: &str| {
            let mut command = Command::new("sh");
            command.args(["-c", script]).current_dir(root).stdout(Stdio::null()).stderr(Stdio::null());
            sandbox.spawn(command).unwrap().wait().unwrap().success()
        };
        assert!(passes("cat later && cd data/work && mkdir a && echo >b && ln b a/b && cat a/b"));
        if sandbox.confinement == Confinement::None {
            return Confinement::None;
        }
        let environment = format!("cat /proc/{}/environ", std::process::id());
        let by_daemon = format!("cat /proc/{}/root{}/data/secret", std::process::id(), root.display());
        for script in [
            "cat data/secret",
            "cat link/secret",
            "ln data/secret data/work/s && cat data/work/s",
            &by_daemon,
            &environment,
        ] {
            assert!(!passes(script), "{script}");
        }
        sandbox.confinement
    }

    #[test]
    fn the_hidden_folder_cannot_be_read_with_or_without_privilege() {
        check(tempfile::tempdir().unwrap().path());
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::SYS_ADMIN);
        set_capabilities(None, sets).unwrap();
        assert_ne!(check(tempfile::tempdir().unwrap().path()), Confinement::Covered);
    }
}

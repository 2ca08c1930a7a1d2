//! Starts programs so that they cannot read or change the [private files](private) of the machine's nodes.
//!
//! Confinement belongs to a thread and passes to what it starts, so one thread is confined and starts every program.
//! That keeps `posix_spawn`: a hook between fork and exec would copy the worker's page tables for each command.

mod home;
mod mounts;
pub mod private;
mod ruleset;
#[cfg(test)]
mod tests;

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use mesh_protocols::worker::{SANDBOX_NOTE, WORK_FOLDER};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};

use self::private::Private;
use self::ruleset::LandlockRules;

const MAX_PATHS_NAMED: usize = 4;

#[derive(Clone)]
pub(crate) struct Bounds {
    data: PathBuf,
    /// Within `data`.
    work: PathBuf,
    /// These are within `work`.
    pub read_only: PathBuf,
    pub own: PathBuf,
    /// Of the daemon's user.
    home: Option<PathBuf>,
}

impl Bounds {
    pub fn new(data: &Path) -> io::Result<Self> {
        let work = data.join(WORK_FOLDER);
        let [read_only, own] = ["files".into(), std::process::id().to_string()].map(|name| work.join(name));
        fs::create_dir_all(&read_only)?;
        let home = std::env::var_os("HOME").and_then(|home| fs::canonicalize(home).ok());
        Ok(Self { data: data.into(), work, read_only, own, home })
    }
}

#[derive(Default)]
struct Confinement {
    /// `None` under mounts, which need none.
    landlock: Option<LandlockRules>,
    /// In place of the user's.
    home: Option<PathBuf>,
    /// It is made anew when one of these changes.
    watched: Vec<(PathBuf, Option<Change>)>,
}

type Change = (u64, i64, i64);

pub(crate) struct Sandbox {
    bounds: Option<Bounds>,
    confinement: Confinement,
    commands: SyncSender<Command>,
    children: Receiver<io::Result<Child>>,
}

impl Sandbox {
    /// With no node there are no bounds.
    pub fn new(bounds: Option<Bounds>) -> io::Result<Self> {
        let ((commands, queued), (started, children)) = (sync_channel::<Command>(1), sync_channel(1));
        let ((report, confined), own_bounds) = (sync_channel(1), bounds.clone());
        std::thread::Builder::new().spawn(move || {
            let _ = report.send(own_bounds.as_ref().map_or(Ok(Confinement::default()), confine));
            for mut command in queued {
                let child = mesh_cleanup::while_alive(|| command.spawn());
                // It holds the child's ends of the pipes.
                drop(command);
                let _ = started.send(child);
            }
        })?;
        let confinement = confined.recv().map_err(io::Error::other)??;
        Ok(Self { bounds, confinement, commands, children })
    }

    /// Takes in the nodes and files that have appeared since it was made.
    pub fn refresh(&mut self) -> io::Result<()> {
        if self.confinement.watched.iter().any(|(path, seen)| last_change(path) != *seen) {
            *self = Self::new(self.bounds.clone())?;
        }
        Ok(())
    }

    /// What `HOME` is to be.
    pub fn home(&self) -> Option<PathBuf> {
        self.confinement.home.clone().or_else(|| std::env::var_os("HOME").map(Into::into))
    }

    pub fn spawn(&self, command: Command) -> io::Result<Child> {
        self.commands
            .send(command)
            .map_err(|_| io::Error::other("the thread that starts programs has ended"))?;
        self.children.recv().map_err(io::Error::other)?
    }

    fn notes(&self) -> Vec<String> {
        let Some(LandlockRules { exposed, .. }) = &self.confinement.landlock else { return Vec::new() };
        let named = Vec::from_iter(exposed.iter().take(MAX_PATHS_NAMED).map(|path| path.to_string_lossy()));
        let more = if exposed.len() > named.len() { " and more" } else { "" };
        let exposure =
            (!named.is_empty()).then(|| format!("commands can read and change {}{more}", named.join(", ")));
        let stand_in = self.confinement.home.iter().filter(|home| home.ends_with(home::STAND_IN));
        let moved = stand_in.map(|home| {
            format!(
                "commands have {} as HOME, and can add files to the real one only through it",
                home.display()
            )
        });
        exposure.into_iter().chain(moved).map(|note| format!("{SANDBOX_NOTE}{note}")).collect()
    }
}

impl Drop for Sandbox {
    /// Links what the last programs have added to their home.
    fn drop(&mut self) {
        if let (Some(bounds), Some(landlock)) = (&self.bounds, &self.confinement.landlock) {
            mirror_home(bounds, landlock, &mut Vec::new());
        }
    }
}

/// What the operator of the node with this data folder should know of its sandbox.
pub fn sandbox_notes(data: &Path) -> Vec<String> {
    match Bounds::new(data).and_then(|bounds| Sandbox::new(Some(bounds))) {
        Ok(sandbox) => sandbox.notes(),
        Err(error) => vec![format!("no command can start, as they cannot be confined: {error}")],
    }
}

fn last_change(path: &Path) -> Option<Change> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec()))
}

/// Returns the stand-in, if the Landlock rules call for one.
fn mirror_home(bounds: &Bounds, landlock: &LandlockRules, folders: &mut Vec<PathBuf>) -> Option<PathBuf> {
    let real =
        bounds.home.as_ref().filter(|&home| landlock.closed.contains(home) && home.parent().is_some())?;
    let stand_in = real.join(home::STAND_IN);
    home::mirror(real, &stand_in, landlock, folders);
    stand_in.is_dir().then_some(stand_in)
}

fn confine(bounds: &Bounds) -> io::Result<Confinement> {
    let Private { paths, mut watched } = Private::find(&bounds.data);
    // A service's home is its data folder.
    let is_homeless =
        bounds.home.as_ref().is_some_and(|home| paths.iter().any(|path| home.starts_with(path)));
    let scratch_home = is_homeless.then(|| bounds.work.join("home"));
    scratch_home.as_ref().map(fs::create_dir_all).transpose()?;
    let has_landlock = ruleset::is_available();
    let landlock = if mounts::enter_namespace() {
        mounts::hide(&paths, bounds)?;
        None
    } else if has_landlock {
        Some(LandlockRules::around(&paths, bounds.home.as_deref()))
    } else {
        Some(LandlockRules { exposed: paths, ..LandlockRules::default() })
    };
    let stand_in = landlock.as_ref().and_then(|landlock| mirror_home(bounds, landlock, &mut watched));
    watched.extend(landlock.iter().flat_map(|landlock| landlock.closed.iter().cloned()));
    let watched = watched.into_iter().map(|path| (path.clone(), last_change(&path))).collect();
    drop_privileges()?;
    if has_landlock {
        let usable = Vec::from_iter([&bounds.own].into_iter().chain(&scratch_home).map(PathBuf::as_path));
        landlock.as_ref().unwrap_or(&LandlockRules::default()).enforce(&[&bounds.read_only], &usable)?;
    }
    Ok(Confinement { landlock, home: scratch_home.or(stand_in), watched })
}

/// With any of these, a program could remove a mount, or look into the daemon through `/proc`.
fn drop_privileges() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        set.remove(CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_PTRACE | CapabilitySet::PERFMON);
    }
    set_capabilities(None, sets)?;
    Ok(set_no_new_privs(true)?)
}

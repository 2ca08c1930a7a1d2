//! Hides files by Landlock, where mounts cannot be had.
//!
//! Landlock can only allow, so it is given everything that lies beside the way to a hidden path. That closes the folders
//! on the way to new entries. So a path is hidden only if programs have no use for new entries there, or if they can be
//! given [another home](super::home) for them.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    path_beneath_rules,
};
use rustix::fs::Access;

use super::private::entries;

const SYSTEM_FOLDERS: [&str; 9] =
    ["/", "/etc", "/home", "/opt", "/run", "/srv", "/var", "/var/lib", "/var/tmp"];

#[derive(Default)]
pub(super) struct LandlockRules {
    pub hidden: Vec<PathBuf>,
    /// The folders on the way to those.
    pub closed: BTreeSet<PathBuf>,
    /// What could be hidden only by breaking programs.
    pub exposed: Vec<PathBuf>,
}

impl LandlockRules {
    pub fn around(paths: &[PathBuf], home: Option<&Path>) -> Self {
        let is_in_home = |folder: &Path| {
            let below = home.and_then(|home| folder.strip_prefix(home).ok());
            // The user's own folders are named by their whole paths too, which another home would not catch.
            below.is_some_and(|below| matches!(below.as_os_str().as_bytes(), [] | [b'.', ..]))
        };
        let may_close = |folder: &Path| {
            SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system))
                || is_in_home(folder)
                || rustix::fs::access(folder, Access::WRITE_OK).is_err()
        };
        let (hidden, exposed): (Vec<_>, _) =
            paths.iter().cloned().partition(|path| path.ancestors().skip(1).all(may_close));
        let closed = hidden.iter().flat_map(|path| path.ancestors().skip(1)).map(Into::into).collect();
        Self { hidden, closed, exposed }
    }

    /// Confines the calling thread, but for `readable` and `usable`. Even with nothing hidden, that keeps its programs
    /// from changing mounts, and from other processes' memory and files in `/proc`.
    pub fn enforce(&self, readable: &[&Path], usable: &[&Path]) -> io::Result<()> {
        let guarded = AccessFs::from_write(ABI::V3) | AccessFs::ReadFile;
        // A link could lead to a hidden path, and any other target is allowed where it lies.
        let beside = self.closed.iter().flat_map(|folder| entries(folder));
        let beside = beside
            .filter(|path| !path.is_symlink() && !self.closed.contains(path) && !self.hidden.contains(path));
        let open =
            beside.chain(self.closed.is_empty().then(|| "/".into())).chain(usable.iter().map(Into::into));
        let restrict = || {
            let rules = path_beneath_rules(open, guarded)
                .chain(path_beneath_rules(readable, BitFlags::from(AccessFs::ReadFile)));
            Ruleset::default().handle_access(guarded)?.create()?.add_rules(rules)?.restrict_self()
        };
        restrict().map(drop).map_err(io::Error::other)
    }
}

/// Before Linux 5.19, any use of Landlock forbids moving files between folders.
pub(super) fn is_available() -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::Refer).is_ok()
}

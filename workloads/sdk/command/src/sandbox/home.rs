//! A home folder for programs whose user's own is closed to new entries by [`LandlockRules`].
//!
//! It has a link to everything in the real one. What programs add stays in it, and the real one gets a link to that.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::private::entries;
use super::ruleset::LandlockRules;

pub(super) const STAND_IN: &str = ".meshd-home";

/// Brings both up to date, as far as they can be written. Adds the stand-in's own folders to `folders`.
pub(super) fn mirror(real: &Path, stand_in: &Path, landlock: &LandlockRules, folders: &mut Vec<PathBuf>) {
    if stand_in.is_symlink() {
        drop(fs::remove_file(stand_in));
    }
    drop(fs::create_dir(stand_in));
    folders.push(stand_in.into());
    for (from, to) in [(real, stand_in), (stand_in, real)] {
        for entry in entries(from).filter(|entry| entry != stand_in && !landlock.hidden.contains(entry)) {
            let twin = to.join(entry.file_name().unwrap_or_default());
            if landlock.closed.contains(&entry) {
                mirror(&entry, &twin, landlock, folders);
            } else if entry.read_link().ok().as_ref() != Some(&twin) {
                drop(symlink(&entry, twin));
            } else if twin.symlink_metadata().is_err() {
                drop(fs::remove_file(entry));
            }
        }
    }
}

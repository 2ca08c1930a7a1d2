//! Turns keys into paths, and keeps a result's paths from clashing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use mesh_command::{os_text, word};
use mesh_protocols::pack::Key;

const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 2048;

/// The key itself, unless it is no plain path, as a SequenceFile's may not be. Then as much of its end as can be one.
pub fn path_of(key: &Key) -> PathBuf {
    let key = &key.as_bytes()[key.as_bytes().len().saturating_sub(MAX_PATH_BYTES)..];
    let parts = key.split(|byte| b"/\0".contains(byte)).filter(|part| !matches!(*part, b"" | b"." | b".."));
    let path: PathBuf = parts.map(|part| OsStr::from_bytes(end_of_name(part))).collect();
    if path == Path::new("") { "record".into() } else { path }
}

fn end_of_name(name: &[u8]) -> &[u8] {
    &name[name.len().saturating_sub(MAX_NAME_BYTES)..]
}

/// What follows `folder`, which ends with a slash.
pub fn below(key: &Key, folder: &str) -> Option<Key> {
    key.as_bytes().strip_prefix(folder.as_bytes()).map(|rest| Key::new(rest.to_vec()))
}

/// Paths that can all be files at once.
#[derive(Default)]
pub struct Tree {
    files: BTreeSet<Key>,
    /// The last number that each path which was wanted again has been given.
    repeats: BTreeMap<Key, u64>,
}

impl Tree {
    /// Takes the path, unless it or one of its folders is a file already, or it is a folder.
    pub fn take(&mut self, path: &Key) -> bool {
        let as_folder = path.wrapped("", "/");
        let next = self.files.range(&as_folder..).next();
        !next.is_some_and(|next| next.as_bytes().starts_with(as_folder.as_bytes()))
            && !Path::new(os_text(path)).ancestors().any(|above| self.files.contains(&word(above)))
            && self.files.insert(path.clone())
    }

    /// Takes `TOP/OWNER/PATH`. Lines may repeat, so a later one gets `OWNER~2`.
    pub fn take_in_folder_of(&mut self, top: &str, owner: &Key, path: &Key) -> Key {
        let whole = word(path_of(owner).join(os_text(path)));
        let slash = whole.as_bytes().iter().position(|&byte| byte == b'/');
        let (first, rest) = whole.as_bytes().split_at(slash.unwrap_or(0));
        let mut wanted = whole.wrapped(top, "");
        while !self.take(&wanted) {
            let number = self.repeats.entry(whole.clone()).or_insert(1);
            *number += 1;
            let name = [first, format!("~{number}").as_bytes()].concat();
            wanted = Key::new([top.as_bytes(), end_of_name(&name), rest].concat());
        }
        wanted
    }
}

/// Takes paths in key order, each with a value, and holds only those that a later one could clash with.
pub struct Claims<T>(Vec<(Key, T)>);

impl<T> Default for Claims<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone> Claims<T> {
    /// Takes the path, or gives the claim that is in its way: on the path itself, or on a folder of it.
    pub fn claim(&mut self, path: &Key, owner: &T) -> Option<(Key, T)> {
        self.0.retain(|(taken, _)| path.as_bytes().starts_with(taken.as_bytes()));
        let is_rival =
            |(taken, _): &&(Key, _)| matches!(path.as_bytes().get(taken.as_bytes().len()), None | Some(b'/'));
        let rival = self.0.iter().find(is_rival).cloned();
        self.0.extend(rival.is_none().then(|| (path.clone(), owner.clone())));
        rival
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_whose_keys_clash_get_folders_of_their_own() {
        let mut tree = Tree::default();
        let wanted = [("a", "b"), ("a", "b"), ("a", "b"), ("a/b", "c"), ("../x//y", "z"), ("x", "y")];
        let given =
            wanted.map(|(owner, path)| tree.take_in_folder_of("t/", &owner.into(), &path.into()).to_string());
        assert_eq!(given, ["t/a/b", "t/a~2/b", "t/a~3/b", "t/a~4/b/c", "t/x/y/z", "t/x~2/y"]);
    }
}

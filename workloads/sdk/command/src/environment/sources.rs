//! Tells, without running an installer, whether what an environment was made from has changed.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mesh_protocols::Digest;
use mesh_protocols::pack::Key;
use walkdir::{DirEntry, WalkDir};

use super::interpreter::VERSION_FILE;
use super::uv::{LOCK, PROJECT};
use crate::{os_text, word};

const MAX_FILES: usize = 256;
const INCLUDES: [&str; 4] = ["--requirement", "--constraint", "-r", "-c"];
/// Variables that start so change what is installed.
const SETTINGS: [&str; 12] = [
    "CONDA_CHANNEL",
    "CONDA_OVERRIDE_",
    "PIP_INDEX",
    "UV_CONSTRAINT",
    "UV_DEFAULT_INDEX",
    "UV_EXCLUDE_NEWER",
    "UV_EXTRA_INDEX",
    "UV_FIND_LINKS",
    "UV_INDEX",
    "UV_OVERRIDE",
    "UV_PYTHON",
    "UV_TORCH_BACKEND",
];
/// A project's folder also holds data and results, which must not count.
const CODE: [&str; 14] =
    ["py", "pyi", "pyx", "pxd", "c", "cc", "cpp", "cu", "f90", "h", "hpp", "rs", "toml", "cfg"];
const NOT_CODE: [&str; 5] = ["__pycache__", "build", "node_modules", "site-packages", "target"];

/// Of the file, those that it includes, and the installers' settings.
pub fn of_request(file: &Path) -> Digest {
    let mut unread =
        Vec::from([PROJECT, LOCK, VERSION_FILE, "uv.toml"].map(|name| file.with_file_name(name)));
    let mut files = BTreeMap::new();
    unread.push(file.into());
    while let Some(path) = unread.pop().filter(|_| files.len() < MAX_FILES) {
        if path.is_file() && !files.contains_key(&word(&path)) {
            let bytes = fs::read(&path).unwrap_or_default();
            unread.extend(included(&bytes).iter().map(|name| path.with_file_name("").join(name)));
            files.insert(word(path), Digest::of(&bytes));
        }
    }
    let is_setting = |name: &Key| SETTINGS.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()));
    let variables = std::env::vars_os().map(|(name, value)| (word(name), word(value)));
    let settings = BTreeMap::from_iter(variables.filter(|(name, _)| is_setting(name)));
    Digest::of_value("environment", &(word(file), files, settings))
}

/// The files that a requirements file names, or the `pip:` list of a conda file.
fn included(bytes: &[u8]) -> Vec<PathBuf> {
    // This makes enough sense of UTF-16, which PowerShell writes.
    let text = String::from_utf8_lossy(mesh_bom::strip(bytes)).replace(['\0', '\u{fffd}'], "");
    let name = |line: &str| {
        let line = line.split(" #").next()?.trim().trim_start_matches("- ").trim_matches([' ', '"', '\'']);
        let name = INCLUDES.iter().find_map(|flag| line.strip_prefix(flag))?;
        Some(name.trim_matches([' ', '=', '"', '\'']).trim_start_matches("file:").into())
    };
    text.lines().filter_map(name).collect()
}

/// Of the sizes and times of wheels, and of the code in folders.
pub fn of_local_packages(sources: &[Key]) -> Digest {
    let is_wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_code =
            || entry.path().extension().is_some_and(|ending| CODE.iter().any(|code| ending == *code));
        entry.depth() == 0
            || !name.starts_with('.')
                && if entry.file_type().is_dir() { !NOT_CODE.contains(&&*name) } else { is_code() }
    };
    let entries =
        sources.iter().flat_map(|path| WalkDir::new(os_text(path)).into_iter().filter_entry(is_wanted));
    let stamp = |entry: DirEntry| {
        let file = entry.path().metadata().ok().filter(fs::Metadata::is_file)?;
        Some((word(entry.path()), (file.len(), file.mtime(), file.mtime_nsec())))
    };
    Digest::of_value("local packages", &BTreeMap::from_iter(entries.flatten().filter_map(stamp)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn included_files_are_found_however_they_are_spelled() {
        let text =
            "\u{feff}-r a.txt\r\nnumpy\n-cb.txt # pins\n--requirement=c d.txt\n    - -r file:e.txt\n# -r no";
        assert_eq!(included(text.as_bytes()), ["a.txt", "b.txt", "c d.txt", "e.txt"].map(PathBuf::from));
        assert_eq!(included(b"\xff\xfe-\0r\0 \0a\0\r\0\n\0"), [PathBuf::from("a")]);
    }
}

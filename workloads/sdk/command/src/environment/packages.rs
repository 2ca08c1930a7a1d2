//! The Python packages that pip or uv has put in an environment, as their own records describe them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;
use url::Url;
use walkdir::WalkDir;

use super::platform::{Platform, glibc_in};

const ORIGIN: &str = "direct_url.json";
/// These may hold a password or a time.
const PRIVATE: [&str; 3] = [ORIGIN, "uv_cache.json", "uv_build.json"];

pub struct Package {
    records: PathBuf,
    origin: Value,
}

pub fn find(prefix: &Path) -> Vec<Package> {
    // As in lib/python3.13/site-packages/numpy-2.3.0.dist-info.
    let entries = WalkDir::new(prefix.join("lib")).min_depth(3).max_depth(3).sort_by_file_name();
    let is_pips = |path: &PathBuf| {
        fs::read_to_string(path.join("INSTALLER")).is_ok_and(|name| ["pip", "uv"].contains(&name.trim()))
    };
    let read = |records: PathBuf| {
        let origin = serde_json::from_slice(&fs::read(records.join(ORIGIN)).unwrap_or_default());
        Package { records, origin: origin.unwrap_or_default() }
    };
    entries.into_iter().flatten().map(walkdir::DirEntry::into_path).filter(is_pips).map(read).collect()
}

impl Package {
    /// The file or folder on this machine that it was made from.
    pub fn source(&self) -> Option<PathBuf> {
        let url = Url::parse(self.origin["url"].as_str()?).ok().filter(|url| url.scheme() == "file")?;
        url.to_file_path().ok()
    }

    /// An editable package only points to its source, which nodes do not have.
    pub fn editable_source(&self) -> Option<PathBuf> {
        self.source().filter(|_| self.origin["dir_info"]["editable"] == true)
    }

    pub fn glibc(&self) -> u32 {
        let wheel = fs::read_to_string(self.records.join("WHEEL")).unwrap_or_default();
        let of_tag = |tag: &str| match glibc_in(tag, "manylinux_2_") {
            Some(glibc) => glibc,
            // It was compiled here.
            None if tag.contains("-linux_") => Platform::here().glibc,
            None => 0,
        };
        wheel.lines().filter_map(|line| line.strip_prefix("Tag:")).map(of_tag).min().unwrap_or(0)
    }

    pub fn forget_origin(&self) -> io::Result<()> {
        PRIVATE.iter().try_for_each(|name| mesh_cleanup::remove(&self.records.join(name)))?;
        let path = self.records.join("RECORD");
        let Ok(files) = fs::read_to_string(&path) else { return Ok(()) };
        let is_gone = |line: &str| PRIVATE.iter().any(|name| line.contains(&format!(".dist-info/{name},")));
        // It may be a link into the installer's cache.
        fs::remove_file(&path)?;
        fs::write(path, String::from_iter(files.split_inclusive('\n').filter(|line| !is_gone(line))))
    }
}

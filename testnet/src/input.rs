//! Generated input.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use mesh_protocols::Digest;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use serde_json::Value;
use tempfile::TempDir;

/// The flag with which `faces` needs no model.
pub const CASCADE: &str = "--cascade=frontalface_default";
/// Flags of `faces` that list every hit, so that the result depends on every window.
pub const THOROUGH: &[&str] = &["--scale-factor", "1.03", "--min-neighbors", "0"];

pub fn noise(seed: u32, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Xoshiro256PlusPlus::seed_from_u64(seed.into()).fill_bytes(&mut bytes);
    bytes
}

pub fn picture(seed: u32, side: usize) -> Vec<u8> {
    [format!("P5 {side} {side} 255\n").into_bytes(), noise(seed, side * side)].concat()
}

/// A temporary folder. Its methods panic if the disk fails them.
pub struct Folder(TempDir);

impl Default for Folder {
    fn default() -> Self {
        Self::new()
    }
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("testnet-").unwrap())
    }

    pub fn of_pictures(count: u32, side: usize) -> Self {
        let folder = Self::new();
        (0..count).for_each(|number| folder.add(format!("{number:05}.pgm"), picture(number, side)));
        folder
    }

    pub fn of_noise(seed: u32, len: usize) -> Self {
        let folder = Self::new();
        folder.add("file", noise(seed, len));
        folder
    }

    pub fn add(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn join(&self, name: &str) -> String {
        format!("{}/{name}", self.path())
    }

    pub fn lines(&self, name: &str) -> Vec<Value> {
        fs::read_to_string(self.join(name))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// But for the list that `meshctl` keeps beside a result.
    pub fn files(&self) -> BTreeMap<PathBuf, Digest> {
        let digest = |path: PathBuf| {
            (path.strip_prefix(self.path()).unwrap().into(), Digest::of(&fs::read(path).unwrap()))
        };
        files_below(self.0.path())
            .into_iter()
            .filter(|path| !path.ends_with(".meshd-result"))
            .map(digest)
            .collect()
    }
}

pub fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.exists().then(|| path.into())),
    }
}

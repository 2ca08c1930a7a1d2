//! An installed folder as two files: a listing, and the contents of all its files in a row.
//!
//! Installers write the folder's path, its *prefix*, into scripts and compiled programs. The listing says where. The
//! prefix is made long, so that a node's own path fits in its place in a program, padded with slashes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;
use mesh_protocols::pack::Key;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::platform::Platform;
use crate::word;

pub const LISTING: &str = "listing";
pub const CONTENTS: &str = "contents";
/// Of every file, in Unix seconds. So equal environments have one id, and Python finds its bytecode up to date.
pub const FILE_TIME: u32 = 1_600_000_000;
/// Conda's packages leave room for 255.
const PREFIX_BYTES: usize = 230;
const BLOCK_BYTES: u64 = 1 << 20;

pub type Variables = Vec<(Key, Key)>;

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub platform: Platform,
    pub prefix: Key,
    pub variables: Variables,
    pub entries: Vec<(Key, Entry)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    Folder,
    Link(Key),
    File(FileEntry),
}

#[derive(Default, Serialize, Deserialize)]
pub struct FileEntry {
    pub size: u64,
    pub is_program: bool,
    /// Its bytes must keep their places.
    pub is_binary: bool,
    /// Where the prefix starts in it, in order.
    pub mentions: Vec<u64>,
}

pub fn long_prefix(parent: &Path) -> PathBuf {
    parent.join("_".repeat(PREFIX_BYTES.saturating_sub(parent.as_os_str().len() + 1).max(1)))
}

/// Writes the two files into `folder`. Returns the size of the contents.
pub fn write(prefix: &Path, platform: Platform, variables: Variables, folder: &Path) -> io::Result<u64> {
    let mut listing = Listing { platform, prefix: word(prefix), variables, entries: Vec::new() };
    let mut contents = BufWriter::new(File::create(folder.join(CONTENTS))?);
    let finder = Finder::new(listing.prefix.as_bytes());
    for found in WalkDir::new(prefix).min_depth(1).sort_by_file_name() {
        let found = found?;
        let entry = match found.file_type() {
            kind if kind.is_dir() => Entry::Folder,
            kind if kind.is_symlink() => Entry::Link(word(fs::read_link(found.path())?)),
            kind if kind.is_file() => Entry::File(add_file(found.path(), &finder, &mut contents)?),
            _ => continue,
        };
        listing.entries.push((word(found.path().strip_prefix(prefix).map_err(io::Error::other)?), entry));
    }
    let (contents, mut file) = (contents.into_inner()?, File::create(folder.join(LISTING))?);
    file.write_all(&serde_json::to_vec(&listing)?)?;
    // What a power cut left would be sent as the environment ever after.
    file.sync_all().and_then(|()| contents.sync_all())?;
    Ok(contents.metadata()?.len())
}

fn add_file(path: &Path, prefix: &Finder<'_>, contents: &mut impl Write) -> io::Result<FileEntry> {
    let mut file = File::open(path)?;
    let is_program = file.metadata()?.permissions().mode() & 0o111 != 0;
    let (mut entry, mut block) = (FileEntry { is_program, ..FileEntry::default() }, Vec::new());
    loop {
        let carried = block.len();
        if (&mut file).take(BLOCK_BYTES).read_to_end(&mut block)? == 0 {
            return Ok(entry);
        }
        // With no flags, bytecode holds the time of its source.
        let is_bytecode = entry.size == 0 && path.extension().is_some_and(|ending| ending == "pyc");
        if let (true, Some([0, 0, 0, 0, time @ ..])) = (is_bytecode, block.get_mut(4..12)) {
            time.copy_from_slice(&FILE_TIME.to_le_bytes());
        }
        entry.mentions.extend(prefix.find_iter(&block).map(|at| entry.size + at as u64 - carried as u64));
        entry.is_binary |= memchr::memchr(0, &block).is_some();
        entry.size += (block.len() - carried) as u64;
        contents.write_all(&block[carried..])?;
        // A mention may lie across two blocks.
        block.drain(..block.len().saturating_sub(prefix.needle().len() - 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_across_two_blocks_is_found_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for start in BLOCK_BYTES - 8..=BLOCK_BYTES {
            let (bytes, mut contents) = ([&vec![0; start as usize][..], b"/prefix/lib"].concat(), Vec::new());
            fs::write(&file, &bytes).unwrap();
            let entry = add_file(file.path(), &Finder::new("/prefix"), &mut contents).unwrap();
            assert!(entry.mentions == [start] && entry.is_binary && contents == bytes);
        }
    }
}

//! Lists a shard: one of the folders that hold chunks whose ids start alike.
//!
//! Asking the disk for a million sizes takes seconds, and a gigabyte of the kernel's memory. So a shard of replicas keeps
//! a file of their sizes. That may be old, since an id fixes its size, and it never says which chunks are there. The cache
//! keeps none: it is not synced, so a power cut would leave wrong sizes to be listed.

use std::fs::{self, DirEntry, File};
use std::io::{self, Read};
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

use mesh_protocols::chunk::MAX_CHUNK_BYTES;
use mesh_protocols::chunk_file::HEADER;
use mesh_protocols::codec::{self, Format, MAX_ENCODED_BYTES};
use mesh_protocols::{ChunkId, ChunkRef, Digest, Role};
use serde::{Deserialize, Serialize};

/// The extension of a chunk that is being written.
pub(crate) const UNFINISHED: &str = "tmp";
const SIZES_FILE: &str = "sizes";
/// Fewer chunks than this, come or gone, are not worth a new file of sizes.
const MIN_CHANGES: usize = 64;

/// In the order of the ids.
#[derive(Default, Serialize, Deserialize)]
struct Sizes(Vec<ChunkRef>);

impl Format for Sizes {
    const NAME: &'static str = "list of sizes";
}

impl Sizes {
    fn load(shard: &Path) -> Option<Self> {
        let mut file = Vec::new();
        File::open(shard.join(SIZES_FILE))
            .ok()?
            .take(MAX_ENCODED_BYTES as u64)
            .read_to_end(&mut file)
            .ok()?;
        let (hash, encoded) = file.split_first_chunk()?;
        codec::decode(encoded).ok().filter(|_| Digest::of(encoded) == Digest(*hash))
    }

    fn save(&self, shard: &Path) -> io::Result<()> {
        let encoded = codec::encode(self);
        fs::write(shard.join(SIZES_FILE), [&Digest::of(&encoded).0[..], &encoded].concat())
    }

    fn get(&self, id: ChunkId) -> Option<ChunkRef> {
        self.0.binary_search_by_key(&id, |chunk| chunk.id).ok().map(|place| self.0[place])
    }
}

/// Whether to [`scan`] a chunk's shard after it comes or goes: for one id in 256, which keeps the sizes fairly new.
pub(crate) fn calls_for_scan(id: ChunkId) -> bool {
    id.0.last() == Some(&0)
}

/// For a shard with a damaged file, whose length may have been listed.
pub(crate) fn forget_sizes(shard: &Path) {
    drop(fs::remove_file(shard.join(SIZES_FILE)));
}

/// Gives the chunks in order, which a node's index takes fastest, and clears away writes that a crash cut short.
/// Nothing else may write to the shard meanwhile.
pub(crate) fn scan(shard: &Path, role: Role) -> io::Result<Vec<ChunkRef>> {
    let known = Sizes::load(shard).unwrap_or_default();
    let (mut found, mut unknown) = (Sizes::default(), Vec::new());
    for file in fs::read_dir(shard).into_iter().flatten() {
        let file = file?;
        let name = file.file_name();
        if let Some(Ok(id)) = name.to_str().map(str::parse) {
            match known.get(id) {
                Some(chunk) => found.0.push(chunk),
                None => unknown.push((id, file)),
            }
        } else if Path::new(&name).extension().is_some_and(|extension| extension == UNFINISHED) {
            fs::remove_file(file.path())?;
        }
    }
    let changes = unknown.len() + known.0.len().saturating_sub(found.0.len());
    // A disk keeps their sizes in this order.
    unknown.sort_unstable_by_key(|(_, file)| file.ino());
    for (id, file) in unknown {
        found.0.push(ChunkRef { id, size: size_of_chunk(&file)? });
    }
    found.0.sort_unstable();
    if role == Role::Replica && changes >= MIN_CHANGES {
        // Without it the next scan is only slower.
        drop(found.save(shard));
    }
    Ok(found.0)
}

fn size_of_chunk(file: &DirEntry) -> io::Result<u32> {
    Ok(file.metadata()?.len().saturating_sub(HEADER.len() as u64).min(MAX_CHUNK_BYTES as u64) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(number: u8) -> ChunkRef {
        ChunkRef { id: ChunkId([number; 32]), size: number.into() }
    }

    fn write(shard: &Path, ChunkRef { id, size }: ChunkRef) {
        fs::write(shard.join(id.to_string()), vec![0; HEADER.len() + size as usize]).unwrap();
    }

    #[test]
    fn the_files_say_which_chunks_are_there_and_the_list_only_how_big() {
        let folder = tempfile::tempdir().unwrap();
        let (shard, chunks) = (folder.path(), Vec::from_iter((0..=100).map(chunk)));
        chunks[..100].iter().for_each(|&chunk| write(shard, chunk));
        assert_eq!(scan(shard, Role::Cached).unwrap(), chunks[..100]);
        assert!(Sizes::load(shard).is_none());
        assert_eq!(scan(shard, Role::Replica).unwrap(), chunks[..100]);

        fs::remove_file(shard.join(chunks[0].id.to_string())).unwrap();
        write(shard, ChunkRef { size: 0, ..chunks[50] });
        write(shard, chunks[100]);
        assert_eq!(scan(shard, Role::Replica).unwrap(), chunks[1..]);
        assert_eq!(Sizes::load(shard).unwrap().0, chunks[..100]);

        chunks[1..90].iter().for_each(|chunk| fs::remove_file(shard.join(chunk.id.to_string())).unwrap());
        assert_eq!(scan(shard, Role::Replica).unwrap(), chunks[90..]);
        assert_eq!(Sizes::load(shard).unwrap().0, chunks[90..]);
    }

    #[test]
    fn the_format_is_fixed_and_a_damaged_list_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let (shard, path) = (folder.path(), folder.path().join("sizes"));
        write(shard, chunk(7));
        Sizes(vec![chunk(7)]).save(shard).unwrap();
        let encoded = [&[1, 1][..], &[7; 32], &[7]].concat();
        let sound = [&Digest::of(&encoded).0[..], &encoded].concat();
        assert_eq!(fs::read(&path).unwrap(), sound);
        for at in 0..sound.len() {
            for damaged in [&sound[..at], &[&sound[..at], &[sound[at] ^ 1], &sound[at + 1..]].concat()] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(scan(shard, Role::Replica).unwrap(), [chunk(7)], "at {at}");
            }
        }
    }
}

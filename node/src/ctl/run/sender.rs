//! Stores the files and folders that commands name, each once.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use lru::LruCache;
use mesh_command::Piece;
use mesh_command::word;
use mesh_exec::open::{Sent, Stamp};
use mesh_parallel::{Command, Named, named_paths};
use mesh_protocols::pack::{MAX_CUT_BYTES, next_cut};
use mesh_protocols::{Chunk, ChunkRef, Digest};
use walkdir::WalkDir;

use crate::ctl::client::{CallError, Client};
use crate::ctl::out::is_bookkeeping;
use crate::ctl::parallel::for_each_fed;
use crate::ctl::text::byte_bar;

/// A path that was named longer ago is read again, though the mesh may still have its chunks.
const REMEMBERED_PATHS: usize = 1 << 14;
/// Smaller files share a chunk.
const SHARED_CHUNK_BYTES: usize = 256 << 10;
/// A longer description of a path is stored, so that each command has only its place.
const MAX_INLINE_BYTES: usize = 512;
const MAX_FOLDER_ENTRIES: usize = 200_000;
const MAX_LISTED_CHUNKS: usize = 16;
const TRIES: u32 = 5;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const SHOWN_BYTES: u64 = 64 << 20;

/// What goes with one command.
pub struct Wanted {
    /// Each path, with whether an earlier command has named it.
    paths: Vec<(PathBuf, bool)>,
    others: Vec<Sent>,
    /// Of the files that no earlier command has named.
    pub new_bytes: u64,
}

struct Known {
    /// Of a file.
    stamp: Option<Stamp>,
    /// Of all that was found at it, and the number of the last look.
    contents: (Digest, u64),
    sent: Vec<Sent>,
    /// The first few that it lies in.
    chunks: Vec<ChunkRef>,
}

pub struct Sender {
    folder: PathBuf,
    shipped: Vec<PathBuf>,
    /// The stamp of a command's last output would keep it from ever being found in the cache.
    is_cached: bool,
    known: LruCache<PathBuf, Known>,
    /// Each named path that has yet to be stored, with all that is below it.
    unsent: Vec<(PathBuf, Vec<(PathBuf, Metadata)>)>,
    unsent_bytes: u64,
    look: u64,
}

fn unreadable(path: &Path) -> String {
    format!("cannot send {}, which a command names (mend its permissions)", path.display())
}

impl Sender {
    /// `shipped` are the paths below `folder` that every command has already.
    pub fn new(folder: PathBuf, shipped: Vec<PathBuf>, is_cached: bool) -> Self {
        Self {
            folder,
            shipped,
            is_cached,
            known: LruCache::unbounded(),
            unsent: Vec::new(),
            unsent_bytes: 0,
            look: 0,
        }
    }

    /// Call after waiting for input. Whoever gives it may have added to a folder meanwhile.
    pub fn doubt_folders(&mut self) {
        self.look += 1;
    }

    pub fn unsent_bytes(&self) -> u64 {
        self.unsent_bytes
    }

    pub fn survey(&mut self, command: &Command) -> anyhow::Result<Wanted> {
        let Named { paths, folders_to_make, truncated, appended } = named_paths(command, &self.folder);
        let stamp = |path: &Path| {
            self.folder.join(path).metadata().ok().filter(Metadata::is_file).map(|file| Stamp::of(&file))
        };
        let mut others = Vec::from_iter(folders_to_make.iter().map(word).map(Sent::Folder));
        others.extend(
            truncated
                .iter()
                .filter(|_| !self.is_cached)
                .filter_map(|path| Some(Sent::Target(word(path), Some(stamp(path)?)))),
        );
        others.extend(appended.iter().map(|path| Sent::Target(word(path), None)));
        let is_covered = |path: &Path| {
            let is_above =
                |above: &Path| paths.contains(if above == Path::new("") { Path::new(".") } else { above });
            (path != Path::new(".") && path.ancestors().skip(1).any(is_above))
                || self.shipped.iter().any(|top| path.starts_with(top))
        };
        let stamped = Vec::from_iter(
            paths.iter().filter(|path| !is_covered(path)).map(|path| (path.clone(), stamp(path))),
        );
        let (mut wanted, before) = (Vec::new(), self.unsent_bytes);
        for (path, stamp) in stamped {
            let is_known = self.visit(&path, stamp)?;
            wanted.push((path, is_known));
        }
        Ok(Wanted { paths: wanted, others, new_bytes: self.unsent_bytes - before })
    }

    /// Returns whether it has been named before, and is as it was then.
    fn visit(&mut self, path: &Path, stamp: Option<Stamp>) -> anyhow::Result<bool> {
        let is_sure =
            |known: &Known| known.stamp == stamp && (stamp.is_some() || known.contents.1 == self.look);
        if self.known.get(path).is_some_and(is_sure) {
            return Ok(true);
        }
        let found = self.walk(path).with_context(|| unreadable(path))?;
        let stamps = Vec::from_iter(
            found.iter().map(|(path, file)| (word(path), file.is_file().then(|| Stamp::of(file)))),
        );
        let contents = (Digest::of_value("folder", &stamps), self.look);
        if let Some(known) = self.known.get_mut(path).filter(|known| known.contents.0 == contents.0) {
            known.contents = contents;
            return Ok(true);
        }
        self.unsent_bytes += stamps.iter().filter_map(|(_, stamp)| Some(stamp.as_ref()?.size)).sum::<u64>();
        self.known.put(path.into(), Known { stamp, contents, sent: Vec::new(), chunks: Vec::new() });
        self.unsent.push((path.into(), found));
        Ok(false)
    }

    fn walk(&self, top: &Path) -> anyhow::Result<Vec<(PathBuf, Metadata)>> {
        let entries = WalkDir::new(self.folder.join(top)).follow_links(true).sort_by_file_name().into_iter();
        let mut found = Vec::new();
        for entry in entries.filter_entry(|entry| !is_bookkeeping(entry.file_name().as_encoded_bytes())) {
            match entry {
                Ok(entry) if entry.file_type().is_file() || entry.file_type().is_dir() => {
                    let (path, file) =
                        (PathBuf::from_iter(entry.path().strip_prefix(&self.folder)?), entry.metadata()?);
                    found.extend(Some((path, file)).filter(|(path, _)| path != Path::new("")));
                }
                // Pipes, sockets and links that lead nowhere cannot travel.
                Ok(_) => {}
                Err(error) if error.path().is_some_and(Path::is_symlink) => {}
                Err(error) => return Err(error.into()),
            }
            if found.len() > MAX_FOLDER_ENTRIES {
                bail!("it has over {MAX_FOLDER_ENTRIES} files: give it to --file, or name a part of it");
            }
        }
        Ok(found)
    }

    /// Stores all that has been surveyed.
    pub fn send(&mut self, client: &Client, replicas: u8) -> anyhow::Result<()> {
        let (unsent, bytes) = (std::mem::take(&mut self.unsent), std::mem::take(&mut self.unsent_bytes));
        let bar =
            if bytes >= SHOWN_BYTES { byte_bar("sending", bytes) } else { indicatif::ProgressBar::hidden() };
        let files = unsent.iter().flat_map(|(_, found)| found).filter(|(_, file)| file.is_file());
        let open = |path: &PathBuf| File::open(self.folder.join(path)).with_context(|| unreadable(path));
        let mut stored =
            store(client, replicas, files.map(|(path, _)| Ok(bar.wrap_read(open(path)?))))?.into_iter();
        let mut long = Vec::new();
        for (top, found) in unsent {
            let mut chunks = Vec::new();
            let describe = |(path, file): (PathBuf, Metadata)| {
                let Some(pieces) = file.is_file().then(|| stored.next()).flatten() else {
                    return Sent::Folder(word(path));
                };
                chunks.extend(pieces.iter().map(|piece| piece.chunk));
                Sent::File {
                    path: word(path),
                    mode: file.permissions().mode() & 0o777,
                    stamp: Stamp::of(&file),
                    pieces,
                    is_shared: false,
                }
            };
            let sent = Vec::from_iter(found.into_iter().map(describe));
            chunks.dedup();
            let chunks = chunks.into_iter().take(MAX_LISTED_CHUNKS).collect();
            long.extend(
                Some((top.clone(), serde_json::to_vec(&sent)?))
                    .filter(|(_, json)| json.len() > MAX_INLINE_BYTES),
            );
            if let Some(known) = self.known.peek_mut(&top) {
                (known.sent, known.chunks) = (sent, chunks);
            }
        }
        for ((top, _), pieces) in
            long.iter().zip(store(client, replicas, long.iter().map(|(_, json)| Ok(&json[..])))?)
        {
            if let Some(known) = self.known.peek_mut(top) {
                known.sent = vec![Sent::Listing(pieces, false)];
            }
        }
        Ok(())
    }

    /// Call once it has been sent. Adds the chunks that are worth fetching ahead to `inputs`.
    pub fn describe(
        &self,
        Wanted { paths, mut others, .. }: Wanted,
        inputs: &mut Vec<ChunkRef>,
    ) -> Vec<Sent> {
        for (known, is_repeat) in
            paths.iter().filter_map(|(path, is_repeat)| Some((self.known.peek(path)?, is_repeat)))
        {
            inputs.extend(known.chunks.iter().filter(|_| !is_repeat));
            for mut sent in known.sent.iter().cloned() {
                if let Sent::File { is_shared, .. } | Sent::Listing(_, is_shared) = &mut sent {
                    *is_shared = *is_repeat;
                }
                others.push(sent);
            }
        }
        others
    }

    /// Call between rounds.
    pub fn forget_oldest(&mut self) {
        while self.known.len() > REMEMBERED_PATHS {
            self.known.pop_lru();
        }
    }
}

/// A call fails if a node that it counts on is lost, and gets through once the mesh knows of that.
pub fn insist(mut call: impl FnMut() -> Result<(), CallError>) -> Result<(), CallError> {
    for _ in 1..TRIES {
        match call() {
            Err(CallError::Refused(_)) => std::thread::sleep(RETRY_PAUSE),
            other => return other,
        }
    }
    call()
}

/// Returns where each source's bytes lie.
pub fn store(
    client: &Client,
    replicas: u8,
    sources: impl Iterator<Item = anyhow::Result<impl Read>>,
) -> anyhow::Result<Vec<Vec<Piece>>> {
    let mut sources = sources.peekable();
    if sources.peek().is_none() {
        return Ok(Vec::new());
    }
    let put = |chunk: Chunk| {
        let is_lacking = chunk.bytes().len() < SHARED_CHUNK_BYTES
            || !client.lacking(&[chunk.id()], replicas, false)?.is_empty();
        Ok(if is_lacking { insist(|| client.put_chunk(&chunk, replicas)) } else { Ok(()) }?)
    };
    for_each_fed(put, |feed| {
        let mut write = |bytes: Vec<u8>| {
            let chunk = Chunk::new(bytes)?;
            let reference = chunk.reference();
            feed(chunk).map(|()| reference)
        };
        // The small sources that wait for their chunk, each with its place in the list, and in that chunk.
        let (mut stored, mut shared, mut waiting) = (Vec::<Vec<Piece>>::new(), Vec::new(), Vec::new());
        while let Some(source) = sources.next() {
            let (mut source, mut rest, mut pieces) = (source?, Vec::new(), Vec::new());
            let mut refill = |rest: &mut Vec<u8>| {
                source.by_ref().take((MAX_CUT_BYTES + 1 - rest.len()) as u64).read_to_end(rest)
            };
            if (1..SHARED_CHUNK_BYTES).contains(&refill(&mut rest)?) {
                waiting.push((stored.len(), shared.len() as u32, rest.len() as u32));
                shared.append(&mut rest);
            }
            while !rest.is_empty() {
                let after = rest.split_off(next_cut(&rest));
                let chunk = write(std::mem::replace(&mut rest, after))?;
                pieces.push(Piece { chunk, at: 0, len: chunk.size });
                refill(&mut rest)?;
            }
            stored.push(pieces);
            if shared.len() >= SHARED_CHUNK_BYTES || (sources.peek().is_none() && !shared.is_empty()) {
                let chunk = write(std::mem::take(&mut shared))?;
                waiting.drain(..).for_each(|(index, at, len)| stored[index].push(Piece { chunk, at, len }));
            }
        }
        Ok(stored)
    })
}

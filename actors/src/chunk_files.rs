//! Reads, writes and lists the files of chunks.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mesh_protocols::chunk_file::{self, HEADER};
use mesh_protocols::{Chunk, ChunkId, ChunkRef, DiskOp, Event, Role};
use ractor::{Actor, ActorProcessingErr, ActorRef};

use crate::inbox::Inbox;
use crate::shard::{self, UNFINISHED};
use crate::supervisor::Pulse;

/// A scan mostly waits for the disk.
const SCANNERS: usize = 8;

#[derive(Clone)]
pub(crate) struct ChunkFiles {
    root: Arc<Path>,
    syncs: bool,
}

impl ChunkFiles {
    pub fn new(root: &Path, syncs: bool) -> Self {
        Self { root: root.into(), syncs }
    }

    /// Lists the chunks, and clears away writes that a crash cut short.
    pub fn scan(&self) -> io::Result<Vec<(ChunkRef, Role)>> {
        let mut shards = Vec::new();
        for role in [Role::Replica, Role::Cached] {
            fs::create_dir_all(self.folder(role))?;
            for shard in fs::read_dir(self.folder(role))? {
                shards.push((shard?.path(), role));
            }
        }
        shards.sort();
        let mut chunks = Vec::new();
        std::thread::scope(|scope| {
            let parts = shards.chunks(shards.len().div_ceil(SCANNERS).max(1));
            for scanner in Vec::from_iter(parts.map(|part| scope.spawn(|| scan_shards(part)))) {
                chunks.extend(scanner.join().expect("a scan does not panic")?);
            }
            io::Result::Ok(())
        })?;
        if self.syncs {
            // A killed daemon may have renamed a chunk without syncing its folder, and it now counts as kept.
            rustix::fs::syncfs(File::open(&self.root)?)?;
        }
        Ok(chunks)
    }

    fn folder(&self, role: Role) -> PathBuf {
        chunk_file::folder(&self.root, role)
    }

    fn path(&self, id: ChunkId, role: Role) -> PathBuf {
        chunk_file::path(&self.root, id, role)
    }

    /// A file that is gone, or is no chunk at all, gives `None`.
    fn read(&self, id: ChunkId, role: Role) -> io::Result<Option<Chunk>> {
        let file = match File::open(self.path(id, role)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let chunk = chunk_file::read(&file, file.metadata()?.len())?;
        if chunk.as_ref().map(Chunk::id) != Some(id) {
            shard::forget_sizes(&chunk_file::shard(&self.root, id, role));
        }
        Ok(chunk)
    }

    fn write(&self, chunk: &Chunk, role: Role) -> io::Result<()> {
        let sync = |file: File| if self.syncs && role == Role::Replica { file.sync_all() } else { Ok(()) };
        let (shard, path) = (chunk_file::shard(&self.root, chunk.id(), role), self.path(chunk.id(), role));
        if !shard.is_dir() {
            fs::create_dir_all(&shard)?;
            sync(File::open(self.folder(role))?)?;
        }
        let unfinished = path.with_extension(UNFINISHED);
        let written = File::create(&unfinished).and_then(|mut file| {
            file.write_all(HEADER)?;
            file.write_all(chunk.bytes())?;
            sync(file)?;
            fs::rename(&unfinished, path)
        });
        if written.is_err() {
            // The write's own error is the one to report.
            let _ = fs::remove_file(unfinished);
        }
        written.and_then(|()| sync(File::open(shard)?))
    }

    /// No other store writes to this chunk's shard.
    fn renew_sizes(&self, id: ChunkId, role: Role) {
        if role == Role::Replica && shard::calls_for_scan(id) {
            // A failure only slows the next start.
            drop(shard::scan(&chunk_file::shard(&self.root, id, role), role));
        }
    }

    fn carry_out(&self, op: DiskOp) -> Option<Event> {
        let text = |error: io::Error| error.to_string();
        match op {
            DiskOp::Read { id, role } => {
                Some(Event::ChunkRead { id, result: self.read(id, role).map_err(text) })
            }
            DiskOp::Write { chunk, role } => {
                let result = self.write(&chunk, role).map_err(text);
                self.renew_sizes(chunk.id(), role);
                Some(Event::ChunkWritten { id: chunk.id(), role, result })
            }
            DiskOp::Delete { id, role } => {
                match fs::remove_file(self.path(id, role)) {
                    Err(error) if error.kind() != ErrorKind::NotFound => {
                        tracing::warn!("cannot delete chunk {id}: {error}")
                    }
                    _ => {}
                }
                self.renew_sizes(id, role);
                None
            }
        }
    }
}

fn scan_shards(shards: &[(PathBuf, Role)]) -> io::Result<Vec<(ChunkRef, Role)>> {
    let mut chunks = Vec::new();
    for (path, role) in shards {
        chunks.extend(shard::scan(path, *role)?.into_iter().map(|chunk| (chunk, *role)));
    }
    Ok(chunks)
}

impl Actor for ChunkFiles {
    type Msg = DiskOp;
    type State = (Inbox, Pulse);
    type Arguments = Inbox;

    async fn pre_start(&self, _: ActorRef<DiskOp>, inbox: Inbox) -> Result<Self::State, ActorProcessingErr> {
        let pulse = inbox.pulse("disk");
        Ok((inbox, pulse))
    }

    async fn handle(
        &self,
        _: ActorRef<DiskOp>,
        op: DiskOp,
        (inbox, pulse): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (store, _busy) = (self.clone(), pulse.begin());
        if let Some(event) = tokio::task::spawn_blocking(move || store.carry_out(op)).await? {
            inbox.post(event);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_format_is_fixed_and_a_scan_clears_unfinished_writes() {
        let root = tempfile::tempdir().unwrap();
        let store = ChunkFiles::new(root.path(), true);
        let chunk = Chunk::new(&b"abc"[..]).unwrap();
        store.write(&chunk, Role::Replica).unwrap();
        let path =
            root.path().join("replicas/64/6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85");
        assert_eq!(fs::read(&path).unwrap(), b"meshck\x01\x00abc");

        fs::write(path.with_extension(UNFINISHED), "cut short").unwrap();
        assert_eq!(store.scan().unwrap(), [(chunk.reference(), Role::Replica)]);
        assert!(!path.with_extension(UNFINISHED).exists());
        assert_eq!(store.read(chunk.id(), Role::Replica).unwrap(), Some(chunk.clone()));

        fs::write(&path, "mesh").unwrap();
        assert_eq!(store.read(chunk.id(), Role::Replica).unwrap(), None);
    }

    #[test]
    fn a_running_store_lists_a_growing_shards_sizes_and_forgets_that_of_a_damaged_file() {
        let root = tempfile::tempdir().unwrap();
        let store = ChunkFiles::new(root.path(), false);
        let chunks = (0u32..).map(|number| Chunk::new(number.to_le_bytes().to_vec()).unwrap());
        let mut of_one_shard = chunks.filter(|chunk| chunk.id().0[0] == 0xab);
        let write = |chunk| drop(store.carry_out(DiskOp::Write { chunk, role: Role::Replica }));
        of_one_shard.by_ref().filter(|chunk| !shard::calls_for_scan(chunk.id())).take(100).for_each(write);
        let sizes = root.path().join("replicas/ab/sizes");
        assert!(!sizes.exists());
        let last = of_one_shard.find(|chunk| shard::calls_for_scan(chunk.id())).unwrap();
        write(last.clone());
        assert!(sizes.exists());

        fs::remove_file(sizes).unwrap();
        fs::write(store.path(last.id(), Role::Replica), HEADER).unwrap();
        let stored_bytes = || store.scan().unwrap().iter().map(|(chunk, _)| chunk.size).sum::<u32>();
        assert_eq!(stored_bytes(), 400);
        assert_ne!(store.read(last.id(), Role::Replica).unwrap(), Some(last.clone()));
        store.write(&last, Role::Replica).unwrap();
        assert_eq!(stored_bytes(), 404);
    }
}

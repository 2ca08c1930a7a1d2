//! Files that a task's client has sent, of which a node's workers share the large ones through hard links.

use std::collections::VecDeque;
use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use mesh_protocols::chunk::read_slice;
use mesh_protocols::{ChunkRef, DataError, Digest};
use mesh_workload::{Host, TaskError, node_fault};
use serde::{Deserialize, Serialize};

use crate::Folder;

const MAX_FILES: usize = 256;
/// Beyond it a worker keeps only its last few.
const MAX_BYTES: u64 = 2 << 30;
const FEW_FILES: usize = 8;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

/// Some bytes of a chunk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Piece {
    pub chunk: ChunkRef,
    pub at: u32,
    pub len: u32,
}

impl Piece {
    pub fn read(&self, host: &mut dyn Host) -> Result<Bytes, DataError> {
        read_slice(host, self.chunk.id, self.at, self.len)
    }
}

/// This worker's links, in its spool, with their sizes. The last one that was used is at the back.
#[derive(Default)]
pub struct SharedFiles(VecDeque<(PathBuf, u64)>);

impl SharedFiles {
    /// A smaller file is quicker to write again.
    pub const MIN_BYTES: u64 = 1 << 20;

    /// Gives this worker's link to the node's copy, which it has `write` make if there is none that `is_intact`.
    pub fn link(
        &mut self,
        folder: &Folder,
        (name, size): (Digest, u64),
        is_intact: impl Fn(&Metadata) -> bool,
        write: impl FnOnce(&Path, &mut dyn Host) -> Result<(), TaskError>,
        host: &mut dyn Host,
    ) -> Result<PathBuf, TaskError> {
        let (fault, name) = (node_fault("write out a task's files"), format!("{name:.32}"));
        let own = folder.spool.join(&name);
        let is_intact = |path: &Path| path.metadata().is_ok_and(|file| is_intact(&file));
        if !is_intact(&own) {
            // One worker writes at a time, and the others then find its copy.
            let turn = File::open(folder.work()).map_err(&fault)?;
            while let Err(fs::TryLockError::WouldBlock) = turn.try_lock() {
                host.show_progress();
                std::thread::sleep(LOCK_PAUSE);
            }
            let _ = fs::remove_file(&own);
            let mut copies = folder.spools().map(|spool| spool.join(&name));
            if !copies.any(|copy| is_intact(&copy) && fs::hard_link(copy, &own).is_ok()) {
                write(&own, host)?;
            }
        }
        self.0.retain(|(link, _)| *link != own);
        self.0.push_back((own.clone(), size));
        let bytes =
            |links: &VecDeque<(_, u64)>| links.iter().fold(0, |sum, (_, size)| size.saturating_add(sum));
        while self.0.len() > if bytes(&self.0) > MAX_BYTES { FEW_FILES } else { MAX_FILES } {
            self.0.pop_front().map(|(link, _)| fs::remove_file(link)).transpose().map_err(&fault)?;
        }
        Ok(own)
    }
}

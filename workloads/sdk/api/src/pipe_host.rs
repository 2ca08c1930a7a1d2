//! What a task in a worker has of its node: its streams to and from the daemon, and the chunks on the node's disk.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use lru::LruCache;
use mesh_protocols::codec::Format;
use mesh_protocols::message::Condemned;
use mesh_protocols::pack::{Link, LinkReader};
use mesh_protocols::worker::{
    Attempt, AttemptReport, FromWorker, Order, TaskError, ToWorker, WRITE_WINDOW, frame,
};
use mesh_protocols::{
    Blob, Chunk, ChunkId, ChunkSink, ChunkSource, DataError, JobId, Role, RunId, chunk_file,
};

use crate::serve::NewLinkReader;
use crate::workload::Host;

/// Neighbouring tasks and records share chunks, so a slot keeps its last few.
const RECENT_CHUNKS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone)]
pub struct Outbox(Arc<Mutex<File>>);

impl Outbox {
    /// Libraries print, so the stream moves to a private descriptor and standard output joins standard error.
    pub fn take_stdout() -> io::Result<Self> {
        let stream = rustix::io::fcntl_dupfd_cloexec(io::stdout(), 3)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self(Arc::new(Mutex::new(stream.into()))))
    }

    pub fn send<T: Format>(&self, message: &T) {
        // A failed write means that the daemon is gone, which the main loop learns from its own pipe.
        let _ = lock(&self.0).write_all(&frame(message));
    }
}

pub struct PipeHost {
    run: RunId,
    pub inbox: Receiver<(RunId, ToWorker)>,
    outbox: Outbox,
    record: Option<u32>,
    condemned: Condemned,
    unanswered_writes: usize,
    is_stopped: bool,
    recent: LruCache<ChunkId, Bytes>,
    attempt: Attempt,
    data_folder: Option<PathBuf>,
    links: Box<dyn LinkReader>,
    /// The jobs that have ended during this run.
    pub released: Vec<JobId>,
}

impl PipeHost {
    pub fn new(
        inbox: Receiver<(RunId, ToWorker)>,
        outbox: Outbox,
        data_folder: Option<PathBuf>,
        link_reader: NewLinkReader,
    ) -> Self {
        let (condemned, attempt, released) = Default::default();
        Self {
            run: RunId(0),
            inbox,
            outbox,
            record: None,
            condemned,
            unanswered_writes: 0,
            is_stopped: false,
            recent: LruCache::new(RECENT_CHUNKS),
            attempt,
            links: link_reader(data_folder.clone()),
            data_folder,
            released,
        }
    }

    pub fn begin(&mut self, run: RunId, order: &Order) {
        (self.run, self.record, self.unanswered_writes, self.is_stopped) = (run, None, 0, false);
        (self.condemned, self.attempt) = (order.condemned.clone(), order.attempt.clone());
    }

    /// Spares the bytes two copies and a way through the daemon. Whatever is amiss is left for the daemon to find and mend.
    fn read_from_disk(&self, id: ChunkId) -> Option<Bytes> {
        let data_folder = self.data_folder.as_deref()?;
        let open = |role| File::open(chunk_file::path(data_folder, id, role)).ok();
        let file = open(Role::Replica).or_else(|| open(Role::Cached))?;
        let chunk = chunk_file::read(&file, file.metadata().ok()?.len()).ok()??;
        (chunk.id() == id).then(|| chunk.bytes().clone())
    }

    pub fn send(&self, message: FromWorker) {
        self.outbox.send(&(self.run, message));
    }

    fn send_in_window(&mut self, write: FromWorker) -> Result<(), DataError> {
        while self.unanswered_writes >= WRITE_WINDOW {
            self.receive()?;
        }
        self.unanswered_writes += 1;
        self.send(write);
        Ok(())
    }

    /// Takes one answer, which is a chunk's bytes or the end of a write.
    fn receive(&mut self) -> Result<Option<Bytes>, DataError> {
        let message = self.inbox.recv().map_err(|_| DataError::Unavailable("the daemon has gone".into()))?;
        self.take(message)
    }

    fn take(&mut self, (run, answer): (RunId, ToWorker)) -> Result<Option<Bytes>, DataError> {
        match answer {
            ToWorker::Release(job) => {
                self.released.push(job);
                Ok(None)
            }
            _ if run != self.run => Ok(None),
            ToWorker::WrapUp => {
                self.is_stopped = true;
                Ok(None)
            }
            ToWorker::Chunk(bytes) => Ok(Some(bytes)),
            ToWorker::Refused(TaskError::Missing(id)) => Err(DataError::Missing(id)),
            ToWorker::Refused(error) => Err(DataError::Unavailable(error.to_string())),
            ToWorker::Written | ToWorker::Start(_) => {
                self.unanswered_writes = self.unanswered_writes.saturating_sub(1);
                Ok(None)
            }
        }
    }
}

impl ChunkSource for PipeHost {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        let mut bytes = self.recent.get(&id).cloned();
        if bytes.is_none() {
            bytes = self.read_from_disk(id);
            if bytes.is_some() { self.show_progress() } else { self.send(FromWorker::Read(id)) }
        }
        loop {
            if let Some(bytes) = bytes {
                self.recent.put(id, bytes.clone());
                return Ok(bytes);
            }
            bytes = self.receive()?;
        }
    }

    fn read_link(&mut self, link: &Link) -> Result<Bytes, DataError> {
        let read = self.links.read(link);
        if let Err(DataError::Unavailable(_)) = read {
            // No record is to blame for a missing mount or key.
            self.leave_records();
        }
        read
    }

    fn foresee(&mut self, links: Vec<Link>) {
        self.links.foresee(links);
    }
}

impl ChunkSink for PipeHost {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.send_in_window(FromWorker::Write(chunk))
    }
}

impl Host for PipeHost {
    fn note(&mut self, line: &str) {
        self.send(FromWorker::Note(line.into()));
    }

    fn enter_record(&mut self, position: u32) -> Result<(), String> {
        if let Some(error) = self.condemned.get(&position) {
            return Err(error.clone());
        }
        self.record = Some(position);
        self.show_progress();
        Ok(())
    }

    fn leave_records(&mut self) {
        self.record = None;
        self.show_progress();
    }

    fn show_progress(&mut self) {
        self.send(FromWorker::AtRecord(self.record));
    }

    fn keep(&mut self, id: ChunkId) -> Result<(), DataError> {
        self.send_in_window(FromWorker::Keep(id))
    }

    fn attempt(&self) -> Attempt {
        self.attempt.clone()
    }

    fn data_folder(&self) -> Option<&Path> {
        self.data_folder.as_deref()
    }

    fn say(&mut self, lines: Vec<String>) {
        self.send(FromWorker::Said(lines));
    }

    fn is_stopped(&mut self) -> bool {
        // Only a read is ever refused, and none is under way.
        while let Ok(message) = self.inbox.try_recv() {
            drop(self.take(message));
        }
        self.is_stopped
    }

    fn report_slow(&mut self, key: String, so_far: Duration) {
        self.send(FromWorker::SlowRecord(key, so_far));
    }

    fn checkpoint(&mut self, draft: Blob) {
        self.send(FromWorker::Checkpoint(draft));
    }

    fn report_memory(&mut self, bytes: u64) {
        self.send(FromWorker::Memory(bytes));
    }

    fn report_attempt(&mut self, report: AttemptReport) {
        self.send(FromWorker::Tried(report));
    }
}

//! Counts what passes between the node and its actors.

use std::sync::atomic::{AtomicU64, Ordering};

use mesh_protocols::worker::FromWorker;
use mesh_protocols::{DiskOp, Effect, Event};

/// Since the daemon started.
#[derive(Default)]
pub struct Counters {
    pub tasks_done: AtomicU64,
    pub tasks_failed: AtomicU64,
    pub worker_deaths: AtomicU64,
    pub messages_received: AtomicU64,
    pub messages_sent: AtomicU64,
    pub bytes_read: AtomicU64,
    pub bytes_written: AtomicU64,
}

impl Counters {
    pub(crate) fn count_event(&self, event: &Event) {
        let (counter, amount) = match event {
            Event::Worker { message: FromWorker::Finished(Ok(_)), .. } => (&self.tasks_done, 1),
            Event::Worker { message: FromWorker::Finished(Err(_)), .. } => (&self.tasks_failed, 1),
            Event::WorkerDied { .. } => (&self.worker_deaths, 1),
            Event::Received { .. } => (&self.messages_received, 1),
            Event::ChunkRead { result: Ok(Some(chunk)), .. } => (&self.bytes_read, chunk.bytes().len()),
            _ => return,
        };
        counter.fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub(crate) fn count_effect(&self, effect: &Effect) {
        let (counter, amount) = match effect {
            Effect::Send { .. } => (&self.messages_sent, 1),
            Effect::Disk(DiskOp::Write { chunk, .. }) => (&self.bytes_written, chunk.bytes().len()),
            _ => return,
        };
        counter.fetch_add(amount as u64, Ordering::Relaxed);
    }
}

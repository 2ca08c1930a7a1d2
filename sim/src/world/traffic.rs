//! Counts what each machine sends and receives, and the connections that this would keep open.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_protocols::message::{Answer, Message};

/// As the daemon's network has them.
const FIRST_LOOK: Duration = Duration::from_secs(11);
const IDLE_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default)]
pub struct Count {
    /// Sent and received.
    pub messages: u64,
    pub bytes_sent: u64,
    /// In answer to fetches.
    pub chunk_bytes_sent: u64,
}

#[derive(Default)]
pub struct Traffic {
    pub counts: BTreeMap<usize, Count>,
    /// When the connection between each pair closes.
    closes_at: BTreeMap<(usize, usize), Duration>,
}

impl Traffic {
    pub(super) fn note(&mut self, now: Duration, [from, to]: [usize; 2], message: &Message, bytes: usize) {
        let sender = self.counts.entry(from).or_default();
        (sender.messages, sender.bytes_sent) = (sender.messages + 1, sender.bytes_sent + bytes as u64);
        if matches!(message, Message::Answer { answer: Answer::Chunk(_), .. }) {
            sender.chunk_bytes_sent += bytes as u64;
        }
        self.counts.entry(to).or_default().messages += 1;
        let closes_at = self.closes_at.entry((from.min(to), from.max(to))).or_default();
        *closes_at =
            (*closes_at).max(now + IDLE_TIME + if *closes_at <= now { FIRST_LOOK } else { Duration::ZERO });
    }

    /// In the whole mesh.
    pub fn connections(&mut self, now: Duration) -> usize {
        self.closes_at.retain(|_, closes_at| *closes_at > now);
        self.closes_at.len()
    }
}

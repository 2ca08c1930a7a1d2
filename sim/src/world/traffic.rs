//! Counts what each machine sends and receives, and the connections that this would keep open.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_protocols::connections::{Connections, IDLE_TIME, PING_PERIOD};
use mesh_protocols::message::{Answer, Message};

const SWEEP_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub struct Count {
    /// Sent and received.
    pub messages: u64,
    pub bytes_sent: u64,
    pub dials: u64,
    /// In answer to fetches.
    pub chunk_bytes_sent: u64,
}

#[derive(Default)]
pub struct Traffic {
    pub counts: BTreeMap<usize, Count>,
    /// When the connection between each pair closes by being idle.
    closes_at: BTreeMap<(usize, usize), Duration>,
    peers: BTreeMap<usize, Connections<usize>>,
    sweep_at: Duration,
}

impl Traffic {
    pub(super) fn note(&mut self, now: Duration, [from, to]: [usize; 2], message: &Message, bytes: usize) {
        let sender = self.counts.entry(from).or_default();
        (sender.messages, sender.bytes_sent) = (sender.messages + 1, sender.bytes_sent + bytes as u64);
        if matches!(message, Message::Answer { answer: Answer::Chunk(_), .. }) {
            sender.chunk_bytes_sent += bytes as u64;
        }
        let closes_at = self.closes_at.entry((from.min(to), from.max(to))).or_default();
        let is_new = *closes_at <= now;
        sender.dials += u64::from(is_new);
        *closes_at = (*closes_at).max(now + IDLE_TIME + if is_new { PING_PERIOD } else { Duration::ZERO });
        self.counts.entry(to).or_default().messages += 1;
        for (machine, peer) in [(from, to), (to, from)] {
            self.peers.entry(machine).or_default().note_use(peer, now);
            if is_new {
                self.close_surplus(now, machine);
            }
        }
        if now >= self.sweep_at {
            self.sweep(now);
        }
    }

    /// In the whole mesh.
    pub fn connections(&mut self, now: Duration) -> usize {
        self.sweep(now);
        self.closes_at.len()
    }

    fn sweep(&mut self, now: Duration) {
        self.sweep_at = now + SWEEP_PERIOD;
        let idle = self.closes_at.iter().filter(|&(_, &closes_at)| closes_at <= now);
        Vec::from_iter(idle.map(|(&pair, _)| pair))
            .into_iter()
            .for_each(|(one, other)| self.close(one, other));
        Vec::from_iter(self.peers.keys().copied())
            .into_iter()
            .for_each(|machine| self.close_surplus(now, machine));
    }

    fn close_surplus(&mut self, now: Duration, machine: usize) {
        for peer in self.peers.entry(machine).or_default().take_surplus(now, |_| true) {
            self.close(machine, peer);
        }
    }

    fn close(&mut self, one: usize, other: usize) {
        self.closes_at.remove(&(one.min(other), one.max(other)));
        self.peers.entry(one).or_default().forget(other);
        self.peers.entry(other).or_default().forget(one);
    }
}

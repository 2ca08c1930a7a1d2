//! The messages of one kind that wait for one peer.

use std::collections::VecDeque;

use mesh_protocols::message::{Envelope, Message};

/// Each has a stream of its own, and whatever queues meanwhile shares the next.
const MAX_IN_FLIGHT: usize = 3;
const ENVELOPE_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Control,
    Bulk,
}

impl Kind {
    fn max_queued_bytes(self) -> usize {
        match self {
            Self::Control => 2 << 20,
            Self::Bulk => 32 << 20,
        }
    }
}

#[derive(Default)]
pub(super) struct Lane {
    queue: VecDeque<(Message, usize)>,
    queued_bytes: usize,
    in_flight: usize,
}

impl Lane {
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// A full lane drops the message, as a network may. Its sender repeats what matters.
    pub fn push(&mut self, kind: Kind, message: Message) {
        if self.queued_bytes < kind.max_queued_bytes() {
            let size = size_of::<Message>() + message.encoded_len();
            self.queued_bytes += size;
            self.queue.push_back((message, size));
        }
    }

    pub fn next_envelope(&mut self) -> Option<Envelope> {
        if self.in_flight >= MAX_IN_FLIGHT || self.queue.is_empty() {
            return None;
        }
        self.in_flight += 1;
        let (mut messages, mut bytes) = (Vec::new(), 0);
        while bytes < ENVELOPE_BYTES
            && let Some((message, size)) = self.queue.pop_front()
        {
            messages.push(message);
            bytes += size;
        }
        self.queued_bytes -= bytes;
        Some(Envelope(messages))
    }

    pub fn end_flight(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub fn clear(&mut self) {
        self.queue.clear();
        self.queued_bytes = 0;
    }
}

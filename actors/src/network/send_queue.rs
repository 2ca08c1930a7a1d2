//! The messages of one kind that wait for one peer, or are on their way to it.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

use mesh_protocols::message::Message;

/// Each has a stream of its own, and whatever queues meanwhile shares the next.
const MAX_IN_FLIGHT: usize = 3;
const ENVELOPE_BYTES: usize = 512 << 10;
/// After a slower flight, envelopes go one at a time. Probes share the connection, and wait behind all of them.
const SLOW_FLIGHT: Duration = Duration::from_millis(500);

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

/// The call that a message belongs to, and whether it asks.
type Exchange = (u64, bool);

fn exchange_of(message: &Message) -> Option<Exchange> {
    match *message {
        Message::Ask { id, .. } => Some((id, true)),
        Message::Answer { id, .. } => Some((id, false)),
        _ => None,
    }
}

pub(super) struct SendQueue<Flight> {
    kind: Kind,
    queue: VecDeque<(Message, usize)>,
    queued_bytes: usize,
    flights: HashMap<Flight, (Instant, Vec<Exchange>)>,
    is_quick: bool,
}

impl<Flight: Eq + Hash> SendQueue<Flight> {
    pub fn new(kind: Kind) -> Self {
        Self { kind, queue: VecDeque::new(), queued_bytes: 0, flights: HashMap::new(), is_quick: false }
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.flights.is_empty()
    }

    /// A full queue drops the message, as a network may. Its sender repeats what matters. A repeat of a chunk that
    /// is still on its way is dropped too, or it would choke the slow link that caused it.
    pub fn push(&mut self, message: Message) {
        let is_repeat =
            self.kind == Kind::Bulk && exchange_of(&message).is_some_and(|exchange| self.carries(exchange));
        if self.queued_bytes < self.kind.max_queued_bytes() && !is_repeat {
            let size = size_of::<Message>() + message.encoded_len();
            self.queued_bytes += size;
            self.queue.push_back((message, size));
        }
    }

    /// Hands `send` as many envelopes as may be in flight.
    pub fn flush(&mut self, mut send: impl FnMut(Vec<Message>) -> Flight) {
        let window = if self.is_quick || self.kind == Kind::Control { MAX_IN_FLIGHT } else { 1 };
        while self.flights.len() < window && !self.queue.is_empty() {
            let (mut messages, mut bytes) = (Vec::new(), 0);
            while bytes < ENVELOPE_BYTES
                && let Some((message, size)) = self.queue.pop_front()
            {
                messages.push(message);
                bytes += size;
            }
            self.queued_bytes -= bytes;
            let exchanges = messages.iter().filter_map(exchange_of).collect();
            self.flights.insert(send(messages), (Instant::now(), exchanges));
        }
    }

    pub fn end_flight(&mut self, flight: &Flight) {
        if let Some((started, _)) = self.flights.remove(flight) {
            self.is_quick = started.elapsed() < SLOW_FLIGHT;
        }
    }

    pub fn clear(&mut self) {
        self.queue.clear();
        self.queued_bytes = 0;
    }

    fn carries(&self, exchange: Exchange) -> bool {
        self.queue.iter().any(|(queued, _)| exchange_of(queued) == Some(exchange))
            || self.flights.values().any(|(_, exchanges)| exchanges.contains(&exchange))
    }
}

#[cfg(test)]
mod tests {
    use mesh_protocols::Chunk;
    use mesh_protocols::message::Question;

    use super::*;

    #[test]
    fn a_chunk_is_not_repeated_until_its_flight_has_ended() {
        let put = |id| Message::Ask {
            id,
            question: Question::Put { chunk: Chunk::new("bytes").unwrap(), keeping: Default::default() },
        };
        let (mut send_queue, mut sent) = (SendQueue::new(Kind::Bulk), Vec::new());
        let mut send_all = |send_queue: &mut SendQueue<usize>, ids: &[u64]| {
            ids.iter().for_each(|&id| send_queue.push(put(id)));
            send_queue.flush(|messages| {
                sent.push(messages);
                sent.len()
            });
        };
        send_all(&mut send_queue, &[1, 1]);
        send_all(&mut send_queue, &[1, 2]);
        send_queue.end_flight(&1);
        send_all(&mut send_queue, &[2, 1]);
        assert_eq!(sent, [vec![put(1)], vec![put(2), put(1)]]);
    }
}

//! A machine's link to the network, which carries only so many bytes a second in each direction.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_protocols::Chunk;
use mesh_protocols::message::{Answer, Message, Question};

use super::World;
use crate::stand_in;

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub bytes_per_second: u64,
    /// One way.
    pub latency: Duration,
}

impl Link {
    pub const GIGABIT: Self = Self { bytes_per_second: 125_000_000, latency: Duration::ZERO };
}

/// What is on a machine's link.
#[derive(Default)]
pub(super) struct Load {
    sends_until: Duration,
    receives_until: Duration,
    /// When each bulk message arrives, by its receiver, its call, and whether it is the answer.
    on_its_way: BTreeMap<(usize, u64, bool), Duration>,
}

impl World {
    /// How long the two links take over a message, or `None` if it repeats one that is still on its way. Only bulk
    /// messages queue, as the others have streams of their own.
    pub(super) fn carry(&mut self, from: usize, to: usize, message: &Message) -> Option<Duration> {
        let (now, links) = (self.now, [from, to].map(|machine| self.machines[machine].shape.link));
        let latency = links.iter().flatten().map(|link| link.latency).sum();
        let weight = |chunk: &Chunk| {
            let played = stand_in::size_played(chunk.bytes()).filter(|_| self.weighs_stand_ins);
            played.unwrap_or(chunk.bytes().len() as u64)
        };
        let (call, bytes) = match message {
            Message::Ask { id, question: Question::Put { chunk, .. } } => ((to, *id, false), weight(chunk)),
            Message::Answer { id, answer: Answer::Chunk(chunk) } => ((to, *id, true), weight(chunk)),
            Message::Ask { id, question: Question::Probe(bytes) } => ((to, *id, false), bytes.len() as u64),
            _ => return Some(latency),
        };
        let [sending, receiving] = links.map(|link| {
            link.map_or(Duration::ZERO, |link| {
                Duration::from_nanos(bytes * 1_000_000_000 / link.bytes_per_second)
            })
        });
        if (sending + receiving).is_zero() {
            return Some(latency);
        }
        let sender = &mut self.machines[from].load;
        sender.on_its_way.retain(|_, arrives_at| *arrives_at > now);
        (!sender.on_its_way.contains_key(&call)).then_some(())?;
        let leaves_at = sender.sends_until.max(now);
        sender.sends_until = leaves_at + sending;
        let receiver = &mut self.machines[to].load;
        // A fast receiver is not held up by a message that trickles in, or has yet to leave.
        receiver.receives_until = receiver.receives_until.max(now) + receiving;
        let arrives_at = receiver.receives_until.max(leaves_at + sending.max(receiving)) + latency;
        self.machines[from].load.on_its_way.insert(call, arrives_at);
        Some(arrives_at - now)
    }
}

//! The virtual network. It carries the real encoding of each message.

use std::collections::BTreeSet;
use std::time::Duration;

use mesh_protocols::connections::IDLE_TIME;
use mesh_protocols::message::{Answer, Envelope, Message};
use mesh_protocols::{Chunk, Event, NodeId};

use super::{Action, Weather, World};
use crate::checks;

const DIAL_TIME: Duration = Duration::from_secs(5);
/// After this, connections to a frozen process have timed out.
const FROZEN_TIME: Duration = Duration::from_secs(6);
const LONG_DELAY: Duration = Duration::from_secs(3);

/// A partition between some machines and the rest.
#[derive(Clone, Debug)]
pub struct Cut {
    pub side: BTreeSet<usize>,
    pub blocks_out: bool,
    pub blocks_in: bool,
}

impl Cut {
    pub fn around(side: impl IntoIterator<Item = usize>) -> Self {
        Self { side: side.into_iter().collect(), blocks_out: true, blocks_in: true }
    }

    fn blocks(&self, from: usize, to: usize) -> bool {
        match (self.side.contains(&from), self.side.contains(&to)) {
            (true, false) => self.blocks_out,
            (false, true) => self.blocks_in,
            _ => false,
        }
    }
}

enum Path {
    Open,
    Refused,
    Silent,
}

impl World {
    pub(super) fn send(&mut self, from: usize, to: NodeId, mut message: Message) {
        let Some(&target) = self.indexes.get(&to) else { return };
        checks::service::check_sent(self, from, target, &message);
        if let Message::Answer { answer: Answer::Chunk(chunk), .. } = &mut message
            && self.chance(self.weather.forgery)
        {
            *chunk = Chunk::new([&chunk.bytes()[..], b"!"].concat()).expect("chunks here are small");
        }
        let sender = &self.machines[from];
        let known =
            sender.process.as_ref().and_then(|process| process.routes.get(&to).map(|&(version, _)| version));
        let envelope =
            Envelope { version: known.unwrap_or(sender.shape.versions.oldest), messages: vec![message] };
        let bytes = envelope.frame();
        self.trace.update(&(self.now.as_micros() as u64).to_le_bytes()).update(&to.0).update(&bytes);
        match self.path(from, target) {
            Path::Open => {
                let Some(carried_in) = self.carry(from, target, &envelope.messages[0]) else { return };
                if let Some(traffic) = &mut self.traffic {
                    traffic.note(self.now, [from, target], &envelope.messages[0], bytes.len());
                }
                if self.chance(self.weather.duplication) {
                    self.deliver(from, target, bytes.clone(), carried_in);
                }
                if !self.chance(self.weather.loss) {
                    self.deliver(from, target, bytes, carried_in);
                }
            }
            Path::Refused => self.dial(from, target, self.weather.max_delay),
            Path::Silent => self.dial(from, target, DIAL_TIME),
        }
    }

    /// A dial that is still trying when its target comes back gets through.
    pub(super) fn end_dial(&mut self, from: usize, target: usize) {
        self.machines[from].process.as_mut().map(|process| process.dialling.remove(&target));
        if !matches!(self.path(from, target), Path::Open) {
            self.feed(from, Event::Unreachable(self.machines[target].id));
        }
    }

    fn path(&self, from: usize, to: usize) -> Path {
        let target = &self.machines[to];
        match &target.process {
            _ if self.cuts.values().any(|cut| cut.blocks(from, to)) => Path::Silent,
            _ if !self.knows_address(from, to) => Path::Silent,
            // A dead process refuses connections at once; a dead machine lets them time out.
            None if target.boot.is_multiple_of(2) => Path::Refused,
            None => Path::Silent,
            Some(_) if target.secret != self.machines[from].secret => Path::Refused,
            Some(process)
                if process.frozen.as_ref().is_some_and(|(since, _)| self.now > *since + FROZEN_TIME) =>
            {
                Path::Silent
            }
            Some(_) => Path::Open,
        }
    }

    /// A machine that has moved is reached by its new address, or over a connection that it has made since.
    fn knows_address(&self, from: usize, to: usize) -> bool {
        let (Some(process), target) = (&self.machines[from].process, &self.machines[to]) else { return true };
        target.moves == 0
            || process.routes.get(&target.id).is_none_or(|(_, addresses)| *addresses == target.addresses())
            || process
                .callers
                .get(&to)
                .is_some_and(|&(moves, at)| moves == target.moves && self.now < at + IDLE_TIME)
    }

    fn deliver(&mut self, from: usize, target: usize, bytes: Vec<u8>, carried_in: Duration) {
        let slowness = self.machines[from].slowness.max(self.machines[target].slowness);
        let limit = if self.chance(self.weather.long_delay) {
            LONG_DELAY
        } else {
            self.weather.max_delay + Weather::CALM.max_delay * (slowness - 1)
        };
        let delay = self.up_to(limit) + carried_in;
        self.schedule(target, delay, Action::Arrive { from, bytes });
    }

    fn dial(&mut self, from: usize, target: usize, takes: Duration) {
        if self.machines[from].process.as_mut().is_some_and(|process| process.dialling.insert(target)) {
            self.schedule(from, takes, Action::DialEnds(target));
        }
    }
}

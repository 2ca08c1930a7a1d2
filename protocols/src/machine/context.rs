//! What every machine is handed. Each service has its own.

use std::collections::VecDeque;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::testing::{Rare, Sabotage};
use super::{Caller, Effect, LogLine, Pace, Retention, RowOp, RowTable, Signal};
use crate::codec::{self, Format};
use crate::message::{Answer, Message};
use crate::{NodeId, Time};

/// Named, unlike `SmallRng`, so that a seed gives the same run on every machine.
pub(crate) type Rng = Xoshiro256PlusPlus;

/// The last readings, which are only ever shown to people.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gauged {
    pub at: Time,
    pub unix_ms: u64,
    pub free_disk: u64,
}

pub(crate) struct Context {
    pub me: NodeId,
    pub boot: u32,
    pub now: Time,
    pub rng: Rng,
    pub pace: Pace,
    /// Only the storage service has one that runs.
    pub retention: Retention,
    pub gauged: Gauged,
    pub sabotage: Option<Sabotage>,
    pub effects: Vec<Effect>,
    pub signals: VecDeque<Signal>,
}

impl Context {
    pub fn new(me: NodeId, boot: u32, seed: u64, pace: Pace) -> Self {
        Self {
            me,
            boot,
            now: Time::ZERO,
            rng: Rng::seed_from_u64(seed),
            pace,
            retention: Retention::default(),
            gauged: Gauged::default(),
            sabotage: None,
            effects: Vec::new(),
            signals: VecDeque::new(),
        }
    }

    /// Over all of the node's starts.
    pub fn uptime(&self) -> Duration {
        self.retention.uptime_at_start + self.now
    }

    pub fn unix_ms(&self) -> u64 {
        self.gauged.unix_ms.saturating_add((self.now - self.gauged.at).as_millis() as u64)
    }

    pub fn reach(&mut self, branch: Rare) {
        self.emit(Effect::Reached(branch));
    }

    pub fn is_sabotaged(&self, fault: Sabotage) -> bool {
        cfg!(feature = "sabotage") && self.sabotage == Some(fault)
    }

    pub fn emit(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn signal(&mut self, signal: Signal) {
        self.signals.push_back(signal);
    }

    pub fn send(&mut self, to: NodeId, message: Message) {
        if to == self.me {
            self.signal(Signal::Loopback(message))
        } else {
            self.emit(Effect::Send { to, message })
        }
    }

    pub fn answer(&mut self, caller: Caller, answer: Answer) {
        self.send(caller.node, Message::Answer { id: caller.id, answer });
    }

    pub fn save<T: Format>(&mut self, table: RowTable, key: impl Into<Vec<u8>>, value: &T) {
        self.emit(Effect::Rows(RowOp::Save { table, key: key.into(), value: codec::encode(value) }));
    }

    pub fn log(&mut self, line: LogLine) {
        self.emit(Effect::Log(line));
    }

    /// Whether the timer has run out, in which case it is set again.
    pub fn due(&self, timer: &mut Time, period: Time) -> bool {
        let due = self.now >= *timer;
        if due {
            *timer = self.now + period;
        }
        due
    }
}

//! Reads every replica in turn, slowly, so that rot is found while another copy is still sound.

use std::time::Duration;

use rand::RngExt;

use super::throttle::Throttle;
use crate::machine::Call;
use crate::machine::RepairTask;
use crate::machine::{Context, Signal, Waiter};
use crate::message::Question;
use crate::storage::ChunkStore;
use crate::{ChunkId, Time};

/// Between rounds the disk rests this many times as long as the round took.
const REST_FACTOR: u32 = 10;
const MAX_REST: Duration = Duration::from_secs(7 * 24 * 3600);
const READ_TIME: Duration = Duration::from_secs(60);

pub(super) struct Scrubber {
    throttle: Throttle,
    /// It starts anywhere, so that a node that often restarts still gets round.
    cursor: ChunkId,
    /// When the round began, and how many replicas it has left.
    round: Option<(Time, usize)>,
    rest_until: Time,
    is_reading: bool,
}

impl Scrubber {
    pub fn new(cx: &mut Context) -> Self {
        let rate = cx.pace.scrub_bytes_per_second;
        let rest_until = if rate == 0 { Time::MAX } else { cx.pace.scrub_rest };
        Self {
            throttle: Throttle::new(rate),
            cursor: ChunkId(cx.rng.random()),
            round: None,
            rest_until,
            is_reading: false,
        }
    }

    pub fn handle_read(&mut self, cx: &mut Context, store: &mut ChunkStore) {
        self.is_reading = false;
        self.advance(cx, store);
    }

    pub fn advance(&mut self, cx: &mut Context, store: &mut ChunkStore) {
        if self.is_reading || cx.now < self.rest_until || !self.throttle.allows(cx.now) {
            return;
        }
        let (began, left) = *self.round.get_or_insert((cx.now, store.inventory.replica_count()));
        let Some((id, entry)) = store.inventory.replica_after(self.cursor).filter(|_| left > 0) else {
            self.rest_until = cx.now + MAX_REST.min(cx.pace.scrub_rest + REST_FACTOR * (cx.now - began));
            self.round = None;
            return;
        };
        (self.cursor, self.round, self.is_reading) = (id, Some((began, left - 1)), true);
        self.throttle.charge(cx.now, entry.size.into());
        // The next pass then counts its other copies again, one of which may have been lost without a word.
        store.inventory.edit(id, |entry| entry.settled = 0);
        let call = Call::of_each(Question::Verify(id), vec![cx.me], READ_TIME);
        cx.signal(Signal::Call(Waiter::Repair(RepairTask::Scrub), call));
    }
}

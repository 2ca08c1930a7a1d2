//! Holds background work to a rate.

use std::time::Duration;

use crate::{TICK, Time};

/// A small chunk costs a seek or a round trip all the same.
const MIN_CHARGE_BYTES: u64 = 16 << 10;

pub(super) struct Throttle {
    bytes_per_second: u64,
    paid_until: Time,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second: bytes_per_second.max(1), paid_until: Time::ZERO }
    }

    pub fn allows(&self, now: Time) -> bool {
        self.paid_until < now + TICK
    }

    pub fn charge(&mut self, now: Time, bytes: u64) {
        let micros = bytes.max(MIN_CHARGE_BYTES) * 1_000_000 / self.bytes_per_second;
        self.paid_until = self.paid_until.max(now) + Duration::from_micros(micros);
    }
}

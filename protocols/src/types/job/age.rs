//! A job's age, which lets nodes time its tasks on one scale though they compare no clocks.

use std::time::Duration;

use crate::Time;

/// As it was at some time of this node's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Age {
    age: Duration,
    at: Time,
}

impl Age {
    pub fn new(age: Duration, at: Time) -> Self {
        Self { age, at }
    }

    pub fn at(self, time: Time) -> Duration {
        self.age.saturating_add(time.saturating_sub(self.at))
    }

    pub fn ms_at(self, time: Time) -> u64 {
        self.at(time).as_millis().try_into().unwrap_or(u64::MAX)
    }
}

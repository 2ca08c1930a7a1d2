//! How long a device takes over a task, as a function of the task's cost.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::worker::DeviceKind;

/// A straight line, for one slot while the device's other slots are busy too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// As `Stage::recipe` gives it.
    pub recipe: u64,
    pub kind: DeviceKind,
    /// What a task of no cost would take.
    pub startup_us: u64,
    /// Of the latest tasks.
    pub typical_cost: u64,
    /// What that cost adds.
    pub typical_us: u64,
}

impl Timing {
    pub fn time(&self, cost: u64) -> Duration {
        let added = self.typical_us as f64 * cost as f64 / self.typical_cost.max(1) as f64;
        Duration::from_micros(self.startup_us.saturating_add(added as u64).max(1))
    }

    /// Cost a second.
    pub fn speed(&self) -> f64 {
        self.typical_cost.max(1) as f64 / self.time(self.typical_cost).as_secs_f64()
    }
}

/// Slots that share a timing.
#[derive(Clone, Copy)]
pub(crate) struct Pool {
    pub slots: u64,
    pub timing: Timing,
}

impl Pool {
    pub fn speed(&self) -> f64 {
        self.slots as f64 * self.timing.speed()
    }
}

//! How much of this node's time each job has had. Among equals, the job that has had least goes next.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::JobId;

/// A job that arrives, or comes back from a wait, starts this far behind the others. So it goes first for a while,
/// but cannot claim all the time that it missed.
const HEAD_START: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Shares {
    used: BTreeMap<JobId, Duration>,
    /// What a job that had always been here would have had. By their rivals alone, the jobs of an endless stream of short
    /// ones would all start at nothing, and starve a long one.
    fair_share: Duration,
}

impl Shares {
    pub fn len(&self) -> usize {
        self.used.len()
    }

    pub fn used(&self, job: JobId) -> Duration {
        self.used.get(&job).copied().unwrap_or_default()
    }

    pub fn enter(&mut self, job: JobId, rivals: impl Iterator<Item = JobId>) {
        let least = rivals.map(|rival| self.used(rival)).min().unwrap_or_default();
        self.used.insert(job, self.used(job).max(least.max(self.fair_share).saturating_sub(HEAD_START)));
    }

    pub fn charge(&mut self, job: JobId, time: Duration) {
        self.used.entry(job).and_modify(|used| *used += time);
        self.fair_share += time / self.used.len().max(1) as u32;
    }

    /// Returns whether the job has had a task here.
    pub fn forget(&mut self, job: JobId) -> bool {
        self.used.remove(&job).is_some()
    }
}

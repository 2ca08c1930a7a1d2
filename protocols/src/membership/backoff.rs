//! How much longer than usual a node waits for its peers.
//!
//! In an overloaded mesh answers come late, and the gossip about the suspects keeps it overloaded. So suspicions
//! that prove false slow the probes down, for some minutes.

use std::time::Duration;

use crate::Time;

/// One false alarm for every this many members adds one to the factor.
const MEMBERS_AN_ALARM: u32 = 16;
/// A small mesh counts as this large, so that a few alarms change nothing.
const MIN_MEMBERS: u32 = 64;
/// The factor falls by one in this time.
const STEP: Duration = Duration::from_secs(60);
const MAX_FACTOR: u32 = 4;

#[derive(Default)]
pub(super) struct Backoff {
    spent_at: Time,
}

impl Backoff {
    pub fn note_false_alarm(&mut self, now: Time, members: usize) {
        let added = STEP * MEMBERS_AN_ALARM / MIN_MEMBERS.max(members as u32);
        self.spent_at = (self.spent_at.max(now) + added).min(now + STEP * MAX_FACTOR);
    }

    pub fn factor(&self, now: Time) -> u32 {
        (1 + self.spent_at.saturating_sub(now).div_duration_f32(STEP) as u32).min(MAX_FACTOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(alarms: usize, members: usize) -> Backoff {
        let mut backoff = Backoff::default();
        (0..alarms).for_each(|_| backoff.note_false_alarm(Time::ZERO, members));
        backoff
    }

    #[test]
    fn only_alarms_about_a_fair_share_of_the_members_count() {
        let factors = [(3, 3), (4, 3), (50, 1000), (70, 1000), (9999, 1000)]
            .map(|(alarms, members)| after(alarms, members).factor(Time::ZERO));
        assert_eq!(factors, [1, 2, 1, 2, MAX_FACTOR]);
    }

    #[test]
    fn the_usual_pace_returns_however_many_there_were() {
        let backoff = after(9999, 3);
        assert_eq!([30, 90, 150, 181].map(|seconds| backoff.factor(Time::from_secs(seconds))), [4, 3, 2, 1]);
    }
}

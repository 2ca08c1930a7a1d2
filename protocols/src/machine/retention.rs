//! Retention, timed by the node's uptime over all its starts, which no wrong clock can hurry.
//!
//! The result cache lives in generations as long as the retention. A hit moves an entry to the newest, and all but
//! the last two are erased.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Context, Effect, RowOp, RowTable};
use crate::codec::Format;
use crate::{Secret, Time};

const MAX_REVIEW_PERIOD: Duration = Duration::from_secs(600);
const REVIEWS_PER_RETENTION: u32 = 8;
/// Only a damaged row says more, and time added to that could overflow.
const MAX_UPTIME: Duration = Duration::from_secs(1 << 40);

/// A value of [`RowTable::Own`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OwnRow {
    Retention { uptime: Duration, generation: u32, generation_began: Duration },
    Secret(Secret),
}

impl Format for OwnRow {
    const NAME: &'static str = "the node's own record";
}

#[derive(Default)]
pub(crate) struct Retention {
    pub(super) uptime_at_start: Duration,
    generations_ended: u32,
    generation_began: Duration,
    review_at: Time,
}

impl Retention {
    pub fn restore(rows: &[OwnRow], last_change: Duration) -> Self {
        let mut retention = Self { uptime_at_start: last_change, ..Self::default() };
        for &row in rows {
            if let OwnRow::Retention { uptime, generation, generation_began } = row {
                retention.uptime_at_start = uptime.max(last_change);
                (retention.generations_ended, retention.generation_began) =
                    (generation.saturating_sub(1), generation_began);
            }
        }
        Self { uptime_at_start: retention.uptime_at_start.min(MAX_UPTIME), ..retention }
    }

    /// Counts from 1.
    pub fn generation(&self) -> u32 {
        self.generations_ended.saturating_add(1)
    }

    pub fn keeps(&self, generation: u32) -> bool {
        generation > 0 && generation >= self.generations_ended
    }

    /// When a review is due, returns the uptime before which ended jobs are past their retention.
    pub fn review(cx: &mut Context) -> Option<Duration> {
        let (uptime, span) = (cx.uptime(), cx.pace.retention);
        if cx.now < cx.retention.review_at {
            return None;
        }
        cx.retention.review_at = cx.now + MAX_REVIEW_PERIOD.min(span / REVIEWS_PER_RETENTION);
        if uptime.saturating_sub(cx.retention.generation_began) >= span {
            for table in [RowTable::Results, RowTable::Outputs, RowTable::OwnedOutputs] {
                cx.emit(Effect::Rows(RowOp::Erase {
                    table,
                    prefix: cx.retention.generations_ended.to_be_bytes().into(),
                }));
            }
            (cx.retention.generations_ended, cx.retention.generation_began) =
                (cx.retention.generation(), uptime);
        }
        let (generation, generation_began) = (cx.retention.generation(), cx.retention.generation_began);
        cx.save(RowTable::Own, "calendar", &OwnRow::Retention { uptime, generation, generation_began });
        Some(uptime.saturating_sub(span))
    }
}

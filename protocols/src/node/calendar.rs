//! Retention, timed by the node's uptime over all its starts, which no wrong clock can hurry.
//!
//! The result cache lives in generations as long as the retention. A hit moves an entry to the newest, and all but
//! the last two are erased.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Context, Effect, Mesh, RowOp, RowTable, Time};
use crate::catalog::{Gossip, Item};
use crate::codec::Format;
use crate::testing::{Rare, Sabotage};
use crate::{LogLine, Secret, version};

const MAX_REVIEW_PERIOD: Duration = Duration::from_secs(600);
const REVIEWS_PER_RETENTION: u32 = 8;
/// Only a damaged row says more, and time added to that could overflow.
const MAX_UPTIME: Duration = Duration::from_secs(1 << 40);

/// A value of [`RowTable::Own`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OwnRow {
    Calendar { uptime: Duration, generation: u32, generation_began: Duration },
    Secret(Secret),
}

impl Format for OwnRow {
    const NAME: &'static str = "the node's own record";
}

#[derive(Default)]
pub(crate) struct Calendar {
    pub(super) uptime_at_start: Duration,
    generations_ended: u32,
    generation_began: Duration,
    review_at: Time,
}

impl Calendar {
    pub(super) fn restore(rows: &[OwnRow], last_change: Duration) -> Self {
        let mut calendar = Self { uptime_at_start: last_change, ..Self::default() };
        for &row in rows {
            if let OwnRow::Calendar { uptime, generation, generation_began } = row {
                calendar.uptime_at_start = uptime.max(last_change);
                (calendar.generations_ended, calendar.generation_began) =
                    (generation.saturating_sub(1), generation_began);
            }
        }
        Self { uptime_at_start: calendar.uptime_at_start.min(MAX_UPTIME), ..calendar }
    }

    /// Counts from 1.
    pub fn generation(&self) -> u32 {
        self.generations_ended.saturating_add(1)
    }

    pub fn keeps(&self, generation: u32) -> bool {
        generation > 0 && generation >= self.generations_ended
    }
}

pub(super) fn tick(cx: &mut Context, mesh: &mut Mesh) {
    let (uptime, retention) = (cx.uptime(), cx.pace.retention);
    if cx.now < cx.calendar.review_at {
        return;
    }
    cx.calendar.review_at = cx.now + MAX_REVIEW_PERIOD.min(retention / REVIEWS_PER_RETENTION);
    if uptime.saturating_sub(cx.calendar.generation_began) >= retention {
        for table in [RowTable::Results, RowTable::Outputs, RowTable::OwnedOutputs] {
            cx.emit(Effect::Rows(RowOp::Erase {
                table,
                prefix: cx.calendar.generations_ended.to_be_bytes().into(),
            }));
        }
        (cx.calendar.generations_ended, cx.calendar.generation_began) = (cx.calendar.generation(), uptime);
    }
    let (generation, generation_began) = (cx.calendar.generation(), cx.calendar.generation_began);
    cx.save(RowTable::Own, "calendar", &OwnRow::Calendar { uptime, generation, generation_began });

    if mesh.members.mesh_version() >= version::FORGETTING || cx.is_sabotaged(Sabotage::WriteNewFormatEarly) {
        let ended = |item: &Item| match item {
            Item::Job(record) if record.verdict.is_some() => Some(record.id),
            _ => None,
        };
        let old: Vec<_> =
            mesh.catalog.unchanged_since(uptime.saturating_sub(retention)).filter_map(ended).collect();
        if !old.is_empty() {
            cx.log(LogLine::info(
                "jobs_expired",
                format!("jobs past this node's --retention, which now go from every node: {}", old.len()),
            ));
        }
        for job in old {
            cx.reach(Rare::JobExpired);
            Gossip::add_quietly(cx, mesh, Item::Expired(job));
        }
    }
}

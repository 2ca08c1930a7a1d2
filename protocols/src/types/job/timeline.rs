//! When a job's tasks ran, and where.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::NodeId;
use crate::codec::{self, Format};
use crate::worker::Device;

/// Every node keeps every job's timeline, so beyond this many tasks, those that start together share a bar.
const MAX_BARS: u64 = 256;
const MIN_BARS_IN_ROW: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BarKind {
    Plan,
    /// A map task on the node that the job's leader gave it to.
    Map,
    /// A map task that its node took from another's queue.
    Stolen,
    Merge,
}

/// Tasks of one kind on one device. Times count from the job's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bar {
    pub kind: BarKind,
    pub start_ms: u64,
    pub end_ms: u64,
    pub tasks: u64,
}

pub type Track = (NodeId, Device);

#[derive(Serialize, Deserialize)]
struct Tracks(BTreeMap<Track, Vec<Bar>>);

impl Format for Tracks {
    const NAME: &'static str = "a timeline";
}

/// It stays encoded, as it is seldom read.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timeline(Bytes);

impl Timeline {
    /// Takes a bar for each task.
    pub fn of(tasks: &[(Track, Bar)]) -> Self {
        let rows = tasks.iter().map(|(track, bar)| (track, bar.kind)).collect::<BTreeSet<_>>().len() as u64;
        let last_start = tasks.iter().map(|(_, bar)| bar.start_ms).max().unwrap_or(0);
        let period = (last_start / (MAX_BARS / rows.max(1)).max(MIN_BARS_IN_ROW)).saturating_add(1);
        let mut bars = BTreeMap::new();
        for (index, &(track, bar)) in (0..).zip(tasks) {
            let group = if tasks.len() as u64 <= MAX_BARS { index } else { bar.start_ms / period };
            let shared = bars.entry((track, bar.kind, group)).or_insert(Bar { tasks: 0, ..bar });
            (shared.start_ms, shared.end_ms) =
                (shared.start_ms.min(bar.start_ms), shared.end_ms.max(bar.end_ms));
            shared.tasks += bar.tasks;
        }
        let mut tracks = BTreeMap::<_, Vec<_>>::new();
        bars.into_iter().for_each(|((track, ..), bar)| tracks.entry(track).or_default().push(bar));
        Self(codec::encode(&Tracks(tracks)).into())
    }

    pub fn tracks(&self) -> BTreeMap<Track, Vec<Bar>> {
        codec::decode(&self.0).map(|Tracks(tracks)| tracks).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_tasks_share_few_bars_and_are_all_counted() {
        let task = |index: u64| {
            let bar = Bar { kind: BarKind::Stolen, start_ms: 10 * index, end_ms: 10 * index + 25, tasks: 1 };
            ((NodeId([(index % 3) as u8; 8]), Device::Cpu), bar)
        };
        for count in [0, 1, 256, 257, 100_000] {
            let tracks = Timeline::of(&Vec::from_iter((0..count).map(task))).tracks();
            let bars = || tracks.values().flatten();
            assert_eq!(bars().map(|bar| bar.tasks).sum::<u64>(), count);
            assert_eq!(bars().map(|bar| bar.end_ms).max(), count.checked_sub(1).map(|last| 10 * last + 25));
            assert!((count.min(200)..=count.min(MAX_BARS)).contains(&(bars().count() as u64)));
        }
    }
}

//! Who holds which of a job's tasks.
//!
//! Tasks move between nodes by stealing, without the leader's word. So each holder lists its tasks in every report, which
//! renews its lease on those and ends it on all others. Leases are timed by this node's clock alone.
//!
//! Invariant: a task that no live node holds is in no lease for longer than one rest and [`LEASE`].

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use roaring::RoaringBitmap;

use crate::job::{RunningRecord, TaskId};
use crate::membership::Members;
use crate::{NodeId, StageId, Time};

/// Beyond its rest, after which a holder reports every second until it is answered.
const LEASE: Duration = Duration::from_secs(4);
/// A leader gets about fifty routine reports a second, however many nodes hold tasks.
const REST_PER_HOLDER: Duration = Duration::from_millis(20);
const MAX_REST: Duration = Duration::from_secs(60);
const MAX_RUNNING: usize = 1000;

/// Between each holder's routine reports.
pub(super) fn rest_for(holders: usize) -> Duration {
    MAX_REST.min(REST_PER_HOLDER * holders as u32)
}

#[derive(Default)]
struct Lease {
    expires_at: Time,
    is_stalled: bool,
    /// As reported at that time.
    running: (Time, Vec<RunningRecord>),
    tasks: BTreeMap<StageId, RoaringBitmap>,
}

#[derive(Default)]
pub(super) struct Leases(BTreeMap<NodeId, Lease>);

impl Leases {
    /// Returns how long the holder is to rest.
    pub fn renew(
        &mut self,
        now: Time,
        holder: NodeId,
        holding: Vec<(StageId, RoaringBitmap)>,
        is_stalled: bool,
        running: Vec<RunningRecord>,
    ) -> Duration {
        let (rest, tasks) = (rest_for(self.0.len()), holding.into_iter().collect());
        self.0.insert(
            holder,
            Lease { expires_at: now + rest + LEASE, is_stalled, running: (now, running), tasks },
        );
        rest
    }

    /// Stands until the holder's next report says whether the tasks reached it.
    pub fn assign(&mut self, now: Time, holder: NodeId, stage: StageId, tasks: &RoaringBitmap) {
        let lease = self.0.entry(holder).or_insert(Lease { expires_at: now + LEASE, ..Lease::default() });
        *lease.tasks.entry(stage).or_default() |= tasks;
    }

    pub fn expire(&mut self, now: Time, members: &Members) {
        self.0.retain(|&holder, lease| now < lease.expires_at && members.is_present(holder));
    }

    pub fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.0.iter().filter(|(_, lease)| !lease.tasks.is_empty()).map(|(&holder, _)| holder)
    }

    pub fn holders_of(&self, task: TaskId) -> impl Iterator<Item = NodeId> {
        let holds =
            move |lease: &Lease| lease.tasks.get(&task.stage).is_some_and(|tasks| tasks.contains(task.index));
        self.0.iter().filter(move |(_, lease)| holds(lease)).map(|(&holder, _)| holder)
    }

    pub fn count(&self, holder: NodeId, stage: StageId) -> u64 {
        self.0.get(&holder).and_then(|lease| lease.tasks.get(&stage)).map_or(0, RoaringBitmap::len)
    }

    /// The longest first.
    pub fn running(&self, now: Time) -> Vec<RunningRecord> {
        let aged = |(at, records): &(Time, Vec<RunningRecord>)| {
            let since = (now - *at).as_millis() as u64;
            Vec::from_iter(records.iter().map(|record| RunningRecord {
                elapsed_ms: record.elapsed_ms.saturating_add(since),
                ..record.clone()
            }))
        };
        let mut running = Vec::from_iter(self.0.values().flat_map(|lease| aged(&lease.running)));
        running.sort_by_key(|record| Reverse(record.elapsed_ms));
        running.truncate(MAX_RUNNING);
        running
    }

    pub fn is_any_stalled(&self) -> bool {
        self.0.values().any(|lease| lease.is_stalled)
    }

    pub fn unheld(&self, stage: StageId, mut tasks: RoaringBitmap) -> RoaringBitmap {
        for held in self.0.values().filter_map(|lease| lease.tasks.get(&stage)) {
            tasks -= held;
        }
        tasks
    }
}

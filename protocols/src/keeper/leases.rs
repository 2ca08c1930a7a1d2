//! Who holds which of a job's tasks, timed by this node's clock alone.

use std::collections::BTreeMap;
use std::time::Duration;

use roaring::RoaringBitmap;

use super::ledger::TaskId;
use crate::membership::Membership;
use crate::{NodeId, StageId, Time};

/// Holders report every second.
const LEASE: Duration = Duration::from_secs(4);

#[derive(Default)]
struct Lease {
    renewed_at: Time,
    is_stalled: bool,
    tasks: BTreeMap<StageId, RoaringBitmap>,
}

#[derive(Default)]
pub(super) struct Leases(BTreeMap<NodeId, Lease>);

impl Leases {
    pub fn renew(
        &mut self,
        now: Time,
        holder: NodeId,
        holding: Vec<(StageId, RoaringBitmap)>,
        is_stalled: bool,
    ) {
        self.0.insert(holder, Lease { renewed_at: now, is_stalled, tasks: holding.into_iter().collect() });
    }

    /// Stands until the holder's next report says whether the tasks reached it.
    pub fn grant(&mut self, now: Time, holder: NodeId, stage: StageId, tasks: &RoaringBitmap) {
        let lease = self.0.entry(holder).or_insert(Lease { renewed_at: now, ..Lease::default() });
        *lease.tasks.entry(stage).or_default() |= tasks;
    }

    pub fn expire(&mut self, now: Time, members: &Membership) {
        self.0.retain(|&holder, lease| now < lease.renewed_at + LEASE && members.is_present(holder));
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

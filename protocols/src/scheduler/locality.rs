//! Which nodes hold most of each task's input, so that tasks go to their bytes.
//!
//! Placement follows from a chunk's id, so any node that has read a page of tasks can work that out. A node runs its own
//! tasks first, and a thief gets its own and few others. In a large mesh too few are any one thief's for that to pay.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;

use crate::NodeId;
use crate::job::Task;
use crate::membership::Members;

const MAX_PLACES: usize = 64;
/// Tasks with less input of their own, on average, are not worth placing.
const MIN_INPUT_BYTES: u64 = 2 << 10;

#[derive(Default)]
pub(super) struct Locality {
    homes: BTreeMap<NodeId, RoaringBitmap>,
    /// This node's, less some that it no longer holds.
    own: RoaringBitmap,
}

/// Whether some nodes lack a chunk, and yet each has a fair part of all.
pub(super) fn can_pay(members: &Members, replicas: u8) -> bool {
    (usize::from(replicas) + 1..=MAX_PLACES).contains(&members.storing_count())
}

impl Locality {
    pub fn matters(&self) -> bool {
        !self.homes.is_empty()
    }

    pub fn add<'a>(
        &mut self,
        members: &Members,
        replicas: u8,
        tasks: impl Iterator<Item = (u32, &'a Task)> + Clone,
    ) {
        let inputs = tasks.clone().flat_map(|(_, task)| &task.inputs);
        let sizes = BTreeMap::from_iter(inputs.map(|input| (input.id, u64::from(input.size))));
        let bytes: u64 = sizes.values().sum();
        if !can_pay(members, replicas) || bytes < MIN_INPUT_BYTES * tasks.clone().count() as u64 {
            return;
        }
        for (index, task) in tasks {
            let held = members.bytes_held(&task.inputs, replicas);
            let most = held.values().copied().max();
            for (node, _) in held.into_iter().filter(|&(_, bytes)| Some(bytes) == most) {
                self.homes.entry(node).or_default().insert(index);
            }
        }
        self.handle_gain(members.me().id);
    }

    pub fn handle_gain(&mut self, me: NodeId) {
        self.own = self.homes.get(&me).cloned().unwrap_or_default();
    }

    pub fn next_own(&mut self, is_ready: impl Fn(u32) -> bool) -> Option<u32> {
        while let Some(index) = self.own.min() {
            if is_ready(index) {
                return Some(index);
            }
            self.own.remove(index);
        }
        None
    }

    /// Up to `count` of the thief's own among `tasks`. Those that are this node's too go last.
    pub fn for_thief(&self, thief: NodeId, tasks: &RoaringBitmap, count: u64) -> RoaringBitmap {
        let theirs = self.homes.get(&thief).map(|theirs| theirs & tasks).unwrap_or_default();
        let (alone, shared) = (&theirs - &self.own, &theirs & &self.own);
        alone
            .iter()
            .chain(shared.iter().rev().take(shared.len().div_ceil(2) as usize))
            .take(count as usize)
            .collect()
    }
}

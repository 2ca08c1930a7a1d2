//! The unclaimed tasks of one stage that this node holds, with the pages that describe them.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;

use crate::job::Task;
use crate::worker::DeviceKind;

/// Ordering by cost sees this many pages at a time, which is some tens of thousands of tasks.
const MAX_PAGES: usize = 32;

#[derive(Default)]
pub(super) struct PendingTasks {
    /// They go first, and cannot be stolen.
    elected: RoaringBitmap,
    /// The others.
    common: RoaringBitmap,
    /// Those of `common` that were dealt to a GPU.
    for_gpu: RoaringBitmap,
    /// Those of `common` whose page is not here.
    unread: RoaringBitmap,
    /// The rest of `common`: the kind that it was dealt to, its cost and its index.
    by_cost: BTreeSet<(DeviceKind, u64, u32)>,
    /// By first row.
    pages: BTreeMap<u32, Vec<Task>>,
    /// An open stage has no pages. Its tasks are here until the node is done with them.
    listed: BTreeMap<u32, Task>,
    read_cost: u128,
    /// Of the last page read.
    page_mean_cost: u64,
}

impl PendingTasks {
    pub fn elected(&self) -> &RoaringBitmap {
        &self.elected
    }

    pub fn common(&self) -> &RoaringBitmap {
        &self.common
    }

    pub fn unread(&self) -> &RoaringBitmap {
        &self.unread
    }

    pub fn next_index(&self) -> Option<u32> {
        self.elected.min().or(self.common.min())
    }

    pub fn task(&self, index: u32) -> Option<&Task> {
        match self.pages.range(..=index).next_back() {
            Some((first, tasks)) => tasks.get((index - first) as usize),
            None => self.listed.get(&index),
        }
    }

    /// Call once they have been added.
    pub fn list(&mut self, tasks: impl Iterator<Item = (u32, Task)>) {
        for (index, task) in tasks {
            self.listed.entry(index).or_insert(task);
        }
        self.read_unread();
    }

    /// Call for a claimed task that the node is done with.
    pub fn forget(&mut self, index: u32) {
        self.listed.remove(&index);
    }

    /// Costs and indexes, cheapest first. Unless a policy deals them, all count as the CPU's.
    pub fn by_cost(&self, kind: DeviceKind) -> impl DoubleEndedIterator<Item = (u64, u32)> + Clone {
        self.by_cost.range((kind, 0, 0)..=(kind, u64::MAX, u32::MAX)).map(|&(_, cost, index)| (cost, index))
    }

    pub fn mean_cost(&self) -> u64 {
        self.read_cost.checked_div(self.by_cost.len() as u128).map_or(self.page_mean_cost, |mean| mean as u64)
    }

    pub fn add_elected(&mut self, tasks: RoaringBitmap) {
        self.remove_all(&tasks);
        self.elected |= tasks;
    }

    pub fn add_common(&mut self, tasks: RoaringBitmap, for_gpu: &RoaringBitmap) {
        let tasks = tasks - &self.elected - &self.common;
        self.for_gpu |= for_gpu & &tasks;
        self.common |= &tasks;
        self.unread |= tasks;
        self.read_unread();
    }

    pub fn add_page(&mut self, first_row: u32, tasks: Vec<Task>) {
        self.page_mean_cost = tasks.iter().map(|task| task.cost / tasks.len() as u64).sum();
        let held = &self.elected | &self.common;
        self.pages.retain(|&first, tasks| held.range_cardinality(rows(first, tasks)) > 0);
        if self.pages.len() >= MAX_PAGES
            && let Some((&first, tasks)) = self.pages.last_key_value()
        {
            for index in Vec::from_iter(self.common.range(rows(first, tasks))) {
                self.unlist(index);
                self.unread.insert(index);
            }
            self.pages.remove(&first);
        }
        self.pages.insert(first_row, tasks);
        self.read_unread();
    }

    /// A task whose page would let the order by cost see further, if there is room for one.
    pub fn next_unread(&self) -> Option<u32> {
        let is_spent = |(&first, tasks): (_, &Vec<_>)| self.common.range_cardinality(rows(first, tasks)) == 0;
        self.unread
            .min()
            .filter(|_| self.pages.iter().filter(|&page| !is_spent(page)).count() < MAX_PAGES - 1)
    }

    /// Returns whether it was elected.
    pub fn remove(&mut self, index: u32) -> bool {
        if self.common.remove(index) && !self.unread.remove(index) {
            self.unlist(index);
        }
        self.for_gpu.remove(index);
        self.elected.remove(index)
    }

    pub fn remove_all(&mut self, tasks: &RoaringBitmap) {
        for index in (tasks & &self.common) - &self.unread {
            self.unlist(index);
        }
        if !self.listed.is_empty() {
            (tasks & &self.common)
                .into_iter()
                .chain(tasks & &self.elected)
                .for_each(|index| self.forget(index));
        }
        for set in [&mut self.elected, &mut self.common, &mut self.for_gpu, &mut self.unread] {
            *set -= tasks;
        }
    }

    pub fn clear_elected(&mut self) {
        self.elected.clear();
    }

    pub fn clear_common(&mut self) {
        self.remove_all(&self.common.clone());
    }

    fn read_unread(&mut self) {
        if !self.listed.is_empty() {
            for index in self.unread.clone() {
                let Some(cost) = self.listed.get(&index).map(|task| task.cost) else { continue };
                self.by_cost.insert((self.lot_of(index), cost, index));
                self.read_cost += u128::from(cost);
                self.unread.remove(index);
            }
        }
        for (&first, tasks) in &self.pages {
            for index in self.unread.range(rows(first, tasks)) {
                let cost = tasks[(index - first) as usize].cost;
                self.by_cost.insert((self.lot_of(index), cost, index));
                self.read_cost += u128::from(cost);
            }
            self.unread.remove_range(rows(first, tasks));
        }
    }

    fn unlist(&mut self, index: u32) {
        if let Some(cost) = self.task(index).map(|task| task.cost)
            && self.by_cost.remove(&(self.lot_of(index), cost, index))
        {
            self.read_cost -= u128::from(cost);
        }
    }

    fn lot_of(&self, index: u32) -> DeviceKind {
        if self.for_gpu.contains(index) { DeviceKind::Gpu } else { DeviceKind::Cpu }
    }
}

fn rows(first: u32, tasks: &[Task]) -> std::ops::Range<u32> {
    first..first.saturating_add(tasks.len() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Digest;

    const ROWS: u32 = 10;

    fn cost_of(index: u32) -> u64 {
        u64::from(index * 37 % 101)
    }

    fn read_page_of(pending: &mut PendingTasks, index: u32) {
        let (first, identity) = (index - index % ROWS, Digest::of(&[]));
        let task =
            |index| Task { identity, inputs: vec![], payload: "".into(), cost: cost_of(index), records: 1 };
        pending.add_page(first, (first..first + ROWS).map(task).collect());
    }

    #[test]
    fn a_stage_larger_than_the_window_gives_each_task_once_from_either_end() {
        let (mut pending, count, mut taken) = (PendingTasks::default(), 100 * ROWS, Vec::new());
        pending.add_common((0..count).collect(), &RoaringBitmap::new());
        while !pending.common().is_empty() {
            while let Some(index) = pending.next_unread() {
                read_page_of(&mut pending, index);
            }
            if taken.len() % 50 == 0 {
                read_page_of(&mut pending, count - 1);
                read_page_of(&mut pending, count / 2);
            }
            assert!(pending.pages.len() <= MAX_PAGES);
            let costs = Vec::from_iter((pending.common() - pending.unread()).iter().map(cost_of));
            assert_eq!(pending.mean_cost(), costs.iter().sum::<u64>() / costs.len() as u64);
            let order = Vec::from_iter(pending.by_cost(DeviceKind::Cpu));
            let (end, cost) =
                [(order.first(), costs.iter().min()), (order.last(), costs.iter().max())][taken.len() % 2];
            assert_eq!(end.map(|(cost, _)| cost), cost);
            taken.push(end.unwrap().1);
            pending.remove(end.unwrap().1);
        }
        taken.sort();
        assert_eq!(taken, Vec::from_iter(0..count));
    }
}

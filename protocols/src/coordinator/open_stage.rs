//! The tasks that have been appended to an open job, and which of them are ready.
//!
//! Invariant: a task is blocked exactly while one that it comes after is not done.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;

use crate::codec;
use crate::job::{Addition, Appended, MAX_APPENDED_TASKS};

/// Each coordinator has them all in memory.
const MAX_BYTES: usize = 1 << 30;

#[derive(Debug, Default, PartialEq)]
pub(super) struct OpenStage {
    tasks: BTreeMap<u32, Appended>,
    known: RoaringBitmap,
    blocked: RoaringBitmap,
    /// For each task, those that come after it.
    dependents: BTreeMap<u32, RoaringBitmap>,
    /// How many tasks there are in all.
    seal: Option<u32>,
    pub records: u64,
    bytes: usize,
}

impl OpenStage {
    /// Returns whether it was news.
    pub fn add(&mut self, addition: &Addition, done: &RoaringBitmap) -> bool {
        let seal = addition.seals.then(|| addition.end());
        let mut is_news = seal > self.seal;
        self.seal = self.seal.max(seal);
        for (index, new) in (addition.first..MAX_APPENDED_TASKS).zip(&addition.tasks) {
            // Two clients may have given one index to coordinators that were apart. Any order must pick the same.
            let rank = |appended: &Appended| (appended.task.identity, Vec::from_iter(&appended.after));
            if self.tasks.get(&index).is_some_and(|known| rank(known) >= rank(new)) {
                continue;
            }
            if let Some(old) = self.tasks.insert(index, new.clone()) {
                self.records -= u64::from(old.task.records);
            }
            self.records += u64::from(new.task.records);
            self.bytes += codec::encoded_len(new);
            self.known.insert(index);
            for earlier in &new.after {
                self.dependents.entry(earlier).or_default().insert(index);
            }
            self.review(index, done);
            is_news = true;
        }
        is_news
    }

    /// Why it cannot be taken.
    pub fn objection(&self, addition: &Addition) -> Option<String> {
        let (first, end) = (addition.first, addition.end());
        let mut known = (first..)
            .zip(&addition.tasks)
            .filter_map(|(index, new)| Some((index, new, self.tasks.get(&index)?)));
        if let Some((index, ..)) = known.find(|(_, new, known)| new != known) {
            return Some(format!("the job has another task with the index {index}: give each task its own"));
        }
        let least = self.known.max().map_or(0, |last| last + 1);
        match self.seal {
            Some(count) if (end > count && end > first) || (addition.seals && end != count) => {
                Some(format!("the job is sealed with {count} tasks: open another"))
            }
            None if addition.seals && end < least => {
                Some(format!("the job has {least} tasks, so it cannot be sealed with {end}"))
            }
            _ if self.bytes > MAX_BYTES && end > least => Some(
                "the job's tasks have over 1 GiB: put large payloads in chunks, or open another job".into(),
            ),
            _ => None,
        }
    }

    /// Call when the task is done, or its output is lost.
    pub fn handle_change(&mut self, index: u32, done: &RoaringBitmap) {
        for dependent in self.dependents.get(&index).cloned().unwrap_or_default() {
            self.review(dependent, done);
        }
    }

    /// The tasks that are known among these, as one addition.
    pub fn addition(&self, first: u32, end: u32) -> Addition {
        let tasks = self.tasks.range(first..end).map(|(_, task)| task.clone()).collect();
        Addition { first, tasks, seals: self.seal == Some(end) }
    }

    pub fn task(&self, index: u32) -> Option<&Appended> {
        self.tasks.get(&index)
    }

    pub fn len(&self) -> u32 {
        self.known.len() as u32
    }

    pub fn unblocked(&self) -> RoaringBitmap {
        &self.known - &self.blocked
    }

    /// How many tasks there are, once it is sealed and has them all.
    pub fn final_len(&self) -> Option<u32> {
        self.seal.filter(|&count| self.known.range_cardinality(..count) == u64::from(count))
    }

    fn review(&mut self, index: u32, done: &RoaringBitmap) {
        match self.tasks.get(&index).is_some_and(|task| task.after.is_subset(done)) {
            true => self.blocked.remove(index),
            false => self.blocked.insert(index),
        };
    }
}

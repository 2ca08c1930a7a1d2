//! Counts a job's failures, and tells a bad record from a bad node.

use std::collections::{BTreeMap, BTreeSet};

use super::trust::Trust;
use crate::NodeId;
use crate::job::TaskId;
use crate::message::Condemned;

pub(super) const MAX_ATTEMPTS: usize = 5;
/// Of one record, after which it is condemned even if no second node has had it.
const MAX_STRIKES: usize = 4;
/// More than any task has records.
const MAX_STRUCK_RECORDS: usize = 1 << 16;

#[derive(Default)]
struct TaskFailures {
    /// The random number of each attempt, so that a repeated report counts once.
    attempts: BTreeSet<u64>,
    unexplained: usize,
    /// The nodes on which each record has failed.
    strikes: BTreeMap<u32, Vec<NodeId>>,
    condemned: Condemned,
}

#[derive(Default)]
pub(super) struct Failures {
    tasks: BTreeMap<TaskId, TaskFailures>,
    pub trust: Trust,
}

pub(super) enum Strike {
    /// Another node is to try the record.
    Suspected,
    Condemned,
    /// The attempt began before the record was condemned.
    Outdated,
    /// The position is past that of any real record.
    Unexplained,
}

impl Failures {
    /// Returns whether the attempt is news.
    pub fn note(&mut self, task: TaskId, attempt: u64) -> bool {
        self.tasks.entry(task).or_default().attempts.insert(attempt)
    }

    /// Counts a failure that no record explains. Returns whether the task has attempts left.
    pub fn count(&mut self, task: TaskId) -> bool {
        let failures = self.tasks.entry(task).or_default();
        failures.unexplained += 1;
        failures.unexplained < MAX_ATTEMPTS
    }

    /// A record is condemned once it has failed on `witnesses` nodes, and at least twice.
    pub fn strike(
        &mut self,
        task: TaskId,
        node: NodeId,
        (position, error): (u32, &str),
        witnesses: usize,
    ) -> Strike {
        let failures = self.tasks.entry(task).or_default();
        if failures.condemned.contains_key(&position) {
            return Strike::Outdated;
        }
        if failures.strikes.len() >= MAX_STRUCK_RECORDS {
            return Strike::Unexplained;
        }
        let strikes = failures.strikes.entry(position).or_default();
        strikes.push(node);
        let is_confirmed = strikes.len() >= 2 && BTreeSet::from_iter(strikes.iter()).len() >= witnesses;
        if !is_confirmed && strikes.len() < MAX_STRIKES && witnesses > 0 {
            return Strike::Suspected;
        }
        failures.condemned.insert(position, error.into());
        Strike::Condemned
    }

    pub fn condemned(&self, task: TaskId) -> Condemned {
        self.tasks.get(&task).map(|failures| failures.condemned.clone()).unwrap_or_default()
    }
}

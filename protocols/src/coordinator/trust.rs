//! Tells a node that cannot run a job's program from records that no node can.
//!
//! The evidence against a node is a record that failed there and then passed elsewhere, or its own word that
//! it can run none.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;

use crate::job::TaskId;

use crate::worker::AttemptReport;
use crate::{NodeId, StageId};

/// Refuted failures that bar a node on which nothing has passed, and, in a row, one on which something has.
const BARRED_UNPROVEN: u32 = 3;
const BARRED_PROVEN: u32 = 20;
/// Failing is quick, so a node on which nothing has passed waits once this many of its tasks await another's try.
const MAX_OPEN_SUSPICIONS: usize = 4;

impl AttemptReport {
    /// In an error, this says that the node can run none of the job's programs, whatever the record.
    pub const UNFIT: &str = "the node cannot run this job";
    /// A failure that is the node's is tried again this often whatever the job says, so that another node gets its turn.
    pub const MIN_NODE_RETRIES: u32 = 2;
    /// Each such try bars its node, and the job fails once all are.
    pub const MIN_UNFIT_RETRIES: u32 = 32;
}

#[derive(Default)]
struct Reputation {
    is_proven: bool,
    has_failed: bool,
    /// It has said so itself, and nothing has passed on it.
    is_unfit: bool,
    /// Since its last pass.
    refuted: u32,
}

/// A task whose last attempt was not final.
struct Retry {
    /// The nodes on which its records are failing, and what the last said.
    suspects: BTreeSet<NodeId>,
    error: String,
}

#[derive(Default)]
pub(super) struct Trust {
    nodes: BTreeMap<NodeId, Reputation>,
    retries: BTreeMap<TaskId, Retry>,
    /// For each task, while nothing has passed anywhere.
    given_up: BTreeMap<TaskId, u32>,
}

/// A node that has just been shown wrong.
pub(super) struct Refutation {
    pub node: NodeId,
    pub error: String,
    pub bars: bool,
}

impl Reputation {
    fn is_barred(&self) -> bool {
        self.is_unfit || self.refuted >= if self.is_proven { BARRED_PROVEN } else { BARRED_UNPROVEN }
    }
}

impl Trust {
    /// Returns the first refutation of a node that has passed nothing, and the one that bars a node.
    pub fn learn(&mut self, from: NodeId, task: TaskId, report: &AttemptReport) -> Vec<Refutation> {
        let reputation = self.nodes.entry(from).or_default();
        reputation.has_failed |= report.failing > 0 || report.given_up > 0;
        if report.passed > 0 {
            (reputation.is_proven, reputation.refuted) = (true, 0);
        }
        reputation.is_unfit =
            !reputation.is_proven && (reputation.is_unfit || report.error.contains(AttemptReport::UNFIT));
        let (mut suspects, error) =
            self.retries.remove(&task).map(|retry| (retry.suspects, retry.error)).unwrap_or_default();
        let mut refutations = Vec::new();
        for &node in suspects.iter().filter(|&&node| node != from && report.mended > 0) {
            let reputation = self.nodes.entry(node).or_default();
            let (is_first, was_barred) = (
                reputation.refuted == 0 && !reputation.is_proven && !reputation.is_unfit,
                reputation.is_barred(),
            );
            reputation.refuted = reputation.refuted.saturating_add(report.mended);
            let bars = reputation.is_barred() && !was_barred;
            refutations.extend((is_first || bars).then(|| Refutation { node, error: error.clone(), bars }));
        }
        if !report.is_final {
            suspects.insert(from);
            suspects.retain(|_| report.failing > 0);
            self.retries.insert(task, Retry { suspects, error: report.error.clone() });
        }
        if self.has_proof() {
            self.given_up.clear();
        } else if report.given_up > 0 {
            self.given_up.insert(task, report.given_up);
        }
        refutations
    }

    /// How many records have used up their tries before any has passed.
    pub fn hopeless_records(&self) -> u64 {
        self.given_up.values().copied().map(u64::from).sum()
    }

    /// The nodes on which each of the tasks is failing.
    pub fn suspects(
        &self,
        stage: StageId,
        tasks: &RoaringBitmap,
    ) -> impl Iterator<Item = (u32, BTreeSet<NodeId>)> {
        let span = TaskId { stage, index: tasks.min().unwrap_or(0) }..=TaskId {
            stage,
            index: tasks.max().unwrap_or(0),
        };
        let retries = self.retries.range(span).filter(|(task, _)| tasks.contains(task.index));
        retries.map(|(task, retry)| (task.index, retry.suspects.clone()))
    }

    pub fn keep_retries(&mut self, is_open: impl Fn(TaskId) -> bool) {
        self.retries.retain(|&task, _| is_open(task));
    }

    pub fn is_barred(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(Reputation::is_barred)
    }

    pub fn is_unfit(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|reputation| reputation.is_unfit)
    }

    pub fn is_under_suspicion(&self, node: NodeId) -> bool {
        self.doubt(node) > 1
            && self
                .retries
                .values()
                .filter(|retry| retry.suspects.contains(&node))
                .nth(MAX_OPEN_SUSPICIONS - 1)
                .is_some()
    }

    /// Whether a task that two nodes have failed should wait to hear from the `holders` of others, lest it use up its
    /// tries on nodes that all lack the program.
    pub fn awaits_proof(&self, task: TaskId, mut holders: impl Iterator<Item = NodeId>) -> bool {
        self.retries.get(&task).is_some_and(|retry| retry.suspects.len() > 1)
            && !self.has_proof()
            && holders.any(|node| self.doubt(node) == 1)
    }

    fn has_proof(&self) -> bool {
        self.nodes.values().any(|reputation| reputation.is_proven)
    }

    /// Ranks nodes for a retry: those on which something has passed, those not heard from, then those that only fail.
    pub fn doubt(&self, node: NodeId) -> u8 {
        match self.nodes.get(&node) {
            Some(reputation) if reputation.is_proven => 0,
            Some(reputation) if reputation.has_failed => 2,
            _ => 1,
        }
    }
}

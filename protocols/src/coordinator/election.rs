//! Chooses the node for a merge, a plan step, or a task that failed elsewhere.
//!
//! Such a task reads much and cannot be split, so it should run where its input lies. Every candidate is ranked by the
//! bytes that it holds, then by load, then by a hash. If the winner fails, the next in rank takes over.
//!
//! Invariant: a node that has been tried wins only when all have been.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::trust::Trust;
use crate::coordinator::Mesh;
use crate::job::TaskId;
use crate::job::{JobSpec, StageKind};
use crate::membership::{Placed, Profile};
use crate::{ChunkRef, Digest, NodeId};

/// A node wins this many tasks a slot before those that hold less of the input get their turn.
const WINS_PER_SLOT: u64 = 2;

struct Candidate<'a> {
    profile: &'a Profile,
    slots: u64,
    won: u64,
    is_prompt: bool,
    /// As [`Trust::doubt`] gives it.
    doubt: u8,
}

/// Elects for several tasks of one stage, remembering the load that it has handed out.
pub(super) struct Election<'a> {
    mesh: &'a Mesh,
    replicas: u8,
    candidates: Vec<Candidate<'a>>,
}

impl<'a> Election<'a> {
    pub fn new(mesh: &'a Mesh, spec: &JobSpec, kind: StageKind) -> Self {
        let candidates = mesh.working_profiles().map(|profile| {
            let (slots, is_prompt) = (profile.slots_for(spec, kind), mesh.members.is_prompt(profile.node));
            Candidate { profile, slots, won: 0, is_prompt, doubt: 0 }
        });
        Self {
            mesh,
            replicas: spec.replicas,
            candidates: candidates.filter(|candidate| candidate.slots > 0).collect(),
        }
    }

    /// Leaves out the barred nodes, unless no other is left: a job is to end, even if with failures.
    pub fn trusting(mut self, trust: &Trust) -> Self {
        // Unless some node only fails, one that is not heard from is as good as any.
        let has_doubts = self.candidates().any(|profile| trust.doubt(profile.node) > 1);
        if self.candidates().any(|profile| !trust.is_barred(profile.node)) {
            self.candidates.retain(|candidate| !trust.is_barred(candidate.profile.node));
        }
        for candidate in self.candidates.iter_mut().filter(|_| has_doubts) {
            candidate.doubt = trust.doubt(candidate.profile.node);
        }
        self
    }

    /// Counts what each node already holds as won, since retries are elected one at a time.
    pub fn add_holdings(&mut self, held: impl Fn(NodeId) -> u64) {
        self.candidates.iter_mut().for_each(|candidate| candidate.won += held(candidate.profile.node));
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Profile> {
        self.candidates.iter().map(|candidate| candidate.profile)
    }

    pub fn has_candidate_beside(&self, tried: &BTreeSet<NodeId>) -> bool {
        self.candidates.iter().any(|candidate| !tried.contains(&candidate.profile.node))
    }

    /// The least loaded node that has a free slot, other than the task's holders.
    pub fn idle_winner(&mut self, holders: &BTreeSet<NodeId>) -> Option<NodeId> {
        let load = |candidate: &Candidate<'_>| {
            1000 * (u64::from(candidate.profile.busy) + candidate.won) / candidate.slots
        };
        let others = self.candidates.iter_mut().filter(|candidate| {
            load(candidate) < 1000 && !holders.contains(&candidate.profile.node) && candidate.is_prompt
        });
        let winner = others.min_by_key(|candidate| load(candidate))?;
        winner.won += 1;
        Some(winner.profile.node)
    }

    /// Ranks by input bytes held, then load, then a hash. Nodes that were `tried` come last.
    pub fn winner(&mut self, task: TaskId, inputs: &[ChunkRef], tried: &BTreeSet<NodeId>) -> Option<NodeId> {
        let held = self.mesh.members.bytes_held(inputs, self.replicas);
        let lot = Placed::from(Digest::of_value("election", &task));
        let winner = self.candidates.iter_mut().min_by_key(
            |Candidate { profile, slots, won, is_prompt, doubt }| {
                let node = profile.node;
                let load = 1000 * (u64::from(profile.busy) + won) / slots;
                let fitness = (tried.contains(&node), !*is_prompt, *doubt, won / (WINS_PER_SLOT * slots));
                (fitness, Reverse(held.get(&node).copied()), load, lot.draw(node))
            },
        )?;
        winner.won += 1;
        Some(winner.profile.node)
    }
}

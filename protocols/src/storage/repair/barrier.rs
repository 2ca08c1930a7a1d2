//! A barrier hears from each of some members, at a moment when its synced catalog and member list equal this node's.
//!
//! Before anything is deleted, no pin on it may still be on its way. Members need not agree all at once for that, only each
//! with this node at some moment after the start.
//!
//! Invariant: when all have been heard, this node has every item that any of them had at the start, and they have all of its.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::catalog::Gossip;
use crate::catalog::Mesh;
use crate::machine::RepairTask;
use crate::machine::{Call, Tally};
use crate::machine::{Context, Signal, Waiter};
use crate::message::{Answer, BarrierAck, Question};
use crate::{NodeId, Time};

const MAX_ASKED: usize = 8;
/// Between two rounds of asking. A large mesh's barrier is slow, so that it opens few connections at a time.
const REST_PER_MEMBER: Duration = Duration::from_millis(10);
const ANSWER_TIME: Duration = Duration::from_secs(4);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const TRIES_BEFORE_TELLING: u32 = 5;

#[derive(Default)]
pub(super) struct Barrier {
    pub acks: BTreeMap<NodeId, BarrierAck>,
    /// With this node's checksum at the time of asking.
    asked: BTreeMap<NodeId, u64>,
    /// How often each has failed to agree, and when it is asked again.
    retries: BTreeMap<NodeId, (u32, Time)>,
    look_at: Time,
}

pub(crate) fn checksum(mesh: &Mesh) -> u64 {
    mesh.catalog.checksum() ^ mesh.members.checksum()
}

impl Barrier {
    /// Returns whether every one of the nodes has been heard.
    pub fn advance(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        nodes: impl Iterator<Item = NodeId>,
        task: fn(NodeId) -> RepairTask,
    ) -> bool {
        if cx.now < self.look_at {
            return false;
        }
        let mut is_complete = true;
        for node in nodes.filter(|node| !self.acks.contains_key(node)) {
            is_complete = false;
            let may_ask = self.asked.len() < MAX_ASKED && !self.asked.contains_key(&node);
            if may_ask
                && mesh.members.is_present(node)
                && self.retries.get(&node).is_none_or(|&(_, at)| cx.now >= at)
            {
                self.asked.insert(node, checksum(mesh));
                let call = Call::of_each(Question::Barrier, vec![node], ANSWER_TIME);
                cx.signal(Signal::Call(Waiter::Repair(task(node)), call));
            }
        }
        self.look_at = cx.now + REST_PER_MEMBER * mesh.members.count() as u32;
        is_complete
    }

    /// What it has waited for in vain, from members that are up.
    pub fn waits_for(&self, mesh: &Mesh) -> Option<String> {
        let slow = self
            .retries
            .iter()
            .filter(|&(&node, &(tries, _))| tries >= TRIES_BEFORE_TELLING && mesh.members.is_present(node));
        let nodes = mesh.members.describe_all(slow.map(|(&node, _)| node))?;
        Some(format!("{nodes} to sync the same names and jobs, which a full disk prevents"))
    }

    pub fn handle_ack(&mut self, cx: &mut Context, mesh: &Mesh, node: NodeId, tally: Tally) {
        let Some(earlier) = self.asked.remove(&node) else { return };
        match tally.into_answer() {
            Some(Answer::Barrier(answer))
                if answer.checksum == earlier || answer.checksum == checksum(mesh) =>
            {
                self.acks.insert(node, answer);
                self.retries.remove(&node);
            }
            answer => {
                let (tries, at) = self.retries.entry(node).or_default();
                (*tries, *at) = (tries.saturating_add(1), cx.now + RETRY_AFTER);
                if answer.is_some() && node != cx.me {
                    cx.signal(Signal::Greet(node));
                    Gossip::compare(cx, mesh, node);
                }
            }
        }
    }
}

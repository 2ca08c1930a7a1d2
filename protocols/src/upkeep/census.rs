//! Hears from each of some members, at a moment when its synced catalog and member list equal this node's.
//!
//! When all have been heard, this node has every item that any of them had at the start, and they have all of its.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Chore;
use crate::canvass::{Poll, Tally};
use crate::catalog::Gossip;
use crate::message::{Answer, CensusReturn, Question};
use crate::node::{Asker, Context, Mesh, Signal};
use crate::{NodeId, Time};

const MAX_ASKED: usize = 8;
/// Between two rounds of asking. A large mesh's census is slow, so that it opens few connections at a time.
const REST_PER_MEMBER: Duration = Duration::from_millis(10);
const ANSWER_TIME: Duration = Duration::from_secs(4);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const TRIES_BEFORE_TELLING: u32 = 5;

#[derive(Default)]
pub(super) struct Census {
    pub returns: BTreeMap<NodeId, CensusReturn>,
    /// With this node's checksum at the time of asking.
    asked: BTreeMap<NodeId, u64>,
    /// How often each has failed to agree, and when it is asked again.
    retries: BTreeMap<NodeId, (u32, Time)>,
    look_at: Time,
}

pub(crate) fn checksum(mesh: &Mesh) -> u64 {
    mesh.catalog.checksum() ^ mesh.members.checksum()
}

impl Census {
    /// Returns whether every one of the nodes has been heard.
    pub fn advance(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        nodes: impl Iterator<Item = NodeId>,
        chore: fn(NodeId) -> Chore,
    ) -> bool {
        if cx.now < self.look_at {
            return false;
        }
        let mut is_complete = true;
        for node in nodes.filter(|node| !self.returns.contains_key(node)) {
            is_complete = false;
            let may_ask = self.asked.len() < MAX_ASKED && !self.asked.contains_key(&node);
            if may_ask
                && mesh.members.is_present(node)
                && self.retries.get(&node).is_none_or(|&(_, at)| cx.now >= at)
            {
                self.asked.insert(node, checksum(mesh));
                let poll = Poll::of_each(Question::Census, vec![node], ANSWER_TIME);
                cx.signal(Signal::Poll(Asker::Upkeep(chore(node)), poll));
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
        Some(format!(
            "{nodes} to sync the same names and jobs, which a full disk or an old --protocol prevents"
        ))
    }

    pub fn handle_return(&mut self, cx: &mut Context, mesh: &Mesh, node: NodeId, tally: Tally) {
        let Some(earlier) = self.asked.remove(&node) else { return };
        match tally.into_answer() {
            Some(Answer::Census(answer))
                if answer.checksum == earlier || answer.checksum == checksum(mesh) =>
            {
                self.returns.insert(node, answer);
                self.retries.remove(&node);
            }
            answer => {
                let (tries, at) = self.retries.entry(node).or_default();
                (*tries, *at) = (tries.saturating_add(1), cx.now + RETRY_AFTER);
                if answer.is_some() && node != cx.me {
                    mesh.members.greet(cx, node);
                    Gossip::compare(cx, mesh, node);
                }
            }
        }
    }
}

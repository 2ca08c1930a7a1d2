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
const ANSWER_TIME: Duration = Duration::from_secs(4);
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Census {
    pub returns: BTreeMap<NodeId, CensusReturn>,
    /// With this node's checksum at the time of asking.
    asked: BTreeMap<NodeId, u64>,
    retry_at: BTreeMap<NodeId, Time>,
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
        let mut is_complete = true;
        for node in nodes.filter(|node| !self.returns.contains_key(node)) {
            is_complete = false;
            let may_ask = self.asked.len() < MAX_ASKED && !self.asked.contains_key(&node);
            if may_ask
                && mesh.members.is_present(node)
                && self.retry_at.get(&node).is_none_or(|&at| cx.now >= at)
            {
                self.asked.insert(node, checksum(mesh));
                let poll = Poll::of_each(Question::Census, vec![node], ANSWER_TIME);
                cx.signal(Signal::Poll(Asker::Upkeep(chore(node)), poll));
            }
        }
        is_complete
    }

    pub fn handle_return(&mut self, cx: &mut Context, mesh: &Mesh, node: NodeId, tally: Tally) {
        let Some(earlier) = self.asked.remove(&node) else { return };
        match tally.into_answer() {
            Some(Answer::Census(answer))
                if answer.checksum == earlier || answer.checksum == checksum(mesh) =>
            {
                self.returns.insert(node, answer);
            }
            answer => {
                self.retry_at.insert(node, cx.now + RETRY_AFTER);
                if answer.is_some() && node != cx.me {
                    mesh.members.greet(cx, node);
                    Gossip::compare(cx, mesh, node);
                }
            }
        }
    }
}

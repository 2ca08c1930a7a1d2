//! A snapshot of every member, with what SWIM, the network and the operator say of it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foca::Identity;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::directory::Directory;
use super::{AdminState, Member, MemberState};
use crate::machine::Context;
use crate::{Digest, NodeId};

const NAMED_NODES: usize = 8;
const FEW: usize = 8;

#[derive(Clone)]
pub(super) struct Peer {
    pub member: Arc<Member>,
    pub state: foca::State,
    /// A connection failed and nothing has come since. This is seconds ahead of SWIM when a process dies.
    pub unreachable: bool,
}

/// What a member's profile says that bears on placement.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Condition {
    pub is_slow: bool,
    pub is_full: bool,
}

pub(crate) struct Members {
    me: NodeId,
    /// Includes this node, but no other that has left.
    pub(super) peers: BTreeMap<NodeId, Peer>,
    pub(super) departed: BTreeMap<NodeId, Arc<Member>>,
    pub(super) admin_states: BTreeMap<NodeId, AdminState>,
    /// Of the members that are not as usual.
    pub(super) conditions: BTreeMap<NodeId, Condition>,
    pub(super) directory: OnceLock<Directory>,
}

impl Peer {
    pub fn new(member: Member, state: foca::State) -> Self {
        Self { member: member.into(), state, unreachable: false }
    }

    pub fn agrees_with(&self, told: &foca::Member<Member>) -> bool {
        self.state == told.state() && !told.id().win_addr_conflict(&self.member)
    }

    pub fn is_present(&self) -> bool {
        self.state != foca::State::Down && !self.unreachable
    }

    pub fn is_responsive(&self) -> bool {
        self.state == foca::State::Alive && !self.unreachable
    }
}

/// A copy is made only to be changed, so it starts with no directory.
impl Clone for Members {
    fn clone(&self) -> Self {
        let (peers, departed) = (self.peers.clone(), self.departed.clone());
        Self {
            me: self.me,
            peers,
            departed,
            admin_states: self.admin_states.clone(),
            conditions: self.conditions.clone(),
            directory: OnceLock::new(),
        }
    }
}

impl Members {
    pub(super) fn alone(me: Member, admin_states: BTreeMap<NodeId, AdminState>) -> Self {
        let (id, (departed, conditions, directory)) = (me.id, Default::default());
        Self {
            me: id,
            peers: [(id, Peer::new(me, foca::State::Alive))].into(),
            departed,
            admin_states,
            conditions,
            directory,
        }
    }

    /// The same members, in these admin states.
    pub fn with_admin_states(mut self: Arc<Self>, states: &BTreeMap<NodeId, AdminState>) -> Arc<Self> {
        for (&node, &state) in states {
            if self.admin_state(node) != state {
                Arc::make_mut(&mut self).set_admin_state(node, state);
            }
        }
        self
    }

    /// Returns the member if it has just left.
    pub(super) fn set_admin_state(&mut self, node: NodeId, state: AdminState) -> Option<Arc<Member>> {
        self.admin_states.insert(node, state);
        self.directory.take();
        let Peer { member, .. } =
            (state == AdminState::Left && node != self.me).then(|| self.peers.remove(&node))??;
        self.conditions.remove(&node);
        // Rented nodes come and go all day, so only their admin state is kept.
        self.departed.extend(member.rented.is_none().then(|| (node, member.clone())));
        Some(member)
    }

    pub fn me(&self) -> &Member {
        &self.peers[&self.me].member
    }

    pub(super) fn directory(&self) -> &Directory {
        self.directory.get_or_init(|| Directory::of(self))
    }

    pub fn count(&self) -> usize {
        self.peers.len()
    }

    pub fn get(&self, node: NodeId) -> Option<&Member> {
        self.peers.get(&node).map(|peer| &*peer.member)
    }

    pub fn all(&self) -> impl Iterator<Item = &Member> {
        self.peers.values().map(|peer| &*peer.member)
    }

    pub fn departed(&self) -> impl Iterator<Item = &Member> {
        self.departed.values().map(|member| &**member)
    }

    pub fn present(&self) -> impl Iterator<Item = NodeId> {
        self.peers.keys().copied().filter(|&node| self.is_present(node))
    }

    pub fn absent(&self) -> impl Iterator<Item = NodeId> {
        self.directory().absent.iter().copied()
    }

    pub fn state(&self, node: NodeId) -> MemberState {
        let (peer, admin_state) = (self.peers.get(&node), self.admin_state(node));
        match peer.map(|peer| (peer.state, peer.unreachable)) {
            _ if admin_state == AdminState::Left => MemberState::Left,
            None | Some((foca::State::Down, _)) => MemberState::Dead,
            Some((foca::State::Suspect, _) | (_, true)) => MemberState::Suspect,
            _ if admin_state == AdminState::Working => MemberState::Alive,
            _ => MemberState::Draining,
        }
    }

    pub fn admin_state(&self, node: NodeId) -> AdminState {
        self.admin_states.get(&node).copied().unwrap_or_default()
    }

    pub fn has_left(&self, node: NodeId) -> bool {
        self.admin_state(node) == AdminState::Left
    }

    /// Not known to be gone. Roles follow this, so that a passing suspicion moves nothing.
    pub fn is_present(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_some_and(Peer::is_present)
    }

    /// Expected to answer at once.
    pub fn is_responsive(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_some_and(Peer::is_responsive)
    }

    pub(super) fn condition(&self, node: NodeId) -> Condition {
        self.conditions.get(&node).copied().unwrap_or_default()
    }

    /// Expected to answer at once, over a link as fast as the others'.
    pub fn is_prompt(&self, node: NodeId) -> bool {
        self.is_responsive(node) && !self.condition(node).is_slow
    }

    pub fn is_dead(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_none_or(|peer| peer.state == foca::State::Down)
    }

    /// A connection to it has failed, and nothing has come since.
    pub fn is_unreachable(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_some_and(|peer| peer.unreachable)
    }

    /// Up to `count` other responsive members.
    pub fn sample(&self, cx: &mut Context, count: usize) -> Vec<NodeId> {
        self.directory().responsive.sample(&mut cx.rng, count).copied().collect()
    }

    /// Changes when the places of chunks may have.
    pub fn placement(&self) -> u64 {
        self.directory().placement
    }

    /// Equal on nodes that know the same members.
    pub fn checksum(&self) -> u64 {
        let directory = self.directory();
        *directory.checksum.get_or_init(|| Digest::of_value("members", &directory.ids).draw())
    }

    /// How messages name a node.
    pub fn describe(&self, node: NodeId) -> String {
        self.get(node).map_or_else(|| node.to_string(), |member| format!("{node} ({})", member.name))
    }

    /// How messages name the first few of some nodes, if there are any.
    pub fn describe_all(&self, nodes: impl IntoIterator<Item = NodeId>) -> Option<String> {
        let named = nodes.into_iter().take(NAMED_NODES).map(|node| format!("node {}", self.describe(node)));
        Some(named.collect::<Vec<_>>().join(" and ")).filter(|names| !names.is_empty())
    }

    /// For what a few nodes are enough to do, for each of some `subjects`, however large the mesh.
    pub fn is_among_few(&self, cx: &mut Context, subjects: usize) -> bool {
        let present = self.count() - self.directory().absent.len();
        (cx.rng.random_range(0..present as u32) as usize) < FEW * subjects
    }
}

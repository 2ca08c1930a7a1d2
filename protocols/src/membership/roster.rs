//! Every member, with what SWIM, the network and the operator say of it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Duration;

use foca::Identity;
use rand::seq::IndexedRandom;

use super::directory::Directory;
use super::swim::Swim;
use super::{Member, MemberState, Standing};
use crate::node::{Context, Signal};
use crate::{Digest, Effect, LogLine, NodeId, RowOp, RowTable, Time};

const NAMED_NODES: usize = 8;

pub(super) struct Peer {
    pub member: Member,
    pub state: foca::State,
    /// A connection failed and nothing has come since. This is seconds ahead of SWIM when a process dies.
    unreachable: bool,
    /// When it was last declared dead, or this node started.
    died_at: Time,
}

pub(crate) struct Membership {
    pub(super) swim: Swim,
    /// Includes this node, but no other that has left.
    pub(super) peers: BTreeMap<NodeId, Peer>,
    departed: BTreeMap<NodeId, Member>,
    standings: BTreeMap<NodeId, Standing>,
    pub(super) greeter: super::greeter::Greeter,
    /// To be taken whenever a peer or a standing changes.
    directory: OnceCell<Directory>,
}

impl Peer {
    fn new(member: Member, state: foca::State, now: Time) -> Self {
        Self { member, state, unreachable: false, died_at: now }
    }

    fn agrees_with(&self, told: &foca::Member<Member>) -> bool {
        self.state == told.state() && !told.id().win_addr_conflict(&self.member)
    }

    pub fn is_present(&self) -> bool {
        self.state != foca::State::Down && !self.unreachable
    }

    pub fn is_responsive(&self) -> bool {
        self.state == foca::State::Alive && !self.unreachable
    }
}

impl Membership {
    pub fn new(
        cx: &mut Context,
        me: Member,
        remembered: Vec<Member>,
        standings: BTreeMap<NodeId, Standing>,
    ) -> Self {
        let mut roster = Self {
            swim: Swim::new(cx, me.clone()),
            peers: BTreeMap::from([(me.id, Peer::new(me, foca::State::Alive, cx.now))]),
            departed: BTreeMap::new(),
            standings,
            greeter: Default::default(),
            directory: OnceCell::new(),
        };
        for member in remembered.into_iter().filter(|member| member.id != cx.me).collect::<Vec<_>>() {
            if roster.has_left(member.id) {
                roster.remember_departed(cx, member);
            } else {
                roster.route(cx, &member);
                roster.peers.insert(member.id, Peer::new(member, foca::State::Down, cx.now));
            }
        }
        roster.greet_at_start(cx);
        roster
    }

    pub fn me(&self) -> &Member {
        self.swim.detector.identity()
    }

    pub(super) fn directory(&self) -> &Directory {
        self.directory.get_or_init(|| Directory::of(self))
    }

    pub fn count(&self) -> usize {
        self.peers.len()
    }

    pub fn get(&self, node: NodeId) -> Option<&Member> {
        self.peers.get(&node).map(|peer| &peer.member)
    }

    pub fn all(&self) -> impl Iterator<Item = &Member> {
        self.peers.values().map(|peer| &peer.member)
    }

    pub fn departed(&self) -> impl Iterator<Item = &Member> {
        self.departed.values()
    }

    pub fn present(&self) -> impl Iterator<Item = NodeId> {
        self.peers.keys().copied().filter(|&node| self.is_present(node))
    }

    pub fn absent(&self) -> impl Iterator<Item = NodeId> {
        self.directory().absent.iter().copied()
    }

    pub fn state(&self, node: NodeId) -> MemberState {
        let (peer, standing) = (self.peers.get(&node), self.standing(node));
        match peer.map(|peer| (peer.state, peer.unreachable)) {
            _ if standing == Standing::Left => MemberState::Left,
            None | Some((foca::State::Down, _)) => MemberState::Dead,
            Some((foca::State::Suspect, _) | (_, true)) => MemberState::Suspect,
            _ if standing == Standing::Working => MemberState::Alive,
            _ => MemberState::Draining,
        }
    }

    pub fn standing(&self, node: NodeId) -> Standing {
        self.standings.get(&node).copied().unwrap_or_default()
    }

    pub fn has_left(&self, node: NodeId) -> bool {
        self.standing(node) == Standing::Left
    }

    /// Not known to be gone. Roles follow this, so that a passing suspicion moves nothing.
    pub fn is_present(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_some_and(Peer::is_present)
    }

    /// Expected to answer at once.
    pub fn is_responsive(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_some_and(Peer::is_responsive)
    }

    pub fn is_dead_for(&self, node: NodeId, now: Time, span: Duration) -> bool {
        self.peers.get(&node).is_none_or(|peer| peer.state == foca::State::Down && now - peer.died_at >= span)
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

    /// The version of the protocol to speak to a node.
    pub fn version_for(&self, node: NodeId) -> u8 {
        self.get(node).map_or(self.me().versions.oldest, |member| self.version_of(member))
    }

    /// The newest version that every member reads, the dead included.
    pub fn mesh_version(&self) -> u8 {
        self.directory().mesh_version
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

    pub fn handle_standing(&mut self, cx: &mut Context, node: NodeId, standing: Standing) {
        self.standings.insert(node, standing);
        self.directory.take();
        if standing == Standing::Left
            && node != cx.me
            && let Some(Peer { member, .. }) = self.peers.remove(&node)
        {
            cx.log(
                LogLine::info("peer_left", format!("node {node} ({}) has left", member.name)).of_peer(node),
            );
            cx.signal(Signal::Lost(node));
            self.apply(cx, vec![foca::Member::new(member.clone(), 0, foca::State::Down)], true);
            self.remember_departed(cx, member);
        }
    }

    /// Rented nodes come and go all day, so only their standing is kept.
    fn remember_departed(&mut self, cx: &mut Context, member: Member) {
        if member.rented.is_some() {
            cx.emit(Effect::Rows(RowOp::Erase { table: RowTable::Members, prefix: member.id.0.to_vec() }));
        } else {
            self.departed.insert(member.id, member);
        }
    }

    pub fn handle_heard(&mut self, from: NodeId) {
        if let Some(peer) = self.peers.get_mut(&from).filter(|peer| peer.unreachable) {
            peer.unreachable = false;
            self.directory.take();
        }
    }

    pub fn handle_unreachable(&mut self, cx: &mut Context, node: NodeId) {
        if let Some(peer) = self.peers.get_mut(&node).filter(|peer| node != cx.me && !peer.unreachable) {
            peer.unreachable = true;
            self.directory.take();
        }
        cx.signal(Signal::Lost(node));
    }

    pub fn handle_swim(&mut self, cx: &mut Context, packet: &[u8]) {
        self.swim.handle_packet(cx, packet);
        self.settle(cx, false);
    }

    pub fn tick(&mut self, cx: &mut Context) {
        self.swim.fire_timers(cx.now);
        let has_greeted = self.greet_due(cx);
        // foca announces deaths and arrivals, but suspicions have to be looked up.
        self.settle(cx, has_greeted);
    }

    /// Declares this node dead, which spares the others finding that out.
    pub fn stop(&mut self, cx: &mut Context) {
        let _ = self.swim.detector.leave_cluster(&mut self.swim.runtime);
        self.swim.flush(cx);
    }

    pub(super) fn apply(&mut self, cx: &mut Context, mut states: Vec<foca::Member<Member>>, spreads: bool) {
        // foca searches its whole list for each.
        states.retain(|told| {
            told.state() != foca::State::Alive
                || told.incarnation() > 0
                || !self.peers.get(&told.id().id).is_some_and(|peer| peer.agrees_with(told))
        });
        // This fails only on encoding, and the next exchange repeats it.
        let _ = self.swim.detector.apply_many(states.into_iter(), spreads, &mut self.swim.runtime);
        self.settle(cx, true);
    }

    fn settle(&mut self, cx: &mut Context, look_up_states: bool) {
        let mut announced = self.swim.take_news();
        if announced.contains(&cx.me) {
            let me = self.me().clone();
            self.peers.entry(cx.me).and_modify(|peer| peer.member = me);
            self.directory.take();
        }
        if !announced.is_empty() || look_up_states {
            announced.extend(&self.directory().suspects);
            let is_news = |known: &&foca::Member<Member>| {
                let (id, state) = (known.id().id, known.state());
                (state != foca::State::Alive || announced.contains(&id))
                    && !self.has_left(id)
                    && !self.peers.get(&id).is_some_and(|peer| peer.agrees_with(known))
            };
            let changes: Vec<_> =
                self.swim.detector.iter_membership_state().filter(is_news).cloned().collect();
            for known in changes {
                self.record(cx, known.id(), known.state());
            }
        }
        self.swim.flush(cx);
    }

    pub(super) fn record(&mut self, cx: &mut Context, member: &Member, state: foca::State) {
        if member.id == cx.me || self.has_left(member.id) {
            return;
        }
        self.directory.take();
        let was_dead = self.peers.get(&member.id).is_none_or(|peer| peer.state == foca::State::Down);
        let is_cleared = |peer: &Peer| peer.state == foca::State::Suspect && peer.member.boot == member.boot;
        if state == foca::State::Alive && self.peers.get(&member.id).is_some_and(is_cleared) {
            self.swim.patience.note_false_alarm(cx.now, self.peers.len());
        }
        match self.peers.get_mut(&member.id) {
            Some(peer) if !member.win_addr_conflict(&peer.member) => peer.state = state,
            _ => {
                cx.save(RowTable::Members, member.id.0, member);
                // A node that forgot its peers would take itself for the whole mesh. Nobody waits on this token.
                cx.emit(Effect::Rows(RowOp::Sync { token: 0 }));
                self.route(cx, member);
                self.peers.insert(member.id, Peer::new(member.clone(), state, cx.now));
            }
        }
        match (was_dead, state == foca::State::Down) {
            (true, false) => cx.log(
                LogLine::info("peer_up", format!("node {} ({}) is up", member.id, member.name))
                    .of_peer(member.id),
            ),
            (false, true) => {
                self.peers.entry(member.id).and_modify(|peer| peer.died_at = cx.now);
                cx.log(
                    LogLine::warning("peer_down", format!("node {} ({}) is down", member.id, member.name))
                        .of_peer(member.id),
                );
                cx.signal(Signal::Lost(member.id));
            }
            _ => {}
        }
    }

    fn route(&self, cx: &mut Context, member: &Member) {
        cx.emit(Effect::Route { member: member.clone(), version: self.version_of(member) });
    }

    fn version_of(&self, member: &Member) -> u8 {
        let own = self.me().versions;
        own.highest_common(member.versions).unwrap_or(own.oldest)
    }
}

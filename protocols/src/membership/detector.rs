//! Keeps the list of members, from what SWIM, the network and the operator say.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use foca::Identity;

use super::greeter::Greeter;
use super::members::{Condition, Peer};
use super::swim::Swim;
use super::{AdminState, Member, Members, Profile};
use crate::chunk::MAX_CHUNK_BYTES;
use crate::machine::{Context, Signal};
use crate::testing::Sabotage;
use crate::{Effect, LogLine, NodeId, RowOp, RowTable};

pub(crate) struct Detector {
    pub(super) swim: Swim,
    pub(super) greeter: Greeter,
    members: Arc<Members>,
}

impl Deref for Detector {
    type Target = Members;

    fn deref(&self) -> &Members {
        &self.members
    }
}

impl Detector {
    pub fn new(
        cx: &mut Context,
        me: Member,
        remembered: Vec<Member>,
        admin_states: BTreeMap<NodeId, AdminState>,
    ) -> Self {
        let (swim, members) = (Swim::new(cx, me.clone()), Arc::new(Members::alone(me, admin_states)));
        let mut detector = Self { swim, greeter: Greeter::default(), members };
        for member in remembered.into_iter().filter(|member| member.id != cx.me).collect::<Vec<_>>() {
            if detector.has_left(member.id) {
                erase_if_rented(cx, &member);
                detector.edit().departed.extend(member.rented.is_none().then(|| (member.id, member.into())));
            } else {
                detector.route(cx, &member);
                detector.edit().peers.insert(member.id, Peer::new(member, foca::State::Down));
            }
        }
        detector.greet_some(cx);
        detector
    }

    /// While anyone holds it, a change makes a new one.
    pub fn snapshot(&self) -> &Arc<Members> {
        &self.members
    }

    fn edit(&mut self) -> &mut Members {
        let members = Arc::make_mut(&mut self.members);
        members.directory.take();
        members
    }

    pub fn handle_admin_state(&mut self, cx: &mut Context, node: NodeId, admin_state: AdminState) {
        let departed = self.edit().set_admin_state(node, admin_state);
        if admin_state == AdminState::Left && node != cx.me {
            cx.signal(Signal::Lost(node));
        }
        if let Some(member) = departed {
            cx.log(
                LogLine::info("peer_left", format!("node {node} ({}) has left", member.name)).of_peer(node),
            );
            self.apply(cx, vec![foca::Member::new(Member::clone(&member), 0, foca::State::Down)], true);
            debug_assert!(self.get(node).is_none(), "a member that has left stays out");
            erase_if_rented(cx, &member);
        }
    }

    pub fn handle_profile(&mut self, profile: &Profile) {
        let (node, shares_machines) = (profile.node, self.directory().shares_machines);
        // Being full matters only then, and each change costs a snapshot.
        let is_full = shares_machines && profile.free_storage < MAX_CHUNK_BYTES as u64;
        let condition = Condition { is_slow: profile.link.is_slow, is_full };
        if self.condition(node) != condition {
            self.edit().conditions.insert(node, condition);
        }
    }

    /// A later revival outranks the identity that has the old addresses.
    pub fn handle_moved(&mut self, cx: &mut Context, addresses: Vec<String>) {
        let Some(me) = self.me().renew().filter(|me| me.addresses != addresses) else { return };
        let me = Member { addresses, ..me };
        // This fails only on encoding, and the greetings repeat it.
        let _ = self.swim.detector.change_identity(me.clone(), &mut self.swim.runtime);
        // The library would otherwise probe nobody until it hears from a peer, which it may never do.
        let _ = self.swim.detector.apply_many(std::iter::empty(), false, &mut self.swim.runtime);
        self.edit().peers.entry(cx.me).and_modify(|peer| peer.member = me.into());
        self.settle(cx, true);
        self.greet_some(cx);
    }

    pub fn handle_heard(&mut self, from: NodeId) {
        if self.is_unreachable(from) {
            self.edit().peers.entry(from).and_modify(|peer| peer.unreachable = false);
        }
    }

    pub fn handle_unreachable(&mut self, cx: &mut Context, node: NodeId) {
        if node != cx.me && self.get(node).is_some() && !self.is_unreachable(node) {
            self.edit().peers.entry(node).and_modify(|peer| peer.unreachable = true);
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
            let me = self.swim.detector.identity().clone();
            self.edit().peers.entry(cx.me).and_modify(|peer| peer.member = me.into());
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
        debug_assert!(self.is_responsive(cx.me), "a node never takes itself for dead");
        self.swim.flush(cx);
    }

    pub(super) fn record(&mut self, cx: &mut Context, member: &Member, state: foca::State) {
        if member.id == cx.me || self.has_left(member.id) {
            return;
        }
        let was_dead = self.is_dead(member.id);
        let is_cleared = |peer: &Peer| peer.state == foca::State::Suspect && peer.member.boot == member.boot;
        if state == foca::State::Alive && self.peers.get(&member.id).is_some_and(is_cleared) {
            self.swim.backoff.note_false_alarm(cx.now, self.members.count());
        }
        match self.edit().peers.get_mut(&member.id) {
            Some(peer) if !member.win_addr_conflict(&peer.member) => peer.state = state,
            _ => {
                cx.save(RowTable::Members, member.id.0, member);
                // A node that forgot its peers would take itself for the whole mesh. Nobody waits on this token.
                cx.emit(Effect::Rows(RowOp::Sync { token: 0 }));
                self.route(cx, member);
                self.edit().peers.insert(member.id, Peer::new(member.clone(), state));
            }
        }
        match (was_dead, state == foca::State::Down) {
            (true, false) => cx.log(
                LogLine::info("peer_up", format!("node {} ({}) is up", member.id, member.name))
                    .of_peer(member.id),
            ),
            (false, true) => {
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
        let own = self.me().versions;
        let version = own.highest_common(member.versions).unwrap_or(own.oldest);
        let version = if cx.is_sabotaged(Sabotage::SpeakNewestVersion) { own.newest } else { version };
        cx.emit(Effect::Route { member: member.clone(), version });
    }
}

fn erase_if_rented(cx: &mut Context, member: &Member) {
    if member.rented.is_some() {
        cx.emit(Effect::Rows(RowOp::Erase { table: RowTable::Members, prefix: member.id.0.to_vec() }));
    }
}

//! Every member ever seen, with what SWIM and the network say of it.

use std::collections::BTreeMap;
use std::time::Duration;

use foca::Identity;
use rand::seq::IteratorRandom;

use super::swim::Swim;
use super::{Introduction, Member, MemberState};
use crate::message::Message;
use crate::node::{Context, Signal};
use crate::{Effect, NodeId, RowOp, RowTable, Time};

const RETRY_PERIOD: Duration = Duration::from_secs(1);
const RETRY_FAN_OUT: usize = 3;
/// How many members a node greets at once when it starts, or hears of many.
const GREETING_FAN_OUT: usize = 8;
/// SWIM's gossip can miss a node for good, which an occasional full exchange mends.
const EXCHANGE_PERIOD: Duration = Duration::from_secs(30);

pub(super) struct Peer {
    pub member: Member,
    state: MemberState,
    /// A connection failed and nothing has come since. This is seconds ahead of SWIM when a process dies.
    unreachable: bool,
}

pub(crate) struct Membership {
    swim: Swim,
    /// Includes this node.
    pub(super) peers: BTreeMap<NodeId, Peer>,
    /// The node of a ticket, until it has answered.
    sponsor: Option<NodeId>,
    retry_at: Time,
    exchange_at: Time,
}

impl Membership {
    pub fn new(cx: &mut Context, me: Member, remembered: Vec<Member>) -> Self {
        let swim = Swim::new(cx, me.clone());
        let peers =
            BTreeMap::from([(me.id, Peer { member: me, state: MemberState::Alive, unreachable: false })]);
        let mut roster =
            Self { swim, peers, sponsor: None, retry_at: RETRY_PERIOD, exchange_at: EXCHANGE_PERIOD };
        for member in remembered {
            cx.emit(Effect::Route(member.clone()));
            roster.peers.entry(member.id).or_insert(Peer {
                member,
                state: MemberState::Dead,
                unreachable: false,
            });
        }
        roster.greet_absent(cx, GREETING_FAN_OUT);
        roster
    }

    pub fn get(&self, node: NodeId) -> Option<&Member> {
        self.peers.get(&node).map(|peer| &peer.member)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Member, MemberState)> {
        self.peers.values().map(|peer| match peer.state {
            MemberState::Alive if peer.unreachable => (&peer.member, MemberState::Suspect),
            state => (&peer.member, state),
        })
    }

    /// Not known to be gone. Roles follow this, so that a passing suspicion moves nothing.
    pub fn is_present(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_some_and(|peer| peer.state != MemberState::Dead && !peer.unreachable)
    }

    /// Expected to answer at once.
    pub fn is_responsive(&self, node: NodeId) -> bool {
        self.peers.get(&node).is_some_and(|peer| peer.state == MemberState::Alive && !peer.unreachable)
    }

    /// Up to `count` other responsive members.
    pub fn sample(&self, cx: &mut Context, count: usize) -> Vec<NodeId> {
        let me = cx.me;
        self.peers
            .keys()
            .copied()
            .filter(|&node| node != me && self.is_responsive(node))
            .sample(&mut cx.rng, count)
    }

    /// How messages name a node.
    pub fn describe(&self, node: NodeId) -> String {
        self.get(node).map_or_else(|| node.to_string(), |member| format!("{node} ({})", member.name))
    }

    pub fn handle_introduced(&mut self, cx: &mut Context, sponsor: NodeId) {
        self.sponsor = Some(sponsor);
        self.greet(cx, sponsor);
    }

    pub fn handle_heard(&mut self, from: NodeId) {
        if let Some(peer) = self.peers.get_mut(&from) {
            peer.unreachable = false;
        }
    }

    pub fn handle_unreachable(&mut self, cx: &mut Context, node: NodeId) {
        if let Some(peer) = self.peers.get_mut(&node).filter(|_| node != cx.me) {
            peer.unreachable = true;
        }
        cx.signal(Signal::Lost(node));
    }

    pub fn handle_swim(&mut self, cx: &mut Context, packet: &[u8]) {
        // A bad packet is as good as a lost one.
        let _ = self.swim.detector.handle_data(packet, &mut self.swim.runtime);
        self.settle(cx, false);
    }

    pub fn handle_hello(&mut self, cx: &mut Context, from: NodeId, introduction: Introduction) {
        self.learn(cx, introduction);
        cx.send(from, Message::Welcome(self.introduction(from)));
    }

    pub fn handle_welcome(&mut self, cx: &mut Context, from: NodeId, introduction: Introduction) {
        let listed = introduction.states.iter().map(|state| state.id().id);
        let strangers: Vec<_> = listed.filter(|&node| node != from && !self.is_present(node)).collect();
        self.learn(cx, introduction);
        for node in strangers.into_iter().sample(&mut cx.rng, GREETING_FAN_OUT) {
            // One that this node still holds dead is left to the retries, or greetings would never end.
            if self.is_present(node) {
                self.greet(cx, node);
            }
        }
        self.sponsor.take_if(|sponsor| *sponsor == from);
        cx.signal(Signal::Met(from));
    }

    pub fn tick(&mut self, cx: &mut Context) {
        self.swim.fire_timers(cx.now);
        let retries = cx.due(&mut self.retry_at, RETRY_PERIOD);
        // foca announces deaths and arrivals, but suspicions have to be looked up.
        self.settle(cx, retries);
        if retries {
            self.greet_absent(cx, RETRY_FAN_OUT);
        }
        if cx.due(&mut self.exchange_at, EXCHANGE_PERIOD) {
            for node in self.sample(cx, 1) {
                self.greet(cx, node);
            }
        }
    }

    fn greet_absent(&self, cx: &mut Context, count: usize) {
        let absent =
            self.peers.keys().copied().filter(|&node| !self.is_present(node)).sample(&mut cx.rng, count);
        for node in absent.into_iter().chain(self.sponsor) {
            self.greet(cx, node);
        }
    }

    fn greet(&self, cx: &mut Context, node: NodeId) {
        cx.send(node, Message::Hello(self.introduction(node)));
    }

    fn introduction(&self, receiver: NodeId) -> Introduction {
        let detector = &self.swim.detector;
        let known = detector.iter_membership_state();
        let mut states = vec![foca::Member::alive(detector.identity().clone())];
        states.extend(
            known.filter(|state| state.state() != foca::State::Down || state.id().id == receiver).cloned(),
        );
        let dead = self.peers.values().filter(|peer| peer.state == MemberState::Dead);
        Introduction { states, absent: dead.map(|peer| peer.member.clone()).collect() }
    }

    fn learn(&mut self, cx: &mut Context, introduction: Introduction) {
        // This fails only on encoding, and the next exchange repeats it.
        let _ = self.swim.detector.apply_many(introduction.states.into_iter(), true, &mut self.swim.runtime);
        self.settle(cx, true);
        for member in introduction.absent {
            if !self.peers.contains_key(&member.id) {
                Self::record(&mut self.peers, cx, &member, MemberState::Dead);
            }
        }
    }

    fn settle(&mut self, cx: &mut Context, look_up_states: bool) {
        if self.swim.take_news() || look_up_states {
            let me = cx.me;
            for known in self.swim.detector.iter_membership_state().filter(|known| known.id().id != me) {
                let state = match known.state() {
                    foca::State::Alive => MemberState::Alive,
                    foca::State::Suspect => MemberState::Suspect,
                    foca::State::Down => MemberState::Dead,
                };
                Self::record(&mut self.peers, cx, known.id(), state);
            }
        }
        self.swim.flush(cx);
    }

    fn record(peers: &mut BTreeMap<NodeId, Peer>, cx: &mut Context, member: &Member, state: MemberState) {
        let was_dead = peers.get(&member.id).is_none_or(|peer| peer.state == MemberState::Dead);
        match peers.get_mut(&member.id) {
            Some(peer) if !member.win_addr_conflict(&peer.member) => peer.state = state,
            _ => {
                cx.save(RowTable::Members, member.id.0, member);
                // A node that forgot its peers would take itself for the whole mesh. Nobody waits on this token.
                cx.emit(Effect::Rows(RowOp::Sync { token: 0 }));
                cx.emit(Effect::Route(member.clone()));
                peers.insert(member.id, Peer { member: member.clone(), state, unreachable: false });
            }
        }
        match (was_dead, state == MemberState::Dead) {
            (true, false) => cx.log(format!("node {} ({}) is up", member.id, member.name)),
            (false, true) => {
                cx.log(format!("node {} ({}) is down", member.id, member.name));
                cx.signal(Signal::Lost(member.id));
            }
            _ => {}
        }
    }
}

//! Exchanges member lists: with a ticket's node, with the absent until they answer, and now and then with anyone.

use std::time::Duration;

use rand::seq::{IndexedRandom, IteratorRandom};

use super::{Detector, Introduction, Member};
use crate::machine::{Context, Signal};
use crate::message::Message;
use crate::version::Versions;
use crate::{Effect, Exit, LogLine, NodeId, Time};

const RETRY_PERIOD: Duration = Duration::from_secs(1);
const RETRY_FAN_OUT: usize = 3;
/// How many members a node greets at once when it starts, or hears of many.
const GREETING_FAN_OUT: usize = 8;
/// SWIM's gossip can miss a node for good, which an occasional full exchange mends.
const EXCHANGE_PERIOD: Duration = Duration::from_secs(30);
const COMPLAINT_PERIOD: Duration = Duration::from_secs(60);

pub(super) struct Greeter {
    /// The node of a ticket, until it has answered.
    seed: Option<NodeId>,
    retry_at: Time,
    exchange_at: Time,
    complain_at: Time,
}

impl Default for Greeter {
    fn default() -> Self {
        Self { seed: None, retry_at: RETRY_PERIOD, exchange_at: EXCHANGE_PERIOD, complain_at: Time::ZERO }
    }
}

impl Detector {
    pub fn greet(&self, cx: &mut Context, node: NodeId) {
        cx.send(node, Message::Hello(self.introduction(node, false)));
    }

    pub fn handle_introduced(&mut self, cx: &mut Context, seed: NodeId) {
        self.greeter.seed = Some(seed);
        self.greet(cx, seed);
    }

    pub fn handle_hello(&mut self, cx: &mut Context, from: NodeId, introduction: Introduction) {
        let differs = self.learn(cx, introduction);
        cx.send(from, Message::Welcome(self.introduction(from, differs)));
    }

    pub fn handle_welcome(&mut self, cx: &mut Context, from: NodeId, introduction: Introduction) {
        let listed = introduction.states.iter().map(|state| state.id().id);
        let strangers: Vec<_> = listed.filter(|&node| node != from && !self.is_present(node)).collect();
        if self.learn(cx, introduction) {
            cx.send(from, Message::Members(self.introduction(from, true)));
        }
        for node in strangers.into_iter().sample(&mut cx.rng, GREETING_FAN_OUT) {
            // One that this node still holds dead is left to the retries, or greetings would never end.
            if self.is_present(node) {
                self.greet(cx, node);
            }
        }
        self.greeter.seed.take_if(|seed| *seed == from);
        cx.signal(Signal::Met(from));
    }

    pub fn handle_unreadable(&mut self, cx: &mut Context, from: NodeId, version: u8) {
        cx.send(from, Message::Incompatible(self.me().versions));
        self.handle_incompatible(cx, from, Versions { oldest: version, newest: version });
    }

    pub fn handle_incompatible(&mut self, cx: &mut Context, node: NodeId, theirs: Versions) {
        let own = self.me().versions;
        if cx.due(&mut self.greeter.complain_at, COMPLAINT_PERIOD) {
            let name = self.describe(node);
            cx.log(
                LogLine::warning(
                    "peer_incompatible",
                    format!(
                        "node {name} speaks protocol {theirs} and this node {own}: upgrade the older one"
                    ),
                )
                .of_peer(node),
            );
        }
    }

    /// For a node that has started or moved.
    pub(super) fn greet_some(&self, cx: &mut Context) {
        self.sample(cx, GREETING_FAN_OUT).into_iter().for_each(|node| self.greet(cx, node));
        self.greet_absent(cx, GREETING_FAN_OUT);
    }

    /// Returns whether it was time to.
    pub(super) fn greet_due(&mut self, cx: &mut Context) -> bool {
        if cx.due(&mut self.greeter.exchange_at, EXCHANGE_PERIOD) {
            self.sample(cx, 1).into_iter().for_each(|node| self.greet(cx, node));
        }
        let retries = cx.due(&mut self.greeter.retry_at, RETRY_PERIOD);
        if retries {
            self.greet_absent(cx, RETRY_FAN_OUT);
            self.greet_suspect(cx);
        }
        retries
    }

    fn greet_absent(&self, cx: &mut Context, count: usize) {
        let absent = &self.directory().absent;
        for &node in Vec::from_iter(absent.sample(&mut cx.rng, count)) {
            if !self.is_dead(node) || self.is_among_few(cx, absent.len().div_ceil(count)) {
                self.greet(cx, node);
            }
        }
        self.greeter.seed.filter(|&seed| !self.has_left(seed)).inspect(|&node| self.greet(cx, node));
    }

    /// Only a node that hears of a suspicion can refute it, and the gossip may have been spent during a partition.
    fn greet_suspect(&self, cx: &mut Context) {
        for &node in Vec::from_iter(self.directory().suspects.sample(&mut cx.rng, RETRY_FAN_OUT)) {
            if self.is_among_few(cx, 1) {
                self.greet(cx, node);
            }
        }
    }

    fn introduction(&self, receiver: NodeId, is_full: bool) -> Introduction {
        let is_listed = |state: &&foca::Member<Member>| {
            state.id().id == receiver || (is_full && state.state() != foca::State::Down)
        };
        let mut states = vec![foca::Member::alive(self.me().clone())];
        states.extend(self.swim.detector.iter_membership_state().filter(is_listed).cloned());
        let absent = self.absent().filter(|&node| is_full || node == receiver).map(|node| &self.peers[&node]);
        let absent =
            absent.filter(|peer| peer.state == foca::State::Down).map(|peer| Member::clone(&peer.member));
        Introduction { states, absent: absent.collect(), view: self.directory().view }
    }

    /// Returns whether the two lists still differ.
    pub fn learn(&mut self, cx: &mut Context, introduction: Introduction) -> bool {
        let mut listed = introduction.states.iter().map(foca::Member::id).chain(&introduction.absent);
        if listed.any(|member| member.id == cx.me && member.boot > cx.boot) {
            cx.emit(Effect::Exit(Exit::Outdated));
            return false;
        }
        // A node that has just started has no news for anyone.
        let spreads =
            introduction.states.len() <= GREETING_FAN_OUT || !self.directory().responsive.is_empty();
        self.apply(cx, introduction.states, spreads);
        for member in introduction.absent {
            if !self.peers.contains_key(&member.id) {
                self.record(cx, &member, foca::State::Down);
            }
        }
        introduction.view != self.directory().view
    }
}

//! Exchanges member lists: with a ticket's node, with the absent until they answer, and now and then with anyone.

use std::time::Duration;

use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::{Introduction, Member, Membership};
use crate::catalog::{Catalog, Item};
use crate::message::Message;
use crate::node::{Context, Signal};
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
    sponsor: Option<NodeId>,
    retry_at: Time,
    exchange_at: Time,
    complain_at: Time,
}

impl Default for Greeter {
    fn default() -> Self {
        Self { sponsor: None, retry_at: RETRY_PERIOD, exchange_at: EXCHANGE_PERIOD, complain_at: Time::ZERO }
    }
}

impl Membership {
    pub fn greet(&self, cx: &mut Context, node: NodeId) {
        cx.send(node, Message::Hello(self.introduction(node, false)));
    }

    pub fn handle_introduced(&mut self, cx: &mut Context, sponsor: NodeId) {
        self.greeter.sponsor = Some(sponsor);
        self.greet(cx, sponsor);
    }

    pub fn handle_hello(
        &mut self,
        cx: &mut Context,
        catalog: &Catalog,
        from: NodeId,
        introduction: Introduction,
    ) {
        let (mut own, sender) =
            (self.me().versions, introduction.states.first().map(|state| state.id().versions));
        // A newcomer has to read all that is stored, or no census would ever agree.
        if self.get(from).is_none() {
            own.oldest = catalog.items().map(Item::version).fold(own.oldest, u8::max);
        }
        if let Some(theirs) = sender.filter(|&theirs| own.highest_common(theirs).is_none()) {
            cx.send(from, Message::Incompatible(own));
            return self.complain(cx, from, theirs, own);
        }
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
        self.greeter.sponsor.take_if(|sponsor| *sponsor == from);
        cx.signal(Signal::Met(from));
    }

    pub fn handle_incompatible(&mut self, cx: &mut Context, node: NodeId, theirs: Versions) {
        self.complain(cx, node, theirs, self.me().versions);
    }

    fn complain(&mut self, cx: &mut Context, node: NodeId, theirs: Versions, own: Versions) {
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

    pub(super) fn greet_at_start(&self, cx: &mut Context) {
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
            let is_dead = self.is_dead_for(node, cx.now, Duration::ZERO);
            if !is_dead || self.is_among_few(cx, absent.len().div_ceil(count)) {
                self.greet(cx, node);
            }
        }
        self.greeter.sponsor.filter(|&sponsor| !self.has_left(sponsor)).inspect(|&node| self.greet(cx, node));
    }

    /// Only a node that hears of a suspicion can refute it, and the gossip may have been spent during a partition.
    fn greet_suspect(&self, cx: &mut Context) {
        for &node in Vec::from_iter(self.directory().suspects.sample(&mut cx.rng, RETRY_FAN_OUT)) {
            if self.is_among_few(cx, 1) {
                self.greet(cx, node);
            }
        }
    }

    /// For what a few nodes are enough to do, for each of some `subjects`, however large the mesh.
    pub fn is_among_few(&self, cx: &mut Context, subjects: usize) -> bool {
        let present = self.count() - self.directory().absent.len();
        (cx.rng.random_range(0..present as u32) as usize) < GREETING_FAN_OUT * subjects
    }

    fn introduction(&self, receiver: NodeId, is_full: bool) -> Introduction {
        let is_listed = |state: &&foca::Member<Member>| {
            state.id().id == receiver || (is_full && state.state() != foca::State::Down)
        };
        let mut states = vec![foca::Member::alive(self.me().clone())];
        states.extend(self.swim.detector.iter_membership_state().filter(is_listed).cloned());
        let absent = self.absent().filter(|&node| is_full || node == receiver).map(|node| &self.peers[&node]);
        let absent = absent.filter(|peer| peer.state == foca::State::Down).map(|peer| peer.member.clone());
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

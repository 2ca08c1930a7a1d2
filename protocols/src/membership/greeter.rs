//! Exchanges member lists: with a ticket's node, with the absent until they answer, and now and then with anyone.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IteratorRandom;

use super::{Introduction, Membership};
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
        cx.send(node, Message::Hello(self.introduction(node)));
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
        let sponsor = self.greeter.sponsor.filter(|&sponsor| !self.has_left(sponsor));
        for node in self.absent().sample(&mut cx.rng, count).into_iter().chain(sponsor) {
            self.greet(cx, node);
        }
    }

    /// Only a node that hears of a suspicion can refute it, and the gossip may have been spent during a partition.
    fn greet_suspect(&self, cx: &mut Context) {
        let suspects = self.peers.values().filter(|peer| peer.state == foca::State::Suspect);
        for peer in suspects.sample(&mut cx.rng, RETRY_FAN_OUT) {
            // In a large mesh, a few of those that suspect it are enough.
            if cx.rng.random_range(0..self.peers.len() as u32) < GREETING_FAN_OUT as u32 {
                self.greet(cx, peer.member.id);
            }
        }
    }

    fn introduction(&self, receiver: NodeId) -> Introduction {
        let known = self.swim.detector.iter_membership_state();
        let mut states = vec![foca::Member::alive(self.me().clone())];
        states.extend(
            known.filter(|state| state.state() != foca::State::Down || state.id().id == receiver).cloned(),
        );
        let dead = self.peers.values().filter(|peer| peer.state == foca::State::Down);
        Introduction { states, absent: dead.map(|peer| peer.member.clone()).collect() }
    }

    fn learn(&mut self, cx: &mut Context, introduction: Introduction) {
        let mut listed = introduction.states.iter().map(foca::Member::id).chain(&introduction.absent);
        if listed.any(|member| member.id == cx.me && member.boot > cx.boot) {
            return cx.emit(Effect::Exit(Exit::Outdated));
        }
        self.apply(cx, introduction.states);
        for member in introduction.absent {
            if !self.peers.contains_key(&member.id) {
                self.record(cx, &member, foca::State::Down);
            }
        }
    }
}

//! The membership service: SWIM, and the gossip of profiles. Its work never depends on how many jobs there are.

use std::sync::Arc;
use std::time::Duration;

use super::routes::misrouted;
use super::service::Machines;
use crate::machine::{Context, Signal};
use crate::membership::{Detector, Members, Profile, Profiles};
use crate::message::Message;
use crate::{Event, NodeId, Time};

/// Profiles and catalogs are compared with the same peer, so that both use one connection.
const COMPARE_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Membership {
    detector: Detector,
    profiles: Profiles,
    compare_at: Time,
}

impl Membership {
    pub fn new(detector: Detector, own: Profile) -> Self {
        Self { detector, profiles: Profiles::new(own), compare_at: COMPARE_PERIOD }
    }
}

impl Machines for Membership {
    fn members(&self) -> &Arc<Members> {
        self.detector.snapshot()
    }

    fn set_members(&mut self, _: &mut Context, _: Arc<Members>) {
        misrouted("its own snapshot");
    }

    fn handle_event(&mut self, cx: &mut Context, event: Event) {
        let detector = &mut self.detector;
        match event {
            Event::Tick => {
                detector.tick(cx);
                if cx.due(&mut self.compare_at, COMPARE_PERIOD) {
                    detector.sample(cx, 1).into_iter().for_each(|peer| cx.signal(Signal::Met(peer)));
                }
            }
            Event::Stop => detector.stop(cx),
            Event::Introduced(seed) => detector.handle_introduced(cx, seed),
            Event::Unreadable { from, version } => detector.handle_unreadable(cx, from, version),
            Event::Unreachable(node) => detector.handle_unreachable(cx, node),
            Event::Moved(addresses) => detector.handle_moved(cx, addresses),
            other => misrouted(other),
        }
    }

    fn handle_message(&mut self, cx: &mut Context, from: NodeId, message: Message) {
        let detector = &mut self.detector;
        match message {
            Message::Swim(packet) => detector.handle_swim(cx, &packet),
            Message::Hello(introduction) => detector.handle_hello(cx, from, introduction),
            Message::Welcome(introduction) => detector.handle_welcome(cx, from, introduction),
            Message::Members(introduction) => drop(detector.learn(cx, introduction)),
            Message::Incompatible(versions) => detector.handle_incompatible(cx, from, versions),
            Message::Profiles { profiles, known } => {
                self.profiles.handle_gossip(cx, detector, from, profiles, &known)
            }
            other => misrouted(other),
        }
    }

    fn handle_signal(&mut self, cx: &mut Context, signal: Signal) {
        let detector = &mut self.detector;
        match signal {
            Signal::Greet(node) => detector.greet(cx, node),
            Signal::Met(node) => self.profiles.gossip(cx, detector, node),
            Signal::Heard(node) => detector.handle_heard(node),
            Signal::OwnProfile(own) => {
                detector.handle_profile(&own);
                self.profiles.copy_own(&own);
            }
            Signal::AdminStateChanged(node, state) => {
                detector.handle_admin_state(cx, node, state);
                if detector.has_left(node) {
                    self.profiles.forget(node);
                }
            }
            other => misrouted(other),
        }
    }
}

//! Times this node's link, so that the others can work around it if it is far slower than theirs.
//!
//! One slow answer may be the peer's fault, or that of a busy moment. So the node sends a probe to a few peers in turn,
//! and takes the best time.
//!
//! Invariant: a link counts as slow only beside faster ones, so a mesh whose links are all slow avoids none.

use std::time::Duration;

use bytes::Bytes;

use crate::catalog::Mesh;
use crate::machine::{Call, Context, Signal, Tally, Waiter};
use crate::membership::LinkSpeed;
use crate::message::Question;
use crate::testing::Rare;
use crate::{LogLine, NodeId, Time};

static PROBE: [u8; 256 << 10] = [0; _];
const PROBES: usize = 4;
const PROBE_TIME: Duration = Duration::from_secs(10);
/// A busy machine can make any link look this slow for a moment.
const FAST_BYTES_PER_SECOND: u64 = 4 << 20;
/// A slow link is this many times slower than the median.
const SLOW_FACTOR: u64 = 5;
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Link {
    pub speed: LinkSpeed,
    round: Option<Round>,
    probe_at: Time,
    rest: Duration,
}

struct Round {
    unasked: Vec<NodeId>,
    sent_at: Time,
    best: u64,
}

impl Link {
    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh) {
        if self.round.is_none() && cx.now >= self.probe_at {
            let peers = mesh.members.sample(cx, PROBES);
            let unasked = peers.iter().copied().cycle().take(PROBES).collect();
            self.round = (!peers.is_empty()).then_some(Round { unasked, sent_at: cx.now, best: 0 });
            self.advance(cx, mesh);
        }
    }

    pub fn handle_tally(&mut self, cx: &mut Context, mesh: &Mesh, tally: &Tally) {
        if let Some(round) = self.round.as_mut().filter(|_| tally.succeeded()) {
            let micros = (cx.now - round.sent_at).as_micros().max(1) as u64;
            round.best = round.best.max(PROBE.len() as u64 * 1_000_000 / micros);
        }
        self.advance(cx, mesh);
    }

    fn advance(&mut self, cx: &mut Context, mesh: &Mesh) {
        let Some(round) = &mut self.round else { return };
        if let Some(peer) = round.unasked.pop().filter(|_| round.best < FAST_BYTES_PER_SECOND) {
            round.sent_at = cx.now;
            let call = Call::of_each(Question::Probe(Bytes::from_static(&PROBE)), vec![peer], PROBE_TIME);
            return cx.signal(Signal::Call(Waiter::Link, call));
        }
        let (bytes_per_second, is_fast) = (round.best, round.best >= FAST_BYTES_PER_SECOND);
        self.rest = if is_fast { Duration::ZERO } else { (2 * self.rest).clamp(FIRST_REST, LONGEST_REST) };
        (self.round, self.probe_at) = (None, cx.now + if is_fast { LONGEST_REST } else { self.rest });
        if bytes_per_second == 0 {
            return;
        }
        let is_slow = !is_fast && SLOW_FACTOR * bytes_per_second < median_speed(mesh, cx.me);
        if is_slow && !self.speed.is_slow {
            cx.reach(Rare::LinkFoundSlow);
            let line = format!(
                "this node's link carries only {} kB/s, so the mesh sends it little that others wait for",
                bytes_per_second / 1000
            );
            cx.log(LogLine::info("link_slow", line));
        }
        self.speed = LinkSpeed { bytes_per_second, is_slow };
    }
}

/// Of the other members that have measured theirs, or 0.
fn median_speed(mesh: &Mesh, me: NodeId) -> u64 {
    let others = mesh.profiles.all().filter(|other| other.node != me && mesh.members.is_present(other.node));
    let mut speeds =
        Vec::from_iter(others.map(|other| other.link.bytes_per_second).filter(|&speed| speed > 0));
    speeds.sort_unstable();
    speeds.get(speeds.len() / 2).copied().unwrap_or(0)
}

//! Which connections a node keeps. The daemon's network follows this, and the simulator estimates by it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Time;

pub const IDLE_TIME: Duration = Duration::from_secs(10);
/// libp2p's relay behaviour holds each new connection open for 10 s and sets no timer, so a quiet one has to be woken after that.
pub const PING_PERIOD: Duration = Duration::from_secs(11);
/// Beyond this many peers, the one that was heard from or spoken to longest ago is hung up on.
pub const USUAL_PEERS: usize = 128;
/// No more connections than this are ever open.
pub const MAX_CONNECTIONS: u32 = 768;
/// Until then an answer may be on its way, so a burst may exceed the usual number.
pub(crate) const QUIET_TIME: Duration = Duration::from_secs(1);

pub struct Connections<Peer> {
    used_at: BTreeMap<Peer, Time>,
}

impl<Peer> Default for Connections<Peer> {
    fn default() -> Self {
        Self { used_at: BTreeMap::new() }
    }
}

impl<Peer: Ord + Copy> Connections<Peer> {
    pub fn note_use(&mut self, peer: Peer, now: Time) {
        self.used_at.insert(peer, now);
    }

    pub fn forget(&mut self, peer: Peer) {
        self.used_at.remove(&peer);
    }

    /// Forgets, and returns, the peers to hang up on.
    pub fn take_surplus(&mut self, now: Time, may_close: impl Fn(Peer) -> bool) -> Vec<Peer> {
        let Some(last) = self.used_at.len().checked_sub(USUAL_PEERS + 1) else { return Vec::new() };
        let quiet = self.used_at.iter().filter(|&(&peer, &at)| at + QUIET_TIME <= now && may_close(peer));
        let mut quiet = Vec::from_iter(quiet.map(|(&peer, &at)| (at, peer)));
        if last < quiet.len() {
            quiet.select_nth_unstable(last);
            quiet.truncate(last + 1);
        }
        quiet.into_iter().map(|(_, peer)| peer).inspect(|&peer| self.forget(peer)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_longest_quiet_beyond_the_usual_number_are_closed() {
        let mut connections = Connections::default();
        (0..USUAL_PEERS + 3).for_each(|peer| connections.note_use(peer, Duration::from_millis(peer as u64)));
        assert!(connections.take_surplus(QUIET_TIME / 2, |_| true).is_empty());
        connections.note_use(0, QUIET_TIME);
        let mut closed = connections.take_surplus(2 * QUIET_TIME, |peer| peer != 2);
        closed.sort();
        assert_eq!(closed, [1, 3, 4]);
        assert!(connections.take_surplus(9 * QUIET_TIME, |_| true).is_empty());
    }
}

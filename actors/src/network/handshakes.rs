//! The inbound connections that have yet to prove that they know the secret.
//!
//! When there are too many, the oldest is cut off. Refusing the newest would let a flood of silent connections
//! keep members out, whereas a member needs only milliseconds.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use libp2p::Multiaddr;
use rustix::net::{Shutdown, shutdown};

const MAX_WAITING: usize = 256;

#[derive(Clone, Default)]
pub(super) struct PendingHandshakes(Arc<Mutex<VecDeque<(Multiaddr, OwnedFd)>>>);

impl PendingHandshakes {
    pub fn enter(&self, address: &Multiaddr, socket: impl AsFd) {
        let mut waiting = self.lock();
        waiting.extend(socket.as_fd().try_clone_to_owned().map(|socket| (address.clone(), socket)));
        if waiting.len() > MAX_WAITING
            && let Some((_, oldest)) = waiting.pop_front()
        {
            let _ = shutdown(oldest, Shutdown::Both);
        }
    }

    /// Call when the handshake ends, either way.
    pub fn leave(&self, address: &Multiaddr) {
        self.lock().retain(|(waiting, _)| waiting != address);
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(Multiaddr, OwnedFd)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

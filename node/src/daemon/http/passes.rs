//! Random words that a node has handed out, and that hold until they expire, are taken back, or the node stops.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use uuid::Uuid;

/// Beyond it the oldest goes.
const MAX_PASSES: usize = 1024;

pub struct Passes {
    lifetime: Duration,
    /// Oldest first, with their ends. Hashes compare in constant time.
    issued: Mutex<VecDeque<(blake3::Hash, u64)>>,
}

impl Passes {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, issued: Mutex::default() }
    }

    pub fn issue(&self, now_ms: u64) -> String {
        let (pass, mut issued) = (Uuid::new_v4().simple().to_string(), self.current(now_ms));
        if issued.len() == MAX_PASSES {
            issued.pop_front();
        }
        issued.push_back((blake3::hash(pass.as_bytes()), now_ms + self.lifetime.as_millis() as u64));
        pass
    }

    pub fn holds(&self, pass: &str, now_ms: u64) -> bool {
        let wanted = blake3::hash(pass.as_bytes());
        self.current(now_ms).iter().any(|(hash, _)| *hash == wanted)
    }

    /// Returns whether it held.
    pub fn take(&self, pass: &str, now_ms: u64) -> bool {
        let (wanted, mut issued) = (blake3::hash(pass.as_bytes()), self.current(now_ms));
        issued.iter().position(|(hash, _)| *hash == wanted).and_then(|at| issued.remove(at)).is_some()
    }

    fn current(&self, now_ms: u64) -> MutexGuard<'_, VecDeque<(blake3::Hash, u64)>> {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        issued.retain(|&(_, ends_ms)| now_ms < ends_ms);
        issued
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_holds_where_it_was_issued_until_it_expires_or_is_taken() {
        let [passes, others] = [(); 2].map(|()| Passes::new(Duration::from_secs(600)));
        let [first, second] = [(); 2].map(|()| passes.issue(1000));
        assert!(!others.holds(&first, 1000) && !passes.holds(&format!("9{first}"), 1000));
        assert!(passes.take(&first, 1000) && !passes.take(&first, 1000));
        assert!(passes.holds(&second, 600_999) && !passes.holds(&second, 601_000));
    }
}

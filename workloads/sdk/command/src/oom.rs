//! Tells the kernel's kill for lack of memory from any other.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The kernel then kills a command before the daemon, even if the daemon is the larger.
const KILLED_FIRST: &str = "1000";
/// Reading the count for each command would slow the shortest.
const FRESH_TIME: Duration = Duration::from_secs(1);

/// The machine's count of such kills, which covers every cgroup.
#[derive(Clone, Copy)]
pub(crate) struct Kills(i64);

impl Kills {
    /// Call before starting a program.
    pub fn so_far() -> Self {
        static LAST: Mutex<Option<(Instant, Kills)>> = Mutex::new(None);
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none() {
            // Programs inherit it.
            let _ = std::fs::write("/proc/self/oom_score_adj", KILLED_FIRST);
        }
        last.take_if(|(read_at, _)| read_at.elapsed() > FRESH_TIME);
        last.get_or_insert_with(|| (Instant::now(), Self::now())).1
    }

    /// For a program that has died of SIGKILL. A kill elsewhere on the machine while it ran costs it one more try.
    pub fn have_grown(self) -> bool {
        Self::now().0 > self.0
    }

    fn now() -> Self {
        Self(procfs::vmstat().ok().and_then(|counts| counts.get("oom_kill").copied()).unwrap_or(0))
    }
}

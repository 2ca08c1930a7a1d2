//! Waits that end at a hang or at Ctrl-C, with an error, so that everything started is cleared away.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Only a hang lasts this long.
pub(crate) const HANG_TIME: Duration = Duration::from_secs(180);
pub(crate) const POLL_PERIOD: Duration = Duration::from_millis(50);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch_interrupts() -> anyhow::Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// Fails only if interrupted.
pub fn pause(span: Duration) -> anyhow::Result<()> {
    let began = Instant::now();
    while !is_interrupted() && began.elapsed() < span {
        std::thread::sleep(POLL_PERIOD.min(span.saturating_sub(began.elapsed())));
    }
    ensure!(!is_interrupted(), "interrupted");
    Ok(())
}

/// Polls until `probe` gives a value.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    let began = Instant::now();
    while began.elapsed() < HANG_TIME {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        pause(POLL_PERIOD)?;
    }
    bail!("gave up waiting until {what}")
}

pub fn until(what: &str, mut holds: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    eventually(what, || Ok(holds()?.then_some(())))
}

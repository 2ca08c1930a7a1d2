//! Settings of the C library's allocator.

use std::time::Duration;

pub use mesh_workload::reuse_large_buffers;

const RELEASE_PERIOD: Duration = Duration::from_secs(5);

/// Left alone, the allocator makes several heaps and keeps the most that each has ever held, so a daemon grows for
/// hours. Call before any other thread starts.
pub(crate) fn keep_only_what_is_used() -> std::io::Result<()> {
    // SAFETY: it only changes a setting. Only the first heap can be trimmed at its end.
    #[cfg(target_env = "gnu")]
    let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    let release = || {
        loop {
            std::thread::sleep(RELEASE_PERIOD);
            // SAFETY: it gives back only pages that hold no allocation.
            #[cfg(target_env = "gnu")]
            let _ = unsafe { libc::malloc_trim(0) };
        }
    };
    std::thread::Builder::new().name("heap".into()).spawn(release).map(drop)
}

//! Settings of the C library's allocator.

use std::time::Duration;

const RELEASE_PERIOD: Duration = Duration::from_secs(5);

/// Starts the allocator at the thresholds that it would otherwise grow to. Until then, each large buffer that is freed
/// goes back to the kernel, and its successor is faulted in page by page.
pub fn reuse_large_buffers() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20)] {
        // SAFETY: it only changes a setting, and a value that is refused changes nothing.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Left alone, the allocator makes several heaps and keeps the most that each has ever held, so a daemon grows for
/// hours. Call before any other thread starts.
pub(crate) fn keep_only_what_is_used() -> std::io::Result<()> {
    // SAFETY: as above. Only the first heap can be trimmed at its end.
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

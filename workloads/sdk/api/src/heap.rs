//! A setting of the C library's allocator, for programs that move chunks.

/// Starts the allocator at the thresholds that it would otherwise grow to. Until then, each large buffer that is freed
/// goes back to the kernel, and its successor is faulted in page by page.
pub fn reuse_large_buffers() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 32 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20)] {
        // SAFETY: it only changes a setting, and a value that is refused changes nothing.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

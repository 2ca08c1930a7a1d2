//! The few operations in which a GPU and the host shim differ.

use std::ptr::NonNull;

use crate::Result;

/// One in-order queue of work. Copies and launches may run at any time until the next `synchronize` returns.
pub(crate) trait Backend {
    /// Enough blocks to fill the device.
    fn resident_blocks(&self) -> u32;

    /// Uninitialised device memory of at least one byte, aligned for any type.
    fn allocate(&self, bytes: usize) -> Result<u64>;

    /// Uninitialised page-locked host memory of at least one byte, aligned for any type.
    fn allocate_pinned(&self, bytes: usize) -> Result<NonNull<u8>>;

    /// # Safety
    /// `address` came from `allocate`, and no queued work uses it.
    unsafe fn free(&self, address: u64);

    /// # Safety
    /// `memory` came from `allocate_pinned`, and no queued work uses it.
    unsafe fn free_pinned(&self, memory: NonNull<u8>);

    /// # Safety
    /// Both ranges stay allocated, and the host leaves its range alone, until the next `synchronize`.
    unsafe fn upload(&self, to: u64, from: NonNull<u8>, bytes: usize) -> Result<()>;

    /// # Safety
    /// As for `upload`.
    unsafe fn download(&self, to: NonNull<u8>, from: u64, bytes: usize) -> Result<()>;

    /// # Safety
    /// The range stays allocated until the next `synchronize`.
    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()>;

    /// # Safety
    /// As for [`crate::Stream::launch`].
    unsafe fn launch(&self, kernel: &'static str, blocks: u32, arguments: &[u8]) -> Result<()>;

    /// Returns once no queued work will run any more, whether it succeeded or not.
    fn synchronize(&self) -> Result<()>;
}

//! Counts what each thread allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::cases::abort_case;

/// A runaway case is stopped here, before it takes the machine's memory.
const FATAL_BYTES: isize = 1 << 30;

thread_local! {
    static LIVE: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

/// Panics if `action` ever has more than `limit` bytes allocated.
#[track_caller]
pub fn within_memory<T>(limit: usize, action: impl FnOnce() -> T) -> T {
    let before = LIVE.get();
    let outer_peak = PEAK.replace(before);
    let value = action();
    let used = (PEAK.replace(PEAK.get().max(outer_peak)) - before) as usize;
    assert!(used <= limit, "{used} bytes were allocated, over the limit of {limit}");
    value
}

fn count(bytes: isize) {
    let live = LIVE.get().saturating_add(bytes);
    if live > FATAL_BYTES {
        // The report allocates too.
        LIVE.set(0);
        abort_case("allocates over 1 GiB");
    }
    LIVE.set(live);
    PEAK.set(PEAK.get().max(live));
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged, and counting never unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

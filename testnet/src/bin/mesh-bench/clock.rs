//! CPU time, user and system together.

use std::io;

use rustix::process::{WaitOptions, getpid, set_child_subreaper, wait};

/// A worker that outlives its daemon by a moment then becomes this process's child, and is counted.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Waits for every descendant, and returns the time of all that there have been.
pub fn children_seconds() -> io::Result<f64> {
    while wait(WaitOptions::empty()).is_ok() {}
    seconds(libc::RUSAGE_CHILDREN)
}

pub fn own_seconds() -> io::Result<f64> {
    seconds(libc::RUSAGE_SELF)
}

fn seconds(whose: libc::c_int) -> io::Result<f64> {
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: rustix lacks this system call. It fills `usage`, which is read only if it succeeds.
    let usage = unsafe { (libc::getrusage(whose, usage.as_mut_ptr()) == 0).then(|| usage.assume_init()) };
    let usage = usage.ok_or_else(io::Error::last_os_error)?;
    Ok([usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum())
}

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
    ended_children_seconds()
}

pub fn ended_children_seconds() -> io::Result<f64> {
    seconds(libc::RUSAGE_CHILDREN)
}

/// Of a running process. `/proc` counts only hundredths.
pub fn seconds_of(process: u32) -> io::Result<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: rustix lacks another process's clock. Each call writes only through its pointer.
    let is_read = unsafe {
        libc::clock_getcpuclockid(process as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read
        .then(|| time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
        .ok_or(io::Error::other("a process has ended"))
}

pub fn own_seconds() -> io::Result<f64> {
    seconds(libc::RUSAGE_SELF)
}

pub fn thread_seconds() -> io::Result<f64> {
    seconds(libc::RUSAGE_THREAD)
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

//! A program and all that it has started, as `/proc` shows them.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use procfs::process::Process;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, child_subreaper, wait, waitid};

const MAX_MEMBERS: usize = 1 << 16;
/// Below this it matters little that shared pages count twice.
const EXACT_ABOVE_BYTES: u64 = 32 << 20;
/// An exact count walks every page, so it may take only this share of the time.
const EXACT_SHARE: u32 = 20;

static PROGRAMS: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn note_started() {
    PROGRAMS.fetch_add(1, Ordering::Relaxed);
}

/// A worker adopts what its programs orphan. Once none of them runs, any child that it has is such a stray.
pub(crate) fn note_reaped() {
    let has_child =
        || waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok();
    if PROGRAMS.fetch_sub(1, Ordering::Relaxed) == 1
        && has_child()
        && child_subreaper().is_ok_and(|set| set.is_some())
    {
        mesh_cleanup::kill_descendants();
        // One that is slow to die is waited for next time.
        while matches!(wait(WaitOptions::NOHANG), Ok(Some(_))) {}
    }
}

pub(crate) fn members(root: Pid) -> Vec<Pid> {
    let (mut members, mut next) = (vec![root], 0);
    while let Some(member) = members.get(next).filter(|_| next < MAX_MEMBERS) {
        let threads = open(*member).and_then(|process| process.tasks().ok()).into_iter().flatten().flatten();
        let children = threads.flat_map(|thread| thread.children().unwrap_or_default());
        members.extend(children.filter_map(|id| Pid::from_raw(id.try_into().ok()?)));
        next += 1;
    }
    members
}

/// The clock ticks that its living members have spent on a processor.
pub(crate) fn cpu_ticks(root: Pid) -> u64 {
    let stats = members(root).into_iter().filter_map(|member| open(member)?.stat().ok());
    stats.map(|stat| stat.utime + stat.stime).sum()
}

fn open(process: Pid) -> Option<Process> {
    Process::new(process.as_raw_nonzero().get()).ok()
}

/// Counts memory that no file backs. Forked processes share theirs, and it counts once.
#[derive(Default)]
pub(crate) struct MemoryMeter {
    /// The last exact count, and until when it stands.
    exact: Option<(u64, Instant)>,
}

impl MemoryMeter {
    pub fn read(&mut self, root: Pid) -> u64 {
        let (members, began) = (members(root), Instant::now());
        let sum = |file, fields| members.iter().map(|&member| kibibytes(member, file, fields) << 10).sum();
        let rough = sum("status", ["RssAnon:", "RssShmem:"]);
        if members.len() == 1 || rough < EXACT_ABOVE_BYTES {
            return rough;
        }
        self.exact.take_if(|(_, until)| began >= *until);
        let count = || {
            let bytes = sum("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]);
            (bytes, Instant::now() + (began.elapsed() * EXACT_SHARE).min(Duration::from_secs(30)))
        };
        rough.min(self.exact.get_or_insert_with(count).0)
    }
}

/// `procfs` refuses the status of a process whose name is not UTF-8, which would then escape its limit.
fn kibibytes(process: Pid, file: &str, fields: [&str; 2]) -> u64 {
    let text = fs::read(format!("/proc/{}/{file}", process.as_raw_nonzero())).unwrap_or_default();
    let amount = |line: &str| {
        let rest = fields.iter().find_map(|field| line.strip_prefix(field))?;
        rest.split_whitespace().next()?.parse::<u64>().ok()
    };
    String::from_utf8_lossy(&text).lines().filter_map(amount).sum()
}

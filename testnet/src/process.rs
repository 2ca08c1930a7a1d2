//! What `/proc` says of a process.

use std::fs;

use anyhow::Context;

pub fn children(parent: u32) -> anyhow::Result<Vec<u32>> {
    let ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids.filter(|&id| field(id, "status", "PPid").ok() == Some(parent.into())).collect())
}

/// A zombie is not running.
pub fn is_running(id: u32) -> bool {
    fs::read_link(format!("/proc/{id}/exe")).is_ok()
}

pub fn runs(id: u32, program: &str) -> bool {
    fs::read_link(format!("/proc/{id}/exe")).is_ok_and(|path| path.ends_with(program))
}

/// The most memory that it has had resident.
pub fn peak_memory_bytes(id: u32) -> anyhow::Result<u64> {
    Ok(1024 * field(id, "status", "VmHWM")?)
}

/// What it has resident, with each shared page divided among the processes that have it.
pub fn memory_bytes(id: u32) -> anyhow::Result<u64> {
    Ok(1024 * field(id, "smaps_rollup", "Pss")?)
}

/// What it has resident that is no part of a file.
pub fn anonymous_bytes(id: u32) -> anyhow::Result<u64> {
    Ok(1024 * field(id, "smaps_rollup", "Anonymous")?)
}

/// Of all its threads, those that have ended included.
pub fn cpu_seconds(id: u32) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let after_name = stat.rsplit_once(')').context("it has no name")?.1.split_whitespace();
    let ticks = after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

pub fn open_files(id: u32) -> anyhow::Result<usize> {
    Ok(fs::read_dir(format!("/proc/{id}/fd"))?.count())
}

/// How many TCP connections to other hosts are established in its network namespace.
pub fn remote_connections(id: u32) -> anyhow::Result<usize> {
    const ESTABLISHED: &str = "01";
    let is_remote = |line: &&str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, near, far, ESTABLISHED, ..] => near.split(':').next() != far.split(':').next(),
        _ => false,
    };
    Ok(fs::read_to_string(format!("/proc/{id}/net/tcp"))?.lines().filter(is_remote).count())
}

fn field(process: u32, file: &str, name: &str) -> anyhow::Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/{file}"))?;
    let value =
        status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    Ok(value.with_context(|| format!("process {process} has no {name}"))?.parse()?)
}

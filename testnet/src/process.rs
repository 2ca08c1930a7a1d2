//! What `/proc` says of a process.

use std::fs;

use anyhow::Context;

pub fn children(parent: u32) -> anyhow::Result<Vec<u32>> {
    let ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(ids.filter(|&id| status_field(id, "PPid").ok() == Some(parent.into())).collect())
}

/// A zombie is not running.
pub fn is_running(id: u32) -> bool {
    fs::read_link(format!("/proc/{id}/exe")).is_ok()
}

/// The most memory that it has had resident.
pub fn peak_memory_bytes(id: u32) -> anyhow::Result<u64> {
    Ok(1024 * status_field(id, "VmHWM")?)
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

fn status_field(process: u32, name: &str) -> anyhow::Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let value =
        status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next());
    Ok(value.with_context(|| format!("process {process} has no {name}"))?.parse()?)
}

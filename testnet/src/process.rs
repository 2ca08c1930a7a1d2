//! What `/proc` says of a process.

use std::path::PathBuf;

use anyhow::Context;
use procfs::net::{TcpNetEntry, TcpState};
use procfs::process::{Process, all_processes};

pub fn children(parent: u32) -> anyhow::Result<Vec<u32>> {
    let stats = all_processes()?.flatten().filter_map(|process| process.stat().ok());
    Ok(stats.filter(|stat| stat.ppid as u32 == parent).map(|stat| stat.pid as u32).collect())
}

/// A zombie is not running.
pub fn is_running(id: u32) -> bool {
    executable(id).is_some()
}

pub fn runs(id: u32, program: &str) -> bool {
    executable(id).is_some_and(|path| path.ends_with(program))
}

/// The most memory that it has had resident.
pub fn peak_memory_bytes(id: u32) -> anyhow::Result<u64> {
    Ok(1024 * open(id)?.status()?.vmhwm.with_context(|| format!("process {id} has no memory"))?)
}

/// What it has resident, with each shared page divided among the processes that have it.
pub fn memory_bytes(id: u32) -> anyhow::Result<u64> {
    rolled_up_bytes(id, "Pss")
}

/// What it has resident that is no part of a file.
pub fn anonymous_bytes(id: u32) -> anyhow::Result<u64> {
    rolled_up_bytes(id, "Anonymous")
}

/// Of all its threads, those that have ended included.
pub fn cpu_seconds(id: u32) -> anyhow::Result<f64> {
    let stat = open(id)?.stat()?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

pub fn open_files(id: u32) -> anyhow::Result<usize> {
    Ok(open(id)?.fd_count()?)
}

/// How many TCP connections to other hosts are established in its network namespace.
pub fn remote_connections(id: u32) -> anyhow::Result<usize> {
    let is_remote = |socket: &&TcpNetEntry| {
        socket.state == TcpState::Established && socket.local_address.ip() != socket.remote_address.ip()
    };
    Ok(open(id)?.tcp()?.iter().filter(is_remote).count())
}

fn open(id: u32) -> anyhow::Result<Process> {
    Ok(Process::new(id.try_into()?)?)
}

fn executable(id: u32) -> Option<PathBuf> {
    open(id).ok()?.exe().ok()
}

fn rolled_up_bytes(id: u32, name: &str) -> anyhow::Result<u64> {
    let rollup = open(id)?.smaps_rollup()?.memory_map_rollup;
    let bytes = rollup.iter().find_map(|total| total.extension.map.get(name));
    bytes.copied().with_context(|| format!("process {id} has no {name}"))
}

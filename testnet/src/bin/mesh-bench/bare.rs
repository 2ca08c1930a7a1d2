//! The same workload with no mesh: its input is in memory, and nothing is sent, hashed on reading or stored.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::anyhow;
use mesh_faces::CLI;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::Key;
use mesh_testnet::CASCADE;
use mesh_workload::{Cli, Computation, Device, Prepared, job_alone, run_alone};

pub fn prepare(cli: &Cli, flags: &[&str]) -> anyhow::Result<Prepared> {
    let flags =
        (cli.describe)(clap::Command::new(cli.name).no_binary_name(true)).try_get_matches_from(flags)?;
    Ok((cli.prepare)(&flags)?)
}

/// Two workers take every other file each. Their mean time stands for a perfect split.
pub fn seconds_on_two(files: &[PathBuf]) -> anyhow::Result<f64> {
    let halves = [
        load(&CLI, &[CASCADE], files.iter().step_by(2))?,
        load(&CLI, &[CASCADE], files.iter().skip(1).step_by(2))?,
    ];
    let workers = halves.map(|(job, mut chunks)| {
        std::thread::spawn(move || {
            let started = Instant::now();
            run_alone(&*mesh_faces::workload(), &job, Device::Cpu, &mut chunks)
                .map(|_| started.elapsed().as_secs_f64())
        })
    });
    workers
        .into_iter()
        .map(|worker| Ok(worker.join().map_err(|_| anyhow!("a bare worker crashed"))?? / 2.0))
        .sum()
}

pub fn load<'a>(
    cli: &Cli,
    flags: &[&str],
    files: impl Iterator<Item = &'a PathBuf>,
) -> anyhow::Result<(Computation, MemoryChunks)> {
    let read = |file: &PathBuf| Ok((Key::new(file.as_os_str().as_bytes().to_vec()), std::fs::read(file)?));
    let (files, mut chunks) = (files.map(read).collect::<anyhow::Result<Vec<_>>>()?, MemoryChunks::default());
    let records = files.iter().map(|(key, bytes)| (key.clone(), &bytes[..]));
    Ok((job_alone(cli, &prepare(cli, flags)?, records, &mut chunks)?, chunks))
}

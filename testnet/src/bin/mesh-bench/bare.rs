//! The same workload with no mesh: its input is in memory, and nothing is sent, hashed on reading or stored.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::anyhow;
use mesh_faces::FRONT;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::{Key, PackBuilder};
use mesh_workload::{Computation, Device, Prepared, run_alone};

pub fn defaults() -> anyhow::Result<Prepared> {
    let flags = (FRONT.describe)(clap::Command::new(FRONT.name)).get_matches_from([FRONT.name]);
    Ok((FRONT.prepare)(&flags)?)
}

/// Two workers take every other file each. Their mean time stands for a perfect split.
pub fn seconds_on_two(files: &[PathBuf]) -> anyhow::Result<f64> {
    let halves = [load(files.iter().step_by(2))?, load(files.iter().skip(1).step_by(2))?];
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

fn load<'a>(files: impl Iterator<Item = &'a PathBuf>) -> anyhow::Result<(Computation, MemoryChunks)> {
    let (mut chunks, mut input, mut travelling) =
        (MemoryChunks::default(), PackBuilder::default(), PackBuilder::default());
    for file in files {
        input.append(&mut chunks, &Key::new(file.as_os_str().as_bytes().to_vec()), &std::fs::read(file)?)?;
    }
    let prepared = defaults()?;
    for (name, bytes) in prepared.files {
        travelling.append(&mut chunks, &name.into(), &bytes)?;
    }
    let job = Computation {
        earlier: None,
        workload: FRONT.name.into(),
        version: FRONT.version,
        params: prepared.params.to_string(),
        files: Some(travelling.finish(&mut chunks)?.id),
        inputs: vec![input.finish(&mut chunks)?.id],
    };
    Ok((job, chunks))
}

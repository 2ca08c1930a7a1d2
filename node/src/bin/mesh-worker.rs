//! Runs tasks for `meshd`, which starts it.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use mesh_cuda::GpuError;
use mesh_in_place::Reader;
use mesh_protocols::worker::Greeting;
use mesh_workload::{Device, Workload};

/// Runs tasks for meshd, which starts it. There is no need to run it by hand.
#[derive(Parser)]
#[command(name = "mesh-worker", version)]
struct Arguments {
    /// Use this GPU instead of the CPU
    #[arg(long, value_name = "ORDINAL")]
    gpu: Option<u16>,
    /// Greet with nothing, as another worker has described the machine
    #[arg(long)]
    quiet: bool,
    /// Offer only this workload, with its engines
    #[arg(long, value_name = "NAME", env = meshd::ONLY_VARIABLE)]
    only: Option<String>,
    /// The node's data folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

macro_rules! built {
    ($($cli:path, $($feature:literal,)? $($workload:path)|+;)*) => {
        [$($(#[cfg(feature = $feature)])? vec![$($workload()),+]),*].into_iter().flatten().collect()
    };
}

fn gpu_names() -> Vec<String> {
    mesh_cuda::devices().unwrap_or_else(|error| {
        if error != GpuError::NoDriver {
            eprintln!("the NVIDIA driver is installed, but no GPU is used: {error}");
        }
        Vec::new()
    })
}

fn main() -> ExitCode {
    let Arguments { gpu, quiet, only, data_dir } = Arguments::parse();
    meshd::heap::reuse_large_buffers();
    let device = gpu.map_or(Device::Cpu, Device::Gpu);
    // A panic on a task's thread must look like any other crash, or the task would hang.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let mut workloads: Vec<Box<dyn Workload>> = meshd::workloads!(built);
    workloads.retain(|workload| only.as_ref().is_none_or(|only| workload.name().starts_with(only)));
    // Describing the machine starts its GPUs' driver, and the programs that workloads run.
    let machine = || {
        let sandboxed = data_dir.iter().filter(|_| gpu.is_none());
        (!quiet).then(|| Greeting {
            gpus: gpu_names(),
            warnings: sandboxed.flat_map(|data| mesh_command::sandbox_notes(data)).collect(),
            capabilities: Vec::new(),
        })
    };
    match mesh_workload::serve(workloads, device, machine, data_dir.clone(), |data_dir| {
        Box::new(Reader::beside(data_dir))
    }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mesh-worker: {error}");
            ExitCode::FAILURE
        }
    }
}

//! Runs tasks for `meshd`, which starts it.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use mesh_cuda::GpuError;
use mesh_external::Reader;
use mesh_protocols::worker::Greeting;
use mesh_workload::{Device, Workload};

/// Runs tasks for meshd, which starts it. There is no need to run it by hand.
#[derive(Parser)]
#[command(name = "mesh-worker", version)]
struct Arguments {
    /// Use this GPU instead of the CPU
    #[arg(long, value_name = "ORDINAL")]
    gpu: Option<u16>,
    /// Describe the GPUs and the sandbox in the greeting
    #[arg(long)]
    find_gpus: bool,
    /// The node's data folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

macro_rules! built {
    ($($front:path, $($feature:literal,)? $($workload:path)|+;)*) => {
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
    let Arguments { gpu, find_gpus, data_dir } = Arguments::parse();
    meshd::heap::reuse_large_buffers();
    let device = gpu.map_or(Device::Cpu, Device::Gpu);
    // A panic on a task's thread must look like any other crash, or the task would hang.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let workloads: Vec<Box<dyn Workload>> = meshd::workloads!(built);
    // Looking for GPUs starts their driver.
    let machine = || Greeting {
        gpus: if find_gpus || gpu.is_some() { gpu_names() } else { Vec::new() },
        warnings: data_dir
            .iter()
            .filter(|_| find_gpus)
            .flat_map(|data| mesh_command::sandbox_notes(data))
            .collect(),
        capabilities: Vec::new(),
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

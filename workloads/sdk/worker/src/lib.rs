//! The `main` of a worker program. There is one program for each set of libraries, and they differ only in their workloads.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use mesh_cuda::GpuError;
use mesh_in_place::Reader;
use mesh_protocols::worker::Greeting;
use mesh_workload::{Device, ONLY_VARIABLE, Workload};

/// Runs tasks for meshd, which starts it. There is no need to run it by hand.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Use this GPU instead of the CPU
    #[arg(long, value_name = "ORDINAL")]
    gpu: Option<u16>,
    /// Greet with nothing, as another worker has described the machine
    #[arg(long)]
    quiet: bool,
    /// Offer only this workload, with its engines
    #[arg(long, value_name = "NAME", env = ONLY_VARIABLE)]
    only: Option<String>,
    /// The node's data folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

fn gpu_names() -> Vec<String> {
    mesh_cuda::devices().unwrap_or_else(|error| {
        if error != GpuError::NoDriver {
            eprintln!("the NVIDIA driver is installed, but no GPU is used: {error}");
        }
        Vec::new()
    })
}

pub fn run(program: &'static str, mut workloads: Vec<Box<dyn Workload>>) -> ExitCode {
    let matches = Arguments::command().name(program).get_matches();
    let Arguments { gpu, quiet, only, data_dir } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    mesh_workload::reuse_large_buffers();
    let device = gpu.map_or(Device::Cpu, Device::Gpu);
    // A panic on a task's thread must look like any other crash, or the task would hang.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    workloads.retain(|workload| only.as_ref().is_none_or(|only| workload.name().starts_with(only)));
    // Describing the machine starts its GPUs' driver, and the programs that workloads run.
    let machine = || {
        // One worker speaks for all, as two would see the machine at different moments.
        let speaks = program == "mesh-worker" || only.is_some();
        let sandboxed = data_dir.iter().filter(|_| gpu.is_none() && speaks);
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
            eprintln!("{program}: {error}");
            ExitCode::FAILURE
        }
    }
}

//! `testnet`: a local mesh to play with, and the figures of real daemons under faults.

mod faults;
mod up;

use std::process::ExitCode;

use anyhow::ensure;
use clap::Parser;
use mesh_testnet::{catch_interrupts, program_path};

/// Runs meshes of real daemons on this machine.
#[derive(Parser)]
#[command(name = "testnet", version)]
enum Command {
    /// Starts a mesh on loopback, and deletes it at Ctrl-C
    Up(up::Options),
    /// Kills, freezes, partitions and floods meshes of its own, and prints each figure beside its target
    Faults(faults::Options),
}

fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("testnet: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    for path in mesh_testnet::PROGRAMS.map(program_path) {
        ensure!(
            path.is_file(),
            "{} is missing: run `cargo build --workspace`, or put testnet beside meshd",
            path.display()
        );
    }
    catch_interrupts()?;
    match command {
        Command::Up(options) => up::up(&options).map(|()| ExitCode::SUCCESS),
        Command::Faults(options) => faults::measure(&options),
    }
}

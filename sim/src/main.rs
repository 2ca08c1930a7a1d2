//! The command line of the simulator.

use std::ops::Range;
use std::process::ExitCode;

use clap::Parser;

/// Runs a mesh on a virtual clock, network and disk, through a job and a crash.
#[derive(Parser)]
#[command(name = "mesh-sim", version)]
struct Arguments {
    /// Run one history
    #[arg(long, value_name = "N", required_unless_present = "seeds", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Run seeds from A up to, but not including, B; stop at the first that breaks an invariant
    #[arg(long, value_name = "A..B", value_parser = seed_range)]
    seeds: Option<Range<u64>>,
    /// How many nodes [default: the seed chooses 3 to 7]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(3..=2000))]
    nodes: Option<u16>,
    /// Print each history as a line of JSON
    #[arg(long)]
    json: bool,
    /// Print every event but the ticks to standard error
    #[arg(long)]
    trace: bool,
}

fn seed_range(text: &str) -> Result<Range<u64>, &'static str> {
    let bounds = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.ok_or("give two numbers, as in 0..100")
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let mut count = 0u64;
    for seed in arguments.seed.into_iter().chain(arguments.seeds.unwrap_or_default()) {
        let history = mesh_sim::run(seed, arguments.nodes, arguments.trace);
        count += 1;
        if arguments.json {
            println!("{}", serde_json::to_string(&history).expect("a history is a plain struct"));
        }
        if !history.violations.is_empty() {
            eprintln!("seed {seed} breaks an invariant: {}", history.violations.join("; "));
            return ExitCode::FAILURE;
        }
    }
    eprintln!("histories run: {count}; violations: 0");
    ExitCode::SUCCESS
}

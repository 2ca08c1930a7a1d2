//! Measures real daemons under faults. The tests check the same outcomes, but never how long they take.

mod load;
mod network;
mod nodes;

use std::fmt::Display;
use std::process::ExitCode;
use std::time::Instant;

use clap::{ValueEnum, value_parser};
use mesh_testnet::storm;

const ONE_SLOT: &[&str] = &["--slots", "1"];

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Trial>,
    /// How many nodes to kill in the trial `kills`
    #[arg(long, value_name = "N", default_value_t = 200)]
    kills: usize,
    /// Picks the victims and the moments of the kills
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How often to repeat each timing
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..))]
    runs: u8,
    /// How long the partitions last
    #[arg(long, value_name = "SECONDS", value_delimiter = ',', default_value = "10,70")]
    partitions: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Trial {
    Kills,
    Freeze,
    Death,
    /// Needs root, iproute2 and nftables
    Partition,
    Busy,
    Sigterm,
    Flood,
}

/// Prints figures as they come, and remembers whether one missed its target.
#[derive(Default)]
struct Scorecard {
    has_missed: bool,
}

impl Scorecard {
    fn note(&mut self, what: &str, figure: impl Display) {
        println!("{what:<58} {figure}");
    }

    fn judge(&mut self, what: &str, figure: impl Display, target: impl Display, is_met: bool) {
        self.has_missed |= !is_met;
        self.note(
            what,
            format_args!("{figure} (target {target}: {})", if is_met { "met" } else { "MISSED" }),
        );
    }

    fn none(&mut self, what: &str, count: usize) {
        self.judge(what, count, 0, count == 0);
    }

    /// The worst run counts.
    fn within(&mut self, what: &str, runs: &[f64], target: f64) {
        self.judge(what, seconds(runs), format_args!("{target} s"), runs.iter().all(|&run| run <= target));
    }
}

fn seconds(runs: &[f64]) -> String {
    runs.iter().map(|run| format!("{run:.2}")).collect::<Vec<_>>().join(", ") + " s"
}

fn timed(action: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let began = Instant::now();
    action().map(|()| began.elapsed().as_secs_f64())
}

pub fn measure(options: &Options) -> anyhow::Result<ExitCode> {
    let mut scorecard = Scorecard::default();
    let cores = std::thread::available_parallelism()?;
    scorecard.note(
        "build, cores",
        format_args!("{}, {cores}", if cfg!(debug_assertions) { "debug" } else { "release" }),
    );
    let chosen = if options.only.is_empty() { Trial::value_variants() } else { &options.only };
    for trial in chosen {
        match trial {
            Trial::Kills => kills(&mut scorecard, options)?,
            Trial::Freeze => nodes::freeze(&mut scorecard, options.runs)?,
            Trial::Death => nodes::death(&mut scorecard, options.runs)?,
            Trial::Partition if options.only.is_empty() && !rustix::process::geteuid().is_root() => {
                scorecard.note("partitions", "skipped, as they need root")
            }
            Trial::Partition => network::partitions(&mut scorecard, options.runs, &options.partitions)?,
            Trial::Busy => nodes::busy(&mut scorecard, cores.get())?,
            Trial::Sigterm => nodes::sigterm(&mut scorecard, options.runs)?,
            Trial::Flood => network::flood(&mut scorecard)?,
        }
    }
    Ok(if scorecard.has_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn kills(scorecard: &mut Scorecard, options: &Options) -> anyhow::Result<()> {
    let report = storm(options.seed, options.kills)?;
    scorecard.note(&format!("kills and restarts among 4 nodes, seed {}", options.seed), report.kills);
    scorecard.note(
        "  acknowledged puts, removals, jobs",
        format_args!("{}, {}, {}", report.puts, report.removals, report.jobs),
    );
    scorecard.note("  commands that failed, as when their node was down", report.refusals);
    scorecard.none("  acknowledged, but lost", report.losses.len());
    scorecard.none("  changed result ids", report.changed_results.len());
    report.losses.iter().chain(&report.changed_results).for_each(|fault| println!("    {fault}"));
    Ok(())
}

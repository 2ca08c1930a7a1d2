//! The command line of the simulator.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use clap::Parser;
use mesh_protocols::job::Policy;
use mesh_protocols::testing::Rare;
use mesh_sim::scale::Scale;
use mesh_sim::study::table;
use mesh_sim::{History, Options};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs meshes on a virtual clock, network and disk, through faults that a seed picks, and checks their promises.
#[derive(Parser)]
#[command(name = "mesh-sim", version)]
struct Arguments {
    /// Run one history
    #[arg(long, value_name = "N", required_unless_present_any = ["seeds", "study", "scale"], conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Run seeds from A up to, but not including, B; stop at the first that breaks an invariant
    #[arg(long, value_name = "A..B", value_parser = seed_range)]
    seeds: Option<Range<u64>>,
    /// How many nodes found the mesh [default: the seed chooses 1 to 7]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=2000))]
    nodes: Option<u16>,
    /// Play a burst of jobs on a mesh that starts and stops machines, whose leader is killed midway
    #[arg(long, conflicts_with = "study")]
    fleet: bool,
    /// Print each history as a line of JSON
    #[arg(long)]
    json: bool,
    /// Print what users, faults and logs said, as a failure does
    #[arg(long, conflicts_with = "seeds")]
    history: bool,
    /// Print that, and every event but the ticks
    #[arg(long, conflicts_with = "seeds")]
    trace: bool,
    /// Run all the seeds, and print a line for each that fails
    #[arg(long, conflicts_with = "seed")]
    keep_going: bool,
    /// Compare scheduling policies on a parsing job for CPUs and GPUs [default: all four]
    #[arg(long, value_name = "POLICY", num_args = 0.., value_parser = policy, conflicts_with_all = ["seeds", "nodes", "json", "history", "trace"])]
    study: Option<Vec<Policy>>,
    /// Measure a mesh of --nodes one-slot nodes (1,000) as it runs this many one-second tasks
    #[arg(long, value_name = "TASKS", value_parser = clap::value_parser!(u32).range(1..=1_000_000), conflicts_with_all = ["seeds", "study", "fleet", "json", "history", "trace"])]
    scale: Option<u32>,
    /// Meanwhile replace this percentage of the nodes each minute
    #[arg(long, value_name = "PERCENT", requires = "scale", value_parser = clap::value_parser!(u8).range(..=50))]
    churn: Option<u8>,
    /// Have those tasks use the result cache
    #[arg(long, requires = "scale")]
    cache: bool,
    /// Give the nodes links of 1 Gbit/s, and have each of those tasks read 10 MB and write 1 MB
    #[arg(long, requires = "scale")]
    data: bool,
    /// How many histories run at once [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
}

fn seed_range(text: &str) -> Result<Range<u64>, &'static str> {
    let bounds = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.filter(|bounds| !bounds.is_empty()).ok_or("give two numbers, the smaller first, as in 0..100")
}

fn policy(name: &str) -> Result<Policy, serde_json::Error> {
    serde_json::from_value(name.into())
}

/// Takes histories as they end, and reports them in the order of their seeds.
#[derive(Default)]
struct Report {
    early: BTreeMap<u64, (History, f64)>,
    count: u64,
    failures: u64,
    virtual_seconds: f64,
    real_seconds: f64,
    reached: BTreeMap<Rare, u64>,
}

impl Report {
    fn has_stopped(&self, arguments: &Arguments) -> bool {
        self.failures > 0 && !arguments.keep_going
    }

    fn add(&mut self, arguments: &Arguments, position: u64, timed: (History, f64)) {
        self.early.insert(position, timed);
        while !self.has_stopped(arguments)
            && let Some((history, real_seconds)) = self.early.remove(&self.count)
        {
            self.count += 1;
            self.failures += u64::from(!history.violations.is_empty());
            self.virtual_seconds += history.virtual_seconds;
            self.real_seconds += real_seconds;
            history.reached.keys().for_each(|&branch| *self.reached.entry(branch).or_default() += 1);
            print(arguments, &history);
        }
    }
}

fn print(arguments: &Arguments, history: &History) {
    let (seed, has_failed) = (history.seed, !history.violations.is_empty());
    if arguments.json {
        let line = serde_json::to_string(history).expect("a history is a plain struct");
        let _ = writeln!(std::io::stdout(), "{line}");
    }
    if !arguments.trace && (arguments.history || (has_failed && !arguments.keep_going)) {
        eprintln!("{}", history.journal.join("\n"));
    }
    if let Some(violation) = history.violations.first() {
        let nodes = arguments.nodes.map(|nodes| format!(" --nodes {nodes}")).unwrap_or_default();
        let fleet = if arguments.fleet { " --fleet" } else { "" };
        eprintln!(
            "seed {seed} breaks {:?}: {}; replay it with `mesh-sim --seed {seed}{nodes}{fleet} --trace`",
            violation.invariant, violation.what
        );
    }
}

fn measure(arguments: &Arguments, tasks: u32) -> ExitCode {
    let (seed, nodes) = (arguments.seed.unwrap_or(0), arguments.nodes.unwrap_or(1000).max(2));
    let churn = f64::from(arguments.churn.unwrap_or(0)) / 100.0;
    match (Scale { seed, nodes, tasks, churn, uses_cache: arguments.cache, moves_data: arguments.data })
        .run(|line| eprintln!("{line}"))
    {
        Ok(figures) => {
            writeln!(std::io::stdout(), "{figures}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
        Err(journal) => {
            eprintln!("{journal}");
            ExitCode::FAILURE
        }
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    match arguments.scale {
        Some(tasks) => measure(&arguments, tasks),
        None => play(arguments),
    }
}

fn play(arguments: Arguments) -> ExitCode {
    let (first, count) = arguments
        .seeds
        .clone()
        .map_or((arguments.seed.unwrap_or(0), 1), |seeds| (seeds.start, seeds.end - seeds.start));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = arguments.threads.map_or(cores, usize::from);
    if let Some(policies) = &arguments.study {
        let all = [Policy::Steal, Policy::Static, Policy::Interleave, Policy::Threshold];
        let print = |line: &str| drop(writeln!(std::io::stdout(), "{line}"));
        let compared =
            table::compare(first, if policies.is_empty() { &all } else { policies }, threads, print);
        let compared = compared.inspect_err(|journal| eprintln!("{journal}"));
        return if compared.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let (taken, report) = (AtomicU64::new(0), Mutex::new(Report::default()));
    let report_now = || report.lock().expect("a panic ends the program");
    let work = || {
        while let position = taken.fetch_add(1, Ordering::Relaxed)
            && position < count
            && !report_now().has_stopped(&arguments)
        {
            let (began, options) = (
                Instant::now(),
                Options {
                    nodes: arguments.nodes,
                    grows: arguments.fleet,
                    prints_trace: arguments.trace,
                    prepare: None,
                },
            );
            let history = mesh_sim::run(first + position, options);
            report_now().add(&arguments, position, (history, began.elapsed().as_secs_f64()));
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let report = report_now();
    if arguments.seeds.is_some() && !report.has_stopped(&arguments) {
        eprintln!("histories that reached each rare branch:");
        Rare::ALL
            .iter()
            .for_each(|branch| eprintln!("{:>9} {branch:?}", report.reached.get(branch).unwrap_or(&0)));
    }
    let (hours, speed) = (report.virtual_seconds / 3600.0, report.virtual_seconds / report.real_seconds);
    eprintln!(
        "histories: {}; with a violation: {}; {hours:.2} virtual hours, at {speed:.0} times real time a thread",
        report.count, report.failures
    );
    if report.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

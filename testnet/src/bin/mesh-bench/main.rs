//! Times the mesh beside its peers.

mod bare;
mod clock;
mod commands;
mod crowd;
mod drone;
mod faces;
mod footprint;
mod naive_cky;
mod opencv_peer;
mod parse;
mod put;
mod python;
mod queue;
mod run;
mod share;
mod table;
mod terrain;
mod transfer;
mod variants;
mod word_count;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum};

const ONE_SLOT: &[&str] = &["--slots", "1"];
const MIB: f64 = (1 << 20) as f64;

/// Those up to `Colmap` make the table.
#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Comparison {
    /// /bin/true beside xargs, GNU parallel and Dask
    Commands,
    /// meshctl run beside GNU parallel, xargs and HyperQueue
    Run,
    /// A worker that does nothing beside Dask
    Worker,
    /// The Python executor beside Dask and loky
    Executor,
    /// stream beside sort
    WordCount,
    /// put beside tar
    Put,
    /// faces beside OpenCV, on the photos
    Photos,
    /// faces beside OpenCV, on variants of the photos
    Variants,
    /// The mesh beside bare workers, on those variants
    Mesh,
    /// terrain beside PDAL, on the first survey
    Pdal,
    /// parse beside a naive loop, and pruned beside exact
    Parse,
    /// The mesh's share of the CPU time of faces, terrain and parse, for those that have their input
    Share,
    /// drone beside plain COLMAP, and with a node killed
    Colmap,
    /// A million commands
    Million,
    /// A million arguments of meshctl run
    RunMillion,
    /// terrain on each survey, by the clock
    Surveys,
    /// The memory of drone on ten times the area
    Area,
    /// The memory and CPU time of three idle nodes
    Idle,
    /// The time of a job of one command
    Latency,
    /// A pack of ten million records
    BigPack,
    /// Starting with a million chunks
    Chunks,
    /// Starting with 10,000 finished jobs
    Jobs,
    /// Fifty daemons, idle and at work
    Crowd,
    /// A queue of --jobs beside one of 100
    Queue,
    /// put and get between network namespaces beside rsync over SSH, as root
    Transfer,
    /// A job with 2 GB of standard output
    Output,
    /// Three nodes with and without a fourth on a slow link, as root
    SlowLink,
    /// Mixed jobs and kills for --minutes, to show leaks
    Soak,
}

/// Times the mesh beside its peers.
#[derive(Parser)]
#[command(name = "mesh-bench")]
struct Arguments {
    /// A folder that holds only photos, for the comparisons that need some
    photos: Option<PathBuf>,
    /// How many distinct variants to make; OpenCV takes about 0.14 s for each
    #[arg(long, value_name = "N", default_value_t = 1000)]
    variants: usize,
    /// A LAS file in metres, for the comparisons that need one; may be repeated
    #[arg(long = "survey", value_name = "FILE")]
    surveys: Vec<PathBuf>,
    /// A folder with the CRAFT sentences and grammars, for parse
    #[arg(long, value_name = "DIR")]
    craft: Option<PathBuf>,
    /// A folder that holds only the photos of a drone survey
    #[arg(long, value_name = "DIR")]
    flight: Option<PathBuf>,
    /// How many jobs to queue
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    jobs: u32,
    /// How long to soak
    #[arg(long, value_name = "N")]
    minutes: Option<u16>,
    /// The comparisons to run [default: those of the table that have their input]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Comparison>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { photos, variants, surveys, craft, flight, jobs, minutes, mut only } = Arguments::parse();
    ensure!(!cfg!(debug_assertions), "build with --release");
    if only.is_empty() {
        only.extend(Comparison::value_variants().iter().filter(|comparison| match comparison {
            Comparison::Photos | Comparison::Mesh | Comparison::Variants => photos.is_some(),
            Comparison::Pdal => !surveys.is_empty(),
            Comparison::Parse => craft.is_some(),
            Comparison::Colmap => flight.is_some(),
            other => **other <= Comparison::Share,
        }));
    }
    let photos = || photos.as_deref().context("name a folder of photos");
    let flight = || flight.as_deref().context("name a --flight folder");
    let folder = tempfile::TempDir::with_prefix("mesh-bench-")?;
    if only.contains(&Comparison::Mesh) || only.contains(&Comparison::Variants) {
        variants::write(&faces::files_of(photos()?)?, variants, folder.path())?;
    }
    clock::adopt_orphans()?;
    let survey = || surveys.first().context("name a --survey");
    let run = |comparison| match comparison {
        Comparison::Commands => commands::beside_xargs(),
        Comparison::Run => run::beside_parallel(),
        Comparison::RunMillion => run::a_million().map(no_rows),
        Comparison::Worker => commands::worker_beside_dask(),
        Comparison::Executor => python::beside_dask(),
        Comparison::WordCount => word_count::beside_sort(),
        Comparison::Put => put::beside_tar(),
        Comparison::Photos => faces::beside_opencv(photos()?, 3),
        Comparison::Variants => faces::beside_opencv(folder.path(), 1),
        Comparison::Mesh => faces::beside_bare_workers(folder.path()),
        Comparison::Pdal => terrain::beside_pdal(survey()?),
        Comparison::Parse => parse::beside_naive_loop(craft.as_deref().context("name a --craft folder")?),
        Comparison::Share => {
            let (faces, terrain) =
                (photos().ok().map(share::of_faces), survey().ok().map(|file| share::of_terrain(file)));
            let rows = [faces, terrain, craft.as_deref().map(share::of_parse)].into_iter().flatten();
            Ok(rows.collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten().collect())
        }
        Comparison::Colmap => drone::beside_colmap(flight()?),
        Comparison::Million => commands::a_million().map(no_rows),
        Comparison::Surveys => survey().and_then(|_| terrain::at_scale(&surveys)).map(no_rows),
        Comparison::Area => drone::ten_times_the_area(flight()?).map(no_rows),
        Comparison::Idle => footprint::idle().map(no_rows),
        Comparison::Latency => footprint::one_command().map(no_rows),
        Comparison::BigPack => footprint::big_pack().map(no_rows),
        Comparison::Chunks => footprint::start_with_chunks().map(no_rows),
        Comparison::Jobs => footprint::start_with_jobs().map(no_rows),
        Comparison::Crowd => crowd::fifty_daemons().map(no_rows),
        Comparison::Queue => queue::drain(jobs).map(no_rows),
        Comparison::Transfer => transfer::beside_rsync(),
        Comparison::Output => transfer::output().map(no_rows),
        Comparison::SlowLink => transfer::with_a_slow_node().map(no_rows),
        Comparison::Soak => {
            crowd::soak(Duration::from_mins(minutes.context("give --minutes")?.into())).map(no_rows)
        }
    };
    let mut rows = Vec::new();
    let outcome = only.into_iter().try_for_each(|comparison| run(comparison).map(|more| rows.extend(more)));
    table::print(&rows);
    outcome
}

/// For a trial that has no peer, and prints its own figures.
fn no_rows((): ()) -> Vec<table::Row> {
    Vec::new()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

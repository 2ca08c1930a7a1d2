//! `mesh-gpu-check`: checks every CUDA kernel against its CPU path and times it, on each GPU of the machine.
//! It needs only the NVIDIA driver.

mod cky;
mod haar;
mod idw;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, value_parser};

use crate::cky::CkyCheck;
use crate::haar::{HaarCheck, Timing};

const EXIT_FAILED: u8 = 1;
const EXIT_USAGE: u8 = 2;
const EXIT_NO_GPU: u8 = 3;

/// Checks every CUDA kernel of meshd against its CPU path, and times it.
///
/// Exits with 0 if all agree, 1 if any fails, 2 on wrong usage, and 3 if there is no GPU to check.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// Photos to check and time with, as binary 8-bit PGM [default: generated images of 640x480]
    #[arg(value_name = "PHOTO.pgm")]
    photos: Vec<PathBuf>,
    /// A Haar cascade to check and time with [default: a generated one]
    #[arg(long, value_name = "FILE")]
    cascade: Option<PathBuf>,
    /// A LAS or LAZ survey to check and time gridding with [default: generated points]
    #[arg(long, value_name = "FILE")]
    points: Option<PathBuf>,
    /// A grammar to check and time parsing with [default: a generated one]
    #[arg(long, value_name = "PATH")]
    grammar: Option<PathBuf>,
    /// How many threads feed a GPU while it is timed, each on its own stream
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..=64))]
    streams: u16,
    /// How long each GPU is timed for
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u64).range(0..=3600))]
    seconds: u64,
}

struct Checks {
    haar: HaarCheck,
    points: Vec<mesh_idw::Point>,
    cky: CkyCheck,
}

impl Checks {
    fn load(options: &Options) -> anyhow::Result<Self> {
        Ok(Self {
            haar: HaarCheck::load(options.cascade.as_deref(), &options.photos)?,
            points: idw::load(options.points.as_deref())?,
            cky: CkyCheck::load(options.grammar.as_deref())?,
        })
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let stop = |status, line: String| {
        eprintln!("mesh-gpu-check: {line}");
        ExitCode::from(status)
    };
    let checks = match Checks::load(&options) {
        Ok(checks) => checks,
        Err(error) => return stop(EXIT_USAGE, format!("{error:#}")),
    };
    let gpus = match mesh_cuda::devices() {
        Ok(gpus) if gpus.is_empty() => {
            return stop(EXIT_NO_GPU, "nothing was checked: the NVIDIA driver lists no GPU".into());
        }
        Ok(gpus) => gpus,
        Err(error) => return stop(EXIT_NO_GPU, format!("nothing was checked: {error}")),
    };
    let timing = Timing { streams: options.streams, duration: Duration::from_secs(options.seconds) };
    match check_gpus(&gpus, &checks, timing, &mut io::stdout()) {
        Ok(0) => ExitCode::SUCCESS,
        Ok(failures) => stop(EXIT_FAILED, format!("{failures} of {} GPUs failed", gpus.len())),
        Err(error) => stop(EXIT_FAILED, format!("cannot write the report: {error}")),
    }
}

/// Returns how many GPUs failed.
fn check_gpus(
    gpus: &[String],
    Checks { haar, points, cky }: &Checks,
    timing: Timing,
    out: &mut dyn Write,
) -> io::Result<usize> {
    let mut failures = 0;
    for (ordinal, name) in (0..).zip(gpus) {
        writeln!(out, "GPU {ordinal}: {name}")?;
        let haar = haar.run(&|| mesh_haar_cuda::gpu_stream(ordinal), timing, out);
        let stream = mesh_idw::gpu_stream(ordinal).map_err(anyhow::Error::from);
        let idw = stream.and_then(|stream| idw::run(&stream, points, timing.duration, out));
        let cky = cky.run(&|| mesh_cky::gpu_stream(ordinal), timing, out);
        failures += usize::from(haar.is_err() || idw.is_err() || cky.is_err());
        for error in [haar, idw, cky].into_iter().filter_map(Result::err) {
            writeln!(out, "  FAILED: {error:#}")?;
        }
    }
    Ok(failures)
}

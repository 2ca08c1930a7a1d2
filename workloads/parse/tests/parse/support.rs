//! Runs a job as `meshctl` and a worker would.

use std::collections::BTreeMap;
use std::path::Path;

use mesh_parse::{CLI, train, workload_on};
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::Finish;
use mesh_protocols::pack::PackCursor;
use mesh_workload::{Cli, Computation, Device, Workload, job_alone, run_alone};

pub type Files<'a> = &'a [(&'a str, &'a [u8])];

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub finish: Finish,
    pub files: BTreeMap<String, String>,
}

impl Outcome {
    pub fn lines(&self, file: &str) -> Vec<&str> {
        self.files[file].lines().collect()
    }

    /// Each failed key, and then its cause.
    pub fn errors(&self) -> Vec<String> {
        let lines = self
            .lines("errors.jsonl")
            .into_iter()
            .map(|line| serde_json::from_str::<BTreeMap<String, String>>(line).unwrap());
        lines.map(|line| format!("{} {}", line["key"], line["error"])).collect()
    }

    pub fn save(&self) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        self.files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        folder
    }
}

pub fn job(
    cli: Cli,
    flags: &[&str],
    input: Files<'_>,
    chunks: &mut MemoryChunks,
) -> Result<Computation, String> {
    let matches = (cli.describe)(clap::Command::new("job").no_binary_name(true)).try_get_matches_from(flags);
    let prepared =
        (cli.prepare)(&matches.map_err(|error| error.to_string())?).map_err(|error| error.to_string())?;
    Ok(job_alone(&cli, &prepared, input.iter().map(|&(key, bytes)| (key.into(), bytes)), chunks).unwrap())
}

fn run(
    cli: Cli,
    workload: &dyn Workload,
    flags: &[&str],
    input: Files<'_>,
    device: Device,
) -> Result<Outcome, String> {
    let mut chunks = MemoryChunks::default();
    let job = job(cli, flags, input, &mut chunks)?;
    let (finish, _) = run_alone(workload, &job, device, &mut chunks).map_err(|error| error.to_string())?;
    let (mut cursor, mut files) = (PackCursor::open(&mut chunks, finish.result.id).unwrap(), BTreeMap::new());
    while let Some(record) = cursor.next(&mut chunks).unwrap() {
        files.insert(
            record.key.to_string(),
            String::from_utf8(record.read(&mut chunks).unwrap().into()).unwrap(),
        );
    }
    Ok(Outcome { finish, files })
}

pub fn parse_on(device: Device, grammar: &Path, flags: &[&str], input: Files<'_>) -> Result<Outcome, String> {
    let flags = [&["--grammar", grammar.to_str().unwrap()], flags].concat();
    run(CLI, &*workload_on(|_| Ok(mesh_cky::shim_stream())), &flags, input, device)
}

pub fn parse(grammar: &Path, flags: &[&str], text: impl AsRef<[u8]>) -> Outcome {
    parse_on(Device::Cpu, grammar, flags, &[("in", text.as_ref())]).unwrap()
}

pub fn train(flags: &[&str], input: Files<'_>) -> Outcome {
    run(train::CLI, &*train::workload(), flags, input, Device::Cpu).unwrap()
}

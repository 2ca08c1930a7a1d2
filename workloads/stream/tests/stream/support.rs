//! Runs a job as `meshctl` would spell it.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::{Arg, value_parser};
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::{PackBuilder, PackCursor};
use mesh_stream::CLI;
use mesh_workload::{Computation, Device, Prepared, Workload, run_alone};

pub const ORDER_BY_FIELDS: &str = "-Dmapreduce.job.output.key.comparator.class=org.apache.hadoop.mapreduce.lib.partition.KeyFieldBasedComparator";
pub const FIELD_PARTITIONER: &str = "org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner";

#[derive(Debug)]
pub struct Ran {
    pub files: BTreeMap<String, Vec<u8>>,
    pub tallies: BTreeMap<String, u64>,
    pub notes: Vec<String>,
    pub chunks: MemoryChunks,
    pub job: Computation,
}

impl Ran {
    pub fn part(&self, number: u32) -> &str {
        str::from_utf8(&self.files[&format!("part-{number:05}")]).unwrap()
    }

    pub fn names(&self) -> Vec<&str> {
        self.files.keys().map(String::as_str).collect()
    }
}

pub fn respell(words: &[&str]) -> Vec<OsString> {
    (CLI.respell)(words.iter().map(OsString::from).collect())
}

pub fn prepare(words: &[&str]) -> Result<Prepared, String> {
    let command = clap::Command::new("stream")
        .no_binary_name(true)
        .arg(Arg::new("input").required(true).num_args(1..).value_parser(value_parser!(std::path::PathBuf)))
        .arg(Arg::new("out").long("out").value_parser(value_parser!(std::path::PathBuf)));
    let matches = (CLI.describe)(command).try_get_matches_from(respell(&[&["in"], words].concat()));
    (CLI.prepare)(&matches.map_err(|error| error.to_string())?).map_err(|error| error.to_string())
}

pub fn run(text: impl AsRef<[u8]>, words: &[&str]) -> Ran {
    try_run(&[("text", text.as_ref())], words).unwrap()
}

pub fn try_run(files: &[(&str, &[u8])], words: &[&str]) -> Result<Ran, String> {
    run_on(&*mesh_stream::workload(), files, words)
}

pub fn run_on(workload: &dyn Workload, files: &[(&str, &[u8])], words: &[&str]) -> Result<Ran, String> {
    let (mut chunks, mut pack) = (MemoryChunks::default(), PackBuilder::default());
    for (name, bytes) in BTreeMap::from_iter(files.iter().copied()) {
        pack.append(&mut chunks, &name.into(), bytes).unwrap();
    }
    let job = Computation {
        workload: CLI.name.into(),
        version: CLI.version,
        params: prepare(words)?.params.to_string(),
        files: None,
        inputs: vec![pack.finish(&mut chunks).unwrap().id],
        earlier: None,
    };
    let (finish, notes) =
        run_alone(workload, &job, Device::Cpu, &mut chunks).map_err(|error| error.to_string())?;
    let (mut cursor, mut files) = (PackCursor::open(&mut chunks, finish.result.id).unwrap(), BTreeMap::new());
    while let Some(record) = cursor.next(&mut chunks).unwrap() {
        files.insert(record.key.to_string(), record.read(&mut chunks).unwrap().to_vec());
    }
    Ok(Ran { files, tallies: finish.tallies, notes, chunks, job })
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, String>, words: &[&str]) {
    let error = result.err().expect("it is refused");
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

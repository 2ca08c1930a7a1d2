//! Runs a job as `meshctl` and a worker would.

use std::collections::BTreeMap;
use std::path::PathBuf;

use mesh_faces::CLI;
use mesh_protocols::PackId;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::Finish;
use mesh_protocols::pack::{Key, PackBuilder, PackCursor};
use mesh_workload::{CliError, Computation, Device, Prepared, TaskError, Workload, run_alone};
use serde_json::Value;

pub type Files = BTreeMap<Key, Vec<u8>>;

pub struct Outcome {
    pub finish: Finish,
    pub notes: Vec<String>,
    pub files: Files,
}

impl Outcome {
    pub fn file(&self, name: &str) -> &[u8] {
        self.files.get(&name.into()).unwrap_or_else(|| panic!("the result has no {name}"))
    }

    pub fn lines(&self, name: &str) -> Vec<Value> {
        let text = str::from_utf8(self.file(name)).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Each failed key with its cause.
    pub fn errors(&self) -> BTreeMap<String, String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.lines("errors.jsonl").iter().map(|line| (text(&line["key"]), text(&line["error"]))).collect()
    }
}

/// The x, y, width, height and score of each face in a line of `faces.jsonl`.
pub fn boxes(line: &Value) -> Vec<[i32; 5]> {
    let fields = |face: &Value| ["x", "y", "w", "h", "score"].map(|name| face[name].as_i64().unwrap() as i32);
    line["faces"].as_array().unwrap().iter().map(fields).collect()
}

/// With the usual cascade, unless the flags name a detector. So no test fetches the model.
pub fn prepare(flags: &[&str]) -> Result<Prepared, CliError> {
    let names_one = flags.iter().any(|flag| flag.starts_with("--cascade") || flag.starts_with("--model"));
    prepare_exactly(&[flags, if names_one { &[] } else { &["--cascade", "frontalface_default"] }].concat())
}

pub fn prepare_exactly(flags: &[&str]) -> Result<Prepared, CliError> {
    let command = (CLI.describe)(clap::Command::new("faces").no_binary_name(true));
    (CLI.prepare)(&command.try_get_matches_from(flags).unwrap())
}

/// The workload, with the host shim in place of a GPU.
pub fn workload_on_shim() -> Box<dyn Workload> {
    mesh_faces::workload_on(|_| Ok(mesh_haar_cuda::shim_stream()))
}

pub fn run(flags: &[&str], input: &Files) -> Outcome {
    try_run(prepare(flags).unwrap(), input, Device::Cpu).unwrap()
}

pub fn try_run(prepared: Prepared, input: &Files, device: Device) -> Result<Outcome, TaskError> {
    let mut chunks = MemoryChunks::default();
    let job = store_job(prepared, input, &mut chunks);
    let (finish, notes) = run_alone(&*workload_on_shim(), &job, device, &mut chunks)?;
    let (mut cursor, mut files) = (PackCursor::open(&mut chunks, finish.result.id)?, Files::new());
    while let Some(record) = cursor.next(&mut chunks)? {
        files.insert(record.key.clone(), record.read(&mut chunks)?.to_vec());
    }
    Ok(Outcome { finish, notes, files })
}

pub fn store_job(prepared: Prepared, input: &Files, chunks: &mut MemoryChunks) -> Computation {
    let files = prepared.files.iter().map(|(&name, bytes)| (name.into(), bytes.to_vec())).collect();
    Computation {
        earlier: None,
        workload: CLI.name.into(),
        version: CLI.version,
        params: prepared.params.to_string(),
        files: Some(store_pack(&files, chunks)),
        inputs: vec![store_pack(input, chunks)],
    }
}

fn store_pack(files: &Files, chunks: &mut MemoryChunks) -> PackId {
    let mut pack = PackBuilder::default();
    for (key, bytes) in files {
        pack.append(chunks, key, bytes).unwrap();
    }
    pack.finish(chunks).unwrap().id
}

/// The folder of photos and recorded answers.
pub fn face_data() -> PathBuf {
    PathBuf::from(std::env::var_os("MESH_TEST_DATA").expect("MESH_TEST_DATA is set")).join("faces")
}

pub fn read_folder(folder: PathBuf) -> Files {
    let read = |entry: std::fs::DirEntry| {
        (entry.file_name().to_str().unwrap().into(), std::fs::read(entry.path()).unwrap())
    };
    folder.read_dir().unwrap().map(|entry| read(entry.unwrap())).collect()
}

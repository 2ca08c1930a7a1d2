//! A worker on its pipes, with this test as its daemon.
#![cfg(feature = "opencv")]

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Computation, Output, Table};
use mesh_protocols::pack::PackBuilder;
use mesh_protocols::worker::{FromWorker, Greeting, Order, TaskError, ToWorker, Work, frame, frame_len};
use mesh_protocols::{ChunkSource, RunId};

fn receive<T: Format>(pipe: &mut impl Read) -> T {
    let mut header = [0; 4];
    pipe.read_exact(&mut header).unwrap();
    let mut body = vec![0; frame_len(header).unwrap()];
    pipe.read_exact(&mut body).unwrap();
    codec::decode(&body).unwrap()
}

/// The first plan step of a job with this many records.
fn order(records: u64, chunks: &mut MemoryChunks) -> ToWorker {
    let cli = mesh_faces_cli::CLI;
    let prepared = (cli.prepare)(
        &(cli.describe)(clap::Command::new("faces"))
            .get_matches_from(["faces", "--cascade=frontalface_default"]),
    )
    .unwrap();
    let (mut input, mut files) = (PackBuilder::default(), PackBuilder::default());
    (0..records)
        .for_each(|number| input.append(chunks, &number.to_string().as_str().into(), b"bytes").unwrap());
    prepared.files.iter().for_each(|(&name, bytes)| files.append(chunks, &name.into(), bytes).unwrap());
    let computation = Computation {
        earlier: None,
        workload: cli.name.into(),
        version: cli.version,
        params: prepared.params.to_string(),
        files: Some(files.finish(chunks).unwrap().id),
        inputs: vec![input.finish(chunks).unwrap().id],
    };
    let work = Work::Plan { state: Default::default(), outputs: Table::default() };
    ToWorker::Start(Box::new(Order {
        computation,
        work,
        condemned: BTreeMap::new(),
        attempt: Default::default(),
    }))
}

/// This is how a GPU's worker is used.
#[test]
fn one_worker_keeps_several_runs_apart_and_exits_with_its_daemon() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mesh-worker-opencv"));
    let mut worker = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (worker.stdin.take().unwrap(), worker.stdout.take().unwrap());
    assert!(receive::<Greeting>(&mut output).capabilities.iter().any(|able| able.workload == "faces"));
    let mut send = |run, message| input.write_all(&frame(&(run, message))).unwrap();

    let mut chunks = MemoryChunks::default();
    (1..=4).for_each(|run| send(RunId(run), order(run, &mut chunks)));
    // Every run asks for its first chunk before any is answered, so they are all under way at once.
    let mut heard: Vec<(RunId, FromWorker)> = (1..=4).map(|_| receive(&mut output)).collect();
    let mut planned = BTreeMap::new();
    while planned.len() < 3 {
        match heard.pop().unwrap_or_else(|| receive(&mut output)) {
            (RunId(4), _) => {}
            (run @ RunId(3), FromWorker::Read(id)) => send(run, ToWorker::Refused(TaskError::Missing(id))),
            (run, FromWorker::Read(id)) => send(run, ToWorker::Chunk(chunks.read(id).unwrap())),
            (run, FromWorker::Write(_) | FromWorker::Keep(_)) => send(run, ToWorker::Written),
            (RunId(run), FromWorker::Finished(Ok(Output::Next(stage)))) => {
                assert!(planned.insert(run, Some(stage.records)).is_none())
            }
            (RunId(run), FromWorker::Finished(Err(TaskError::Missing(_)))) => {
                assert!(planned.insert(run, None).is_none())
            }
            other => panic!("unexpected: {other:?}"),
        }
    }
    assert_eq!(planned, BTreeMap::from([(1, Some(1)), (2, Some(2)), (3, None)]));
    drop(input);
    assert!(worker.wait().unwrap().success(), "the run that still waits does not keep it");
}

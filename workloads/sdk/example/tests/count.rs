//! The guide's workload, from its flags to its result.

use mesh_example::{CLI, workload};
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::{PackBuilder, PackCursor};
use mesh_workload::{Computation, Device, run_alone};

#[test]
fn it_counts_the_lines_of_each_file() {
    let flags = (CLI.describe)(clap::Command::new("count")).get_matches_from(["count", "--word", "fox"]);
    let (mut chunks, mut input) = (MemoryChunks::default(), PackBuilder::default());
    input.append(&mut chunks, &"a".into(), b"a fox\na dog\nfox and fox\n").unwrap();
    input.append(&mut chunks, &"b".into(), b"none").unwrap();
    let job = Computation {
        workload: CLI.name.into(),
        version: CLI.version,
        params: (CLI.prepare)(&flags).unwrap().params.to_string(),
        files: None,
        inputs: vec![input.finish(&mut chunks).unwrap().id],
        earlier: None,
    };
    let (finish, _) = run_alone(&*workload(), &job, Device::Cpu, &mut chunks).unwrap();
    let counts = PackCursor::find(&mut chunks, finish.result.id, &"counts.jsonl".into()).unwrap().unwrap();
    assert_eq!(
        counts.read(&mut chunks).unwrap(),
        "{\"key\":\"a\",\"lines\":2}\n{\"key\":\"b\",\"lines\":0}\n"
    );
    assert_eq!(finish.tallies["lines"], 2);
}

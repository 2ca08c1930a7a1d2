//! The command line of `mesh-sim`.

use std::process::{Command, Output};

use mesh_sim::Options;
use serde_json::Value;

fn mesh_sim(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_mesh-sim")).args(arguments.split(' ')).output().unwrap()
}

#[test]
fn seeds_are_reported_in_order_as_the_library_runs_them() {
    let output = mesh_sim("--seeds 3..7 --nodes 2 --json --threads 3");
    assert!(output.status.success(), "{output:?}");
    let printed =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map(Result::unwrap);
    let fields =
        |history: Value| ["seed", "trace_hash", "violations"].map(|field| history[field].to_string());
    let run = |seed| {
        serde_json::to_value(mesh_sim::run(seed, Options { nodes: Some(2), ..Options::default() })).unwrap()
    };
    assert_eq!(Vec::from_iter(printed.map(fields)), Vec::from_iter((3..7).map(run).map(fields)));
}

#[test]
fn wrong_usage_is_refused() {
    for arguments in ["--json", "--seeds 5..5", "--seeds 1", "--seed 1 --nodes 0"] {
        assert_eq!(mesh_sim(arguments).status.code(), Some(2), "{arguments}");
    }
}

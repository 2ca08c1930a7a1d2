//! Grammars and cached outputs are read by later versions, so a change here needs a new version.

use mesh_parse::{CLI, train};
use mesh_protocols::chunk::MemoryChunks;
use mesh_workload::{Cli, Computation, Workload, transcript};

use crate::support::{self, Files, job};

const FIRST_PARAMS: &str = r#"{"cost":[5010,510,3150],"max_words":200}"#;
const TREES: Files<'_> =
    &[("trees", b"(S (NP (D the) (N dog)) (VP (V barks)))\n(S (NP (N dogs)) (VP (V see) (NP (N dogs))))\n")];

fn transcribe(cli: Cli, workload: &dyn Workload, flags: &[&str], input: Files<'_>) -> String {
    let mut chunks = MemoryChunks::default();
    let job = job(cli, flags, input, &mut chunks).unwrap();
    transcript(workload, &job, &mut chunks).unwrap().join("\n") + "\n"
}

#[test]
fn training_keeps_its_tasks_and_its_files() {
    let mut text = transcribe(train::CLI, &*train::workload(), &[], TREES);
    text.extend(support::train(&[], TREES).files.iter().map(|(name, lines)| format!("== {name}\n{lines}")));
    expect_test::expect_file!["../golden/train.txt"].assert_eq(&text);
}

/// The line `files` has the hash of the compiled grammar.
#[test]
fn parsing_keeps_its_tasks_and_its_compiled_grammar() {
    let folder = support::train(&[], TREES).save();
    let flags = ["--grammar", folder.path().to_str().unwrap(), "--prune"];
    let input: Files<'_> = &[("in", b"the dog barks\n\ndogs see\n")];
    let text = transcribe(CLI, &*mesh_parse::workload(), &flags, input);
    expect_test::expect_file!["../golden/parse-2.txt"].assert_eq(&text);

    let mut chunks = MemoryChunks::default();
    let (params, job) = (FIRST_PARAMS.into(), job(CLI, &flags, input, &mut chunks).unwrap());
    let lines = transcript(&*mesh_parse::workload(), &Computation { version: 1, params, ..job }, &mut chunks);
    expect_test::expect_file!["../golden/parse.txt"].assert_eq(&(lines.unwrap().join("\n") + "\n"));
}

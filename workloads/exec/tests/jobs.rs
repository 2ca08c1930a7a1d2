//! Whole jobs with no mesh.

use std::collections::BTreeMap;
use std::fmt::Write;

use mesh_protocols::PackId;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::pack::{Key, PackBuilder, PackCursor};
use mesh_workload::{Computation, Device, run_alone};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn job(words: &[&str], records: &[(&[u8], &str)], chunks: &mut MemoryChunks) -> Computation {
    let command = (mesh_exec::FRONT.describe)(clap::Command::new("exec").arg(clap::Arg::new("input")));
    let prepared =
        (mesh_exec::FRONT.prepare)(&command.get_matches_from([&["exec"], words].concat())).unwrap();
    let mut pack = PackBuilder::default();
    for (key, text) in records {
        pack.append(chunks, &Key::new(key.to_vec()), text.as_bytes()).unwrap();
    }
    let (params, inputs) = (prepared.params.to_string(), vec![pack.finish(chunks).unwrap().id]);
    Computation { workload: "exec".into(), version: 1, params, files: None, inputs, earlier: None }
}

fn run(job: &Computation, chunks: &mut MemoryChunks) -> (PackId, BTreeMap<String, String>) {
    let result = run_alone(&*mesh_exec::workload(), job, Device::Cpu, chunks).unwrap().0.result.id;
    let (mut cursor, mut files) = (PackCursor::open(chunks, result).unwrap(), BTreeMap::new());
    while let Some(record) = cursor.next(chunks).unwrap() {
        files.insert(record.key.to_string(), String::from_utf8_lossy(&record.read(chunks).unwrap()).into());
    }
    (result, files)
}

/// Every chunk of a job and its retry, so that a change of any format shows.
#[test]
fn the_formats_are_fixed() {
    let mut chunks = MemoryChunks::default();
    let script = "echo {} >$MESH_OUT/same; seq 300; test {} != b";
    let words = ["input", "--batch", "2", "--merge", "wc -l", "--", "sh", "-c", script];
    let mut job = job(&words, &[(b"a", "1"), (b"b", "2"), (b"c", "3")], &mut chunks);
    job.earlier = Some(run(&job, &mut chunks).0);
    let (_, files) = run(&job, &mut chunks);
    let mut golden = format!("{}\n{}", job.params, files["errors.jsonl"]);
    for chunk in chunks.0.values() {
        writeln!(golden, "{}", data_encoding::HEXLOWER.encode(chunk.bytes())).unwrap();
    }
    expect_test::expect_file!["golden/chunks.txt"].assert_eq(&golden);
}

#[test]
fn a_key_that_is_no_plain_path_stays_within_the_folder() {
    let (mut chunks, long) = (MemoryChunks::default(), format!("{}.jpg", "x".repeat(5000)));
    let keys: [&[u8]; 5] = [b"", b"../../a.txt", b"/etc//b", b"c\0d", long.as_bytes()];
    let job = job(&["input", "--", "ls", "{}"], &keys.map(|key| (key, "")), &mut chunks);
    assert_eq!(
        run(&job, &mut chunks).1["stdout"],
        format!("record\na.txt\netc/b\nc/d\n{}\n", &long[long.len() - 255..])
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Record N passes from its try `needs[N]` on.
    #[test]
    fn neither_batches_nor_retries_change_the_result(needs in prop::collection::vec(1..5u8, 1..30), batch in 1..30u32) {
        let texts: Vec<_> = needs.iter().enumerate().map(|(number, needs)| (format!("{number:02}"), needs.to_string())).collect();
        let records: Vec<_> = texts.iter().map(|(key, needs)| (key.as_bytes(), &needs[..])).collect();
        let script = "read needs <{}; echo {}; echo {} >$MESH_OUT/{}; test $MESH_TRY -ge $needs";
        let mut chunks = MemoryChunks::default();
        let mut run_with = |retries: &str, batch: u32, earlier| {
            let words = ["input", "--batch", &batch.to_string(), "--retries", retries, "--", "sh", "-c", script];
            run(&Computation { earlier, ..job(&words, &records, &mut chunks) }, &mut chunks)
        };
        let (partial, files) = run_with("1", batch, None);
        let passed = texts.iter().filter(|(_, needs)| &needs[..] <= "2").map(|(key, _)| format!("{key}\n"));
        prop_assert_eq!(&files["stdout"], &passed.collect::<String>());
        prop_assert_eq!(files["stdout"].lines().count() + files["errors.jsonl"].lines().count(), needs.len());
        prop_assert_eq!(run_with("3", batch, Some(partial)), run_with("3", 1, None));
    }

    #[test]
    fn a_worker_may_write_anything(frames in "((out|file|progress|done|fail) [0-3] [0-3]\n[a./]{0,5}|[ 0-9\n]){0,6}") {
        let mut chunks = MemoryChunks::default();
        let script = format!("echo mesh 1; read _; printf %s '{frames}'");
        let job = job(&["--range", "1..2", "--retries", "0", "--worker", "--", "sh", "-c", &script], &[], &mut chunks);
        let (finish, _) = run_alone(&*mesh_exec::workload(), &job, Device::Cpu, &mut chunks).unwrap();
        prop_assert!(finish.tallies.get("records").unwrap_or(&0) + finish.failed_records >= 2);
    }
}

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
    let command = (mesh_exec::CLI.describe)(clap::Command::new("exec").arg(clap::Arg::new("input")));
    let prepared = (mesh_exec::CLI.prepare)(&command.get_matches_from([&["exec"], words].concat())).unwrap();
    let mut pack = PackBuilder::default();
    for (key, text) in records {
        pack.append(chunks, &Key::new(key.to_vec()), text.as_bytes()).unwrap();
    }
    let (params, inputs) = (prepared.params.to_string(), vec![pack.finish(chunks).unwrap().id]);
    Computation {
        workload: "exec".into(),
        version: mesh_exec::CLI.version,
        params,
        files: None,
        inputs,
        earlier: None,
    }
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
fn transcript(script: &str, edit: impl FnOnce(&mut Computation)) -> String {
    let mut chunks = MemoryChunks::default();
    let words = ["input", "--batch", "2", "--merge", "wc -l", "--", "sh", "-c", script];
    let mut job = job(&words, &[(b"a", "1"), (b"b", "2"), (b"c", "3")], &mut chunks);
    edit(&mut job);
    job.earlier = Some(run(&job, &mut chunks).0);
    let (_, files) = run(&job, &mut chunks);
    let mut golden = format!("{}\n{}", job.params, files["errors.jsonl"]);
    for chunk in chunks.0.values() {
        writeln!(golden, "{}", data_encoding::HEXLOWER.encode(chunk.bytes())).unwrap();
    }
    golden
}

#[test]
fn the_formats_are_fixed() {
    let of_version_1 = transcript("echo {} >$MESH_OUT/same; seq 300; test {} != b", |job| {
        job.version = 1;
        job.params = job.params.replace(r#""collects":true,"#, "").replace(r#""is_script":false,"#, "");
    });
    expect_test::expect_file!["golden/chunks.txt"].assert_eq(&of_version_1);
    let current = transcript("echo {} | tee same {}.own; test {} != b", |_| {});
    expect_test::expect_file!["golden/chunks-2.txt"].assert_eq(&current);
}

/// The result's files in its folders, as `PATH=TEXT`.
fn files_of(words: &[&str], records: &[(&[u8], &str)]) -> Vec<String> {
    let mut chunks = MemoryChunks::default();
    let files = run(&job(&[&["input"], words].concat(), records, &mut chunks), &mut chunks).1;
    let in_folders = files.iter().filter(|(path, _)| path.contains('/'));
    in_folders.map(|(path, text)| format!("{path}={}", text.trim_end())).collect()
}

#[test]
fn what_a_command_makes_or_changes_in_its_folder_comes_back() {
    let records: [(&[u8], _); 2] = [(b"a", "1"), (b"d/b", "2")];
    let after = |script| files_of(&["--", script], &records);
    assert_eq!(after("cat {}"), [""; 0]);
    assert_eq!(after("mv {} {}.z"), ["files/a.z=1", "files/d/b.z=2"]);
    assert_eq!(
        after("printf 7 1<>{}"),
        ["files/a=7", "files/d/b=7"],
        "in place, at once, with the same size"
    );
    assert_eq!(
        after("cp {} $MESH_OUT/{}; mkfifo pipe; ln -s /etc/passwd link"),
        ["files/a=1", "files/d/b=2"]
    );
    assert_eq!(after("cp {} {}.z; cp {}.z $MESH_OUT/{}.z"), ["files/a.z=1", "files/d/b.z=2"]);
    assert_eq!(files_of(&["--no-collect", "--", "mv {} {}.z"], &records), [""; 0]);
    assert_eq!(
        files_of(&["--merge", "cat files/*.z >all; echo 3 >>files/a.z", "--", "cp {} {/}.z"], &records),
        ["by-record/--merge/a.z=13", "files/a.z=1", "files/all=12", "files/b.z=2"]
    );
}

#[test]
fn a_path_that_several_made_goes_to_each_records_folder_and_fails_nothing() {
    let records: [(&[u8], _); 3] = [(b"a", "1"), (b"b", "2"), (b"c", "3")];
    let after = |script| files_of(&["--", script], &records);
    assert_eq!(after("cp {} x"), ["by-record/a/x=1", "by-record/b/x=2", "by-record/c/x=3"]);
    assert_eq!(
        after("case {} in a) cp a x;; b) mkdir x; cp b x/y;; c) cp c x.y;; esac"),
        ["by-record/a/x=1", "by-record/b/x/y=2", "files/x.y=3"]
    );
    assert_eq!(
        after("case {} in a) cp a x;; b) cp b $MESH_OUT/x; echo 4 >x;; esac"),
        ["by-record/a/x=1", "by-record/b/x=4", "files/x=2"]
    );
}

#[test]
fn a_failed_record_keeps_its_last_try() {
    let mut chunks = MemoryChunks::default();
    let script = "echo out$MESH_TRY; echo err >&2; cp {} log; cp {} $MESH_OUT/o; test {} = b";
    let job = job(&["input", "--", script], &[(b"b", "2"), (b"d/a", "1")], &mut chunks);
    let files = run(&job, &mut chunks).1;
    let kept = ["stdout", "stderr", "files/log", "files/o"].map(|name| &files[&format!("failed/d/a/{name}")]);
    assert_eq!(kept, ["out3\n", "err\n", "1", "1"]);
    assert_eq!([&files["stdout"], &files["files/log"], &files["files/o"]], ["out1\n", "2", "2"]);
    assert!(files["errors.jsonl"].contains(r#""stdout":"out3\n","stderr":"err\n""#), "{files:?}");
}

#[test]
fn a_script_runs_in_bash_and_a_failure_to_start_always_gets_another_try() {
    let tries = |script| {
        let mut chunks = MemoryChunks::default();
        let job = job(&["--range", "1..1", "--retries", "0", "--", script], &[], &mut chunks);
        serde_json::from_str::<serde_json::Value>(&run(&job, &mut chunks).1["errors.jsonl"]).unwrap()["tries"]
            .clone()
    };
    assert_eq!(tries("false &> log"), 1);
    assert_eq!(tries("no-such-program"), 3);
    assert_eq!(tries("python3 -c 'import no_such_module'"), 3);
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
        let script = "read needs <{}; echo {}; echo {} | tee same {}.own >$MESH_OUT/{}; test $MESH_TRY -ge $needs";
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

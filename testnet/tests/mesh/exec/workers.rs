//! Long-lived programs.

use std::process::Command;

use mesh_testnet::{process, until};

use super::*;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

#[test]
fn the_examples_give_the_same_result() -> Result {
    let (node, input, built) = (Node::start(&["--slots", "2"])?, Folder::new(), Folder::new());
    input.add("a b/one.txt", "to be\nor not");
    input.add("empty", "");
    input.add("large", "word ".repeat(700_000));
    run(Command::new("c++").args([
        "-std=c++17",
        "-o",
        &built.join("worker"),
        &format!("{EXAMPLES}/worker.cpp"),
    ]))?
    .text()?;
    let mut results = Vec::new();
    for (path, name) in [(format!("{EXAMPLES}/worker.py"), "worker.py"), (built.join("worker"), "worker")] {
        let ran = exec(&node, &[input.path(), "--worker", "--file", &path, "--", name])?.ends(3);
        assert_eq!(ran.file("stdout"), "a b/one.txt\t4\nlarge\t700000\n");
        assert_eq!(ran.file("files/a b/one.txt.words"), "to\nbe\nor\nnot\n");
        assert_eq!(ran.errors(), [("empty".into(), "it has no words".into())]);
        results.push(ran.status()["result"].clone());
    }
    assert_eq!(results[0], results[1]);
    Ok(())
}

/// A worker for numbers, which runs `body` with each in `$key` and then echoes it.
fn worker(marks: &Folder, body: &str, after: &str) -> String {
    format!(
        "echo $$ >>{}; echo mesh 1; while read verb size _; do read -N $size key; read -N $size _; {body}
         printf 'out 0 %d\\n%s\\ndone 0 0\\n' $((size + 1)) $key; {after}
         done",
        marks.join("starts")
    )
}

#[test]
fn a_program_starts_once_a_slot_and_ends_with_its_job() -> Result {
    let (node, marks) = (Node::start(&["--slots", "2"])?, Folder::new());
    let ran =
        exec(&node, &["--range", "1..500", "--worker", "--", "bash", "-c", &worker(&marks, "", "")])?.ends(0);
    assert_eq!(ran.file("stdout"), numbers(1..=500));
    let starts = noted(&marks, "starts");
    assert!(starts.len() <= 2, "{starts:?}");
    until("they have ended", || Ok(starts.iter().all(|id| !process::is_running(id.parse().unwrap()))))
}

#[test]
fn a_crash_a_hang_or_nonsense_costs_only_its_record() -> Result {
    let (node, marks) = (Node::start(ONE_SLOT)?, Folder::new());
    let body = "case $key in 2) echo bad tensor >&2; kill -SEGV $$;; 4) sleep 600;; 11) exit 0;; 6) echo loading...;; \
                7) printf 'file 4 0\\n../x';; 8) for _ in 1 2 3 4 5 6 7 8; do sleep 0.5; echo progress 0 0; done;; esac";
    let script = worker(&marks, body, "test $key != 9 || exit 1");
    let flags = ["--range", "1..11", "--batch", "11", "--retries", "0", "--timeout", "3", "--worker"];
    let ran = exec(&node, &[&flags[..], &["--", "bash", "-c", &script]].concat())?.ends(3);
    assert_eq!(ran.file("stdout"), numbers([1, 3, 5, 8, 9, 10]));
    for ((_, error), cause) in
        ran.errors().iter().zip(["bad tensor", "timed out", "loading...", "../x", "exit status 0"])
    {
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(noted(&marks, "starts").len(), 6);
    let newer = shell(&node, &["--range", "1..1", "--worker"], "echo mesh 2; cat")?.ends(3);
    assert!(newer.errors()[0].1.contains(r#"this node speaks "mesh 1""#));
    Ok(())
}

//! Commands that fail, and nodes that fail them.

use mesh_testnet::mesh;

use super::*;

#[test]
fn a_failure_is_tried_on_another_node_and_then_listed() -> Result {
    let (nodes, marks) = (mesh(2, ONE_SLOT)?, Folder::new());
    let script = format!(
        "echo $MESH_NODE >>{}/{{}}; echo {{}}; case {{}}.$MESH_TRY in 3.*) seq 9000 >&2; exit 7;; 5.1) kill -9 $$;; esac",
        marks.path()
    );
    let ran = shell(&nodes[0], &["--range", "1..8", "--batch", "4"], &script)?.ends(3);
    assert_eq!(ran.file("stdout"), numbers([1, 2, 4, 5, 6, 7, 8]));
    let [(key, error)] = &ran.errors()[..] else { panic!("{:?}", ran.errors()) };
    assert!(
        key == "3"
            && error.starts_with("exit status 7: ")
            && error.ends_with("8999\n9000")
            && error.len() < 3000
    );
    assert_eq!(ran.out.lines("errors.jsonl")[0]["status"], 7);
    assert_eq!([ran.file("failed/3/stdout"), ran.file("failed/3/stderr")], ["3\n".into(), numbers(1..=9000)]);
    assert!(nodes[0].ctl(["jobs"])?.text()?.contains("done (1 failed)"));
    let runs: Vec<_> = (1..=8).map(|number| noted(&marks, &number.to_string())).collect();
    assert_eq!(
        Vec::from_iter(runs.iter().map(Vec::len)),
        [1, 1, 3, 1, 2, 1, 1, 1],
        "neighbours are not run again"
    );
    assert!(runs[2][0] != runs[2][1] && runs[4][0] != runs[4][1], "{runs:?}");
    Ok(())
}

#[test]
fn a_retry_runs_only_what_failed_and_gives_the_whole_result() -> Result {
    let (node, input, marks) = (Node::start(ONE_SLOT)?, Folder::new(), Folder::new());
    (10..40).for_each(|number| input.add(number.to_string(), format!("{number}\n")));
    let (runs, mended) = (marks.join("runs"), marks.join("mended"));
    let script = format!(
        "echo {{}} >>{runs}; test -e {mended} || test $(({{}} % 3)) != 0 && tee $MESH_OUT/{{}} <{{}}"
    );
    let words = [input.path(), "--retries", "0", "--merge", "tac"];
    let first = shell(&node, &words, &script)?.ends(3);
    assert_eq!(first.errors().len(), 10);
    marks.add("mended", "");
    marks.add("runs", "");
    let retried =
        node.ctl(["retry", first.status()["id"].as_str().unwrap(), "--out", first.out.path()])?.text()?;
    assert_eq!(noted(&marks, "runs").join("\n") + "\n", numbers((12..40).step_by(3)));
    assert_eq!((first.file("stdout"), first.errors()), (numbers((10..40).rev()), vec![]));
    assert_eq!(retried, shell(&node, &words, &script)?.ends(0).status()["result"]);
    Ok(())
}

#[test]
fn a_retry_from_a_folder_takes_nothing_stale_or_merged_and_sees_a_mended_list() -> Result {
    let (node, here) = (Node::start(ONE_SLOT)?, Folder::new());
    let submit = |list: &str, flags: &[&str], script: &str| {
        here.add("list", list);
        let words = [&["submit", "exec", "--lines", "list", "--out", "out"], flags, &["--", script]].concat();
        run(node.ctl_command().args(words).current_dir(here.path()))
    };
    let (script, retry) = ("test {} != bad && echo {} | tee $MESH_OUT/{}", ["--retry-failed", "out"]);
    let merge = ["--merge", "cat files/* >$MESH_OUT/all"];
    submit("old", &["--merge", "wc -l"], script)?.text()?;
    assert_eq!(submit("a\nbad\nc", &[], script)?.code, Some(3));
    assert_eq!(submit("a\nbad\nc", &[retry, merge].concat(), script)?.code, Some(3));
    assert_refused(&submit("a\nb\nc\nd", &retry, script)?, 1, &["3 records"]);
    assert_refused(&submit("b\na\nc", &retry, script)?, 1, &["changed or moved"]);
    let mended = submit("a\nb\nc", &[retry, merge].concat(), script)?.text()?;
    assert_eq!(noted(&here, "out/files/all"), ["a", "b", "c"]);
    assert_eq!(mended, submit("a\nb\nc", &merge, script)?.text()?);
    assert_refused(
        &submit("a", &["--merge", "mkdir $MESH_OUT/a; touch $MESH_OUT/a/b"], script)?,
        1,
        &["both wrote"],
    );
    Ok(())
}

#[test]
fn a_retry_refuses_another_range_and_a_file_that_took_a_failed_ones_place() -> Result {
    let (node, here) = (Node::start(ONE_SLOT)?, Folder::new());
    let submit = |line: &str| {
        let words = ["submit", "exec"].into_iter().chain(line.split(' '));
        run(node.ctl_command().args(words).current_dir(here.path()))
    };
    assert_eq!(submit("--range 1..3 --out numbers -- test {} != 2")?.code, Some(3));
    assert_refused(&submit("--range 2..4 --retry-failed numbers -- true")?, 1, &["changed or moved"]);

    here.add("in/a", "good");
    here.add("in/b", "bad");
    assert_eq!(submit("in --out files -- grep good")?.code, Some(3));
    std::fs::rename(here.join("in/b"), here.join("in/c"))?;
    assert_refused(&submit("in --retry-failed files -- true")?, 1, &["1 records", "has 2"]);
    Ok(())
}

#[test]
fn a_node_that_lacks_a_program_is_barred_and_named() -> Result {
    let tools = Folder::new();
    std::os::unix::fs::symlink("/bin/sleep", tools.join("rare-tool"))?;
    let path = format!("{}:{}", tools.path(), std::env::var("PATH")?);
    let good = Node::start_with(|daemon| daemon.args(ONE_SLOT).env("PATH", path))?;
    let bad = good.invite(&["--slots", "2"])?;
    good.await_alive(2)?;
    let script = format!("echo $MESH_NODE >>{}; rare-tool 0.02 && echo {{}}", tools.join("runs"));
    let ran = shell(&bad, &["--range", "1..200"], &script)?.ends(0);
    assert_eq!(ran.file("stdout"), numbers(1..=200));
    let id = bad.id()?;
    let names_it = |line: &str| [&id, "barred", "rare-tool"].iter().all(|word| line.contains(word));
    assert!(ran.output.stderr.lines().any(names_it), "{}", ran.output.stderr);
    assert!(noted(&tools, "runs").iter().filter(|node| **node == id).count() < 100);
    Ok(())
}

#[test]
fn a_job_whose_first_records_all_fail_stops() -> Result {
    let nodes = mesh(2, ONE_SLOT)?;
    for range in ["1..400", "1..1000000"] {
        let ran = exec(&nodes[0], &["--range", range, "--", "no-such-program", "{}"])?.ends(1);
        let line = ran.output.stderr.lines().last().unwrap();
        assert!(
            line.contains("--keep-going") && line.contains("\"no-such-program\" was not found"),
            "{line}"
        );
        assert!((100..100_000).contains(&ran.errors().len()), "{}", ran.errors().len());
    }
    let flags = ["--range", "1..5000", "--retries", "0", "--merge", "echo merged"];
    let ran = shell(&nodes[0], &flags, "echo out {}; echo made >f; false")?.ends(1);
    let key = ran.errors().remove(0).0;
    assert_eq!(ran.file(&format!("failed/{key}/stdout")), format!("out {key}\n"));
    assert_eq!(
        (ran.file(&format!("failed/{key}/files/f")), ran.file("stdout")),
        ("made\n".into(), "".into())
    );
    let flags = ["--range", "1..5000", "--retry-failed", ran.out.path(), "--", "echo", "{}"];
    assert_eq!(exec(&nodes[0], &flags)?.ends(0).file("stdout"), numbers(1..=5000));
    let flags = ["--range", "1..150", "--retries", "0", "--batch", "50", "--keep-going", "--", "false"];
    assert_eq!(exec(&nodes[0], &flags)?.ends(3).errors().len(), 150);
    Ok(())
}

#[test]
fn a_command_past_a_limit_costs_only_its_record() -> Result {
    let node = Node::start(ONE_SLOT)?;
    let script = "case {} in 2) yes;; 3) head -c 3000000 /dev/zero >$MESH_OUT/a;; 4) tail /dev/zero;; 5) kill -9 $PPID;; \
                  6) kill 0;; esac; sleep 0.5; echo {}";
    let flags =
        ["--range", "1..7", "--batch", "7", "--retries", "0", "--max-output", "2MB", "--memory", "10MiB"];
    let ran = shell(&node, &flags, script)?.ends(3);
    assert_eq!(ran.file("stdout"), numbers([1, 7]));
    for ((_, error), cause) in
        ran.errors().iter().zip(["--max-output", "--max-output", "10 MiB", "crashes", "signal 15"])
    {
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn mistakes_name_their_cure() -> Result {
    let (node, here) = (Node::start(ONE_SLOT)?, Folder::new());
    for (words, code, cure) in [
        (&["--range", "1..3"][..], 2, "after --"),
        (&["--", "true"], 2, "--range"),
        (&[here.path(), "--range", "1..3", "--", "true"], 2, "one of"),
        (&["--", "echo", ":::", "a"], 2, "--lines"),
        (&["--range", "1..3", "--", "echo {1} {2}"], 2, "no placeholder {1}"),
        (&["--range", "1..3", "--file", "absent", "--", "true"], 1, "absent"),
    ] {
        assert_refused(&exec(&node, words)?.output, code, &[cure]);
    }
    here.add("dos.sh", "#!/bin/sh\r\ntrue\r\n");
    let ran = exec(&node, &["--range", "1..1", "--file", &here.join("dos.sh"), "--", "dos.sh"])?.ends(3);
    assert!(ran.output.stderr.contains("Windows line ends"), "{}", ran.output.stderr);
    here.add("marked.sh", "\u{feff}#!/bin/sh\ntrue\n");
    let ran = exec(&node, &["--range", "1..1", "--file", &here.join("marked.sh"), "--", "true"])?.ends(0);
    assert!(ran.output.stderr.contains("byte order mark"), "{}", ran.output.stderr);
    Ok(())
}

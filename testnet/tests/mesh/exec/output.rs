//! What commands are given, and what comes back.

use mesh_testnet::{mesh, until};

use super::*;

#[test]
fn output_comes_back_in_order_whichever_nodes_ran_it() -> Result {
    let mut nodes = mesh(3, ONE_SLOT)?;
    let words = ["--range", "1..2500", "--", "echo", "{}"];
    let ran = exec(&nodes[0], &words)?.ends(0);
    assert_eq!(ran.file("stdout"), numbers(1..=2500));
    assert_eq!(ran.status()["tallies"]["records"], 2500);

    let job = nodes[0].ctl([&["submit", "exec", "--detach", "--batch", "7"][..], &words].concat())?.text()?;
    until("some have run", || Ok(nodes[1].status(&job)?["records"]["done"].as_u64() > Some(0)))?;
    nodes[0].kill();
    assert_eq!(nodes[1].ctl(["wait", &job])?.text()?, ran.status()["result"]);
    Ok(())
}

#[test]
fn a_file_keeps_its_name_which_is_never_run() -> Result {
    let (node, input) = (Node::start(ONE_SLOT)?, Folder::new());
    let names = ["$(touch x).txt", "-n", "a b/it's \"so\".tar.gz", "line\nend.txt", "{}"];
    names.iter().for_each(|name| input.add(name, format!("<{name}>")));
    let contents: String = names.iter().map(|name| format!("<{name}>")).collect();
    for command in
        [&["cat", "{}"][..], &["cat"], &["cat {} && ! test -e x"], &["bash", "-c", "cat \"{//}\"/'{/}'"]]
    {
        let ran = exec(&node, &[&[input.path(), "--"], command].concat())?.ends(0);
        assert_eq!(ran.file("stdout"), contents, "{command:?}");
    }
    let copied = shell(&node, &[input.path()], "cp {} \"$MESH_OUT\"/{/.}.copy")?.ends(0);
    assert_eq!(copied.file("files/it's \"so\".tar.copy"), format!("<{}>", names[2]));
    Ok(())
}

#[test]
fn lines_and_shipped_files_reach_the_command() -> Result {
    let (node, here) = (Node::start(&["--slots", "2"])?, Folder::new());
    here.add("list", "b b\r\n\r\na\r\nb b\r\n");
    here.add(
        "bin/show",
        "echo \"$1 $2 $(cat model/deep/weights) $GREETING\"; rm model; echo spoilt 2>&- >show || true",
    );
    here.add("model/deep/weights", "0.5");
    for program in ["show", "./show", "bin/show"] {
        let flags =
            ["--lines", "list", "--file", "bin/show", "--file", "model", "--env", "GREETING", "--out", "out"];
        let mut submit = node.ctl_command();
        submit.args(["submit", "exec"]).args(flags).args(["--", program, "{#}", "{}"]);
        run(submit.current_dir(here.path()).env("GREETING", "hello"))?.text()?;
        assert_eq!(noted(&here, "out/stdout"), ["1 b b 0.5 hello", "2 a 0.5 hello", "3 b b 0.5 hello"]);
    }
    assert_eq!(fs::read_dir(node.data_dir().join("work/files"))?.count(), 1, "they are written out once");
    let unnamed = exec(&node, &["--lines", &here.join("list"), "--", "tr", "ab", "AB"])?;
    assert_eq!(unnamed.ends(0).file("stdout"), "B B\nA\nB B\n");
    let shared_name = exec(
        &node,
        &[
            here.path(),
            "--file",
            &here.join("model"),
            "--",
            "test",
            "-f",
            "{}",
            "-a",
            "-f",
            "model/deep/weights",
        ],
    )?;
    shared_name.ends(0);
    assert_eq!(
        exec(&node, &["--range", "09..10", "--", "A=b", "printenv", "A", "MESH_KEY"])?.ends(0).file("stdout"),
        "b\n09\nb\n10\n"
    );
    Ok(())
}

#[test]
fn large_and_empty_outputs_come_back_whole() -> Result {
    let (node, input) = (Node::start(ONE_SLOT)?, Folder::new());
    let sizes = [0, 200_000, 5_000_000, 10];
    sizes.iter().zip(0..).for_each(|(&size, seed)| input.add(seed.to_string(), noise(seed, size)));
    let ran = shell(&node, &[input.path(), "--batch", "3"], "tee $MESH_OUT/{} <{}; echo {} >&2")?.ends(0);
    let contents: Vec<_> = sizes.iter().zip(0..).map(|(&size, seed)| noise(seed, size)).collect();
    assert!(fs::read(ran.out.join("stdout"))? == contents.concat());
    for (name, content) in contents.iter().enumerate() {
        assert!(fs::read(ran.out.join(&format!("files/{name}")))? == *content, "{name}");
    }
    assert_eq!(ran.file("stderr"), numbers(0..4));
    assert_eq!(exec(&node, &[Folder::new().path(), "--", "false"])?.ends(0).file("stdout"), "");
    Ok(())
}

#[test]
fn two_commands_that_write_one_path_are_reported_and_both_are_kept() -> Result {
    let node = Node::start(ONE_SLOT)?;
    let script = "cd $MESH_OUT; case {} in 1|2) echo {} >a;; 3) echo 3 >a.b;; 4) mkdir a; echo 4 >a/b;; esac";
    for batch in ["1", "4"] {
        let ran = shell(&node, &["--range", "1..4", "--batch", batch], script)?.ends(3);
        let files = ["files/a", "conflicts/000000001/a", "files/a.b", "conflicts/000000002/a/b"];
        assert_eq!(files.map(|name| ran.file(name)).concat(), numbers(1..=4));
        let errors = ran.errors();
        assert_eq!(Vec::from_iter(errors.iter().map(|(key, _)| key)), ["2", "4"]);
        assert!(
            errors.iter().all(|(_, error)| error.contains(r#"record "1" wrote "files/a""#)),
            "{errors:?}"
        );
    }
    Ok(())
}

#[test]
fn a_merge_reads_all_the_output_and_its_failure_loses_none() -> Result {
    let node = Node::start(ONE_SLOT)?;
    let with = |merge| shell(&node, &["--range", "1..10", "--merge", merge], "echo {} | tee $MESH_OUT/{}");
    let ran = with("awk '{ sum += $1 } END { print sum }'; ls files | wc -l >$MESH_OUT/count")?.ends(0);
    assert_eq!(["stdout", "files/count", "files/7"].map(|name| ran.file(name)), ["55\n", "10\n", "7\n"]);
    assert_eq!(ran.status()["merges"].as_array().unwrap().len(), 1);

    let failed = with("echo no good >&2; exit 9")?.ends(1);
    assert!(failed.output.stderr.contains("--merge: exit status 9: no good"), "{}", failed.output.stderr);
    assert_eq!(failed.file("stdout"), numbers(1..=10));
    let mended = shell(
        &node,
        &["--range", "1..10", "--merge", "wc -l", "--retry-failed", failed.out.path()],
        "false",
    )?;
    assert_eq!(mended.ends(0).file("stdout"), "10\n");
    Ok(())
}

#[test]
fn commands_run_once_each_and_again_unless_they_are_cached() -> Result {
    let (nodes, marks) = (mesh(2, ONE_SLOT)?, Folder::new());
    let script = format!("echo {{}} | tee -a {}; test {{}} != 1 || sleep 4", marks.join("runs"));
    let runs_after = |words: &[&str]| {
        shell(&nodes[0], words, &script).map(|ran| ran.ends(0)).map(|_| noted(&marks, "runs").len())
    };
    assert_eq!(runs_after(&["--range", "1..6"])?, 6, "the slow one is not duplicated");
    assert_eq!(runs_after(&["--range", "2..6"])?, 11);
    assert_eq!(runs_after(&["--range", "2..6", "--cache"])?, 16);
    assert_eq!(runs_after(&["--range", "2..6", "--cache"])?, 16);
    Ok(())
}

#[test]
fn the_log_is_followed_from_another_node() -> Result {
    let (nodes, marks) = (mesh(2, ONE_SLOT)?, Folder::new());
    let script =
        format!("echo began >&2; until test -e {}; do sleep 0.1; done; echo ended >&2", marks.join("go"));
    let job = detach(&nodes[0], &["--range", "7..7"], &script)?;
    let mut follower = nodes[1]
        .ctl_command()
        .args(["logs", "--follow", &job])
        .stdout(fs::File::create(marks.join("log"))?)
        .spawn()?;
    let began = until("the line is shown", || Ok(noted(&marks, "log").contains(&"7: began".into())));
    marks.add("go", "");
    assert!(follower.wait()?.success() && began.is_ok());
    let log = noted(&marks, "log");
    assert_eq!(Vec::from_iter(log.iter().filter(|line| line.starts_with("7: "))), ["7: began", "7: ended"]);
    assert!(log.last().unwrap().starts_with("done in"), "{log:?}");
    Ok(())
}

#[test]
fn files_here_that_commands_will_not_find_are_pointed_out() -> Result {
    let (node, here) = (mesh_testnet::Node::start(ONE_SLOT)?, Folder::new());
    here.add("job.sh", "true");
    here.add("list", "job.sh\n");
    let said = |words: &[&str]| {
        mesh_testnet::run(node.ctl_command().args(["submit", "exec"]).args(words).current_dir(here.path()))
            .map(|output| output.stderr)
    };
    assert!(said(&["--range=1..1", "--", "sh ./job.sh {}"])?.contains("add --file job.sh"));
    assert!(said(&["--lines=list", "--", "cat {} | wc"])?.contains("give the files as INPUT"));
    assert!(!said(&["--lines=list", "--file=job.sh", "--", "sh", "job.sh", "{}"])?.contains("warning"));
    Ok(())
}

#[test]
fn output_is_stored_once_for_each_replica_and_scratch_files_go_at_once() -> Result {
    for (count, bytes) in [(6, 3_000_000), (150, 100_000)] {
        let nodes = mesh(2, ONE_SLOT)?;
        let script = format!("head -c {bytes} /dev/urandom | tee $TMPDIR/scratch");
        let ran = exec(&nodes[0], &["--range", &format!("1..{count}"), "--", &script])?.ends(0);
        let result = ran.status()["result"].as_str().unwrap().to_owned();
        assert_eq!(nodes[1].ctl(["cat", &result, "stdout"])?.stdout.len() as u64, count * bytes);
        let stored: u64 = nodes.iter().flat_map(replicas).map(|file| file.metadata().unwrap().len()).sum();
        assert!(stored <= count * bytes * 22 / 10, "{stored}");
        let mut left = nodes.iter().flat_map(|node| files_below(&node.data_dir().join("work")));
        assert!(!left.any(|file| file.ends_with("scratch")));
    }
    Ok(())
}

#[test]
fn output_that_is_lost_before_the_last_merge_is_computed_again() -> Result {
    let (node, folder) = (Node::start(ONE_SLOT)?, Folder::new());
    let script = format!(
        "test {{}} = 1 || until test -e {}; do sleep 0.1; done; yes {{}} | head -c 500000",
        folder.join("go")
    );
    let job = node.ctl(["submit", "exec", "--detach", "--range", "1..2", "--", &script])?.text()?;
    until("one has run", || Ok(node.status(&job)?["records"]["done"] == 1))?;
    let mut node = node;
    node.stop()?;
    for file in replicas(&node).into_iter().filter(|file| file.metadata().unwrap().len() > 100_000) {
        std::fs::remove_file(file)?;
    }
    folder.add("go", "");
    node.restart()?;
    let result = node.ctl(["wait", &job])?.text()?;
    assert!(
        node.ctl(["cat", &result, "stdout"])?.stdout
            == ["1\n", "2\n"].map(|line| line.repeat(250_000)).concat().as_bytes()
    );
    Ok(())
}

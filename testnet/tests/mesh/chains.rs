//! Jobs that read other jobs' results, parts of packs, executables, and the cache by record.

use std::fs;

use mesh_testnet::{Node, Output, mesh, run};

use crate::support::*;

/// Runs a script in a folder, as a user of the node would.
fn shell(node: &Node, folder: &Folder, script: &str) -> Result<Output> {
    run(node.with_tools("bash").args(["-ec", script]).current_dir(folder.path()))
}

#[track_caller]
fn assert_prints(node: &Node, folder: &Folder, script: &str, expected: &str) -> Result {
    let output = shell(node, folder, script)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let words = Vec::from_iter(printed.split_whitespace()).join(" ");
    assert_eq!((output.code, &words[..]), (Some(0), expected), "{script}\n{}", output.stderr);
    Ok(())
}

/// Its commands start once the folder has a file `go`.
fn held(node: &Node, folder: &Folder, script: &str) -> Result<String> {
    let go = folder.join("go");
    let script = format!("for _ in $(seq 600); do test -e {go} && break; sleep 0.1; done; {script}");
    node.ctl(["submit", "exec", "--detach", "--retries", "0", "--range", "1..2", "--", &script])?.text()
}

fn after(node: &Node, input: &str, script: &str) -> Result<String> {
    node.ctl(["submit", "exec", "--detach", input, "--", script])?.text()
}

#[test]
fn a_chain_is_left_to_the_mesh_and_outlives_the_node_that_took_it() -> Result {
    let (mut nodes, folder) = (mesh(3, ONE_SLOT)?, Folder::new());
    let first = held(&nodes[0], &folder, "echo echo {} >{}.sh; chmod +x {}.sh; echo no >{}.log")?;
    let script = format!(
        "echo own >own
        second=$(meshctl submit exec --detach job:{first}/files --exclude '*.log' -- './{{}} >{{.}}.txt')
        meshctl submit exec --detach --range 1..1 --file own --file job:$second/files --file job:{first}/files/1.log \
            -- 'cat files/* own 1.log'"
    );
    let third = shell(&nodes[0], &folder, &script)?.text()?;
    await_why(&nodes[1], &third, &["needs the result", &first])?;
    nodes[0].kill();
    folder.add("go", "");
    let script = format!(
        "meshctl wait {third} --out out >&2; cat out/stdout; meshctl jobs --json | grep -o '\"workload\"' | wc -l"
    );
    assert_prints(&nodes[1], &folder, &script, "1 2 own no 3")
}

#[test]
fn a_job_that_cannot_have_its_input_says_why() -> Result {
    let (node, folder) = (Node::start(ONE_SLOT)?, Folder::new());
    let [sound, faulty, cancelled] =
        ["touch {}", "test {} = 1", "true"].map(|script| held(&node, &folder, script).unwrap());
    let astray = after(&node, &format!("job:{sound}/flies"), "cat {}")?;
    let [partial, orphan] =
        [&faulty, &cancelled].map(|job| after(&node, &format!("job:{job}"), "cat {}").unwrap());
    let last = after(&node, &format!("job:{orphan}/files"), "cat {}")?;
    node.ctl(["cancel", &cancelled])?.text()?;
    folder.add("go", "");
    assert_refused(&node.ctl(["wait", &last])?, 1, &[&orphan, &cancelled, "was cancelled"]);
    assert_refused(&node.ctl(["wait", &partial])?, 1, &[&faulty, "1 of the records failed", "pack:"]);
    assert_refused(&node.ctl(["wait", &astray])?, 1, &[&sound, "flies", "errors.jsonl, files/, retry.jsonl"]);
    let submit = |input: &str| node.ctl(["submit", "exec", input, "--", "cat"]);
    assert_refused(&submit(&format!("job:{sound}/files/3"))?, 1, &["files/1, files/2"]);
    assert_refused(&submit(&format!("job:{cancelled}"))?, 1, &["was cancelled"]);
    assert_refused(&submit("job:0123456789abcdef")?, 1, &["there is no job"]);
    assert_refused(&submit("job:last")?, 2, &["no job's id"]);
    Ok(())
}

#[test]
fn folders_and_globs_choose_the_same_files_from_a_disk_and_from_a_pack() -> Result {
    let (node, folder) = (Node::start(ONE_SLOT)?, Folder::new());
    for name in ["a/1.txt", "a/2.log", "a/old/3.txt", "a.txt", "b/4.txt"] {
        folder.add(format!("data/{name}"), format!("{name}\n"));
    }
    folder.add("data/b/big", noise(1, 5 << 20));
    let check = |script, expected| assert_prints(&node, &folder, script, expected);
    check("meshctl put data --name lab/data >&2", "")?;
    check(
        "for input in data/a pack:lab/data/a/; do
            meshctl submit exec $input --include '*.txt' --exclude old --out out -- echo {} >&2; cat out/stdout
            meshctl put $input --include '*.txt' >>ids
        done; uniq ids | wc -l",
        "1.txt 1.txt 1",
    )?;
    check(
        "meshctl submit exec pack:lab/data/b/big --file pack:lab/data/a --out out -- 'wc -c {}; cat a/old/*' >&2
        cat out/stdout; meshctl run --file pack:lab/data/a/1.txt cat ::: 1.txt",
        "5242880 big a/old/3.txt a/1.txt",
    )?;
    for input in ["data", "pack:lab/data"] {
        let refused =
            shell(&node, &folder, &format!("meshctl submit exec {input} --include '*.jpg' -- cat"))?;
        assert_refused(&refused, 1, &["leave no file", "such as"]);
    }
    Ok(())
}

#[test]
fn executables_stay_so_and_change_no_other_id() -> Result {
    let (node, folder) = (Node::start(ONE_SLOT)?, Folder::new());
    folder.add("data/big", noise(1, 5 << 20));
    folder.add("data/tool", "echo hello");
    let check = |script, expected| assert_prints(&node, &folder, script, expected);
    check("meshctl put data >ids; chmod +x data/*; meshctl put data >>ids; uniq ids | wc -l", "1")?;
    check(
        "touch data/plain; meshctl get $(head -1 ids) --out back; meshctl get $(meshctl put data) --out back
        find back -type f -perm -100 | sort",
        "back/big back/tool",
    )?;
    check(
        r#"script='test {} = 1 -o -e $0 || exit 1; touch same plain{} own{} $MESH_OUT/out{}; chmod +x same own{} $MESH_OUT/*'
        meshctl submit exec --range 1..2 --retries 0 --out first -- sh -c "$script" $PWD/mended >&2 || touch mended
        meshctl submit exec --range 1..2 --retry-failed first --merge 'cp -p files/own1 merged' --out out \
            -- sh -c "$script" $PWD/mended >&2
        cd out; find * -type f -perm -100 | sort"#,
        "by-record/1/same by-record/2/same files/merged files/out1 files/out2 files/own1 files/own2",
    )
}

#[test]
fn the_cache_works_by_record() -> Result {
    let (node, folder) = (Node::start(&["--slots", "2"])?, Folder::new());
    let log = folder.join("log");
    let runs = |input: &str, words: &str| -> Result<(usize, String)> {
        fs::write(&log, "")?;
        let script = format!(
            "meshctl submit exec --cache {input} --out out -- 'echo >>{log}; echo {words}' >&2; cat out/stdout"
        );
        let printed = shell(&node, &folder, &script)?.text()?;
        Ok((fs::read(&log)?.len(), printed.replace('\n', " ")))
    };
    assert_eq!(runs("--range 1..4", "{}")?.0, 4);
    assert_eq!(runs("--range 1..5", "{}")?, (1, "1 2 3 4 5".into()));
    assert_eq!(runs("--range 1..2", "{#}:{}")?.0, 2);
    assert_eq!(runs("--range 2..3", "{#}:{}")?, (2, "1:2 2:3".into()));
    folder.add("list", "b\nc\n");
    assert_eq!(runs("--lines list", "{}")?.0, 2);
    folder.add("list", "a\nb\nc\n");
    assert_eq!(runs("--lines list", "{}")?, (1, "a b c".into()));
    (0..2100).for_each(|number| folder.add(format!("many/{number}"), ""));
    assert_eq!(runs("many", "{}")?.0, 2100);
    folder.add("many/1000a", "");
    assert_eq!(runs("many", "{}")?.0, 1);
    let twice =
        format!("for _ in 1 2; do meshctl run --cache 'echo >>{log}; cat' ::: list; done; wc -l <{log}");
    assert_prints(&node, &folder, &twice, "a b c a b c 2")
}

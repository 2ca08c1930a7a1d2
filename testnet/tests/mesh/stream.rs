//! Hadoop Streaming jobs on real daemons.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use mesh_testnet::{Node, Output, eventually, mesh, run};

use crate::support::*;

const MEMORY_MIB: usize = 48;

fn stream(node: &Node, folder: &Folder, words: &[&str]) -> Result<Output> {
    run(node.ctl_command().current_dir(folder.path()).args(["submit", "stream"]).args(words))
}

fn read(folder: &Folder, name: &str) -> String {
    fs::read_to_string(folder.join(name)).unwrap_or_default()
}

#[test]
fn a_job_in_hadoops_spelling_finds_its_files_and_archives() -> Result {
    let (node, folder) = (Node::start(ONE_SLOT)?, Folder::new());
    folder.add("in/1.txt", "b\na\n");
    folder.add("in/2.txt", "c\na\n");
    folder.add("bin/map.sh", "#!/bin/sh\ngrep -vf stop\necho reporter:counter:own,mappers,1 >&2\n");
    folder.add("stop-words", "c\n");
    folder.add(
        "tools/count",
        "#!/bin/sh\nuniq -c | while read -r n word; do echo \"$word $n$(cat zipped/unit)\"; done\n",
    );
    folder.add("unit", "x");
    let pack = "chmod +x tools/count && tar czf tools.tgz tools && python3 -m zipfile -c unit.zip unit";
    run(Command::new("sh").args(["-c", pack]).current_dir(folder.path()))?.text()?;
    fs::create_dir(folder.join("out"))?;
    let line = "-D mapred.reduce.tasks=2 -files stop-words#stop -archives tools.tgz,unit.zip#zipped -input in/*.txt \
                -output out -mapper map.sh -file bin/map.sh -reducer tools.tgz/tools/count --json";
    let words = Vec::from_iter(line.split(' '));

    assert_eq!(stream(&node, &folder, &words)?.json()?["tallies"]["own.mappers"], 2);
    let parts = ["out/_SUCCESS", "out/part-00000", "out/part-00001"];
    assert_eq!(parts.map(|name| read(&folder, name)), ["", "a 2x\t\n", "b 1x\t\n"]);
    assert_eq!(files_below(folder.join("out").as_ref()).len(), parts.len() + 1, "and the list of them");
    assert_refused(&stream(&node, &folder, &words)?, 1, &["out", "already exists"]);
    assert_refused(&stream(&node, &folder, &["in", "-libjars", "my.jar"])?, 2, &["-libjars my.jar"]);
    let broken = stream(&node, &folder, &["in", "-archives", "unit.zip", "-mapper", "cat unit.zip/none"])?;
    assert_refused(&broken, 1, &["4 attempts", "mapper", "exit status 1", "No such file"]);
    Ok(())
}

#[test]
fn inputs_may_share_a_name_but_may_not_be_sequence_files() -> Result {
    let (node, folder) = (Node::start(ONE_SLOT)?, Folder::new());
    folder.add("logs/a/day/access.log", "1\n");
    folder.add("logs/b/day/access.log", "2\n");
    for (input, out) in [("logs/*/day/access.log", "files"), ("logs/{a,b}/day", "folders")] {
        stream(&node, &folder, &["-input", input, "-mapper", "printenv map_input_file", "-output", out])?
            .text()?;
        assert_eq!(read(&folder, &format!("{out}/part-00000")), "a/day/access.log\t\nb/day/access.log\t\n");
    }
    ["a/_raw/x", "a/_raw/_logs/y", "a/_logs/z"].iter().for_each(|name| folder.add(name, name));
    stream(&node, &folder, &["-input", "a/_raw/*", "-input", "logs/a", "-output", "named"])?.text()?;
    assert_eq!(read(&folder, "named/part-00000"), "1\t\na/_raw/x\t\n");
    stream(&node, &folder, &["a/_raw", "a/_logs", "logs/a", "--out", "folder"])?.text()?;
    assert_eq!(read(&folder, "folder/part-00000"), "1\t\na/_raw/x\t\n");
    assert_refused(&stream(&node, &folder, &["a"])?, 1, &["every input file is skipped"]);
    let pack = node.ctl(["put", &folder.join("logs")])?.text()?;
    node.ctl(["export", pack.trim(), "--seqfile", &folder.join("logs.seq")])?.text()?;
    assert_refused(&stream(&node, &folder, &["logs.seq"])?, 1, &["logs.seq is a SequenceFile"]);
    node.ctl(["put", &folder.join("logs.seq"), "--raw", "--name", "raw"])?.text()?;
    assert_refused(&stream(&node, &folder, &["pack:raw"])?, 1, &["logs.seq", "a SequenceFile"]);
    Ok(())
}

#[test]
fn a_program_that_fails_on_one_node_is_run_on_another() -> Result {
    let (nodes, folder) = (mesh(2, ONE_SLOT)?, Folder::new());
    (0..6).for_each(|number| folder.add(format!("in/{number}"), format!("{number}\n")));
    // The node that is first to run it is the one where it fails.
    let fails_here = format!("ln -s $MESH_NODE {0}; test $(readlink {0}) != $MESH_NODE", folder.join("bad"));
    let mapper = format!("sh -c 'cat; {fails_here}'");
    let status =
        stream(&nodes[0], &folder, &["in", "--mapper", &mapper, "--out", "out", "--json"])?.json()?;
    assert_eq!(read(&folder, "out/part-00000"), "0\t\n1\t\n2\t\n3\t\n4\t\n5\t\n");
    let log = nodes[1].ctl(["logs", status["id"].as_str().unwrap()])?.text()?;
    assert!(log.contains("another node passed") || log.contains("barred"), "{log}");
    Ok(())
}

#[test]
fn a_node_killed_in_the_shuffle_costs_only_its_own_reducer() -> Result {
    let (mut nodes, folder) = (mesh(3, ONE_SLOT)?, Folder::new());
    let lines = Vec::from_iter((0..60_000).map(|number| format!("{}\t{number}", number % 1000)));
    (0..)
        .zip(lines.chunks(10_000))
        .for_each(|(name, lines)| folder.add(format!("in/{name}"), lines.join("\n")));
    let [mapped, reducing, gate] = ["mapped", "reducing", "gate"].map(|name| folder.join(name));
    let mapper = format!("sh -c 'echo >>{mapped}; cat'");
    let reducer =
        format!("sh -c 'echo $MESH_NODE >>{reducing}; until test -e {gate}; do sleep 0.05; done; cat'");
    let words = ["in", "--mapper", &mapper, "--reducer", &reducer, "--reducers", "5", "--detach"];
    let job = stream(&nodes[0], &folder, &words)?.text()?;

    let victim =
        eventually("a reducer runs", || Ok(read(&folder, "reducing").lines().next().map(String::from)))?;
    let ids = nodes.iter().map(Node::id).collect::<Result<Vec<_>>>()?;
    drop(nodes.remove(ids.iter().position(|id| *id == victim).unwrap()));
    folder.add("gate", "");
    let result = nodes[0].ctl(["wait", &job])?.text()?;

    assert_eq!(
        [read(&folder, "mapped"), read(&folder, "reducing")].map(|log| log.lines().count()),
        [6, 5 + 1]
    );
    assert_eq!(result, stream(&Node::start(ONE_SLOT)?, &folder, &["in", "--reducers", "5"])?.text()?);
    Ok(())
}

#[test]
fn ten_times_the_memory_limit_is_sorted_although_half_has_one_key() -> Result {
    const LINE_BYTES: usize = 1024;
    let node = Node::start(&["--slots", "1", "--memory", &format!("{MEMORY_MIB}MiB")])?;
    let (folder, count) = (Folder::new(), 10 * (MEMORY_MIB << 20) / LINE_BYTES);
    let (mut text, padding) = (String::new(), "x".repeat(LINE_BYTES - 15));
    for number in 0..count {
        let key = if number % 2 == 0 { 0 } else { number * 7919 % count };
        writeln!(text, "{key:06}\t{:06} {padding}", count - number)?;
    }
    folder.add("text", text);
    let reducer = "sh -c 'cut -c -13 | tee $TMPDIR/seen | LC_ALL=C sort -cu && wc -l <$TMPDIR/seen'";
    // A split is then too big for memory as well.
    let words =
        ["text", "--reducer", reducer, "-Dmapred.min.split.size=60000000", "--retries", "0", "--out", "out"];
    stream(&node, &folder, &words)?.text()?;
    assert_eq!(read(&folder, "out/part-00000"), format!("{count}\t\n"));
    Ok(())
}

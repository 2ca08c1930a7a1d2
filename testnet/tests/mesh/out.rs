//! What `--out` does with the files that are there already.

use std::fs;

use mesh_testnet::{Node, Output, run};

use crate::support::*;

fn meshctl(node: &Node, here: &Folder, words: &[&str]) -> Result<Output> {
    run(node.ctl_command().args(words).current_dir(here.path()))
}

/// Each file below `folder` in the result, with its text.
fn texts(here: &Folder, folder: &str) -> Vec<String> {
    let out = here.join("out");
    let mut files = files_below(format!("{out}/{folder}").as_ref());
    files.sort();
    let describe = |path: std::path::PathBuf| {
        format!(
            "{}={}",
            path.strip_prefix(&out).unwrap().display(),
            fs::read_to_string(&path).unwrap().trim()
        )
    };
    files.into_iter().map(describe).collect()
}

#[test]
fn a_result_replaces_the_last_one_and_loses_none_of_the_users_files() -> Result {
    let (node, here) = (Node::start(ONE_SLOT)?, Folder::new());
    let submit =
        |script| meshctl(&node, &here, &["submit", "exec", "--range=1..3", "--out=out", "--", script]);
    here.add("out/stdout", "mine");
    here.add("out/files/own", "mine");
    let first = submit("mkdir {}; echo old >{}/a; echo old >{}.txt")?;
    assert!(first.code == Some(0) && first.stderr.contains("out/.meshd-replaced/1"), "{first:?}");
    here.add("out/files/2/a", "edited");
    here.add("out/files/2.txt", "edited");

    submit("case {} in 1) echo new | tee 1 >1.txt;; 2) echo new >2.txt;; esac")?.text()?;
    assert_eq!(
        texts(&here, "files"),
        ["files/1=new", "files/1.txt=new", "files/2/a=edited", "files/2.txt=new", "files/own=mine"]
    );
    assert_eq!(
        texts(&here, ".meshd-replaced"),
        [".meshd-replaced/1/stdout=mine", ".meshd-replaced/2/files/2.txt=edited"]
    );
    assert!(!fs::exists(here.join("out/files/3"))?);

    let result = meshctl(&node, &here, &["submit", "exec", "--range=4..4", "--", "echo {} >{}"])?.text()?;
    meshctl(&node, &here, &["get", &result, "--out=out"])?.text()?;
    assert_eq!(texts(&here, "files"), ["files/2/a=edited", "files/4=4", "files/own=mine"]);
    ["out/files/own", "out/files/2/a"].iter().try_for_each(|name| fs::remove_file(here.join(name)))?;
    assert_eq!(meshctl(&node, &here, &["put", "out"])?.text()?, result, "the list is no input");
    let chained = meshctl(&node, &here, &["submit", "exec", "out/files", "--out=out", "--", "true"])?;
    assert_refused(&chained, 1, &["files/4", "another --out"]);
    for flags in [["--lines", "out/files/4"], ["--range=1..1", "--file=out/files/4"]] {
        let chained =
            meshctl(&node, &here, &["submit", "exec", flags[0], flags[1], "--out=out", "--", "true"])?;
        assert_refused(&chained, 1, &["is an input", "another --out"]);
    }
    Ok(())
}

#[test]
fn files_that_no_result_brought_are_never_removed() -> Result {
    let (node, here) = (Node::start(ONE_SLOT)?, Folder::new());
    here.add("out/files/same", "1\n");
    here.add("stored/_SUCCESS", "");
    here.add("stored/files/part", "2");
    let pack = meshctl(&node, &here, &["put", "stored"])?.text()?;
    meshctl(&node, &here, &["get", &pack, "--out=out"])?.text()?;
    for script in ["echo {} >same", "true"] {
        meshctl(&node, &here, &["submit", "exec", "--range=1..1", "--out=out", "--", script])?.text()?;
    }
    assert_eq!(texts(&here, "files"), ["files/part=2", "files/same=1"]);
    Ok(())
}

#[test]
fn success_is_marked_only_once_every_part_is_there() -> Result {
    let (node, here) = (Node::start(ONE_SLOT)?, Folder::new());
    here.add("text", "a\n");
    let job = meshctl(&node, &here, &["submit", "stream", "text", "--detach"])?.text()?;
    here.add("out/_SUCCESS", "");
    here.add("out/part-00000/in-the-way", "");
    assert_eq!(meshctl(&node, &here, &["wait", &job, "--out=out"])?.code, Some(1));
    assert!(!fs::exists(here.join("out/_SUCCESS"))?);
    fs::remove_dir_all(here.join("out/part-00000"))?;
    meshctl(&node, &here, &["wait", &job, "--out=out"])?.text()?;
    assert_eq!(
        [texts(&here, "_SUCCESS"), texts(&here, "part-00000")].concat(),
        ["_SUCCESS=", "part-00000=a"]
    );
    Ok(())
}

#[test]
fn a_job_that_gives_nothing_sets_the_last_result_aside_once() -> Result {
    let (node, here) = (Node::start(ONE_SLOT)?, Folder::new());
    here.add("in/a", "1");
    fs::create_dir(here.join("none"))?;
    let submit = |input, script| meshctl(&node, &here, &["submit", "exec", input, "--out=out", "--", script]);
    let copies = || Vec::from_iter(texts(&here, "").into_iter().filter(|text| text.contains("/b=")));
    submit("in", "cp {} b")?.text()?;
    (0..2).try_for_each(|_| submit("in", "pc {} b").map(|typo| assert_eq!(typo.code, Some(3))))?;
    assert_eq!(copies(), [".meshd-replaced/1/files/b=1"]);
    assert!(!fs::exists(here.join("out/files"))? && !fs::exists(here.join("out/.meshd-replaced/2"))?);
    submit("in", "cp {} b")?.text()?;
    submit("none", "cp {} b")?.text()?;
    assert_eq!(copies(), [".meshd-replaced/1/files/b=1", ".meshd-replaced/2/files/b=1"]);
    Ok(())
}

#[test]
fn a_retry_refuses_output_that_was_edited() -> Result {
    let (node, here) = (Node::start(ONE_SLOT)?, Folder::new());
    let submit = |flag| {
        meshctl(&node, &here, &["submit", "exec", "--range=1..3", flag, "--", "echo {}; test {} != 2"])
    };
    assert_eq!(submit("--out=out")?.code, Some(3));
    assert_eq!(submit("--retry-failed=out")?.code, Some(3));
    here.add("out/stdout", "3\n1\n");
    assert_refused(&submit("--retry-failed=out")?, 1, &["out/stdout has been changed"]);
    Ok(())
}

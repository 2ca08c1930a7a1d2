//! The manual's examples: each `sh` block that a `text` block follows must print that text.

use mesh_testnet::{Node, run};

use crate::support::*;

fn check(page: &str) -> Result {
    let (node, text) =
        (Node::start(&["--slots", "2"])?, std::fs::read_to_string(repository("docs").join(page))?);
    let blocks: Vec<_> = text.split("```").skip(1).step_by(2).collect();
    let examples =
        blocks.windows(2).filter_map(|pair| pair[0].strip_prefix("sh\n").zip(pair[1].strip_prefix("text\n")));
    assert!(examples.clone().count() > 0);
    for (script, expected) in examples {
        let (folder, mut shell) = (Folder::new(), node.with_tools("bash"));
        std::os::unix::fs::symlink(repository("examples"), folder.join("examples"))?;
        assert_eq!(
            run(shell.args(["-ec", script]).current_dir(folder.path()))?.text()?,
            expected.trim(),
            "{script}"
        );
    }
    Ok(())
}

#[test]
fn for_those_who_come_from_gnu_parallel() -> Result {
    check("guide/parallel.md")
}

#[test]
fn for_those_who_come_from_hadoop() -> Result {
    check("guide/hadoop.md")
}

#[test]
fn for_workers() -> Result {
    check("reference/worker.md")
}

#[test]
fn for_terrain() -> Result {
    check("reference/terrain.md")
}

#[test]
fn for_parsing() -> Result {
    check("reference/parse.md")
}

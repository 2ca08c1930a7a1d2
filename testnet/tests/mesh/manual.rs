//! The manual's examples: each `sh` block that a `text` block follows must print that text.

use std::process::Command;

use mesh_testnet::{Node, program_path, run};

use crate::support::*;

fn check(page: &str) -> Result {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let (node, text) =
        (Node::start(&["--slots", "2"])?, std::fs::read_to_string(root.join("docs").join(page))?);
    let path = format!("{}:{}", program_path("").display(), std::env::var("PATH")?);
    let blocks: Vec<_> = text.split("```").skip(1).step_by(2).collect();
    let examples =
        blocks.windows(2).filter_map(|pair| pair[0].strip_prefix("sh\n").zip(pair[1].strip_prefix("text\n")));
    assert!(examples.clone().count() > 0);
    for (script, expected) in examples {
        let (folder, mut shell) = (Folder::new(), Command::new("bash"));
        std::os::unix::fs::symlink(root.join("examples"), folder.join("examples"))?;
        shell
            .args(["-ec", script])
            .current_dir(folder.path())
            .env("PATH", &path)
            .env("MESH_DIR", node.data_dir());
        assert_eq!(
            run(shell.env_remove("MESH_URL").stdin(std::process::Stdio::null()))?.text()?,
            expected.trim(),
            "{script}"
        );
    }
    Ok(())
}

#[test]
fn for_those_who_come_from_gnu_parallel() -> Result {
    check("parallel.md")
}

#[test]
fn for_those_who_come_from_hadoop() -> Result {
    check("hadoop.md")
}

#[test]
fn for_workers() -> Result {
    check("worker.md")
}

#[test]
fn for_terrain() -> Result {
    check("terrain.md")
}

#[test]
fn for_parsing() -> Result {
    check("parse.md")
}

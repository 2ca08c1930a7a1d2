//! The manual's examples and links.
//!
//! An example is an `sh` block whose next block is `text`. It must print that text, in which `...` stands for
//! anything. A page's examples run as a reader would type them: in order, in one shell, in an empty folder.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use mesh_testnet::{Host, Node, mesh, mesh_with, program, program_path, run};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::*;
use crate::with_tools::seaweed::Seaweed;

/// Declares a test for each page, and the list of those pages.
macro_rules! pages {
    ($($(#[$attribute:meta])* $test:ident: $page:literal $setting:ident,)*) => {
        const TESTED: &[&str] = &[$($page),*];
        $(#[test] $(#[$attribute])* fn $test() -> Result { $setting($page) })*
    };
}

pages! {
    the_tutorial: "guide/tutorial.md" with_no_mesh,
    installing: "guide/install.md" with_no_mesh,
    growing: "guide/growing.md" with_no_mesh,
    own_commands: "guide/exec.md" on_two_nodes,
    in_place_of_parallel: "guide/run.md" on_two_nodes,
    faces: "guide/faces.md" on_two_nodes,
    terrain: "guide/terrain.md" on_two_nodes,
    parsing: "guide/parse.md" on_two_nodes,
    hadoop: "guide/hadoop.md" on_two_nodes,
    storing_data: "guide/data.md" on_two_nodes,
    chains: "guide/chains.md" on_two_nodes,
    following_jobs: "guide/jobs.md" on_two_nodes,
    the_dashboard: "guide/dashboard.md" on_two_nodes,
    running_a_mesh: "guide/operation.md" on_two_nodes,
    watching_a_mesh: "guide/monitoring.md" on_two_nodes,
    workers: "reference/worker.md" on_two_nodes,
    #[ignore = "needs the Python package in target/peers"]
    python: "guide/python.md" on_two_nodes,
    #[ignore = "needs the Python package in target/peers"]
    joblib: "guide/joblib.md" on_two_nodes,
    #[ignore = "needs the Python package in target/peers"]
    dask: "guide/dask.md" on_two_nodes,
    #[ignore = "needs the Python package in target/peers"]
    snakemake: "guide/snakemake.md" on_two_nodes,
    #[ignore = "needs uv in target/peers"]
    environments: "guide/environments.md" with_wheels,
    #[ignore = "needs pyodm in target/peers"]
    webodm: "guide/webodm.md" with_no_mesh,
    #[ignore = "needs MESH_TEST_DATA"]
    drone: "guide/drone.md" with_photos,
    #[ignore = "needs SeaweedFS in target/seaweedfs"]
    s3_and_shared_disks: "guide/s3.md" with_a_bucket,
}

fn with_no_mesh(page: &str) -> Result {
    follow(page, &Folder::new(), &[])
}

fn on_two_nodes(page: &str) -> Result {
    follow(page, &Folder::new(), &[reaching(&mesh(2, ONE_SLOT)?[0])])
}

fn with_photos(page: &str) -> Result {
    let (nodes, folder) = (mesh(2, ONE_SLOT)?, Folder::new());
    for name in (18..=22).map(|number| format!("DJI_00{number}.JPG")) {
        let photo = fs::read(test_data().join("../drone/brighton/images").join(&name))?;
        folder.add(format!("photos/{name}"), photo);
    }
    follow(page, &folder, &[reaching(&nodes[0])])
}

fn with_wheels(page: &str) -> Result {
    let (nodes, cache) = (mesh(2, ONE_SLOT)?, Folder::new());
    let wheels = ("UV_FIND_LINKS", program_path("../wheels").display().to_string());
    let offline = [wheels, ("UV_OFFLINE", "1".into()), ("XDG_CACHE_HOME", cache.path().into())];
    follow(page, &Folder::new(), &[&offline[..], &[reaching(&nodes[0])]].concat())
}

fn with_a_bucket(page: &str) -> Result {
    let store = Seaweed::start()?;
    let nodes = mesh_with([Host::loopback(), Host::loopback()], |daemon| {
        daemon.args(ONE_SLOT).envs(store.variables())
    })?;
    follow(page, &Folder::new(), &[&store.variables()[..], &[reaching(&nodes[0])]].concat())
}

fn reaching(node: &Node) -> (&'static str, String) {
    ("MESH_DIR", node.data_dir().display().to_string())
}

/// Runs a page's examples in `folder`, and ends the nodes that they have started.
fn follow(page: &str, folder: &Folder, variables: &[(&str, String)]) -> Result {
    const PROLOGUE: &str =
        "echo $$ >.shell; trap 'status=$?; kill $(jobs -p) 2>/dev/null || :; wait; exit $status' EXIT\n";
    const BOUNDARY: &str = "@end-of-example@";
    let text = fs::read_to_string(repository("docs").join(page))?;
    let examples = examples(&text);
    assert!(!examples.is_empty(), "{page} has no example");
    let script: String = examples.iter().map(|(script, _)| format!("{script}echo {BOUNDARY}\n")).collect();

    symlink(repository("examples"), folder.join("examples"))?;
    let mut path = vec![program_path(""), program_path("../peers/bin")];
    path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    // An absolute path replaces the folder of the mesh's programs, and keeps their clean environment.
    let mut shell = program("/bin/bash");
    shell.args(["-ec", &format!("{PROLOGUE}{script}")]).current_dir(folder.path()).process_group(0);
    shell.env("PATH", std::env::join_paths(path)?).env("LC_ALL", "C").env("no_proxy", "*");
    shell.env("MESH_DIR", folder.join("no-node")).envs(variables.iter().cloned());
    let output = run(&mut shell).inspect_err(|_| {
        let group = fs::read_to_string(folder.join(".shell")).ok().and_then(|id| id.trim().parse().ok());
        let _ = group.and_then(Pid::from_raw).map(|group| kill_process_group(group, Signal::KILL));
    })?;

    let printed = output.text().with_context(|| String::from_utf8_lossy(&output.stdout).into_owned())?;
    assert_eq!(printed.matches(BOUNDARY).count(), examples.len(), "{printed}");
    for ((script, expected), printed) in examples.iter().zip(printed.split(BOUNDARY)) {
        assert!(fits(printed.trim(), expected.trim()), "{script}\nprints\n{printed}\nand not\n{expected}");
    }
    Ok(())
}

fn fits(text: &str, pattern: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once("...") else { return text == pattern };
    text.strip_prefix(start)
        .is_some_and(|rest| (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| fits(rest, pattern)))
}

/// Each starts with the name of its language.
fn code_blocks(text: &str) -> Vec<&str> {
    text.split("```").skip(1).step_by(2).collect()
}

/// Each script, with what it must print.
fn examples(text: &str) -> Vec<(&str, &str)> {
    let blocks = code_blocks(text);
    let pairs = blocks.iter().zip(blocks.iter().skip(1));
    pairs
        .filter_map(|(script, output)| script.strip_prefix("sh\n").zip(output.strip_prefix("text\n")))
        .collect()
}

fn pages_in(folder: &str) -> Vec<PathBuf> {
    let mut files = files_below(&repository(folder));
    files.retain(|path| path.extension().is_some_and(|ending| ending == "md"));
    files
}

#[test]
fn every_guide_opens_with_an_example_and_every_example_has_a_test() -> Result {
    for path in [pages_in("docs/guide"), pages_in("docs/reference")].concat() {
        let (page, text) = (path.strip_prefix(repository("docs"))?, fs::read_to_string(&path)?);
        let opens_with_one = matches!(code_blocks(&text)[..], [script, output, ..]
            if script.starts_with("sh\n") && output.starts_with("text\n"));
        assert!(opens_with_one || !page.starts_with("guide"), "{page:?} does not open with an example");
        let is_tested = TESTED.iter().any(|tested| Path::new(tested) == page);
        assert!(is_tested || examples(&text).is_empty(), "no test runs the examples of {page:?}");
    }
    Ok(())
}

fn prose(text: &str) -> String {
    text.split("```").step_by(2).collect()
}

/// The anchors of a page's headings, as GitHub makes them.
fn anchors(text: &str) -> BTreeSet<String> {
    let mut anchors = BTreeSet::new();
    for heading in prose(text).lines().filter(|line| line.starts_with('#')) {
        let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        anchor.retain(|letter| letter.is_alphanumeric() || "-_".contains(letter));
        let mut names = std::iter::once(anchor.clone()).chain((1..).map(|count| format!("{anchor}-{count}")));
        anchors.extend(names.find(|name| !anchors.contains(name)));
    }
    anchors
}

#[test]
fn every_relative_link_and_anchor_resolves() -> Result {
    let mut broken = Vec::new();
    for page in ["README.md", "CHANGELOG.md", "docs"].map(pages_in).concat() {
        let without_code: String = prose(&fs::read_to_string(&page)?).split('`').step_by(2).collect();
        let links = without_code.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        let links =
            links.chain(without_code.split("src=\"").skip(1).filter_map(|rest| rest.split('"').next()));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || fs::read_to_string(&target).is_ok_and(|text| anchors(&text).contains(anchor));
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.strip_prefix(repository(""))?.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    Ok(())
}

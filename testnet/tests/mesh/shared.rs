//! `--shared`: files that the nodes read in place.

use mesh_testnet::{Node, mesh, run, until};

use crate::support::*;

#[test]
fn the_result_is_that_of_a_stored_folder_and_nothing_is_copied() -> Result {
    let (nodes, pictures, texts) = (mesh(2, ONE_SLOT)?, Folder::of_pictures(40, 100), Folder::new());
    assert_eq!(submit(&nodes[0], &pictures, &["--shared"])?.text()?, undisturbed(&pictures)?);

    texts.add("empty", "");
    texts.add("long", (0..1_300_000).map(|number| format!("{number}\n")).collect::<String>());
    let jobs: [&[&str]; 2] = [
        &["exec", texts.path(), "--", "sha256sum"],
        &["stream", texts.path(), "--mapper=sed -n /77777/p", "--reducer=cat"],
    ];
    let results =
        |flag| jobs.map(|words| nodes[0].ctl(["submit", flag].iter().chain(words)).unwrap().text().unwrap());
    let in_place = results("--shared");
    let stored: u64 = replicas(&nodes[0]).iter().map(|path| path.metadata().unwrap().len()).sum();
    assert!(stored < 2 << 20, "{stored}");
    assert_eq!(in_place, results("--no-speculate"));
    Ok(())
}

#[test]
fn a_file_that_changes_or_goes_costs_its_record_and_one_that_was_read_is_warned_of() -> Result {
    let (node, input, out) = (Node::start(ONE_SLOT)?, Folder::new(), Folder::new());
    ["a", "b", "c", "d"].iter().for_each(|name| input.add(name, name));
    // The first command has its own file by the time that it changes it.
    let script = format!("cat; if [ $MESH_KEY = a ]; then cd {}; echo >>a; echo >>b; rm c; fi", input.path());
    let output = node.ctl([
        "submit",
        "exec",
        "--shared",
        input.path(),
        "--batch=4",
        "--out",
        out.path(),
        "--",
        &script,
    ])?;
    assert_refused(&mesh_testnet::Output { stdout: Vec::new(), ..output }, 3, &["3 files changed"]);
    let errors = Vec::from_iter(out.lines("errors.jsonl").iter().map(ToString::to_string)).concat();
    assert!(errors.contains("b has changed") && errors.contains("c has been removed"), "{errors}");
    assert!(std::fs::read_to_string(out.join("stdout"))?.ends_with('d'));
    Ok(())
}

#[test]
fn a_folder_that_no_node_has_fails_the_job_with_the_remedy() -> Result {
    let (node, input) = (Node::start(NO_SLOTS)?, Folder::of_pictures(3, 50));
    let job = submit(&node, &input, &["--shared", "--detach"])?.text()?;
    drop(input);
    let _worker = node.invite(ONE_SLOT)?;
    until("it has failed", || Ok(node.status(&job)?["state"] == "failed"))?;
    assert_refused(&run(node.ctl_command().args(["wait", &job]))?, 1, &["mount it", "--shared"]);
    Ok(())
}

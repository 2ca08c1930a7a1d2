//! S3 as input and as `--out`.

use std::net::TcpListener;
use std::sync::atomic::Ordering;

use mesh_testnet::{Host, Node, mesh_with, run};

use super::seaweed::{KEY, SECRET, Seaweed};
use crate::support::*;

#[test]
#[ignore = "needs SeaweedFS in target/seaweedfs"]
fn a_job_goes_from_s3_to_s3_over_a_bad_line_and_gives_the_id_of_a_local_folder() -> Result {
    let (store, input) = (Seaweed::start()?, Folder::of_pictures(1100, 32));
    input.add("deep/a b+é#1.pgm", picture(1, 60));
    input.add("empty", "");
    input.add("large.bin", noise(1, 21 << 20));
    let (variables, faults) = store.bad_line()?;
    let nodes = mesh_with([Host::loopback(), Host::loopback()], |daemon| {
        daemon.args(ONE_SLOT).envs(variables.clone())
    })?;
    let ctl = |words: &[&str]| run(nodes[0].ctl_command().args(words).envs(variables.clone()));
    let pack = ctl(&["put", input.path()])?.text()?;
    ctl(&["get", &pack, "--out", "s3://lab/in"])?.text()?;
    assert_eq!(store.call("in/large.bin", &[])?, noise(1, 21 << 20));
    ["in/", "in/deep/"].iter().try_for_each(|folder| store.put(folder, ""))?;
    store.put("in2/beside", "it shares the prefix's letters")?;
    assert_eq!(ctl(&["put", "s3://lab/in/"])?.text()?, pack);

    let out = Folder::new();
    let local =
        ctl(&["submit", "faces", CASCADE, input.path(), "--min-size=24", "--no-cache", "--out", out.path()])?;
    let remote = ctl(&[
        "submit",
        "faces",
        CASCADE,
        "s3://lab/in",
        "--min-size=24",
        "--out",
        "s3://lab/in/result",
        "--json",
    ])?;
    let status: serde_json::Value = serde_json::from_slice(&remote.stdout)?;
    assert_eq!(
        (remote.code, status["result"].as_str()),
        (Some(3), Some(str::from_utf8(&local.stdout)?.trim())),
        "{remote:?}"
    );
    assert_eq!((status["records"]["total"].as_u64(), nodes_used(&status)), (Some(1103), 2));
    assert_eq!(store.call("in/result/faces.jsonl", &[])?, std::fs::read(out.join("faces.jsonl"))?);
    assert!(faults.load(Ordering::Relaxed) > 4);
    for path in nodes.iter().flat_map(|node| files_below(node.data_dir().parent().unwrap())) {
        let bytes = std::fs::read(&path).unwrap_or_default();
        let text = String::from_utf8_lossy(if bytes.len() < 1 << 19 || path.extension().is_some() {
            &bytes
        } else {
            &[]
        });
        assert!(!text.contains(KEY) && !text.contains(SECRET), "{path:?}");
    }
    results_stay_apart(&store, &ctl)?;
    faults_are_named(&store)
}

fn results_stay_apart(store: &Seaweed, ctl: &dyn Fn(&[&str]) -> Result<mesh_testnet::Output>) -> Result {
    let submit =
        |range| ctl(&["submit", "exec", "--range", range, "--out", "s3://lab/twice", "--", "echo {} >{}"]);
    ["twice/stdout", "twice/files/own"].iter().try_for_each(|name| store.put(name, "mine"))?;
    submit("1..3")?.text()?;
    store.put("twice/files/2", "mine")?;
    submit("3..4")?.text()?;
    let read = |name| {
        store
            .call(&format!("twice/{name}"), &[])
            .map_or("none".into(), |bytes| String::from_utf8(bytes).unwrap())
    };
    let names = ["files/1", "files/2", "files/4", "files/own", ".meshd-replaced/1/stdout"];
    assert_eq!(names.map(read), ["none", "mine", "4\n", "mine", "mine"]);
    assert_refused(
        &ctl(&["submit", "stream", "s3://lab/first", "--out", "s3://lab/twice"])?,
        1,
        &["already exists"],
    );
    Ok(())
}

/// It shares the server, which takes seconds to start.
fn faults_are_named(store: &Seaweed) -> Result {
    let metadata = TcpListener::bind("127.0.0.1:0")?;
    let [endpoint, key, _] = store.variables();
    let keyless = [endpoint.clone(), ("AWS_METADATA_ENDPOINT", format!("http://{}", metadata.local_addr()?))];
    let mut node = Node::start_with(|daemon| daemon.args(ONE_SLOT).envs(keyless.clone()))?;
    let ctl = |node: &Node, words: &[&str], variables: &[_]| {
        run(node.ctl_command().args(words).envs(variables.to_vec()))
    };
    let refusal =
        ctl(&node, &["put", "s3://lab/in"], &[endpoint, key, ("AWS_SECRET_ACCESS_KEY", "wrong".into())])?;
    assert_refused(&refusal, 1, &["SignatureDoesNotMatch", "AWS_"]);
    assert_refused(
        &ctl(&node, &["put", "s3://lab/in"], &keyless)?,
        1,
        &["AccessDenied", "set AWS_ACCESS_KEY_ID"],
    );
    assert_refused(&ctl(&node, &["put", "s3://lab/absent"], &store.variables())?, 1, &["holds no objects"]);
    let job = ["submit", "exec", "s3://lab/first", "--", "cat"];
    assert_refused(&ctl(&node, &job, &store.variables())?, 1, &["AccessDenied", "meshd"]);
    metadata.set_nonblocking(true)?;
    assert!(metadata.accept().is_err());

    node.start_again(|daemon| daemon.args(NO_SLOTS))?;
    ["few/a", "few/b"].iter().try_for_each(|name| store.put(name, "old"))?;
    let job =
        ctl(&node, &["submit", "exec", "s3://lab/few", "--detach", "--", "cat; env"], &store.variables())?
            .text()?;
    store.put("few/b", "new")?;
    node.start_again(|daemon| daemon.args(ONE_SLOT).envs(store.variables()))?;
    let out = Folder::new();
    assert_eq!(node.ctl(["wait", &job, "--out", out.path()])?.code, Some(3));
    assert!(out.lines("errors.jsonl")[0]["error"].as_str().unwrap().contains("s3://lab/few/b has changed"));
    let printed = std::fs::read_to_string(out.join("stdout"))?;
    assert!(printed.starts_with("old") && !printed.contains("AWS_"), "{printed}");
    Ok(())
}

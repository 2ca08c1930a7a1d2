//! What a release has stored and answered, which every later one must open and answer too.

use std::fs::{self, File};

use mesh_testnet::{Host, Node};
use serde_json::{Value, json};

use crate::support::*;

/// `scripts/golden-folder` wrote the archive, which is never written again.
#[test]
fn a_data_folder_of_format_1_opens_whole() -> Result {
    let (mut node, saved, out) = (Node::on(Host::loopback())?, Folder::new(), Folder::new());
    zip::ZipArchive::new(File::open(repository("testnet/tests/golden/format-1.zip"))?)?
        .extract(saved.path())?;
    fs::rename(saved.join("data"), node.data_dir())?;
    node.restart()?;
    let read = |name: &str| anyhow::Ok(fs::read_to_string(saved.join(name))?.trim().to_owned());
    for (name, command) in
        [("packs", &["ls", "--all"][..]), ("tokens", &["token", "ls"]), ("jobs", &["jobs"])]
    {
        let (now, then) = (node.ctl(command.iter().chain(&["--json"]))?.json()?, read(name)?.parse()?);
        assert!(includes(&now, &then), "{name}: {now} lacks some of {then}");
    }
    assert_eq!((node.id()?, node.access()?.1), (read("id")?, read("token")?));
    assert_eq!(node.ctl(["cat", "notes", "b.txt"])?.text()?, "two");
    await_sound(&node)?;

    node.start_again(|daemon| daemon.args(["--label", "later=yes"]))?;
    node.ctl(["wait", &read("waiting")?, "--out", &out.join("waited")])?.text()?;
    assert_eq!(fs::read_to_string(out.join("waited/stdout"))?, "1\n2\n");
    node.ctl(["retry", &read("failed")?, "--out", &out.join("retried")])?;
    assert_eq!(fs::read_to_string(out.join("retried/stdout"))?, "one\n");
    let mended = [
        "submit",
        "exec",
        "pack:notes",
        "--retry-failed",
        &saved.join("result"),
        "--out",
        &out.join("mended"),
    ];
    node.ctl(mended.iter().chain(&["--", "cat", "{}"]))?.text()?;
    assert_eq!(fs::read_to_string(out.join("mended/stdout"))?, "one\ntwo\n");
    // What the release cached serves its own version of the job.
    let cached = read("jobs")?.parse::<Value>()?;
    let cached = cached.as_array().unwrap().iter().find(|job| job["params"]["caches"] == true).unwrap();
    let submission = json!({"workload": "exec", "version": 1, "params": cached["params"], "inputs": cached["inputs"], "device": "cpu"});
    let (url, token) = node.access()?;
    let post =
        ureq::post(format!("{url}/v1/jobs")).config().proxy(None).build().content_type("application/json");
    let reply = post.header("authorization", format!("Bearer {token}")).send(submission.to_string())?;
    let id = serde_json::from_reader::<_, Value>(reply.into_body().into_reader())?["id"].clone();
    assert_eq!(node.ctl(["wait", id.as_str().unwrap(), "--json"])?.json()?["records"]["cached"], 2);
    Ok(())
}

/// Fields may have been added.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, value)| includes(&now[name], value))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

/// Only additions may change the file.
#[test]
fn the_routes_and_their_fields_stay() -> Result {
    let description = fetch_json(&Node::start(NO_SLOTS)?, "/openapi.json")?;
    let entries =
        [&description["paths"], &description["components"]["schemas"]].map(|part| part.as_object().unwrap());
    let lines = entries.into_iter().flatten().map(|(name, entry)| format!("{name} {entry}\n"));
    expect_test::expect_file!["../golden/api.txt"].assert_eq(&String::from_iter(lines));
    Ok(())
}

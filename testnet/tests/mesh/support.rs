//! Short ways to say what the tests check.

use std::path::PathBuf;

pub use mesh_testnet::{CASCADE, Folder, THOROUGH, files_below, noise, picture};
use mesh_testnet::{Node, Output, run, until};
use serde_json::Value;
use ureq::http::{Request, Response};

pub type Result<T = ()> = anyhow::Result<T>;

pub const ONE_SLOT: &[&str] = &["--slots", "1"];
pub const NO_SLOTS: &[&str] = &["--slots", "0"];
/// Repair and collection in seconds, where it would take minutes.
pub const BRISK: &[&str] = &["--slots", "0", "--grace", "1s", "--repair-delay", "1s"];

pub fn replicas(node: &Node) -> Vec<PathBuf> {
    let mut files = files_below(&node.data_dir().join("replicas"));
    files.retain(|path| path.extension().is_none() && !path.ends_with("sizes"));
    files
}

pub fn await_sound(node: &Node) -> Result {
    until("every copy is sound", || Ok(node.ctl(["verify"])?.code == Some(0)))
}

pub fn await_why(node: &Node, job: &str, words: &[&str]) -> Result {
    let mut why = String::new();
    let said = until(&format!("`why` says {words:?}"), || {
        why = node.ctl(["why", job])?.text()?;
        Ok(words.iter().all(|word| why.contains(word)))
    });
    said.map_err(|error| error.context(why))
}

#[track_caller]
pub fn assert_holds(node: &Node, pack: &str, expected: &Folder) -> Result {
    let out = Folder::new();
    node.ctl(["get", pack, "--out", out.path()])?.text()?;
    assert_eq!(out.files(), expected.files());
    Ok(())
}

pub fn submit(node: &Node, input: &Folder, flags: &[&str]) -> Result<Output> {
    run(node.ctl_command().args(["submit", "faces", input.path()]).args(THOROUGH).args(flags))
}

/// The result's id on a node that nothing troubles.
pub fn undisturbed(input: &Folder) -> Result<String> {
    submit(&Node::start(ONE_SLOT)?, input, &[])?.text()
}

pub fn nodes_used(status: &Value) -> usize {
    status["nodes"].as_object().map_or(0, |nodes| nodes.len())
}

/// The program must have ended with this status, and its last line must hold each of the words.
#[track_caller]
pub fn assert_refused(output: &Output, code: i32, words: &[&str]) {
    let line = output.stderr.lines().last().unwrap_or_default();
    assert!(output.code == Some(code) && words.iter().all(|word| line.contains(word)), "{output:?}");
    assert!(output.stdout.is_empty(), "{output:?}");
}

/// Runs a script in a folder, and gives what it printed. It fails at its first command that does.
///
/// `await COMMAND` repeats a command until it passes. `$GATE` is a folder that commands on the nodes can see too.
pub fn bash(node: &Node, folder: &Folder, script: &str) -> Result<String> {
    const PROLOGUE: &str = r#"await() { for _ in $(seq 3000); do eval "$1" >/dev/null 2>&1 && return; sleep 0.05; done; false; }
        trap 'kill $(jobs -p) 2>/dev/null || :' EXIT; trap 'echo "failed: $BASH_COMMAND" >&2' ERR; "#;
    let (gate, mut shell) = (Folder::new(), node.with_tools("bash"));
    shell.args(["-ec", &format!("{PROLOGUE}{script}")]).current_dir(folder.path());
    run(shell.env("GATE", gate.path()).env("XDG_CACHE_HOME", gate.path()).env("LC_ALL", "C"))?.text()
}

pub fn test_data() -> PathBuf {
    PathBuf::from(std::env::var_os("MESH_TEST_DATA").expect("MESH_TEST_DATA is set")).join("faces")
}

pub fn repository(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

pub fn request(method: &str, url: &str, headers: &[(&str, &str)]) -> Result<Response<Vec<u8>>> {
    let agent: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let request =
        headers.iter().fold(Request::builder().method(method).uri(url), |request, &(name, value)| {
            request.header(name, value)
        });
    let (head, mut body) = agent.run(request.body(())?)?.into_parts();
    Ok(Response::from_parts(head, body.read_to_vec()?))
}

/// With the token.
pub fn fetch(node: &Node, path: &str) -> Result<Response<Vec<u8>>> {
    let (url, token) = node.access()?;
    request("GET", &format!("{url}{path}"), &[("authorization", &format!("Bearer {token}"))])
}

pub fn fetch_json(node: &Node, path: &str) -> Result<Value> {
    Ok(serde_json::from_slice(fetch(node, path)?.body())?)
}

//! Stores that refuse or are down, played by a small server on loopback.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mesh_testnet::{Node, run};

use crate::support::*;

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "some-key"), ("AWS_SECRET_ACCESS_KEY", "some-secret")];

/// The bucket `lab` has `in/a` and `in/denied`. The bucket `unlisted` has any object, and refuses to list.
fn start_store() -> Result<(String, Arc<AtomicBool>)> {
    let (listener, is_down) = (TcpListener::bind("127.0.0.1:0")?, Arc::<AtomicBool>::default());
    let (endpoint, switch) = (format!("http://{}", listener.local_addr()?), is_down.clone());
    let clients = std::iter::from_fn(move || listener.accept().ok()).take(1000);
    std::thread::spawn(move || {
        clients.for_each(|(client, _)| drop(answer(&client, switch.load(Ordering::Relaxed))))
    });
    Ok((endpoint, is_down))
}

fn answer(mut client: &TcpStream, is_down: bool) -> io::Result<()> {
    let lines = BufReader::new(client).lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
    let head = Vec::from_iter(lines).join("\n");
    let entry = |name| {
        format!(
            "<Contents><Key>in/{name}</Key><Size>2</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
        )
    };
    let denial = || ("403 Forbidden", "<Error><Code>AccessDenied</Code></Error>".into());
    let (status, body) = match head.split(' ').nth(1).unwrap_or_default() {
        _ if is_down => ("503 Slow Down", String::new()),
        _ if !head.contains("/the-region/s3/") => ("400 Bad Request", String::new()),
        path if path.starts_with("/unlisted?") || path.ends_with("denied") => denial(),
        path if path.starts_with("/lab?") => {
            ("200 OK", format!("<ListBucketResult>{}{}</ListBucketResult>", entry("a"), entry("denied")))
        }
        _ if head.starts_with("HEAD") => ("200 OK", "a\n".into()),
        _ => ("206 Partial Content\r\nContent-Range: bytes 0-1/2", "a\n".into()),
    };
    let (len, body) = (body.len(), if head.starts_with("HEAD") { "" } else { &body });
    write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len}\r\n\r\n{body}")
}

#[test]
fn a_refused_object_costs_its_record_and_an_outage_only_time() -> Result {
    let ((endpoint, is_down), out) = (start_store()?, Folder::new());
    // The node is told of no store. Should it ask Amazon's, that goes to this proxy and no further.
    let elsewhere = TcpListener::bind("127.0.0.1:0")?;
    let proxy = format!("http://{}", elsewhere.local_addr()?);
    let mut node = Node::start_with(|daemon| daemon.args(NO_SLOTS))?;
    let submit = |node: &Node, input| {
        let mut meshctl = node.ctl_command();
        meshctl.envs(KEYS).env("AWS_ENDPOINT_URL", &endpoint).env("AWS_REGION", "the-region");
        run(meshctl.args(["submit", "exec", input, "--detach", "--", "cat"]))?.text()
    };
    let [folder, single] = [submit(&node, "s3://lab/in")?, submit(&node, "s3://unlisted/a")?];
    is_down.store(true, Ordering::Relaxed);
    node.start_again(|daemon| {
        daemon.args(["--slots", "3"]).envs(KEYS).env("HTTPS_PROXY", &proxy).env("https_proxy", &proxy)
    })?;
    await_why(&node, &folder, &["s3://lab", "does not answer for now"])?;
    is_down.store(false, Ordering::Relaxed);

    assert_eq!(node.ctl(["wait", &folder, "--out", out.path()])?.code, Some(3));
    let [failure] = &out.lines("errors.jsonl")[..] else { panic!() };
    assert!(
        failure["key"] == "denied" && failure["error"].as_str().unwrap().contains("AccessDenied"),
        "{failure}"
    );
    assert_eq!(std::fs::read_to_string(out.join("stdout"))?, "a\n");
    assert_eq!(node.ctl(["cat", &node.ctl(["wait", &single])?.text()?, "stdout"])?.text()?, "a");
    elsewhere.set_nonblocking(true)?;
    assert!(elsewhere.accept().is_err());
    Ok(())
}

#[test]
fn half_a_source_of_credentials_is_refused_and_no_metadata_address_is_asked() -> Result {
    let (node, (endpoint, _)) = (Node::start(NO_SLOTS)?, start_store()?);
    let metadata = TcpListener::bind("127.0.0.1:0")?;
    let address = format!("http://{}", metadata.local_addr()?);
    for (given, lacking) in [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    ] {
        let variables =
            [("AWS_ENDPOINT_URL", &endpoint), ("AWS_METADATA_ENDPOINT", &address), (given, &address)];
        assert_refused(
            &run(node.ctl_command().args(["put", "s3://lab/in"]).envs(variables))?,
            1,
            &[given, lacking],
        );
    }
    metadata.set_nonblocking(true)?;
    assert!(metadata.accept().is_err());
    Ok(())
}

#[test]
fn parse_lists_a_refused_object_and_reads_the_others() -> Result {
    let ((endpoint, _), folder, out) = (start_store()?, Folder::new(), Folder::new());
    folder.add("grammar.pcfg", b"S -> 'a' [1.0]\n");
    let node = Node::start_with(|daemon| daemon.args(ONE_SLOT).envs(KEYS))?;
    let mut meshctl = node.ctl_command();
    meshctl.envs(KEYS).env("AWS_ENDPOINT_URL", &endpoint).env("AWS_REGION", "the-region");
    meshctl.args(["submit", "parse", "s3://lab/in", "--grammar", &folder.join("grammar.pcfg")]);
    let output = run(meshctl.args(["--out", out.path()]))?;
    assert_eq!(output.code, Some(3), "{}", output.stderr);
    let [failure] = &out.lines("errors.jsonl")[..] else { panic!() };
    assert!(failure["key"] == "denied" && failure["error"].as_str().unwrap().contains("AccessDenied"));
    assert_eq!(std::fs::read_to_string(out.join("trees.mrg"))?.trim(), "(S a)");
    Ok(())
}

#[test]
fn stream_lists_a_refused_object_and_claims_no_success() -> Result {
    let (endpoint, _) = start_store()?;
    let node = Node::start_with(|daemon| daemon.args(ONE_SLOT).envs(KEYS))?;
    // Splits of one byte cut each object in two.
    for flags in [["--reducers=1", "-Dmapreduce.job.maps=4"], ["--reducers=0", "--mapper=cat"]] {
        let (mut meshctl, out) = (node.ctl_command(), Folder::new());
        meshctl.envs(KEYS).env("AWS_ENDPOINT_URL", &endpoint).env("AWS_REGION", "the-region");
        let output = run(meshctl.args(["submit", "stream", "s3://lab/in", "--out", out.path()]).args(flags))?;
        assert_eq!(output.code, Some(3), "{}", output.stderr);
        let [failure] = &out.lines("errors.jsonl")[..] else { panic!() };
        assert!(failure["key"] == "denied" && failure["error"].as_str().unwrap().contains("AccessDenied"));
        assert_eq!(std::fs::read_to_string(out.join("part-00000"))?, "a\t\n");
        assert!(!std::fs::exists(out.join("_SUCCESS"))?);
    }
    Ok(())
}

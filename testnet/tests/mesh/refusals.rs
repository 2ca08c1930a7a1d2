//! Mistakes get a line that says what to do.

use std::net::SocketAddr;

use mesh_protocols::{Secret, Ticket};
use mesh_testnet::{Node, Output, program, run};

use crate::support::*;

fn daemon(folder: &Folder, flags: &[&str]) -> Result<Output> {
    let ports = ["--listen", "--api"]
        .into_iter()
        .filter(|port| !flags.contains(port))
        .flat_map(|port| [port, "127.0.0.1:0"]);
    let output =
        run(program("meshd").args(["--data-dir", folder.path(), "--slots", "0"]).args(ports).args(flags))?;
    assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    Ok(output)
}

#[test]
fn a_wrong_ticket_is_refused_and_never_shown() -> Result {
    let (mut node, folder) = (Node::start(NO_SLOTS)?, Folder::new());
    let word = node.ctl(["invite"])?.text()?;
    let other_mesh = Ticket { secret: Secret::found([7; 32]), ..word.parse()? }.to_string();
    assert_refused(&daemon(&folder, &["--join", &word[..40]])?, 1, &["mistyped", "meshctl invite"]);
    assert_refused(&daemon(&folder, &["--join", &other_mesh])?, 1, &["refused the ticket", "meshctl invite"]);
    assert_refused(&daemon(&folder, &[])?, 1, &["not finished joining", "--join"]);
    assert_eq!(node.ctl(["nodes", "--json"])?.json()?.as_array().map(Vec::len), Some(1));
    assert!(!node.log().contains(&word[4..40]) && !node.log().contains(&node.access()?.1));

    node.kill();
    let refused = run(program("meshd").arg("--data-dir").arg(node.data_dir()).args(["--join", &other_mesh]))?;
    assert_refused(&refused, 1, &["another mesh", "--data-dir"]);
    // Bound but not listening, so connections to it are refused.
    let socket =
        rustix::net::socket(rustix::net::AddressFamily::INET, rustix::net::SocketType::STREAM, None)?;
    rustix::net::bind(&socket, &"127.0.0.1:0".parse::<SocketAddr>()?)?;
    let address = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?;
    let nobody = Ticket { addresses: vec![address.to_string()], ..word.parse()? }.to_string();
    assert_refused(&daemon(&folder, &["--join", &nobody])?, 1, &["no node answers", "firewall"]);
    Ok(())
}

#[test]
fn a_busy_port_or_folder_and_a_bad_configuration_stop_the_daemon() -> Result {
    let (node, folder) = (Node::start(NO_SLOTS)?, Folder::new());
    let nodes = node.ctl(["nodes", "--json"])?.json()?;
    assert_refused(
        &daemon(&folder, &["--listen", nodes[0]["addresses"][0].as_str().unwrap()])?,
        1,
        &["in use", "--listen"],
    );
    assert_refused(
        &daemon(&folder, &["--api", &node.access()?.0["http://".len()..]])?,
        1,
        &["in use", "--api"],
    );
    assert_refused(&run(&mut node.daemon())?, 1, &["another meshd", "--data-dir"]);
    folder.add("meshd.toml", "slots = 1\nslotz = 2\n");
    assert_refused(&daemon(&folder, &["--config", &folder.join("meshd.toml")])?, 2, &["line 2", "slotz"]);
    assert_eq!(node.ctl(["nodes", "--json"])?.json()?[0]["state"], "alive");
    Ok(())
}

#[test]
fn mistakes_on_the_command_line_name_their_cure() -> Result {
    let (mut node, input) = (Node::start(ONE_SLOT)?, Folder::of_pictures(1, 30));
    let faces = |flags: &[&str]| {
        run(node.ctl_command().args(["submit", "faces", "--min-neighbors=3", input.path()]).args(flags))
    };
    assert_refused(&faces(&[&input.join("absent")])?, 1, &["absent", "check the path", "pack:NAME"]);
    assert_refused(&faces(&["--retry-failed", input.path()])?, 2, &["faces has no --retry-failed"]);
    assert_refused(&node.ctl(["cat", "0123456789abcdef", "key"])?, 1, &["meshctl wait 0123456789abcdef"]);
    let address = node.access()?.0.replace("http://", "");
    for (scheme, remedy) in [("", "with its http://"), ("https://", "SSL_CERT_FILE")] {
        let variables = [("MESH_URL", format!("{scheme}{address}")), ("MESH_TOKEN", "any".into())];
        assert_refused(&run(program("meshctl").arg("nodes").envs(variables))?, 1, &[remedy]);
    }
    assert_refused(&faces(&["--cascade", &input.join("00000.pgm")])?, 1, &["00000.pgm", "cascade"]);
    assert_refused(&faces(&["pack:absent"])?, 1, &["absent", "meshctl ls"]);
    assert_refused(&faces(&[&format!("pack:{}", "0".repeat(64))])?, 1, &["no reachable node holds"]);
    assert_refused(&faces(&["--out", input.path()])?, 1, &["both an input and --out"]);
    assert_refused(&faces(&["--local", "--detach"])?, 2, &["--detach"]);
    assert_refused(&node.ctl(["status", "0123456789abcdef"])?, 1, &["no job", "meshctl jobs"]);
    assert_eq!(node.ctl(["jobs", "--json"])?.text()?, "[]");

    node.kill();
    let began = std::time::Instant::now();
    assert_refused(&node.ctl(["nodes"])?, 1, &["no node answers", "start `meshd`"]);
    assert!(began.elapsed().as_millis() >= 500, "a daemon that is just being launched is not waited for");
    assert_refused(
        &run(program("meshctl").args(["nodes", "--data-dir", input.path()]))?,
        1,
        &["no node is running", "--local"],
    );
    Ok(())
}

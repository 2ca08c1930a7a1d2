//! The sandbox of a node whose user is not root.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;

use mesh_testnet::{Host, Node, Server, program_path, run, until};
use serde_json::Value;

use crate::support::*;

const NOBODY: u32 = 65534;

#[test]
#[ignore = "needs root and user namespaces"]
fn commands_work_as_ever_but_cannot_touch_any_nodes_files() -> Result {
    let home = Folder::new();
    // The user may not be allowed into the build's folder.
    for name in mesh_testnet::PROGRAMS {
        let (built, own) = (program_path(name), home.join(name));
        fs::hard_link(&built, &own).or_else(|_| fs::copy(&built, &own).map(drop))?;
    }
    chown(home.path(), Some(NOBODY), Some(NOBODY))?;
    let as_user = |program: &str, words: &[&str]| {
        let mut command = Host::LOCALHOST.command(program);
        command.args(words).uid(NOBODY).gid(NOBODY).current_dir(home.path());
        command.env("HOME", home.path()).env("PATH", "/usr/bin:/bin").env_remove("XDG_DATA_HOME");
        command
    };
    let probe = run(&mut as_user("unshare", &["--map-root-user", "--mount", "true"]))?;
    assert_eq!(probe.code, Some(0), "this machine allows no user namespaces");
    let meshctl = |words: &[&str]| run(&mut as_user(&home.join("meshctl"), words));
    let start = |words: &[&str], folder: &str| {
        let server = Server::start(
            as_user(&home.join("meshd"), words).args(["--listen=127.0.0.1:0", "--api=127.0.0.1:0"]),
        );
        until("it is ready", || Ok(fs::exists(home.join(&format!("{folder}/api.json")))?)).and(server)
    };
    let _first = start(&["--slots=1"], ".local/share/meshd")?;
    let ticket = meshctl(&["invite"])?.text()?;
    home.add("second.toml", format!("join = '{ticket}'"));
    let _second = start(&["--slots=0", "--config=second.toml", "--data-dir=second"], "second")?;
    let kept = meshctl(&["put", "second.toml"])?.text()?;

    let script = "cd; cat second.toml {second,.local/share/meshd}/*.json; rm -rf {second,.local/share/meshd}/replicas; \
                  set -e; mkdir -p .cache; for new in new .cache/new $(mktemp -up /tmp); do echo a >$new; cat $new; rm $new; done";
    for place in ["--no-cache", "--local"] {
        meshctl(&["submit", "exec", "--range=1..1", place, "--out=out", "--", script])?.text()?;
        assert_eq!(fs::read_to_string(home.join("out/stdout"))?, "a\na\na\n");
    }
    meshctl(&["verify", &kept])?.text()?;
    let findings = String::from_utf8(meshctl(&["doctor"])?.stdout)?;
    assert!(findings.contains("sandbox  ok"), "{findings}");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn doctor_names_a_folder_that_cannot_be_hidden_without_mounts() -> Result {
    let mut node = Node::on(Host::LOCALHOST)?;
    let mut daemon = Host::LOCALHOST.command("setpriv");
    daemon.args(["--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]).arg(program_path("meshd"));
    node.spawn(
        daemon.args(["--listen=127.0.0.1:0", "--api=127.0.0.1:0", "--data-dir"]).arg(node.data_dir()),
    )?;
    node.await_ready()?;
    let findings: Vec<Value> = serde_json::from_slice(&node.ctl(["doctor", "--json"])?.stdout)?;
    let [finding] = Vec::from_iter(
        findings.iter().filter(|finding| finding.to_string().contains("commands can read")),
    )[..] else {
        panic!("{findings:?}")
    };
    assert_eq!([&finding["check"], &finding["level"]], ["sandbox", "note"]);
    Ok(())
}

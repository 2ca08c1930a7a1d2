//! Nodes whose addresses change.

use mesh_testnet::{Lan, Node, until};

use crate::support::*;

/// It listens on every address, and its host name is looked up in `hosts`.
fn start(lan: &Lan, host: usize, hosts: &str, ticket: Option<String>) -> Result<Node> {
    let mut node = Node::on(lan.hosts()[host].clone())?;
    let script = r#"hostname "$1" && mount --bind "$2" /etc/hosts && shift 2 && exec "$@""#;
    let mut daemon = lan.hosts()[host].command("unshare");
    daemon.args(["--uts", "--mount", "sh", "-c", script, "sh", &format!("machine{host}"), hosts]);
    daemon.arg(mesh_testnet::program_path("meshd")).args(NO_SLOTS).arg("--data-dir").arg(node.data_dir());
    node.spawn(daemon.envs(ticket.map(|ticket| ("MESH_JOIN", ticket))))?;
    node.await_ready().map(|()| node)
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_mesh_whose_addresses_all_change_finds_itself_by_host_names() -> Result {
    let (lan, folder) = (Lan::new(2)?, Folder::of_noise(1, 1 << 20));
    let names = Folder::new();
    names.add("hosts", "");
    let first = start(&lan, 0, &names.join("hosts"), None)?;
    let second = start(&lan, 1, &names.join("hosts"), Some(first.ticket()?))?;
    let id = second.id()?;

    let moved = [lan.renumber(0, 9)?, lan.renumber(1, 9)?];
    first.await_state(&id, "dead")?;
    assert_eq!(first.ctl(["invite", "--json"])?.json()?["addresses"][0], format!("{}:7400", moved[0]));
    std::fs::write(names.join("hosts"), format!("{} machine0\n{} machine1\n", moved[0], moved[1]))?;
    [&first, &second].iter().try_for_each(|node| node.await_alive(2))?;
    until("it knows the new address", || {
        Ok(first.members()?[1]["addresses"][0] == format!("{}:7400", moved[1]))
    })?;
    first.ctl(["put", folder.path()])?.text().map(drop)
}

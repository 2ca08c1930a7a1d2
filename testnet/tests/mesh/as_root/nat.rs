//! Nodes that can only dial out.

use mesh_testnet::{Lan, mesh_on, until};

use crate::support::*;

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn two_nodes_behind_different_nats_work_through_a_third_and_outlive_its_restart() -> Result {
    let (mut lan, input, big) = (Lan::new(3)?, Folder::of_pictures(40, 100), Folder::of_noise(1, 8 << 20));
    let hosts = [lan.hosts().remove(0), lan.behind_nat(1)?, lan.behind_nat(2)?];
    let mut nodes = mesh_on(hosts, ONE_SLOT)?;
    // The open node then only relays.
    nodes[0].start_again(|daemon| daemon.args(["--slots", "0", "--storage", "0"]))?;
    nodes.iter().try_for_each(|node| node.await_alive(3))?;
    until("each has a copy", || Ok(nodes[1].ctl(["put", big.path(), "--name", "big"])?.code == Some(0)))?;
    assert!(replicas(&nodes[0]).is_empty() && replicas(&nodes[2]).len() > 4);

    nodes[1].ctl(["drain", &nodes[1].id()?])?.text()?;
    assert_eq!(submit(&nodes[1], &input, &[])?.text()?, undisturbed(&input)?);
    let report = String::from_utf8(nodes[0].ctl(["doctor"])?.stdout)?;
    assert_eq!(report.matches("works through relays").count(), 2, "{report}");
    await_sound(&nodes[2])
}

//! Looks for what keeps a mesh from working well, and says how to mend it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;

use mesh_protocols::NodeId;
use mesh_protocols::membership::MemberState;
use mesh_protocols::version::Versions;
use mesh_protocols::worker::SANDBOX_NOTE;
use serde::Serialize;

use super::arguments::Format;
use super::client::Client;
use super::parallel::for_each_fed;
use super::text::{bytes, counted, print_json, print_line};
use crate::api::{NodeHealth, NodeInfo, word};
use crate::workloads::clis;

const DIAL_TIME: Duration = Duration::from_secs(1);
/// Over the time that the question may take.
const MAX_SKEW_MS: u64 = 5000;
const LOW_BYTES: u64 = 512 << 20;
const NAMED_NODES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// The mesh works, and it may be meant so.
    Note,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    nodes: Vec<NodeId>,
    what: String,
    remedy: Option<String>,
}

#[derive(Default)]
struct Diagnosis {
    /// Those that have not left.
    nodes: Vec<NodeInfo>,
    health: BTreeMap<NodeId, NodeHealth>,
    /// Those that this machine cannot connect to.
    closed: BTreeSet<NodeId>,
    findings: Vec<Finding>,
}

pub fn doctor(client: &Client, format: Format) -> anyhow::Result<ExitCode> {
    let health = BTreeMap::from_iter(client.checkup()?.into_iter().map(|health| (health.id, health)));
    let nodes = Vec::from_iter(client.nodes()?.into_iter().filter(|node| node.state != MemberState::Left));
    let closed = Mutex::new(BTreeSet::new());
    let dial = |node: &NodeInfo| {
        let mut addresses = node.addresses.iter().flat_map(|address| address.to_socket_addrs()).flatten();
        if !addresses.any(|address| TcpStream::connect_timeout(&address, DIAL_TIME).is_ok()) {
            drop(closed.lock().map(|mut closed| closed.insert(node.id)));
        }
        Ok(())
    };
    for_each_fed(dial, |feed| {
        Ok(nodes.iter().filter(|node| health.contains_key(&node.id)).try_for_each(feed)?)
    })?;
    let diagnosis = Diagnosis { nodes, health, closed: closed.into_inner()?, findings: Vec::new() }.run();
    if format.json {
        print_json(&diagnosis.findings)?;
    } else {
        diagnosis.print()?;
    }
    let is_well = diagnosis.findings.iter().all(|finding| finding.level != Level::Problem);
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The nodes that it is about, the level, what is wrong and how to mend it.
type Complaint = (Option<NodeId>, Level, String, String);

impl Diagnosis {
    fn run(mut self) -> Self {
        let checks = [
            (
                "ports",
                self.ports(),
                format!("{} up, and each reaches the others", counted(self.nodes.len() as u64, "nodes")),
            ),
            ("clocks", self.clocks(), format!("all agree within {} s", MAX_SKEW_MS / 1000)),
            ("disks", self.disks(), "all have room, and nothing holds up repairs".into()),
            ("copies", self.copies(), "no chunk is known to be lost, and copies lie apart".into()),
            ("links", self.links(), "none is far slower than the others".into()),
            (
                "drivers",
                self.drivers(),
                format!("no worker has complained; {} in use", counted(self.gpus(), "GPUs")),
            ),
            (
                "engines",
                self.engines(),
                "every node with slots runs every workload, on the same libraries".into(),
            ),
            ("sandbox", self.sandbox(), "commands cannot read or change the nodes' own files".into()),
            ("machines", self.machines(), "no provider has failed".into()),
        ];
        for (check, complaints, praise) in checks {
            if complaints.is_empty() {
                self.findings.push(Finding {
                    check,
                    level: Level::Ok,
                    nodes: Vec::new(),
                    what: praise,
                    remedy: None,
                });
            }
            for (node, level, what, remedy) in complaints {
                match self.findings.iter_mut().find(|finding| finding.what == what) {
                    Some(same) => same.nodes.extend(node),
                    None => self.findings.push(Finding {
                        check,
                        level,
                        nodes: Vec::from_iter(node),
                        what,
                        remedy: Some(remedy),
                    }),
                }
            }
        }
        self
    }

    fn print(&self) -> std::io::Result<()> {
        for Finding { check, level, nodes, what, remedy } in &self.findings {
            let place = if nodes.is_empty() { String::new() } else { format!("{}: ", self.name(nodes)) };
            print_line(format_args!("{check:8} {:8} {place}{what}", word(level)))?;
            remedy.as_ref().map(|remedy| print_line(format_args!("{:17} {remedy}", ""))).transpose()?;
        }
        Ok(())
    }

    fn name(&self, ids: &[NodeId]) -> String {
        let named = self.nodes.iter().filter(|node| ids.contains(&node.id)).take(NAMED_NODES);
        let names = Vec::from_iter(named.map(|node| format!("{} ({})", node.id, node.name))).join(", ");
        if ids.len() > NAMED_NODES { format!("{names} and {} more", ids.len() - NAMED_NODES) } else { names }
    }

    fn answering(&self) -> impl Iterator<Item = (&NodeInfo, &NodeHealth)> {
        self.nodes.iter().filter_map(|node| Some((node, self.health.get(&node.id)?)))
    }

    fn gpus(&self) -> u64 {
        self.answering().map(|(node, _)| node.gpus.len() as u64).sum()
    }

    fn ports(&self) -> Vec<Complaint> {
        let mut found = Vec::new();
        let is_local = |node: &NodeInfo| node.addresses.iter().all(|address| is_loopback(address));
        for node in &self.nodes {
            let addresses = node.addresses.join(" or ");
            let mut add =
                |level, what: String, remedy: &str| found.push((Some(node.id), level, what, remedy.into()));
            let Some(health) = self.health.get(&node.id) else {
                // A peer with another secret looks like one that is down.
                let remedy = if node.protocol < Versions::SUPPORTED.oldest {
                    "it last ran an older meshd, which cannot talk to this one: upgrade it there, and start it"
                } else if self.health.len() == 1 {
                    "start meshd there and open its port; if it is up, this node may have missed a rekey and needs \
                     --join with a new ticket; if it is gone for good, `meshctl leave` it"
                } else {
                    "start meshd there and open its port; if it is gone for good, `meshctl leave` it"
                };
                add(
                    if node.rented { Level::Note } else { Level::Problem },
                    format!("it does not answer at {addresses}"),
                    remedy,
                );
                continue;
            };
            if is_local(node) && !self.nodes.iter().all(is_local) {
                add(
                    Level::Note,
                    "it listens on loopback alone".into(),
                    "start it with --listen 0.0.0.0:7400",
                );
            } else if self.closed.contains(&node.id) {
                let what =
                    format!("this machine cannot connect to it at {addresses}, so it works through relays");
                add(
                    Level::Note,
                    what,
                    "for more speed open that TCP port, and set --advertise if the address is wrong",
                );
            }
            let missed = Vec::from_iter(
                health.out_of_reach.iter().copied().filter(|other| self.health.contains_key(other)),
            );
            if !missed.is_empty() {
                let remedy = "open the TCP port of --listen between them, or on a node that both can reach";
                add(Level::Problem, format!("it cannot reach {}", self.name(&missed)), remedy);
            }
        }
        found
    }

    /// Against the median, as the node that was asked may be the wrong one.
    fn clocks(&self) -> Vec<Complaint> {
        let mut leads = Vec::from_iter(self.health.values().map(|health| health.clock_ahead_ms));
        leads.sort();
        let median = leads.get(leads.len() / 2).copied().unwrap_or(0);
        let remedy =
            "run `timedatectl set-ntp true` there; the mesh needs no clock, but S3, TLS and listings do";
        let complaint = |NodeHealth { id, clock_ahead_ms: lead, .. }: &NodeHealth| {
            let (skew, side) = (lead.abs_diff(median), if *lead > median { "ahead of" } else { "behind" });
            let what = format!("its clock is {} s {side} the others'", (skew + 500) / 1000);
            (skew > MAX_SKEW_MS).then(|| (Some(*id), Level::Problem, what, remedy.into()))
        };
        self.health.values().filter_map(complaint).collect()
    }

    fn disks(&self) -> Vec<Complaint> {
        let mut found = Vec::new();
        for (node, health) in self.answering() {
            let mut add =
                |level, what: String, remedy: &str| found.push((Some(node.id), level, what, remedy.into()));
            if health.free_disk_bytes < LOW_BYTES {
                let what = format!("its disk has only {} to spare", bytes(health.free_disk_bytes));
                add(Level::Problem, what, "free some of it, or `meshctl rm` packs and jobs");
            } else if node.stores() && node.stored_bytes >= node.storage_bytes / 10 * 9 {
                let what =
                    format!("it has used {} of its {}", bytes(node.stored_bytes), bytes(node.storage_bytes));
                add(Level::Problem, what, "raise its --storage, add a node, or `meshctl rm` packs and jobs");
            }
            if let Some(cause) = node.upkeep_waiting_for.as_ref().filter(|_| node.damaged_pack.is_none()) {
                add(
                    Level::Note,
                    cause.clone(),
                    "if this lasts, `meshctl verify` says whether copies are missing",
                );
            }
        }
        match self.nodes.iter().filter(|node| node.stores()).count() {
            0 => found.push((
                None,
                Level::Problem,
                "no node stores data".into(),
                "give one a --storage above 0".into(),
            )),
            1 => found.push((
                None,
                Level::Note,
                "only one node stores data, so nothing has a second copy".into(),
                "join another with `meshctl invite`".into(),
            )),
            _ => {}
        }
        found
    }

    fn copies(&self) -> Vec<Complaint> {
        let mut found = Vec::new();
        for (node, pack) in self.nodes.iter().filter_map(|node| Some((node, node.damaged_pack?))) {
            let remedy = "`meshctl verify` lists all that is lost: store it again, or `meshctl rm` it";
            found.push((
                Some(node.id),
                Level::Problem,
                format!("part of pack {pack} has no sound copy"),
                remedy.into(),
            ));
        }
        let storing = Vec::from_iter(self.answering().filter(|(node, _)| node.stores()));
        for (node, health) in &storing {
            let is_shared = |server: &&String| {
                storing.iter().filter(|(_, other)| other.file_server.as_ref() == Some(server)).count() > 1
            };
            if let Some(server) = health.file_server.as_ref().filter(is_shared) {
                let what = format!(
                    "their data folders all lie on the file server {server}, which may hold every copy of a chunk"
                );
                let remedy = "give them a --data-dir on a disk of their own, or all but one --storage 0";
                found.push((Some(node.id), Level::Note, what, remedy.into()));
            }
        }
        found
    }

    fn links(&self) -> Vec<Complaint> {
        let complaint = |node: &NodeInfo| {
            let what = format!("its link carries only {} a second", bytes(node.link_bytes_per_second?));
            let remedy = "the mesh works around it; for it to help more, give it a faster link";
            node.slow_link.then(|| (Some(node.id), Level::Note, what, remedy.into()))
        };
        self.answering().filter_map(|(node, _)| complaint(node)).collect()
    }

    fn drivers(&self) -> Vec<Complaint> {
        let remedy =
            "mend that, and restart meshd there; for a library that is missing, install the package again";
        let warnings = self.warnings().filter(|(_, warning)| !warning.contains(SANDBOX_NOTE));
        warnings.map(|(id, warning)| (Some(id), Level::Problem, warning.clone(), remedy.into())).collect()
    }

    fn sandbox(&self) -> Vec<Complaint> {
        let remedy = "let its user make user namespaces; or, on Linux 5.19 or later with Landlock, run it as a \
                      service, with its files in /var/lib/meshd and /etc/meshd";
        let notes =
            self.warnings().filter_map(|(id, warning)| Some((id, warning.split_once(SANDBOX_NOTE)?.1)));
        notes.map(|(id, note)| (Some(id), Level::Note, note.into(), remedy.into())).collect()
    }

    fn warnings(&self) -> impl Iterator<Item = (NodeId, &String)> {
        self.health.values().flat_map(|health| health.warnings.iter().map(|warning| (health.id, warning)))
    }

    fn machines(&self) -> Vec<Complaint> {
        let remedy = "mend the commands or sizes of its [fleet]; until then machines may run on unseen";
        let complaint =
            |node: &NodeInfo| Some((Some(node.id), Level::Problem, node.growth.clone()?, remedy.into()));
        self.nodes.iter().filter(|node| node.growth_failing).filter_map(complaint).collect()
    }

    fn engines(&self) -> Vec<Complaint> {
        let mut found = Vec::new();
        let working = Vec::from_iter(
            self.answering()
                .map(|(node, _)| node)
                .filter(|node| node.slots > 0 && node.state == MemberState::Alive),
        );
        if working.is_empty() {
            found.push((
                None,
                Level::Problem,
                "no node takes work".into(),
                "start one with --slots above 0, or `meshctl resume` one".into(),
            ));
        }
        for cli in clis() {
            let (name, mut libraries) = (cli.name, BTreeSet::new());
            for node in &working {
                let own = node.workloads.iter().find(|able| able.name.starts_with(name));
                libraries.extend(own.filter(|own| own.name == name).map(|own| own.libraries.as_str()));
                match own.map(|own| own.version) {
                    None => found.push((
                        Some(node.id),
                        Level::Note,
                        format!("it cannot run {name}"),
                        format!("that needs {}; then restart meshd", cli.requires),
                    )),
                    Some(version) if version != cli.version => {
                        let what = format!(
                            "it runs version {version} of {name}, and this meshctl submits version {}",
                            cli.version
                        );
                        found.push((
                            Some(node.id),
                            Level::Problem,
                            what,
                            "install the same release everywhere".into(),
                        ));
                    }
                    Some(_) => {}
                }
            }
            if libraries.len() > 1 {
                let what = format!(
                    "the nodes run {name} on different libraries: {}",
                    Vec::from_iter(libraries).join("; ")
                );
                found.push((
                    None,
                    Level::Note,
                    what,
                    "install the same versions, or results may differ by node".into(),
                ));
            }
        }
        found
    }
}

fn is_loopback(address: &str) -> bool {
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
        || address.to_ascii_lowercase().starts_with("localhost:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_by_number_and_by_name() {
        assert!(["127.0.0.1:7400", "[::1]:7400", "LocalHost:7400"].into_iter().all(is_loopback));
        assert!(!["192.0.2.1:7400", "localhost.example:7400"].into_iter().any(is_loopback));
    }

    #[test]
    fn the_clock_that_is_blamed_is_the_odd_one_even_on_the_node_that_was_asked() {
        let health = |(number, clock_ahead_ms)| {
            let id = NodeId([number; 8]);
            (
                id,
                NodeHealth {
                    id,
                    clock_ahead_ms,
                    free_disk_bytes: 0,
                    out_of_reach: vec![],
                    warnings: vec![],
                    file_server: None,
                },
            )
        };
        let health = [(1, 0), (2, -90_010), (3, -89_700)].map(health).into();
        let [(node, level, what, _)] = &Diagnosis { health, ..Diagnosis::default() }.clocks()[..] else {
            panic!()
        };
        assert_eq!(
            (*node, *level, &what[..]),
            (Some(NodeId([1; 8])), Level::Problem, "its clock is 90 s ahead of the others'")
        );
    }
}

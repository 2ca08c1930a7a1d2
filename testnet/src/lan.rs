//! Hosts in network namespaces, joined by a bridge in one more. No link or rule is made outside them.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Context;

use crate::{Host, run};

/// Dropping it deletes the namespaces.
pub struct Lan {
    /// The bridge's, and then each host's.
    namespaces: Vec<String>,
    /// Those behind routers.
    hidden: Vec<String>,
}

fn ip(namespace: &str, arguments: &str) -> anyhow::Result<()> {
    run(Command::new("ip").args(["-n", namespace]).args(arguments.split(' ')))?.text().map(drop)
}

fn address(host: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, 1 + host as u8)
}

impl Lan {
    pub fn new(hosts: u8) -> anyhow::Result<Self> {
        let mut lan = Self { namespaces: Vec::new(), hidden: Vec::new() };
        lan.build(hosts).context("network namespaces need root, iproute2 and nftables")?;
        Ok(lan)
    }

    pub fn hosts(&self) -> Vec<Host> {
        let host =
            |(index, name): (_, &String)| Host { address: address(index), namespace: Some(name.clone()) };
        self.namespaces[1..].iter().enumerate().map(host).collect()
    }

    /// Drops every packet from one host to another, but not those coming back.
    pub fn cut(&self, from: usize, to: usize) -> anyhow::Result<()> {
        self.drop_at(to, &format!("ip saddr {}", address(from)))
    }

    pub fn isolate(&self, host: usize) -> anyhow::Result<()> {
        let mut others = (0..self.host_count()).filter(|&other| other != host);
        others.try_for_each(|other| self.cut(host, other).and_then(|()| self.cut(other, host)))
    }

    /// The host can connect to others, but they cannot connect to it.
    pub fn firewall(&self, host: usize) -> anyhow::Result<()> {
        self.drop_at(host, "tcp flags & (syn | ack) == syn")
    }

    /// Makes the host a router, and returns a new one whose connections out it translates. None can be made in.
    pub fn behind_nat(&mut self, router: usize) -> anyhow::Result<Host> {
        let (own, outer) = (self.add_namespace()?, self.namespaces[1 + router].clone());
        self.hidden.extend(self.namespaces.pop());
        let [gateway, address] = [1, 2].map(|last| Ipv4Addr::new(192, 168, router as u8, last));
        ip(&outer, &format!("link add name inside up type veth peer name lan netns {own}"))?;
        ip(&outer, &format!("address add {gateway}/24 dev inside"))?;
        let steps = [
            format!("address add {address}/24 dev lan"),
            "link set dev lan up".into(),
            "link set dev lo up".into(),
        ];
        steps
            .iter()
            .chain([&format!("route add default via {gateway}")])
            .try_for_each(|step| ip(&own, step))?;
        let forward = ["netns", "exec", &outer, "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"];
        run(Command::new("ip").args(forward))?.text()?;
        let rule = "add chain ip faults out { type nat hook postrouting priority 100; }; add rule ip faults out oifname lan masquerade";
        self.nft(router, rule)?;
        Ok(Host { address, namespace: Some(own) })
    }

    pub fn lose(&self, percent: u8) -> anyhow::Result<()> {
        (0..self.host_count())
            .try_for_each(|host| self.drop_at(host, &format!("numgen random mod 100 < {percent}")))
    }

    /// Limits the host's link in both directions. It adds no delay, as many kernels lack netem.
    pub fn throttle(&self, host: usize, megabits: u32) -> anyhow::Result<()> {
        for (namespace, device) in [(0, format!("port{host}")), (1 + host, "lan".into())] {
            let rule = format!("qdisc add dev {device} root tbf rate {megabits}mbit burst 32k latency 100ms");
            run(Command::new("tc").args(["-n", &self.namespaces[namespace]]).args(rule.split(' ')))?
                .text()?;
        }
        Ok(())
    }

    /// Moves the host to another network, and returns its address there.
    pub fn renumber(&self, host: usize, network: u8) -> anyhow::Result<Ipv4Addr> {
        let (own, address) = (&self.namespaces[1 + host], Ipv4Addr::new(10, 77, network, 1 + host as u8));
        ip(own, "address flush dev lan")?;
        ip(own, &format!("address add {address}/24 dev lan")).map(|()| address)
    }

    pub fn heal(&self) -> anyhow::Result<()> {
        (0..self.host_count()).try_for_each(|host| self.nft(host, "flush chain ip faults input"))
    }

    fn build(&mut self, hosts: u8) -> anyhow::Result<()> {
        let switch = self.add_namespace()?;
        ip(&switch, "link add name bridge0 up type bridge")?;
        for host in 0..hosts.into() {
            let own = self.add_namespace()?;
            ip(&switch, &format!("link add name port{host} type veth peer name lan netns {own}"))?;
            ip(&switch, &format!("link set dev port{host} master bridge0 up"))?;
            ip(&own, &format!("address add {}/24 dev lan", address(host)))?;
            ip(&own, "link set dev lan up")?;
            ip(&own, "link set dev lo up")?;
            self.nft(
                host,
                "add table ip faults; add chain ip faults input { type filter hook input priority 0; }",
            )?;
        }
        Ok(())
    }

    fn add_namespace(&mut self) -> anyhow::Result<String> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("testnet-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        run(Command::new("ip").args(["netns", "add", &name]))?.text()?;
        self.namespaces.push(name.clone());
        Ok(name)
    }

    fn host_count(&self) -> usize {
        self.namespaces.len() - 1
    }

    /// Packets are dropped as they arrive, so that their sender learns nothing. `meshctl` uses loopback.
    fn drop_at(&self, host: usize, condition: &str) -> anyhow::Result<()> {
        self.nft(host, &format!("add rule ip faults input iifname lan {condition} drop"))
    }

    fn nft(&self, host: usize, script: &str) -> anyhow::Result<()> {
        run(Command::new("ip").args(["netns", "exec", &self.namespaces[1 + host], "nft", script]))?
            .text()
            .map(drop)
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        for namespace in self.namespaces.iter().chain(&self.hidden) {
            let _ = Command::new("ip").args(["netns", "delete", namespace]).status();
        }
    }
}

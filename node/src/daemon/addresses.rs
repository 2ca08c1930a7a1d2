//! The ports that a node takes, and the addresses that it gives others.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::anyhow;

use super::options::MAX_ADDRESSES;

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 7400);
pub const DEFAULT_API: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7401);

pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!(
                "the port of {address} is in use: stop the program that has it, or choose another with {flag}"
            )
        }
        _ => anyhow!("cannot listen on {address} ({error}): choose another address with {flag}"),
    })
}

/// libp2p would share a busy port with another daemon without a word, so the port is tried here first.
pub fn reserve_mesh_port(address: SocketAddr, last_port: u16) -> anyhow::Result<TcpListener> {
    let again = (address.port() == 0).then(|| TcpListener::bind((address.ip(), last_port)).ok()).flatten();
    again.map_or_else(|| bind(address, "--listen"), Ok)
}

/// Where other machines can reach a socket.
pub fn reachable_at(listen: SocketAddr) -> Vec<String> {
    let interfaces =
        if listen.ip().is_unspecified() { if_addrs::get_if_addrs().unwrap_or_default() } else { Vec::new() };
    let usable = interfaces.iter().filter(|interface| {
        !interface.is_loopback() && !interface.is_link_local() && interface.ip().is_ipv4() == listen.is_ipv4()
    });
    let mut addresses: Vec<_> =
        usable.map(|interface| SocketAddr::new(interface.ip(), listen.port())).collect();
    addresses.truncate(MAX_ADDRESSES);
    if addresses.is_empty() {
        addresses.push(from_this_machine(listen));
    }
    addresses.iter().map(ToString::to_string).collect()
}

pub fn from_this_machine(mut listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() {
        listen.set_ip(if listen.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    listen
}

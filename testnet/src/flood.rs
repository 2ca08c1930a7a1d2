//! What strangers might send to a node's two ports.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::waiting::HANG_TIME;
use crate::{Node, noise};

/// A node that has stopped reading is left alone after this.
const WRITE_TIME: Duration = Duration::from_millis(200);
const GARBAGE_ROUNDS: u32 = 20;
const GARBAGE_BYTES: usize = 4 << 20;
/// Agrees on Noise, and announces the longest handshake message that there can be.
const HANDSHAKE_OPENING: &[u8] = b"\x13/multistream/1.0.0\n\x07/noise\n\xff\xff";
const REQUEST_OPENING: &[u8] = b"GET /healthz HTTP/1.1\r\nhost: node\r\nendless: ";
/// Just under what a handshake message or a request's head may hold, so that the node keeps it all.
const UNFINISHED_BYTES: usize = 60_000;
/// Each announces gigabytes.
const OVERSIZED_OPENINGS: [&[u8]; 3] = [
    b"\xff\xff\xff\xff\x0f",
    b"POST /v1/jobs HTTP/1.1\r\nhost: node\r\ncontent-length: 4000000000\r\n\r\n",
    b"GET /healthz HTTP/1.1\r\nhost: node\r\ntransfer-encoding: chunked\r\n\r\nffffffff\r\n",
];

/// Its connections stay open until it is dropped.
pub struct Flood {
    held: Vec<TcpStream>,
    pub sent_bytes: u64,
}

impl Flood {
    /// Sends garbage and oversized frames to each port, and leaves `half_open` connections to each unfinished.
    pub fn new(node: &Node, half_open: usize) -> anyhow::Result<Self> {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        let mesh_port = node.own()?["addresses"][0].as_str().context("the node has no address")?.parse()?;
        let api_port = node.access()?.0.trim_start_matches("http://").parse()?;
        let mut flood = Self { held: Vec::new(), sent_bytes: 0 };
        let (garbage, filler) = (noise(1, GARBAGE_BYTES), vec![b'a'; GARBAGE_BYTES]);
        for (port, opening) in [(mesh_port, HANDSHAKE_OPENING), (api_port, REQUEST_OPENING)] {
            for round in 0..GARBAGE_ROUNDS {
                flood.send(port, &noise(round, 64), &garbage)?;
                flood.send(port, opening, &filler)?;
                OVERSIZED_OPENINGS.iter().try_for_each(|opening| flood.send(port, opening, &garbage))?;
            }
            for number in 0..half_open {
                match number % 2 {
                    0 => flood.send(port, &[], &[])?,
                    _ => flood.send(port, opening, &filler[..UNFINISHED_BYTES])?,
                }
            }
        }
        Ok(flood)
    }

    pub fn connections(&self) -> usize {
        self.held.len()
    }

    fn send(&mut self, port: SocketAddr, opening: &[u8], rest: &[u8]) -> anyhow::Result<()> {
        let mut stream =
            TcpStream::connect_timeout(&port, HANG_TIME).context("the node takes no connection")?;
        stream.set_write_timeout(Some(WRITE_TIME))?;
        for bytes in [opening, rest] {
            // The node may have hung up already.
            self.sent_bytes += stream.write(bytes).unwrap_or(0) as u64;
        }
        self.held.push(stream);
        Ok(())
    }
}

//! A peer that has the secret, but sends frames that are oversized or make no sense.

use std::io;

use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, StreamExt};
use libp2p::core::upgrade::Version;
use libp2p::identity::Keypair;
use libp2p::request_response::{Behaviour, Codec, Event, ProtocolSupport};
use libp2p::swarm::{self, SwarmEvent};
use libp2p::{Multiaddr, StreamProtocol, Swarm, Transport, noise, tcp, yamux};
use mesh_protocols::Ticket;
use mesh_protocols::codec::MAX_ENCODED_BYTES;
use mesh_protocols::message::Envelope;
use mesh_testnet::Node;

use crate::support::{self, Folder, ONE_SLOT, Result, submit};

#[derive(Clone)]
struct RawBytes;

impl Codec for RawBytes {
    type Protocol = StreamProtocol;
    type Request = Vec<u8>;
    type Response = ();

    async fn read_request<T: AsyncRead + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        _: &mut T,
    ) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn read_response<T: AsyncRead + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        io: &mut T,
    ) -> io::Result<()> {
        io.read_exact(&mut [0]).await
    }

    async fn write_request<T: AsyncWrite + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        io: &mut T,
        bytes: Vec<u8>,
    ) -> io::Result<()> {
        io.write_all(&bytes).await
    }

    async fn write_response<T: AsyncWrite + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        _: &mut T,
        (): (),
    ) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Sends the frames in turn, and returns whether the node took each.
async fn send(ticket: &Ticket, frames: Vec<Vec<u8>>) -> Result<Vec<bool>> {
    let key = Keypair::generate_ed25519();
    let transport = tcp::tokio::Transport::default()
        .upgrade(Version::V1)
        .authenticate(noise::Config::new(&key)?.with_prologue(ticket.secret.handshake_key().to_vec()))
        .multiplex(yamux::Config::default())
        .boxed();
    let protocols = [(StreamProtocol::new("/meshd/bulk"), ProtocolSupport::Outbound)];
    let behaviour = Behaviour::with_codec(RawBytes, protocols, Default::default());
    let mut swarm =
        Swarm::new(transport, behaviour, key.public().to_peer_id(), swarm::Config::with_tokio_executor());
    swarm.dial(format!("/ip4/{}", ticket.addresses[0].replace(':', "/tcp/")).parse::<Multiaddr>()?)?;
    let node = match swarm.select_next_some().await {
        SwarmEvent::ConnectionEstablished { peer_id, .. } => peer_id,
        other => anyhow::bail!("the dial ended in {other:?}"),
    };
    let mut taken = Vec::new();
    for frame in frames {
        swarm.behaviour_mut().send_request(&node, frame);
        taken.push(matches!(swarm.select_next_some().await, SwarmEvent::Behaviour(Event::Message { .. })));
    }
    Ok(taken)
}

#[test]
fn a_bad_frame_costs_only_its_stream() -> Result {
    let node = Node::start(ONE_SLOT)?;
    let before = node.peak_memory_bytes()?;
    let version = mesh_protocols::version::Versions::SUPPORTED.newest;
    let framed = |announced: usize, sent: usize| {
        [&(announced as u32).to_le_bytes()[..], &[[version].into(), support::noise(1, sent)].concat()[..sent]]
            .concat()
    };
    let empty = |version| Envelope { version, messages: Vec::new() }.frame();
    let frames = vec![
        framed(u32::MAX as usize, 1000),
        framed(MAX_ENCODED_BYTES + 1, 1000),
        framed(100_000, 1000),
        framed(1000, 1000),
        framed(0, 0),
        // It is taken, to be answered with the versions that the node speaks.
        empty(u8::MAX),
        empty(version),
    ];
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let taken = runtime.block_on(send(&node.ticket()?.parse()?, frames))?;
    assert_eq!(taken, [false, false, false, false, false, true, true]);
    assert!(node.peak_memory_bytes()? - before < 32 << 20);
    submit(&node, &Folder::of_pictures(5, 40), &[])?.text().map(drop)
}

//! The libp2p stack, and the framing of an envelope on a stream.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::io::BufReader;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use libp2p::connection_limits::{self, ConnectionLimits};
use libp2p::core::ConnectedPoint;
use libp2p::core::upgrade::Version;
use libp2p::identity::{Keypair, PublicKey, ed25519};
use libp2p::multiaddr::Protocol;
use libp2p::request_response::{self, ProtocolSupport};
use libp2p::swarm::{self, NetworkBehaviour};
use libp2p::{Multiaddr, PeerId, StreamProtocol, Swarm, Transport, noise, ping, relay, tcp};
use mesh_protocols::codec::CodecError;
use mesh_protocols::connections::{IDLE_TIME, MAX_CONNECTIONS, PING_PERIOD};
use mesh_protocols::message::Envelope;
use mesh_protocols::version::Versions;
use mesh_protocols::worker::frame_len;
use mesh_protocols::{NodeId, Secret};
use rustix::net::sockopt::{set_socket_keepalive, set_tcp_keepidle, set_tcp_user_timeout};
use tokio::net::TcpStream;
use tokio::sync::mpsc::Sender;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::batches::BatchedYamux;
use super::handshakes::PendingHandshakes;
use super::send_queue::Kind;

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// The system ends a connection whose bytes go unacknowledged for this long. During a partition TCP backs off for
/// minutes, and libp2p can neither close a connection with a full buffer nor dial beside it.
const UNACKNOWLEDGED_TIME: Duration = Duration::from_secs(5);
/// NAT forgets a quiet connection, and that to a relay may be quiet for long.
const KEEP_ALIVE_TIME: Duration = Duration::from_secs(25);
/// [`PendingHandshakes`] keeps their number lower. This only covers those that it has cut off and that have yet to notice.
const MAX_HANDSHAKES: u32 = 1024;
/// A TLS client's first byte. A node's is 19, the length of libp2p's greeting.
const TLS_HANDSHAKE: u8 = 22;
const MAX_RESERVATIONS: usize = 512;
const MAX_CIRCUITS: usize = 8192;
const INBOUND_BYTES: usize = 32 << 20;
/// Noise asks for 8 KiB at a time, which would be a system call each.
const READ_BYTES: usize = 64 << 10;

/// For one kind of stream, bounds the bytes that are being read or that wait for the node.
#[derive(Clone)]
pub(super) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(INBOUND_BYTES)))
    }
}

impl Budget {
    pub fn is_unused(&self) -> bool {
        self.0.available_permits() == INBOUND_BYTES
    }
}

#[derive(NetworkBehaviour)]
pub(super) struct Behaviour {
    limits: connection_limits::Behaviour,
    control: request_response::Behaviour<EnvelopeCodec>,
    bulk: request_response::Behaviour<EnvelopeCodec>,
    relay: relay::Behaviour,
    circuits: relay::client::Behaviour,
    ping: ping::Behaviour,
}

impl Behaviour {
    pub fn of(&mut self, kind: Kind) -> &mut request_response::Behaviour<EnvelopeCodec> {
        match kind {
            Kind::Control => &mut self.control,
            Kind::Bulk => &mut self.bulk,
        }
    }
}

pub(super) fn swarm(
    private_key: [u8; 32],
    secret: &Secret,
    versions: Versions,
    handshakes: PendingHandshakes,
    bulk_budget: Budget,
    clients: Sender<TcpStream>,
) -> Result<Swarm<Behaviour>, noise::Error> {
    let key = Keypair::from(keypair(private_key));
    let (me, direct) =
        (key.public().to_peer_id(), tcp::tokio::Transport::new(tcp::Config::new().nodelay(true)));
    let direct = direct.and_then(move |stream, endpoint| admit(stream, endpoint, handshakes, clients));
    let (relayed, circuits) = relay::client::new(me);
    let transport = relayed
        .or_transport(direct)
        .upgrade(Version::V1Lazy)
        .authenticate(noise::Config::new(&key)?.with_prologue(secret.handshake_key().to_vec()))
        .multiplex(BatchedYamux::default())
        .timeout(HANDSHAKE_TIME)
        .boxed();
    let exchange = |name, timeout_seconds, budget| {
        let codec = EnvelopeCodec { budget, versions };
        let config =
            request_response::Config::default().with_request_timeout(Duration::from_secs(timeout_seconds));
        request_response::Behaviour::with_codec(
            codec,
            [(StreamProtocol::new(name), ProtocolSupport::Full)],
            config,
        )
    };
    let limits = ConnectionLimits::default()
        .with_max_pending_incoming(Some(MAX_HANDSHAKES))
        .with_max_established(Some(MAX_CONNECTIONS));
    let behaviour = Behaviour {
        limits: connection_limits::Behaviour::new(limits),
        control: exchange("/meshd/control", 6, Budget::default()),
        bulk: exchange("/meshd/bulk", 30, bulk_budget),
        relay: relay::Behaviour::new(me, relay_config()),
        circuits,
        ping: ping::Behaviour::new(ping::Config::new().with_interval(PING_PERIOD)),
    };
    let config = swarm::Config::with_tokio_executor()
        .with_idle_connection_timeout(IDLE_TIME)
        .with_substream_upgrade_protocol_override(Version::V1Lazy);
    Ok(Swarm::new(transport, behaviour, me, config))
}

/// Hands a connection that starts with TLS to the HTTP API, so that one open port serves nodes and clients.
async fn admit(
    stream: tcp::tokio::TcpStream,
    endpoint: ConnectedPoint,
    handshakes: PendingHandshakes,
    clients: Sender<TcpStream>,
) -> io::Result<BufReader<tcp::tokio::TcpStream>> {
    let _ = set_socket_keepalive(&stream.0, true).and(set_tcp_keepidle(&stream.0, KEEP_ALIVE_TIME));
    if let ConnectedPoint::Listener { send_back_addr, .. } = endpoint {
        handshakes.enter(&send_back_addr, &stream.0);
        let mut first = [0];
        stream.0.peek(&mut first).await?;
        if first == [TLS_HANDSHAKE] {
            drop(clients.try_send(stream.0));
            return Err(io::Error::other("it is a client of the API"));
        }
    }
    let _ = set_tcp_user_timeout(&stream.0, UNACKNOWLEDGED_TIME.as_millis() as u32);
    Ok(BufReader::with_capacity(READ_BYTES, stream))
}

/// The library's limits are for strangers, who get no connection here.
fn relay_config() -> relay::Config {
    relay::Config {
        max_reservations: MAX_RESERVATIONS,
        // As long as the connection: libp2p-relay 0.22 can panic on one that lapses or is dropped during renewal.
        reservation_duration: Duration::from_secs(u32::MAX.into()),
        reservation_rate_limiters: Vec::new(),
        max_circuits: MAX_CIRCUITS,
        max_circuits_per_peer: MAX_CONNECTIONS as usize,
        max_circuit_duration: Duration::from_secs(u32::MAX.into()),
        max_circuit_bytes: 0,
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    }
}

fn keypair(mut private_key: [u8; 32]) -> ed25519::Keypair {
    ed25519::SecretKey::try_from_bytes(&mut private_key).expect("any 32 bytes are a key").into()
}

pub fn public_key(private_key: [u8; 32]) -> [u8; 32] {
    keypair(private_key).public().to_bytes()
}

pub(super) fn peer_id(public_key: &[u8; 32]) -> Option<PeerId> {
    Some(PublicKey::from(ed25519::PublicKey::try_from_bytes(public_key).ok()?).to_peer_id())
}

/// The peer id of an Ed25519 key ends with the key itself.
pub(super) fn node_id(peer: &PeerId) -> Option<NodeId> {
    peer.as_ref().digest().last_chunk().map(NodeId::of_key)
}

pub(super) fn multiaddr(address: SocketAddr) -> Multiaddr {
    Multiaddr::from(address.ip()).with(Protocol::Tcp(address.port()))
}

#[derive(Debug)]
pub(super) struct Frame {
    /// Or the version of one that was received and cannot be read.
    pub envelope: Result<Envelope, u8>,
    /// Of a received envelope's share of the inbound budget.
    pub permit: Option<OwnedSemaphorePermit>,
}

/// A request is one envelope. Its response is one byte, which only paces the sender.
#[derive(Clone)]
pub(super) struct EnvelopeCodec {
    budget: Budget,
    versions: Versions,
}

impl request_response::Codec for EnvelopeCodec {
    type Protocol = StreamProtocol;
    type Request = Frame;
    type Response = ();

    async fn read_request<T: AsyncRead + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        io: &mut T,
    ) -> io::Result<Frame> {
        let mut header = [0; 4];
        io.read_exact(&mut header).await?;
        let len = frame_len(header).ok_or_else(|| io::Error::other("the envelope is too long"))?;
        let permit = self.budget.0.clone().acquire_many_owned(len.max(1024) as u32).await.ok();
        let mut body = vec![0; len];
        io.read_exact(&mut body).await?;
        let envelope = match Envelope::decode(&body, self.versions) {
            Ok(envelope) => Ok(envelope),
            Err(CodecError::Version { found, .. }) => Err(found),
            Err(error) => {
                tracing::warn!("{error}");
                return Err(io::Error::other(error));
            }
        };
        Ok(Frame { envelope, permit })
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
        frame: Frame,
    ) -> io::Result<()> {
        let bytes = frame.envelope.map(|envelope| envelope.frame()).unwrap_or_default();
        io.write_all(&bytes).await
    }

    async fn write_response<T: AsyncWrite + Unpin + Send>(
        &mut self,
        _: &StreamProtocol,
        io: &mut T,
        (): (),
    ) -> io::Result<()> {
        io.write_all(&[0]).await
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use libp2p::swarm::{ConnectionError, SwarmEvent};

    use super::*;

    #[tokio::test]
    async fn a_connection_that_is_never_used_closes() {
        let node = |byte| {
            swarm(
                [byte; 32],
                &Secret::found([0; 32]),
                Versions::SUPPORTED,
                PendingHandshakes::default(),
                Budget::default(),
                tokio::sync::mpsc::channel(1).0,
            )
        };
        let (mut host, mut guest) = (node(1).unwrap(), node(2).unwrap());
        host.listen_on(multiaddr(([127, 0, 0, 1], 0).into())).unwrap();
        let SwarmEvent::NewListenAddr { address, .. } = host.select_next_some().await else { panic!() };
        guest.dial(address).unwrap();
        let mut events = futures::stream::select(host, guest);
        let is_idle = async {
            while !matches!(
                events.select_next_some().await,
                SwarmEvent::ConnectionClosed { cause: Some(ConnectionError::KeepAliveTimeout), .. }
            ) {}
        };
        tokio::time::timeout(10 * IDLE_TIME, is_idle).await.expect("it closes");
    }

    #[test]
    fn a_peer_id_leads_back_to_the_node_id() {
        for byte in 0..8 {
            let key = public_key([byte; 32]);
            assert_eq!(node_id(&peer_id(&key).unwrap()), Some(NodeId::of_key(&key)));
        }
    }
}

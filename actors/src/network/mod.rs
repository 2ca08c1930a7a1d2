//! Carries messages between nodes over libp2p: TCP, Noise and Yamux on one port.

mod lane;
mod porch;
mod ticket;
mod wire;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::StreamExt;
use libp2p::core::ConnectedPoint;
use libp2p::request_response::{self, OutboundFailure, OutboundRequestId};
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::swarm::{ConnectionId, SwarmEvent};
use libp2p::{PeerId, Swarm};
use mesh_protocols::membership::Member;
use mesh_protocols::message::{Envelope, Message};
use mesh_protocols::version::Versions;
use mesh_protocols::{Event, NodeId, Secret};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;

use self::lane::{Kind, Lane};
use self::porch::Porch;
pub use self::ticket::JoinError;
pub(crate) use self::ticket::join;
pub use self::wire::public_key;
use self::wire::{Behaviour, BehaviourEvent, Parcel};
use crate::driver::Inbox;

/// Of bulk messages waiting for all peers together.
const MAX_BULK_BYTES: usize = 64 << 20;

pub(crate) struct NetworkConfig {
    pub listen: TcpListener,
    pub own_addresses: Vec<String>,
    pub secret: Secret,
    pub versions: Versions,
    pub private_key: [u8; 32],
    pub inbox: Inbox,
}

pub(crate) enum NetworkMessage {
    /// With the version of the protocol to speak to it.
    Route(Member, u8),
    Send(NodeId, Message),
    /// Answered once no control message waits or is on its way.
    Flush(oneshot::Sender<()>),
    /// Connects to whichever member is at the address, and says which that is.
    Probe(SocketAddr, oneshot::Sender<NodeId>),
    Resolved(NodeId, Vec<SocketAddr>),
    /// The swarm has something to do.
    Wake,
}

struct Peer {
    id: PeerId,
    version: u8,
    advertised: Vec<String>,
    resolved: Vec<SocketAddr>,
    is_resolving: bool,
    control: Lane<OutboundRequestId>,
    bulk: Lane<OutboundRequestId>,
}

pub(crate) struct Network;

pub(crate) struct NetworkState {
    myself: ActorRef<NetworkMessage>,
    swarm: Swarm<Behaviour>,
    alarm: Arc<Alarm>,
    inbox: Inbox,
    own_addresses: Vec<SocketAddr>,
    peers: HashMap<NodeId, Peer>,
    probes: HashMap<ConnectionId, oneshot::Sender<NodeId>>,
    porch: Porch,
    flushed: Option<oneshot::Sender<()>>,
}

/// Wakes the swarm through the actor's mailbox, so that the actor alone touches it.
struct Alarm {
    actor: ActorRef<NetworkMessage>,
    is_ringing: AtomicBool,
}

impl Alarm {
    fn ring(&self) {
        if !self.is_ringing.swap(true, Ordering::SeqCst) {
            drop(self.actor.cast(NetworkMessage::Wake));
        }
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

impl Actor for Network {
    type Msg = NetworkMessage;
    type State = NetworkState;
    type Arguments = NetworkConfig;

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        config: NetworkConfig,
    ) -> Result<NetworkState, ActorProcessingErr> {
        let listen = config.listen.local_addr()?;
        drop(config.listen);
        let porch = Porch::default();
        let mut swarm = wire::swarm(config.private_key, &config.secret, config.versions, porch.clone())?;
        swarm
            .listen_on(wire::multiaddr(listen))
            .map_err(|error| format!("cannot listen on {listen}: {error:?}"))?;
        let alarm = Arc::new(Alarm { actor: myself.clone(), is_ringing: AtomicBool::new(false) });
        alarm.ring();
        let own_addresses = literal(&config.own_addresses);
        let (peers, probes) = Default::default();
        Ok(NetworkState {
            myself,
            swarm,
            alarm,
            inbox: config.inbox,
            own_addresses,
            peers,
            probes,
            porch,
            flushed: None,
        })
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: NetworkMessage,
        state: &mut NetworkState,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            NetworkMessage::Route(member, version) => state.route(member, version),
            NetworkMessage::Flush(flushed) => state.flushed = Some(flushed),
            NetworkMessage::Send(to, message) => state.send(to, message),
            NetworkMessage::Probe(address, reply) => state.probe(address, reply),
            NetworkMessage::Resolved(node, addresses) => {
                if let Some(peer) = state.peers.get_mut(&node) {
                    (peer.resolved, peer.is_resolving) = (addresses, false);
                }
            }
            NetworkMessage::Wake => {
                state.drive_swarm();
                let is_idle = |_: &mut _| state.peers.values().all(|peer| peer.control.is_idle());
                state.flushed.take_if(is_idle).map(|flushed| flushed.send(()));
                return Ok(());
            }
        }
        state.alarm.ring();
        Ok(())
    }
}

fn literal(addresses: &[String]) -> Vec<SocketAddr> {
    addresses.iter().filter_map(|address| address.parse().ok()).collect()
}

impl Peer {
    fn new(id: PeerId) -> Self {
        let (control, bulk) = (Lane::new(Kind::Control), Lane::new(Kind::Bulk));
        let version = Versions::SUPPORTED.oldest;
        Self { id, version, advertised: Vec::new(), resolved: Vec::new(), is_resolving: false, control, bulk }
    }

    fn lane(&mut self, kind: Kind) -> &mut Lane<OutboundRequestId> {
        match kind {
            Kind::Control => &mut self.control,
            Kind::Bulk => &mut self.bulk,
        }
    }
}

impl NetworkState {
    fn route(&mut self, member: Member, version: u8) {
        let Some(id) = wire::peer_id(&member.public_key) else { return };
        let peer = self.peers.entry(member.id).or_insert_with(|| Peer::new(id));
        (peer.resolved, peer.advertised, peer.version) =
            (literal(&member.addresses), member.addresses, version);
        self.resolve(member.id);
    }

    /// Looks up a peer's host names. A failed dial does it again, as the answer may have changed.
    fn resolve(&mut self, node: NodeId) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        if literal(&peer.advertised).len() < peer.advertised.len()
            && !std::mem::replace(&mut peer.is_resolving, true)
        {
            let (myself, advertised) = (self.myself.clone(), peer.advertised.clone());
            tokio::spawn(async move {
                drop(myself.cast(NetworkMessage::Resolved(node, ticket::resolve(&advertised).await)));
            });
        }
    }

    fn send(&mut self, to: NodeId, message: Message) {
        let kind = if message.is_bulk() { Kind::Bulk } else { Kind::Control };
        if kind == Kind::Bulk
            && self.peers.values().map(|peer| peer.bulk.queued_bytes()).sum::<usize>() > MAX_BULK_BYTES
        {
            return;
        }
        match self.peers.get_mut(&to) {
            Some(peer) => peer.lane(kind).push(message),
            None => return self.inbox.post(Event::Unreachable(to)),
        }
        self.flush(to, kind);
    }

    fn flush(&mut self, node: NodeId, kind: Kind) {
        let Some(Peer { id, version, resolved, control, bulk, .. }) = self.peers.get_mut(&node) else {
            return;
        };
        let lane = if kind == Kind::Control { control } else { bulk };
        lane.flush(|messages| {
            if !self.swarm.is_connected(id) {
                // Machines share addresses such as Docker's, and this node would be the first to answer there.
                let addresses = resolved.iter().filter(|address| !self.own_addresses.contains(address));
                let addresses = addresses.copied().map(wire::multiaddr).collect();
                // Dialling from the listening port, the default, breaks when both sides dial at once.
                let dial = DialOpts::peer_id(*id).addresses(addresses).allocate_new_port();
                // If the dial cannot start, the request below fails in its turn.
                drop(self.swarm.dial(dial.build()));
            }
            let envelope = Envelope { version: *version, messages };
            self.swarm.behaviour_mut().of(kind).send_request(id, Parcel { envelope, permit: None })
        });
    }

    fn probe(&mut self, address: SocketAddr, reply: oneshot::Sender<NodeId>) {
        let dial = DialOpts::unknown_peer_id().address(wire::multiaddr(address)).allocate_new_port().build();
        let connection = dial.connection_id();
        if self.swarm.dial(dial).is_ok() {
            self.probes.insert(connection, reply);
        }
    }

    fn drive_swarm(&mut self) {
        self.alarm.is_ringing.store(false, Ordering::SeqCst);
        let waker = Waker::from(self.alarm.clone());
        while let Poll::Ready(Some(event)) = self.swarm.poll_next_unpin(&mut Context::from_waker(&waker)) {
            match event {
                SwarmEvent::Behaviour(BehaviourEvent::Control(event)) => {
                    self.handle_exchange(Kind::Control, event)
                }
                SwarmEvent::Behaviour(BehaviourEvent::Bulk(event)) => self.handle_exchange(Kind::Bulk, event),
                SwarmEvent::IncomingConnectionError { send_back_addr, .. } => {
                    self.porch.leave(&send_back_addr)
                }
                SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                    if let ConnectedPoint::Listener { send_back_addr, .. } = endpoint {
                        self.porch.leave(&send_back_addr);
                    }
                    if let (reply, Some(node)) = (self.probes.remove(&connection_id), wire::node_id(&peer_id))
                    {
                        self.peers.entry(node).or_insert_with(|| Peer::new(peer_id));
                        reply.map(|reply| reply.send(node));
                    }
                }
                SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                    tracing::debug!("a dial failed: {error}");
                    self.probes.remove(&connection_id);
                }
                _ => {}
            }
        }
    }

    fn handle_exchange(&mut self, kind: Kind, event: request_response::Event<Parcel, ()>) {
        use request_response::{Event as Exchange, Message as Part};
        match event {
            Exchange::Message { peer, message: Part::Request { request, channel, .. }, .. } => {
                let _ = self.swarm.behaviour_mut().of(kind).send_response(channel, ());
                if let Some(from) = wire::node_id(&peer) {
                    let events = request
                        .envelope
                        .messages
                        .into_iter()
                        .map(|message| Event::Received { from, message });
                    self.inbox.post_all(events.collect(), request.permit);
                }
            }
            Exchange::Message { peer, message: Part::Response { request_id, .. }, .. } => {
                self.handle_sent(peer, kind, request_id, None)
            }
            Exchange::OutboundFailure { peer, request_id, error, .. } => {
                self.handle_sent(peer, kind, request_id, Some(error))
            }
            Exchange::InboundFailure { .. } | Exchange::ResponseSent { .. } => {}
        }
    }

    fn handle_sent(
        &mut self,
        id: PeerId,
        kind: Kind,
        flight: OutboundRequestId,
        failure: Option<OutboundFailure>,
    ) {
        let Some((node, peer)) = wire::node_id(&id).and_then(|node| Some((node, self.peers.get_mut(&node)?)))
        else {
            return;
        };
        peer.lane(kind).end_flight(&flight);
        match failure {
            Some(OutboundFailure::DialFailure) if !self.swarm.is_connected(&id) => {
                peer.lane(kind).clear();
                self.inbox.post(Event::Unreachable(node));
                self.resolve(node);
            }
            // The peer is frozen, or the connection is stuck, in which case a new one works at once.
            Some(OutboundFailure::Timeout) if kind == Kind::Control => {
                peer.lane(kind).clear();
                let _ = self.swarm.disconnect_peer_id(id);
            }
            _ => {}
        }
        self.flush(node, kind);
    }
}

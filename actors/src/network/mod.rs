//! Carries messages between nodes over libp2p: TCP, Noise and Yamux on one port.

mod batches;
mod handshakes;
mod relays;
mod send_queue;
mod ticket;
mod wire;

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::StreamExt;
use libp2p::core::ConnectedPoint;
use libp2p::request_response::{self, OutboundFailure, OutboundRequestId};
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, SwarmEvent};
use libp2p::{Multiaddr, PeerId, Swarm};
use mesh_protocols::connections::Connections;
use mesh_protocols::membership::Member;
use mesh_protocols::message::{Envelope, Message};
use mesh_protocols::version::Versions;
use mesh_protocols::{Event, NodeId, Secret};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use self::handshakes::PendingHandshakes;
use self::relays::Relays;
use self::send_queue::{Kind, SendQueue};
pub use self::ticket::JoinError;
pub(crate) use self::ticket::join;
pub use self::wire::public_key;
use self::wire::{Behaviour, BehaviourEvent, Budget, Frame};
use crate::inbox::Inbox;
use crate::supervisor::Pulse;

/// Of bulk messages waiting for all peers together.
const MAX_BULK_BYTES: usize = 64 << 20;
const MAX_RELAYS: usize = 4;
/// Spares the name server, as a dead peer is dialled for as long as it is a member.
const LOOKUP_PAUSE: Duration = Duration::from_secs(3);

pub(crate) struct NetworkConfig {
    pub listen: TcpListener,
    pub own_addresses: Vec<String>,
    pub secret: Secret,
    pub versions: Versions,
    pub private_key: [u8; 32],
    pub inbox: Inbox,
    pub clients: mpsc::Sender<TcpStream>,
}

pub(crate) enum NetworkMessage {
    /// With the version of the protocol to speak to it.
    Route(Member, u8),
    Relays(NodeId, Vec<NodeId>),
    Send(NodeId, Message),
    /// Answered once no control message waits or is on its way.
    Flush(oneshot::Sender<()>),
    /// Connects to whichever member is at the address, and says which that is.
    Probe(SocketAddr, oneshot::Sender<NodeId>),
    Resolved(NodeId, Vec<SocketAddr>),
    /// This node has these addresses now.
    Moved(Vec<String>),
    /// The swarm has something to do.
    Wake,
}

struct Peer {
    id: PeerId,
    version: u8,
    advertised: Vec<String>,
    /// Its host name and port, in case its addresses have changed while nobody could hear of it.
    by_name: Option<String>,
    resolved: Vec<SocketAddr>,
    is_resolving: bool,
    relays: Vec<NodeId>,
    /// The last direct dial failed, so its relays are tried too.
    is_hidden: bool,
    control: SendQueue<OutboundRequestId>,
    bulk: SendQueue<OutboundRequestId>,
}

pub(crate) struct Network;

pub(crate) struct NetworkState {
    myself: ActorRef<NetworkMessage>,
    swarm: Swarm<Behaviour>,
    alarm: Arc<Alarm>,
    inbox: Inbox,
    pulse: Pulse,
    own_addresses: Vec<SocketAddr>,
    peers: HashMap<NodeId, Peer>,
    probes: HashMap<ConnectionId, oneshot::Sender<NodeId>>,
    handshakes: PendingHandshakes,
    started: Instant,
    connections: Connections<PeerId>,
    bulk_budget: Budget,
    relays: Relays,
    /// As the node was last told.
    own_relays: Vec<NodeId>,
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
        let (handshakes, bulk_budget) = (PendingHandshakes::default(), Budget::default());
        let mut swarm = wire::swarm(
            config.private_key,
            &config.secret,
            config.versions,
            handshakes.clone(),
            bulk_budget.clone(),
            config.clients,
        )?;
        swarm
            .listen_on(wire::multiaddr(listen))
            .map_err(|error| format!("cannot listen on {listen}: {error:?}"))?;
        // A relay refuses reservations until it has one. Nobody dials it from there.
        swarm.add_external_address(wire::multiaddr(listen));
        let alarm = Arc::new(Alarm { actor: myself.clone(), is_ringing: AtomicBool::new(false) });
        alarm.ring();
        let own_addresses = literal(&config.own_addresses);
        let (peers, probes) = Default::default();
        Ok(NetworkState {
            myself,
            swarm,
            alarm,
            pulse: config.inbox.pulse("network"),
            inbox: config.inbox,
            relays: Relays::new(&own_addresses),
            own_relays: Vec::new(),
            own_addresses,
            peers,
            probes,
            handshakes,
            started: Instant::now(),
            connections: Connections::default(),
            bulk_budget,
            flushed: None,
        })
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: NetworkMessage,
        state: &mut NetworkState,
    ) -> Result<(), ActorProcessingErr> {
        let _busy = state.pulse.begin();
        match message {
            NetworkMessage::Route(member, version) => state.route(member, version),
            NetworkMessage::Relays(node, relays) => {
                state.peers.entry(node).and_modify(|peer| peer.relays = relays);
            }
            NetworkMessage::Flush(flushed) => state.flushed = Some(flushed),
            NetworkMessage::Send(to, message) => state.send(to, message),
            NetworkMessage::Probe(address, reply) => state.probe(address, reply),
            NetworkMessage::Resolved(node, mut addresses) => {
                if let Some(peer) = state.peers.get_mut(&node) {
                    // It may have moved during the look-up.
                    addresses.extend(literal(&peer.advertised));
                    addresses.sort();
                    addresses.dedup();
                    (peer.resolved, peer.is_resolving) = (addresses, false);
                }
            }
            NetworkMessage::Moved(addresses) => state.own_addresses = literal(&addresses),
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
        let (control, bulk) = (SendQueue::new(Kind::Control), SendQueue::new(Kind::Bulk));
        let version = Versions::SUPPORTED.oldest;
        let (advertised, by_name, resolved, relays) = Default::default();
        Self {
            id,
            version,
            advertised,
            by_name,
            resolved,
            is_resolving: false,
            relays,
            is_hidden: false,
            control,
            bulk,
        }
    }

    fn send_queue(&mut self, kind: Kind) -> &mut SendQueue<OutboundRequestId> {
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
        let outward =
            peer.resolved.iter().find(|address| !address.ip().is_loopback() && member.rented.is_none());
        peer.by_name = outward.map(|address| format!("{}:{}", member.name, address.port()));
        self.resolve(member.id, false);
    }

    /// Looks up a peer's host names. A failed dial does it again, as the answer may have changed.
    fn resolve(&mut self, node: NodeId, has_failed: bool) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        let by_name = peer.by_name.iter().filter(|_| has_failed);
        let advertised = Vec::from_iter(peer.advertised.iter().chain(by_name).cloned());
        if literal(&advertised).len() < advertised.len() && !std::mem::replace(&mut peer.is_resolving, true) {
            let myself = self.myself.clone();
            tokio::spawn(async move {
                tokio::time::sleep(if has_failed { LOOKUP_PAUSE } else { Duration::ZERO }).await;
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
            Some(peer) => peer.send_queue(kind).push(message),
            None => return self.inbox.post(Event::Unreachable(to)),
        }
        self.flush(to, kind);
    }

    fn flush(&mut self, node: NodeId, kind: Kind) {
        let Some(peer) = self.peers.get_mut(&node) else { return };
        if peer.send_queue(kind).queued_bytes() > 0 && !self.swarm.is_connected(&peer.id) {
            let circuits = self.circuits_to(node);
            // If the dial cannot start, the request below fails in its turn.
            self.dial(node, circuits, PeerCondition::DisconnectedAndNotDialing);
        }
        let Some(peer) = self.peers.get_mut(&node) else { return };
        let (id, version) = (peer.id, peer.version);
        peer.send_queue(kind).flush(|messages| {
            let envelope = Ok(Envelope { version, messages });
            self.swarm.behaviour_mut().of(kind).send_request(&id, Frame { envelope, permit: None })
        });
    }

    /// A relay that is not connected is dialled, for the next try.
    fn circuits_to(&mut self, node: NodeId) -> Vec<Multiaddr> {
        let relays = self.peers.get(&node).filter(|peer| peer.is_hidden).map(|peer| peer.relays.clone());
        let circuit = |relay| {
            self.dial(relay, Vec::new(), PeerCondition::DisconnectedAndNotDialing);
            self.relays.circuit_through(self.peers.get(&relay)?.id)
        };
        relays.into_iter().flatten().take(MAX_RELAYS).filter_map(circuit).collect()
    }

    fn dial(&mut self, node: NodeId, mut addresses: Vec<Multiaddr>, condition: PeerCondition) {
        let Some(peer) = self.peers.get(&node) else { return };
        // Machines share addresses such as Docker's, and this node would be the first to answer there.
        let direct = peer.resolved.iter().filter(|address| !self.own_addresses.contains(address));
        addresses.extend(direct.copied().map(wire::multiaddr));
        // Dialling from the listening port, the default, breaks when both sides dial at once.
        let dial = DialOpts::peer_id(peer.id).condition(condition).addresses(addresses).allocate_new_port();
        drop(self.swarm.dial(dial.build()));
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
                    self.handshakes.leave(&send_back_addr)
                }
                SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                    self.handle_connected(connection_id, peer_id, endpoint)
                }
                SwarmEvent::ConnectionClosed { peer_id, connection_id, num_established, .. } => {
                    if num_established == 0 {
                        self.connections.forget(peer_id);
                    }
                    self.relays.handle_closed(&mut self.swarm, connection_id)
                }
                SwarmEvent::OutgoingConnectionError { connection_id, error, .. } => {
                    tracing::debug!("a dial failed: {error}");
                    self.probes.remove(&connection_id);
                }
                SwarmEvent::Behaviour(BehaviourEvent::Circuits(event)) => {
                    self.relays.handle_client_event(&mut self.swarm, event)
                }
                SwarmEvent::Behaviour(BehaviourEvent::Relay(event)) => self.relays.handle_server_event(event),
                SwarmEvent::ListenerClosed { listener_id, .. } => {
                    self.relays.handle_listener_closed(listener_id)
                }
                _ => {}
            }
        }
        self.relays.retry_refused(&mut self.swarm);
        self.close_surplus();
        let accepted = self.relays.accepted();
        if accepted != self.own_relays {
            self.inbox.post(Event::Relayed(accepted.clone()));
            self.own_relays = accepted;
        }
    }

    fn close_surplus(&mut self) {
        // The library does not say from whom a chunk is arriving, and on a slow link that takes long.
        if !self.bulk_budget.is_unused() {
            return;
        }
        let may_close = |id| {
            let peer = wire::node_id(&id).and_then(|node| self.peers.get(&node));
            !self.relays.relies_on(id)
                && peer.is_none_or(|peer| peer.control.is_idle() && peer.bulk.is_idle())
        };
        for id in self.connections.take_surplus(self.started.elapsed(), may_close) {
            let _ = self.swarm.disconnect_peer_id(id);
            self.alarm.ring();
        }
    }

    fn handle_connected(&mut self, connection: ConnectionId, id: PeerId, endpoint: ConnectedPoint) {
        if let ConnectedPoint::Listener { send_back_addr, .. } = &endpoint {
            self.handshakes.leave(send_back_addr);
        }
        self.connections.note_use(id, self.started.elapsed());
        let Some(node) = wire::node_id(&id) else { return };
        let peer = self.peers.entry(node).or_insert_with(|| Peer::new(id));
        if endpoint.is_dialer() {
            peer.is_hidden = endpoint.is_relayed();
        } else if endpoint.is_relayed() {
            // The other side may be open, although this one is not.
            self.dial(node, Vec::new(), PeerCondition::NotDialing);
        }
        self.relays.handle_opened(&mut self.swarm, connection, id, endpoint);
        self.probes.remove(&connection).map(|reply| reply.send(node));
    }

    fn handle_exchange(&mut self, kind: Kind, event: request_response::Event<Frame, ()>) {
        use request_response::{Event as Exchange, Message as Part};
        if let Exchange::Message { peer, .. } = event
            && self.swarm.is_connected(&peer)
        {
            self.connections.note_use(peer, self.started.elapsed());
        }
        match event {
            Exchange::Message { peer, message: Part::Request { request, channel, .. }, .. } => {
                let _ = self.swarm.behaviour_mut().of(kind).send_response(channel, ());
                if let Some(from) = wire::node_id(&peer) {
                    self.deliver(kind, from, request);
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

    fn deliver(&self, kind: Kind, from: NodeId, Frame { envelope, permit }: Frame) {
        match (envelope, kind) {
            (Err(version), _) => self.inbox.post_all(vec![Event::Unreadable { from, version }], permit),
            (Ok(Envelope { messages, .. }), Kind::Control) => {
                messages.into_iter().for_each(|message| self.inbox.offer(from, message))
            }
            // A chunk costs too much to send again, so its sender waits instead.
            (Ok(Envelope { messages, .. }), Kind::Bulk) => {
                let events = messages.into_iter().map(|message| Event::Received { from, message });
                self.inbox.post_all(events.collect(), permit);
            }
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
        peer.send_queue(kind).end_flight(&flight);
        match failure {
            Some(OutboundFailure::DialFailure) if !self.swarm.is_connected(&id) => {
                peer.send_queue(kind).clear();
                peer.is_hidden = true;
                self.inbox.post(Event::Unreachable(node));
                self.resolve(node, true);
            }
            // The peer is frozen, or the connection is stuck, in which case a new one works at once.
            Some(OutboundFailure::Timeout) if kind == Kind::Control => {
                peer.send_queue(kind).clear();
                let _ = self.swarm.disconnect_peer_id(id);
            }
            _ => {}
        }
        self.flush(node, kind);
    }
}

//! Reaches the nodes that can only dial out.
//!
//! Every node relays for its members, and holds a reservation at two that it has dialled. So none has to know
//! whether it is behind NAT. A circuit is tried only once a direct dial has failed, and gives way to a direct connection.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use libp2p::core::ConnectedPoint;
use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::ConnectionId;
use libp2p::{Multiaddr, PeerId, Swarm, relay};
use mesh_protocols::{Digest, NodeId};

use super::wire::{self, Behaviour};

const RESERVATIONS: usize = 2;
const REFUSAL_PAUSE: Duration = Duration::from_secs(3);

struct Reservation {
    listener: ListenerId,
    is_accepted: bool,
}

struct Connection {
    peer: PeerId,
    endpoint: ConnectedPoint,
    /// The least is the best relay. Only a peer that was dialled directly can be one.
    rank: Option<(bool, bool, Digest)>,
}

pub(super) struct Relays {
    own_addresses: Vec<IpAddr>,
    connections: HashMap<ConnectionId, Connection>,
    /// The connected peers that have relayed for this node, or it for them.
    partners: HashSet<PeerId>,
    reservations: BTreeMap<PeerId, Reservation>,
    refused_at: HashMap<PeerId, Instant>,
}

impl Relays {
    pub fn new(own_addresses: &[SocketAddr]) -> Self {
        let (connections, partners, reservations, refused_at) = Default::default();
        Self {
            own_addresses: own_addresses.iter().map(SocketAddr::ip).collect(),
            connections,
            partners,
            reservations,
            refused_at,
        }
    }

    pub fn accepted(&self) -> Vec<NodeId> {
        let accepted = self.reservations.iter().filter(|(_, reservation)| reservation.is_accepted);
        accepted.filter_map(|(relay, _)| wire::node_id(relay)).collect()
    }

    pub fn relies_on(&self, peer: PeerId) -> bool {
        self.partners.contains(&peer) || self.reservations.contains_key(&peer)
    }

    /// `None` unless the relay is connected directly.
    pub fn circuit_through(&self, relay: PeerId) -> Option<Multiaddr> {
        let Connection { endpoint, .. } =
            self.connections.values().find(|open| open.peer == relay && !open.endpoint.is_relayed())?;
        Some(endpoint.get_remote_address().clone().with_p2p(relay).ok()?.with(Protocol::P2pCircuit))
    }

    pub fn handle_opened(
        &mut self,
        swarm: &mut Swarm<Behaviour>,
        id: ConnectionId,
        peer: PeerId,
        endpoint: ConnectedPoint,
    ) {
        let address =
            ip_of(endpoint.get_remote_address()).filter(|_| endpoint.is_dialer() && !endpoint.is_relayed());
        let rank = address.map(|address| {
            let is_neighbour = self.own_addresses.iter().any(|&own| share_network(own, address));
            let draw = Digest::of_value("relay", &(swarm.local_peer_id().to_bytes(), peer.to_bytes()));
            (is_private(address), is_neighbour, draw)
        });
        self.connections.insert(id, Connection { peer, endpoint, rank });
        if self.circuit_through(peer).is_some() {
            let circuits =
                self.connections.iter().filter(|(_, open)| open.peer == peer && open.endpoint.is_relayed());
            circuits.for_each(|(&id, _)| _ = swarm.close_connection(id));
        }
        self.reserve(swarm);
    }

    pub fn handle_closed(&mut self, swarm: &mut Swarm<Behaviour>, id: ConnectionId) {
        if let Some(Connection { peer, .. }) = self.connections.remove(&id)
            && !swarm.is_connected(&peer)
        {
            self.partners.remove(&peer);
        }
        self.reserve(swarm);
    }

    pub fn handle_client_event(&mut self, swarm: &mut Swarm<Behaviour>, event: relay::client::Event) {
        match event {
            relay::client::Event::ReservationReqAccepted { relay_peer_id: relay, .. } => {
                self.reservations.entry(relay).and_modify(|reservation| reservation.is_accepted = true);
                self.reserve(swarm);
            }
            relay::client::Event::OutboundCircuitEstablished { relay_peer_id: relay, .. } => {
                self.partners.insert(relay);
            }
            relay::client::Event::InboundCircuitEstablished { .. } => {}
        }
    }

    pub fn handle_server_event(&mut self, event: relay::Event) {
        if let relay::Event::ReservationReqAccepted { src_peer_id: peer, .. }
        | relay::Event::CircuitReqAccepted { src_peer_id: peer, .. } = event
        {
            self.partners.insert(peer);
        }
    }

    pub fn handle_listener_closed(&mut self, listener: ListenerId) {
        let ended = self.reservations.extract_if(.., |_, reservation| reservation.listener == listener);
        self.refused_at.extend(ended.map(|(relay, _)| (relay, Instant::now())));
    }

    pub fn retry_refused(&mut self, swarm: &mut Swarm<Behaviour>) {
        if self.refused_at.extract_if(|_, at| at.elapsed() >= REFUSAL_PAUSE).count() > 0 {
            self.reserve(swarm);
        }
    }

    /// A reservation keeps its connection open, so the choice only improves, and ends spread evenly by the hash.
    fn reserve(&mut self, swarm: &mut Swarm<Behaviour>) {
        let willing = self.connections.values().filter(|open| !self.refused_at.contains_key(&open.peer));
        let mut ranked = Vec::from_iter(willing.filter_map(|open| Some((open.rank?, open.peer))));
        ranked.sort();
        ranked.dedup_by_key(|(.., peer)| *peer);
        let wanted = Vec::from_iter(ranked.into_iter().take(RESERVATIONS).map(|(.., peer)| peer));
        // libp2p-relay 0.22 panics if an acceptance arrives for a listener that was removed.
        let is_spare = |relay: &PeerId, held: &mut Reservation| held.is_accepted && !wanted.contains(relay);
        for (_, reservation) in self.reservations.extract_if(.., is_spare) {
            swarm.remove_listener(reservation.listener);
        }
        for relay in wanted {
            if !self.reservations.contains_key(&relay)
                && let Some(Ok(listener)) =
                    self.circuit_through(relay).map(|circuit| swarm.listen_on(circuit))
            {
                self.reservations.insert(relay, Reservation { listener, is_accepted: false });
            }
        }
    }
}

fn ip_of(address: &Multiaddr) -> Option<IpAddr> {
    match address.iter().next()? {
        Protocol::Ip4(ip) => Some(ip.into()),
        Protocol::Ip6(ip) => Some(ip.into()),
        _ => None,
    }
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(ip) => ip.is_private() || ip.is_loopback(),
        IpAddr::V6(ip) => ip.is_unique_local() || ip.is_loopback(),
    }
}

/// A guess at being behind the same NAT, where a relay is of no use to those outside.
fn share_network(left: IpAddr, right: IpAddr) -> bool {
    match (left, right) {
        (IpAddr::V4(left), IpAddr::V4(right)) => left.octets()[..3] == right.octets()[..3],
        (IpAddr::V6(left), IpAddr::V6(right)) => left.octets()[..8] == right.octets()[..8],
        _ => false,
    }
}

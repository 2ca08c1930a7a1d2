//! Reaches the nodes that can only dial out.
//!
//! Every node relays for its members, and holds a reservation at two that it has dialled. So none has to know
//! whether it is behind NAT. A circuit is tried only once a direct dial has failed, and gives way to a direct connection.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use libp2p::core::ConnectedPoint;
use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::ConnectionId;
use libp2p::{Multiaddr, PeerId, Swarm};
use mesh_protocols::{Digest, NodeId};

use super::wire::{self, Behaviour};

const RESERVATIONS: usize = 2;
const REFUSAL_PAUSE: Duration = Duration::from_secs(3);

struct Reservation {
    listener: ListenerId,
    is_accepted: bool,
}

pub(super) struct Relays {
    own_addresses: Vec<IpAddr>,
    connections: HashMap<ConnectionId, (PeerId, ConnectedPoint)>,
    reservations: BTreeMap<PeerId, Reservation>,
    refused_at: HashMap<PeerId, Instant>,
}

impl Relays {
    pub fn new(own_addresses: &[SocketAddr]) -> Self {
        let (connections, reservations, refused_at) = Default::default();
        Self {
            own_addresses: own_addresses.iter().map(SocketAddr::ip).collect(),
            connections,
            reservations,
            refused_at,
        }
    }

    pub fn accepted(&self) -> Vec<NodeId> {
        let accepted = self.reservations.iter().filter(|(_, reservation)| reservation.is_accepted);
        accepted.filter_map(|(relay, _)| wire::node_id(relay)).collect()
    }

    /// `None` unless the relay is connected directly.
    pub fn circuit_through(&self, relay: PeerId) -> Option<Multiaddr> {
        let (_, endpoint) =
            self.connections.values().find(|(peer, endpoint)| *peer == relay && !endpoint.is_relayed())?;
        Some(endpoint.get_remote_address().clone().with_p2p(relay).ok()?.with(Protocol::P2pCircuit))
    }

    pub fn handle_opened(
        &mut self,
        swarm: &mut Swarm<Behaviour>,
        id: ConnectionId,
        peer: PeerId,
        endpoint: ConnectedPoint,
    ) {
        self.connections.insert(id, (peer, endpoint));
        if self.circuit_through(peer).is_some() {
            let circuits =
                self.connections.iter().filter(|(_, (to, endpoint))| *to == peer && endpoint.is_relayed());
            circuits.for_each(|(&id, _)| _ = swarm.close_connection(id));
        }
        self.reserve(swarm);
    }

    pub fn handle_closed(&mut self, swarm: &mut Swarm<Behaviour>, id: ConnectionId) {
        self.connections.remove(&id);
        self.reserve(swarm);
    }

    pub fn handle_accepted(&mut self, swarm: &mut Swarm<Behaviour>, relay: PeerId) {
        self.reservations.entry(relay).and_modify(|reservation| reservation.is_accepted = true);
        self.reserve(swarm);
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
        let me = swarm.local_peer_id().to_bytes();
        let rank = |(peer, endpoint): &(PeerId, ConnectedPoint)| {
            let is_proven =
                endpoint.is_dialer() && !endpoint.is_relayed() && !self.refused_at.contains_key(peer);
            let address = ip_of(endpoint.get_remote_address()).filter(|_| is_proven)?;
            let is_neighbour = self.own_addresses.iter().any(|&own| share_network(own, address));
            Some((
                is_private(address),
                is_neighbour,
                Digest::of_value("relay", &(&me, peer.to_bytes())),
                *peer,
            ))
        };
        let mut ranked = Vec::from_iter(self.connections.values().filter_map(rank));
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

//! Reaches the node behind a ticket, and says why if it cannot.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::select_ok;
use mesh_protocols::NodeId;
use ractor::ActorRef;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::NetworkMessage;

const ATTEMPTS: usize = 4;
const PAUSE: Duration = Duration::from_secs(1);
const CONNECT_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(
        "whatever listens at {0} refused the ticket: run `meshctl invite` on a member of the mesh for a current one"
    )]
    Refused(SocketAddr),
    #[error(
        "no node answers at {0}: check that meshd runs there and that the firewall passes that port, or get a new ticket"
    )]
    Unreachable(String),
}

pub(super) async fn resolve(addresses: &[String]) -> Vec<SocketAddr> {
    let mut resolved = Vec::new();
    for address in addresses {
        resolved.extend(lookup_host(address).await.into_iter().flatten());
    }
    resolved
}

pub(crate) async fn join(
    network: &ActorRef<NetworkMessage>,
    addresses: &[String],
    own: &[String],
) -> Result<NodeId, JoinError> {
    let own = super::literal(own);
    let mut resolved = Vec::new();
    for attempt in 0..ATTEMPTS {
        if attempt > 0 {
            tokio::time::sleep(PAUSE).await;
        }
        resolved = resolve(addresses).await;
        resolved.retain(|address| !own.contains(address));
        if !resolved.is_empty()
            && let Ok((node, _)) =
                select_ok(resolved.iter().map(|&address| Box::pin(probe(network, address)))).await
        {
            return Ok(node);
        }
    }
    // A handshake fails alike for a wrong secret and for a stranger, but only after TCP has connected.
    for address in resolved {
        if let Ok(Ok(_)) = timeout(CONNECT_TIME, TcpStream::connect(address)).await {
            return Err(JoinError::Refused(address));
        }
    }
    Err(JoinError::Unreachable(addresses.join(" or ")))
}

async fn probe(network: &ActorRef<NetworkMessage>, address: SocketAddr) -> Result<NodeId, ()> {
    let (reply, answer) = oneshot::channel();
    drop(network.cast(NetworkMessage::Probe(address, reply)));
    answer.await.map_err(drop)
}

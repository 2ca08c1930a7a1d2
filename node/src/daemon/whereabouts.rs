//! Keeps this node's addresses current, and those of its peers in `api.json`.

use std::net::SocketAddr;
use std::time::Duration;

use mesh_actors::Client;
use mesh_protocols::client::{Reply, Request};

use super::addresses;
use super::folder::DataFolder;
use crate::api::{Access, NodeInfo, peer_addresses};

const LOOK_PERIOD: Duration = Duration::from_secs(2);

pub struct Whereabouts<'a> {
    pub node: Client,
    pub folder: &'a DataFolder,
    pub access: Access,
    pub is_for_group: bool,
}

impl Whereabouts<'_> {
    /// Returns whether they have changed.
    pub async fn note_peers(&mut self) -> bool {
        let Ok(Reply::Nodes(views)) = self.node.request(Request::Nodes).await else { return false };
        let peers = peer_addresses(&Vec::from_iter(views.into_iter().map(|view| NodeInfo::new(view, false))));
        std::mem::replace(&mut self.access.peers, peers) != self.access.peers
    }

    pub fn publish(&self) -> anyhow::Result<()> {
        self.folder.publish_access(&self.access, self.is_for_group)
    }

    /// `listen` is given unless the node's addresses were.
    pub async fn follow(
        mut self,
        listen: Option<SocketAddr>,
        mut known: Vec<String>,
        tell: impl Fn(Vec<String>),
    ) -> ! {
        loop {
            tokio::time::sleep(LOOK_PERIOD).await;
            if let Some(addresses) = listen.map(addresses::reachable_at).filter(|found| *found != known) {
                tracing::info!(event = "moved", "this node is now at {}", addresses.join(", "));
                known.clone_from(&addresses);
                tell(addresses);
            }
            // On a full disk the earlier file stays, and this is tried again.
            if self.note_peers().await && self.publish().is_err() {
                self.access.peers.clear();
            }
        }
    }
}

//! The JSON of the HTTP API, which `meshctl --json` prints too. Fields may be added, never changed.

mod jobs;
mod nodes;
mod packs;
mod tasks;

use mesh_protocols::NodeId;
use mesh_protocols::membership::MemberState;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::jobs::*;
pub use self::nodes::*;
pub use self::packs::*;
pub use self::tasks::*;

pub const DEFAULT_REPLICAS: u8 = 2;
/// Names the upload that a request belongs to.
pub const UPLOAD_HEADER: &str = "mesh-upload";
/// Names the open job that a chunk is put for.
pub const JOB_HEADER: &str = "mesh-job";

const MAX_PEERS: usize = 8;

/// The content of `api.json`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Access {
    pub url: String,
    pub token: String,
    /// Where the NodeODM API listens, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodeodm: Option<String>,
    /// Where the API listens with TLS, if it does. `url` is then a plain port on loopback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub https: Option<String>,
    /// As PEM. Every node shows it to a TLS client on the mesh's own port.
    #[serde(default)]
    pub certificate: String,
    /// Those ports of some other nodes, each as `HOST:PORT`.
    #[serde(default)]
    pub peers: Vec<String>,
}

/// Where a client can go on if its node is lost. That node is the first of `nodes`.
pub fn peer_addresses(nodes: &[NodeInfo]) -> Vec<String> {
    let Some((own, others)) = nodes.split_first() else { return Vec::new() };
    let is_up = |node: &&NodeInfo| matches!(node.state, MemberState::Alive | MemberState::Draining);
    let mut ranked = Vec::from_iter(others.iter().filter(is_up).flat_map(|node| {
        let addresses = node.addresses.iter().filter(|address| !own.addresses.contains(address));
        addresses
            .enumerate()
            .map(|(position, address)| (node.slow_link, position, node.rented, node.id, address))
    }));
    ranked.sort();
    ranked.into_iter().take(MAX_PEERS).map(|(.., address)| address.clone()).collect()
}

/// It opens only the NodeODM API and `/metrics`.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    /// Given once, when it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Invitation {
    pub ticket: String,
    pub addresses: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rekeyed {
    pub ticket: String,
    pub token: String,
    /// The members that may still have the old secret.
    pub missed: Vec<NodeId>,
}

/// It signs a browser in to the dashboard of the node that made it, for ten minutes.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Pass {
    pub pass: String,
}

/// A state, as JSON spells it.
pub fn word(state: impl Serialize) -> String {
    serde_json::to_value(state).ok().and_then(|word| word.as_str().map(Into::into)).unwrap_or_default()
}

//! A member's identity, which travels in every SWIM packet.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::NodeId;
use crate::codec::Format;
use crate::version::Versions;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub public_key: [u8; 32],
    /// Counts the node's starts.
    pub boot: u32,
    /// Counts the times since the start that the node found itself declared dead, or at other addresses.
    pub revival: u32,
    /// The host name, for people.
    pub name: String,
    /// Each is `HOST:PORT`.
    pub addresses: Vec<String>,
    /// The member's quota, and its weight in placement. With none it keeps no replicas or ledgers.
    pub storage_bytes: u64,
    pub versions: Versions,
    /// The number of its machine, if the mesh started that.
    pub rented: Option<u16>,
    /// Equal for members that run on one machine, or 0 if that is unknown.
    pub machine: u64,
}

impl Format for Member {
    const NAME: &'static str = "a remembered member";
    const VERSION: u8 = 2;
    const ADDED_FIELDS: Option<&'static [u8]> = Some(&[0]);
}

impl foca::Identity for Member {
    type Addr = NodeId;

    fn renew(&self) -> Option<Self> {
        Some(Self { revival: self.revival.checked_add(1)?, ..self.clone() })
    }

    fn addr(&self) -> NodeId {
        self.id
    }

    fn win_addr_conflict(&self, adversary: &Self) -> bool {
        (self.boot, self.revival) > (adversary.boot, adversary.revival)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum MemberState {
    Alive,
    Suspect,
    Dead,
    /// Alive, but given no work.
    Draining,
    Left,
}

/// What the operator has asked of a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AdminState {
    #[default]
    Working,
    /// It starts no more tasks.
    Draining,
    /// It also moves its replicas off, and takes no more.
    Leaving,
    /// For good: nothing that it says is heard.
    Left,
}

/// A member list. Exchanging these on meeting is far quicker than waiting for SWIM's gossip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Introduction {
    /// The sender, and the receiver even if it holds that dead. A full list also has all that it holds alive.
    pub(crate) states: Vec<foca::Member<Member>>,
    /// To be remembered, but not declared dead: after a partition the receiver may know better.
    pub(crate) absent: Vec<Member>,
    /// Stands for the full list, which is sent only to a node whose own differs.
    pub(crate) view: u64,
}

//! Growing the mesh while work waits, and shrinking it afterwards.
//!
//! A machine is named by the mesh and a number, and starting it is idempotent by that name. So the provider's list
//! is the only record: a leader needs nothing from the last one, and two leaders start no machine twice.

mod demand;
mod scaler;
mod tenant;

use std::collections::BTreeMap;
use std::time::Duration;

use data_encoding::HEXLOWER;
pub(crate) use scaler::Scaler;
pub(crate) use tenant::Tenant;

use crate::membership::Placed;
use crate::node::Mesh;
use crate::{NodeId, Secret, Ticket};

#[derive(Clone, Debug)]
pub struct Growth {
    pub max_machines: u16,
    /// The cheapest comes first.
    pub sizes: Vec<Size>,
    /// How long work waits before a machine is started for it.
    pub patience: Duration,
    /// A machine whose node is not heard from for this long is stopped.
    pub boot_time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub name: String,
    pub slots: u16,
    pub memory_bytes: u64,
    pub gpus: u16,
    pub labels: BTreeMap<String, String>,
}

/// For the provider.
#[derive(Clone, Debug)]
pub enum Errand {
    /// The machines whose names start so, and that have not ended.
    List {
        prefix: String,
    },
    Start {
        name: String,
        size: Size,
        ticket: Ticket,
    },
    Stop {
        name: String,
    },
}

#[derive(Clone, Debug)]
pub enum Provided {
    Listed(Result<Vec<Listed>, String>),
    Started { name: String, outcome: Result<(), Denial> },
    Stopped { name: String, outcome: Result<(), String> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    /// It waits in the provider's own queue, which may take hours.
    pub is_pending: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    Quota,
    Failed(String),
}

pub fn name_prefix(secret: &Secret) -> String {
    format!("mesh-{}-", HEXLOWER.encode(&secret.mesh))
}

/// `None` if the machine is not this mesh's.
pub fn number_in(name: &str, secret: &Secret) -> Option<u16> {
    let digits = name.strip_prefix(&name_prefix(secret))?;
    digits.parse().ok().filter(|number: &u16| number.to_string() == digits)
}

fn leader(mesh: &Mesh) -> Option<NodeId> {
    let able = mesh.profiles.all().filter(|profile| profile.grows_mesh).map(|profile| profile.node);
    able.filter(|&node| mesh.members.is_present(node)).min_by_key(|&node| Placed(0).draw(node))
}

/// What the leader says that it is doing.
pub(crate) fn growth(mesh: &Mesh) -> Option<&str> {
    mesh.profiles.get(leader(mesh)?)?.growth.as_deref()
}

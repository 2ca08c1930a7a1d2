//! Members.

use std::collections::BTreeMap;

use mesh_protocols::client::NodeView;
use mesh_protocols::membership::{AdminState, MemberState};
use mesh_protocols::message::Checkup;
use mesh_protocols::{NodeId, PackId};
use mesh_workload::Machine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NodeInfo {
    pub id: NodeId,
    pub state: MemberState,
    pub slots: u16,
    pub name: String,
    /// Whether it is the node that answered.
    #[serde(rename = "self")]
    pub is_self: bool,
    pub addresses: Vec<String>,
    pub gpus: Vec<String>,
    /// How many GPUs and how much memory tasks can ask for.
    pub gpu_count: u16,
    pub memory_bytes: u64,
    pub workloads: Vec<WorkloadInfo>,
    pub labels: BTreeMap<String, String>,
    pub busy: u32,
    pub queued: u64,
    pub storage_bytes: u64,
    pub stored_bytes: u64,
    /// Unknown until the node's profile has been heard.
    pub free_storage_bytes: Option<u64>,
    pub free_memory_bytes: Option<u64>,
    /// It has been asked to leave, and has yet to.
    pub leaving: bool,
    /// The newest version of the protocol that it speaks.
    pub protocol: u8,
    /// What holds up its repairs, its collection or its leaving.
    pub upkeep_waiting_for: Option<String>,
    /// A pack in which it has found a chunk with no sound copy.
    pub damaged_pack: Option<PackId>,
    /// How fast it has sent to a near peer, once measured.
    pub link_bytes_per_second: Option<u64>,
    /// That is far slower than most nodes, so the mesh sends it little that others wait for.
    pub slow_link: bool,
    /// Equal for nodes that run on one machine.
    pub machine: String,
    /// The members that pass connections on to it, if it cannot be dialled.
    pub relays: Vec<NodeId>,
    /// The mesh started its machine.
    pub rented: bool,
    /// What it is doing about waiting work, if it is the node that starts machines.
    pub growth: Option<String>,
    /// What `growth` says needs a person.
    pub growth_failing: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WorkloadInfo {
    pub name: String,
    pub version: u32,
    pub libraries: String,
    pub device: String,
    /// How many tasks the device runs at once, and how many slots it takes to keep a GPU busy.
    pub lanes: u16,
    pub feeders: u16,
    /// Once measured, a task in one slot takes `startup_ms`, and `cost_ms` for each unit of its cost.
    pub startup_ms: Option<f64>,
    pub cost_ms: Option<f64>,
}

impl NodeInfo {
    pub(crate) fn new(NodeView { member, state, admin_state, profile }: NodeView, is_self: bool) -> Self {
        let (free_storage_bytes, free_memory_bytes) =
            profile.as_ref().map(|profile| (profile.free_storage, profile.free_memory)).unzip();
        let profile = profile.unwrap_or_default();
        let workloads = profile.abilities.into_iter().map(|ability| WorkloadInfo {
            name: ability.capability.workload,
            version: ability.capability.version,
            libraries: ability.capability.libraries,
            device: ability.device.to_string(),
            lanes: ability.slots,
            feeders: ability.feeders,
            startup_ms: ability.timings.first().map(|timing| timing.startup_us as f64 / 1e3),
            cost_ms: ability
                .timings
                .first()
                .map(|timing| timing.typical_us as f64 / 1e3 / timing.typical_cost.max(1) as f64),
        });
        let is_dead = matches!(state, MemberState::Dead | MemberState::Left);
        Self {
            id: member.id,
            state,
            slots: profile.slots,
            name: member.name,
            is_self,
            addresses: member.addresses,
            gpus: profile.gpus,
            gpu_count: profile.gpu_count,
            memory_bytes: profile.memory_bytes,
            workloads: workloads.collect(),
            labels: profile.labels,
            busy: if is_dead { 0 } else { profile.busy },
            queued: if is_dead {
                0
            } else {
                profile.backlog.iter().map(|backlog| backlog.tasks).fold(0, u64::saturating_add)
            },
            storage_bytes: member.storage_bytes,
            stored_bytes: profile.stored_bytes,
            free_storage_bytes,
            free_memory_bytes,
            leaving: admin_state == AdminState::Leaving,
            protocol: member.versions.newest,
            upkeep_waiting_for: profile.repair_waits_for.filter(|_| !is_dead),
            damaged_pack: profile.damaged_pack.filter(|_| !is_dead),
            link_bytes_per_second: Some(profile.link.bytes_per_second).filter(|&speed| speed > 0),
            slow_link: profile.link.is_slow,
            machine: format!("{:016x}", member.machine),
            relays: profile.relays,
            rented: member.rented.is_some(),
            growth_failing: profile.is_growth_failing && !is_dead,
            growth: profile.growth.filter(|_| !is_dead),
        }
    }

    /// `None` unless it takes work.
    pub(crate) fn machine(&self) -> Option<Machine> {
        let workloads =
            self.workloads.iter().map(|able| (able.name.clone(), able.libraries.clone())).collect();
        let machine =
            Machine { slots: self.slots, memory_bytes: self.memory_bytes, gpus: self.gpu_count, workloads };
        matches!(self.state, MemberState::Alive | MemberState::Suspect).then_some(machine)
    }

    /// Whether it counts towards `--replicas`.
    pub fn stores(&self) -> bool {
        self.storage_bytes > 0 && !self.leaving && self.state != MemberState::Left
    }
}

/// What a node says of its own health.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct NodeHealth {
    pub id: NodeId,
    /// Over the clock of the node that was asked. It includes the time that the question took.
    pub clock_ahead_ms: i64,
    pub free_disk_bytes: u64,
    /// The members that it cannot reach.
    pub out_of_reach: Vec<NodeId>,
    /// The host that its data folder is mounted from, if it is on a network file system.
    pub file_server: Option<String>,
    /// What its workers and GPUs have complained of.
    pub warnings: Vec<String>,
}

impl From<(NodeId, Checkup)> for NodeHealth {
    fn from(
        (id, Checkup { clock_ahead_ms, free_disk, out_of_reach, file_server, warnings }): (NodeId, Checkup),
    ) -> Self {
        Self { id, clock_ahead_ms, free_disk_bytes: free_disk, out_of_reach, file_server, warnings }
    }
}

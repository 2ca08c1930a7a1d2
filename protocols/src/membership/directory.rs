//! What follows from the member list, worked out once after each change. No frequent event then walks the list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, OnceLock};

use super::placement::Place;
use super::{Members, Placed};
use crate::{JobId, NodeId};

#[derive(Default)]
pub(super) struct Directory {
    pub ids: Vec<NodeId>,
    /// The storing members.
    pub places: Vec<Place>,
    /// Some of them share a machine, and not all the same one.
    pub shares_machines: bool,
    pub has_slow_place: bool,
    /// Without this node.
    pub responsive: Vec<NodeId>,
    pub suspects: Vec<NodeId>,
    pub absent: Vec<NodeId>,
    pub former_holders: Vec<NodeId>,
    /// Equal on nodes that have nothing to tell each other about members.
    pub view: u64,
    /// Changes when the places of chunks may have.
    pub placement: u64,
    pub checksum: OnceLock<u64>,
    pub coordinators: Mutex<BTreeMap<JobId, Vec<NodeId>>>,
}

impl Directory {
    pub fn of(members: &Members) -> Self {
        let mut directory = Self::default();
        for (&id, peer) in &members.peers {
            let (member, is_storing) = (&peer.member, members.is_storing(&peer.member));
            let (is_present, is_responsive) = (peer.is_present(), peer.is_responsive());
            directory.ids.push(id);
            let weight = member.storage_bytes as f64;
            let machine = if member.machine == 0 { u64::from_le_bytes(id.0) } else { member.machine };
            let condition = members.condition(id);
            let place = Place { id, weight, machine, is_present, is_responsive, condition };
            directory.places.extend(is_storing.then_some(place));
            directory.responsive.extend((is_responsive && id != members.me().id).then_some(id));
            directory.suspects.extend((peer.state == foca::State::Suspect).then_some(id));
            directory.absent.extend((!is_present).then_some(id));
            directory.former_holders.extend((is_present && !is_storing).then_some(id));

            let mark = |low: u64| Placed(u64::from(member.boot) << 32 ^ low).draw(id);
            directory.view ^= mark(u64::from(member.revival) << 2 | peer.state as u64);
            if member.storage_bytes > 0 {
                directory.placement ^= mark(u64::from(is_storing) << 1 | u64::from(is_present));
            }
        }
        let machines = BTreeSet::from_iter(directory.places.iter().map(|place| place.machine));
        directory.shares_machines = (2..directory.places.len()).contains(&machines.len());
        directory.has_slow_place = directory.places.iter().any(|place| place.condition.is_slow);
        directory
    }
}

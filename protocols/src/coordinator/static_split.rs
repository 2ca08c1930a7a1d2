//! The policies that deal a stage's tasks out in advance.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;

use crate::NodeId;
use crate::job::{JobSpec, Policy, StageKind};
use crate::membership::Profile;
use crate::worker::{ByKind, Device, DeviceKind};

/// Until both kinds of device have been timed on such tasks.
const ASSUMED_GAIN: f64 = 10.0;

pub(super) type Hands = BTreeMap<NodeId, ByKind<RoaringBitmap>>;

/// A node's CPU slots, or its GPUs.
struct Seat {
    node: NodeId,
    kind: DeviceKind,
    speed: f64,
    /// Where its costly tasks go under [`Policy::Threshold`].
    costly_to: DeviceKind,
}

/// `tasks` has indexes and costs, in the order of the input.
pub(super) fn deal(spec: &JobSpec, recipe: u64, nodes: &[&Profile], mut tasks: Vec<(u32, u64)>) -> Hands {
    let (seats, scheduling) = (seats(spec, recipe, nodes), spec.scheduling);
    let total_speed: f64 = seats.iter().map(|seat| seat.speed).sum();
    let mean_cost = tasks.iter().map(|&(_, cost)| cost as f64).sum::<f64>() / tasks.len() as f64;
    // A seat's turns lie evenly over the whole deal, so sorting them interleaves the seats.
    let (mut turns, mut speed_so_far) = (Vec::new(), 0.0);
    for seat in &seats {
        speed_so_far += seat.speed;
        let count = (speed_so_far / total_speed * tasks.len() as f64).round() as usize - turns.len();
        turns.extend((0..count).map(|turn| ((turn as f64 + 0.5) / count as f64, seat)));
    }
    if scheduling.policy == Policy::Interleave {
        tasks.sort_by_key(|&(_, cost)| cost);
        turns.sort_by(|(one, _), (other, _)| one.total_cmp(other));
    }
    let mut hands = Hands::new();
    for ((index, cost), (_, seat)) in tasks.into_iter().zip(turns) {
        let is_costly = cost as f64 * 100.0 > mean_cost * f64::from(scheduling.threshold_percent);
        let kind =
            if scheduling.policy == Policy::Threshold && is_costly { seat.costly_to } else { seat.kind };
        hands.entry(seat.node).or_default()[kind].insert(index);
    }
    hands
}

fn seats(spec: &JobSpec, recipe: u64, nodes: &[&Profile]) -> Vec<Seat> {
    let given = spec.scheduling.gpu_gain_percent.map(|percent| f64::from(percent.max(1)) / 100.0);
    let gain = given.or_else(|| measured_gain(spec, recipe, nodes)).unwrap_or(ASSUMED_GAIN);
    let mut seats = Vec::new();
    for (kind, speed) in [(DeviceKind::Cpu, 1.0), (DeviceKind::Gpu, gain)] {
        for node in nodes {
            let units = units(spec, node);
            let costly_to = if units.gpu > 0 { DeviceKind::Gpu } else { DeviceKind::Cpu };
            seats.push(Seat { node: node.node, kind, speed: speed * units[kind] as f64, costly_to });
        }
    }
    seats.retain(|seat| seat.speed > 0.0);
    seats
}

/// CPU slots and whole GPUs.
fn units(spec: &JobSpec, node: &Profile) -> ByKind<u64> {
    let (slots, devices) = (node.map_slots(spec), node.serving(spec, StageKind::Map));
    let gpus = devices.filter(|able| able.device != Device::Cpu).count() as u64;
    ByKind { gpu: if gpus > 0 { gpus } else { slots.gpu }, ..slots }
}

fn measured_gain(spec: &JobSpec, recipe: u64, nodes: &[&Profile]) -> Option<f64> {
    let unit_speed = |kind| {
        let speed_of = |node: &Profile| -> f64 {
            node.pools(spec, recipe).filter(|pool| pool.timing.kind == kind).map(|pool| pool.speed()).sum()
        };
        let speeds = nodes.iter().map(|node| speed_of(node) / units(spec, node)[kind].max(1) as f64);
        let speeds = Vec::from_iter(speeds.filter(|&speed| speed > 0.0));
        (!speeds.is_empty()).then(|| speeds.iter().sum::<f64>() / speeds.len() as f64)
    };
    Some(unit_speed(DeviceKind::Gpu)? / unit_speed(DeviceKind::Cpu)?)
}

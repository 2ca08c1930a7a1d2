//! Says why a job is not moving.

use std::collections::BTreeSet;
use std::time::Duration;

use super::election::Election;
use super::leases::Leases;
use crate::NodeId;
use crate::job::{DeviceChoice, JobSpec, StageKind};
use crate::node::Mesh;

/// A job that has not moved for this long, while a more urgent one is active, is taken to wait for that.
const OVERTAKEN_AFTER: Duration = Duration::from_secs(2);
const SLOW_AFTER: Duration = Duration::from_secs(10);
const NAMED_NODES: usize = 8;

pub(super) fn no_able_node(mesh: &Mesh, spec: &JobSpec, kind: StageKind) -> Option<String> {
    if Election::new(mesh, spec, kind).has_candidate_beside(&BTreeSet::new()) {
        return None;
    }
    let (workload, version) = (&spec.computation.workload, spec.computation.version);
    Some(if kind == StageKind::Map && spec.device == DeviceChoice::Gpu {
        format!("no live node has a GPU that runs {workload}: start one, or submit with --device auto")
    } else {
        format!("no live node runs version {version} of {workload}: start one with --slots above 0")
    })
}

pub(super) fn missing_data(mesh: &Mesh) -> String {
    let absent =
        mesh.members.all().map(|(member, _)| member.id).filter(|&node| !mesh.members.is_present(node));
    match named(mesh, absent) {
        Some(nodes) => {
            format!("no reachable node holds part of the job's data: start {nodes}, or store it again")
        }
        None => "no node holds part of the job's data any more: store it again".into(),
    }
}

/// `still_for` is the time since the ledger last grew.
pub(super) fn more_urgent_job(mesh: &Mesh, spec: &JobSpec, still_for: Duration) -> Option<String> {
    let (job, urgent) = mesh.catalog.active().iter().max_by_key(|(_, other)| other.priority)?;
    (urgent.priority > spec.priority && still_for >= OVERTAKEN_AFTER)
        .then(|| format!("job {job} has a higher priority, and goes first"))
}

pub(super) fn slow_tasks(mesh: &Mesh, leases: &Leases, still_for: Duration) -> Option<String> {
    let holders = named(mesh, leases.holders()).filter(|_| still_for >= SLOW_AFTER)?;
    Some(format!("no task has finished for over {} s; the rest are with {holders}", SLOW_AFTER.as_secs()))
}

fn named(mesh: &Mesh, nodes: impl Iterator<Item = NodeId>) -> Option<String> {
    let names: Vec<_> =
        nodes.take(NAMED_NODES).map(|node| format!("node {}", mesh.members.describe(node))).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}

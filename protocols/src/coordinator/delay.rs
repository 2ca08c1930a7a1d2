//! Says why a job is not moving.

use std::time::Duration;

use super::election::Election;
use super::leases::Leases;
use crate::coordinator::Mesh;
use crate::job::{DeviceChoice, JobSpec, StageKind};
use crate::membership::{MemberState, Profile};
use crate::{ChunkId, JobId};

/// A job that has not moved for this long, while others are on the workers, is taken to wait for those.
const OVERTAKEN_AFTER: Duration = Duration::from_secs(2);
const SLOW_AFTER: Duration = Duration::from_secs(10);

pub(super) fn queue(mesh: &Mesh, job: JobId) -> Option<String> {
    let first = mesh.catalog.queued_behind(job)?;
    Some(format!("it waits for its turn in the queue, where job {first} is first"))
}

pub(super) fn no_able_node(mesh: &Mesh, spec: &JobSpec, kind: StageKind) -> Option<String> {
    let has_node = |kind| Election::new(mesh, spec, kind).candidates().next().is_some();
    if !spec.needs.flags().is_empty()
        && has_node(StageKind::Plan)
        && kind != StageKind::Merge
        && !has_node(StageKind::Map)
    {
        return Some(unmet_needs(mesh, spec));
    }
    if has_node(kind) {
        return None;
    }
    let (workload, version, members) = (&spec.computation.workload, spec.computation.version, &mesh.members);
    let draining =
        members.all().map(|member| member.id).filter(|&node| members.state(node) == MemberState::Draining);
    let resume = members
        .describe_all(draining)
        .map(|nodes| format!(", or `meshctl resume` {nodes}"))
        .unwrap_or_default();
    Some(if kind == StageKind::Merge && has_node(StageKind::Plan) {
        unmet_needs(mesh, spec)
    } else if kind == StageKind::Map && spec.device == DeviceChoice::Gpu {
        format!(
            "no live node has a GPU that runs {workload}: start one{resume}, or submit with --device auto"
        )
    } else if mesh
        .working_profiles()
        .flat_map(|node| &node.abilities)
        .any(|able| able.capability.workload == *workload)
    {
        format!("no live node runs version {version} of {workload}: upgrade meshd on one{resume}")
    } else if mesh.working_profiles().any(|node| node.slots > 0) {
        format!("no live node runs {workload}: `meshctl doctor` says what each one lacks{resume}")
    } else {
        format!("no live node runs tasks: start one with --slots above 0{resume}")
    })
}

fn unmet_needs(mesh: &Mesh, spec: &JobSpec) -> String {
    let election = Election::new(mesh, spec, StageKind::Plan);
    let most = |amount: fn(&Profile) -> u64| election.candidates().map(amount).max().unwrap_or(0);
    format!(
        "no live node meets the request {}: start one that does, or ask for less (the most on any node: {} slots, {} MiB, {} GPUs; `meshctl nodes --json` lists labels)",
        spec.needs.flags().join(" "),
        most(|profile| profile.slots.into()),
        most(|profile| profile.memory_bytes >> 20),
        most(|profile| profile.gpu_count.into()),
    )
}

/// Names the likeliest holders first.
pub(super) fn missing_data(mesh: &Mesh, chunk: ChunkId) -> String {
    let absent = mesh.members.ranking(chunk).into_iter().filter(|&node| !mesh.members.is_present(node));
    match mesh.members.describe_all(absent) {
        Some(nodes) => format!(
            "the nodes that may hold part of the job's data are down: start {nodes}, or store it again"
        ),
        None => "no reachable node holds part of the job's data: store it again".into(),
    }
}

/// `still_for` is the time since the ledger last grew.
pub(super) fn other_job(
    mesh: &Mesh,
    job: JobId,
    spec: &JobSpec,
    kind: StageKind,
    still_for: Duration,
) -> Option<String> {
    if still_for < OVERTAKEN_AFTER {
        return None;
    }
    let election = Election::new(mesh, spec, kind);
    if election
        .candidates()
        .any(|profile| profile.running.contains(&job) || profile.busy < profile.slots.into())
    {
        return None;
    }
    let running = election.candidates().flat_map(|profile| &profile.running);
    let (other, rival) = running
        .filter_map(|other| mesh.catalog.active().get_key_value(other))
        .max_by_key(|(_, rival)| rival.priority)?;
    Some(if rival.priority > spec.priority {
        format!("job {other} has a higher priority, and goes first")
    } else {
        format!("every slot has a task of another job, such as {other}; this job gets its share as those end")
    })
}

pub(super) fn slow_tasks(mesh: &Mesh, job: JobId, leases: &Leases, still_for: Duration) -> Option<String> {
    let whereabouts = || match mesh.members.describe_all(leases.holders()) {
        Some(holders) => format!("the rest are with {holders}"),
        None => {
            let leader = mesh.members.describe_all(mesh.coordinators(job).into_iter().take(1));
            format!("the rest wait to be handed out by {}", leader.unwrap_or_else(|| "a storing node".into()))
        }
    };
    (still_for >= SLOW_AFTER)
        .then(|| format!("no task has finished for over {} s; {}", SLOW_AFTER.as_secs(), whereabouts()))
}

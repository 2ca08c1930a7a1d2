//! Which jobs have tasks that wait for want of a node, and which machines would take them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Growth, Size};
use crate::coordinator::Mesh;
use crate::job::{DeviceChoice, JobSpec, StageKind};
use crate::membership::Profile;
use crate::{JobId, Time};

/// Ids are random, so the first jobs of a long queue are a fair sample of it.
const MAX_JOBS: usize = 2048;

struct Wait {
    /// The start of the present stretch of patience, and the tasks that waited then.
    since: (Time, u64),
    tasks: u64,
    /// At the pace of the last stretch, its tasks would outlast another.
    is_overdue: bool,
}

#[derive(Default)]
pub(super) struct Demand {
    waits: BTreeMap<JobId, Wait>,
    /// The sizes whose machines have turned out to lack a job's workload.
    unable: BTreeSet<(JobId, String)>,
}

impl Size {
    /// How many of the job's tasks it would run at once.
    fn slots_for(&self, spec: &JobSpec) -> u64 {
        let suits = spec.needs.accepts(&self.labels) && (spec.device != DeviceChoice::Gpu || self.gpus > 0);
        u64::from(suits) * spec.needs.fit(self.slots.into(), self.memory_bytes, self.gpus)
    }

    fn describes(&self, node: &Profile) -> bool {
        (self.slots, self.gpus, &self.labels) == (node.slots, node.gpu_count, &node.labels)
    }

    fn of(profile: &Profile) -> Self {
        let Profile { slots, memory_bytes, gpu_count: gpus, .. } = *profile;
        Self { name: String::new(), slots, memory_bytes, gpus, labels: profile.labels.clone() }
    }
}

impl Demand {
    pub fn is_empty(&self) -> bool {
        self.waits.is_empty()
    }

    pub fn is_overdue(&self) -> bool {
        self.waits.values().any(|wait| wait.is_overdue)
    }

    pub fn mismatch(&self, mesh: &Mesh) -> Option<String> {
        let (job, size) = self.unable.iter().find(|(job, _)| self.waits.contains_key(job))?;
        let workload = &mesh.catalog.active().get(job)?.computation.workload;
        Some(format!(
            "machines of size {size} cannot run {workload}: install it there, and submit job {job} again"
        ))
    }

    pub fn observe(&mut self, now: Time, mesh: &Mesh, growth: &Growth) {
        let nodes = Vec::from_iter(mesh.working_profiles());
        let mut earlier = std::mem::take(&mut self.waits);
        self.unable.retain(|(job, _)| mesh.catalog.active().contains_key(job));
        let sample = mesh.catalog.active().iter().take(MAX_JOBS);
        for (&job, spec) in sample.filter(|(job, _)| !mesh.catalog.is_queued(**job)) {
            for node in nodes.iter().filter(|node| is_rented(mesh, node) && lacks_workload(node, spec)) {
                let sizes = growth.sizes.iter().filter(|size| size.describes(node));
                self.unable.extend(sizes.map(|size| (job, size.name.clone())));
            }
            let tasks = waiting_tasks(mesh, &nodes, job, spec);
            if tasks == 0 {
                continue;
            }
            let mut wait =
                earlier.remove(&job).unwrap_or(Wait { since: (now, tasks), tasks, is_overdue: false });
            wait.tasks = tasks;
            if now - wait.since.0 >= growth.patience {
                (wait.is_overdue, wait.since) = (tasks > wait.since.1 / 2, (now, tasks));
            }
            self.waits.insert(job, wait);
        }
    }

    /// Beside the machines that are `coming`, whose sizes an earlier leader may have chosen.
    pub fn sizes_wanted(
        &self,
        mesh: &Mesh,
        growth: &Growth,
        coming: Vec<Option<Size>>,
        is_available: impl Fn(&Size) -> bool,
    ) -> Vec<Size> {
        let overdue = self.waits.iter().filter(|(_, wait)| wait.is_overdue);
        let mut jobs = Vec::from_iter(
            overdue.filter_map(|(&job, wait)| Some((job, mesh.catalog.active().get(&job)?, wait))),
        );
        jobs.sort_by_key(|(_, spec, wait)| (Reverse(spec.priority), wait.since.0));
        let (already, mut rooms) = (coming.len(), coming);
        let mut chosen = Vec::new();
        for (job, spec, &Wait { mut tasks, .. }) in jobs {
            let suits =
                |size: &&Size| size.slots_for(spec) > 0 && !self.unable.contains(&(job, size.name.clone()));
            let mut sizes = Vec::from_iter(growth.sizes.iter().filter(suits));
            // GPUs go only to jobs that need them, even at a quota.
            if sizes.iter().any(|size| size.gpus == 0) {
                sizes.retain(|size| size.gpus == 0);
            }
            let Some(best) = choose(&sizes, spec, tasks) else { continue };
            for room in &mut rooms {
                take_room(room.get_or_insert_with(|| best.clone()), spec, &mut tasks);
            }
            sizes.retain(|size| is_available(size));
            while let Some(size) = choose(&sizes, spec, tasks).filter(|_| tasks > 0)
                && already + chosen.len() < growth.max_machines.into()
            {
                let mut room = size.clone();
                take_room(&mut room, spec, &mut tasks);
                rooms.push(Some(room));
                chosen.push(size.clone());
            }
        }
        chosen
    }
}

fn is_rented(mesh: &Mesh, node: &Profile) -> bool {
    mesh.members.get(node.node).is_some_and(|member| member.rented.is_some())
}

/// A node that is about to leave lists no abilities at all.
fn lacks_workload(node: &Profile, spec: &JobSpec) -> bool {
    !node.abilities.is_empty()
        && node.slots_for(spec, StageKind::Map) == 0
        && Size::of(node).slots_for(spec) > 0
}

/// None wait while a node that would suit them is idle: the job is then held up by something that no machine mends.
fn waiting_tasks(mesh: &Mesh, nodes: &[&Profile], job: JobId, spec: &JobSpec) -> u64 {
    let suits = |node: &Profile| {
        let may_be_able =
            is_rented(mesh, node) && node.abilities.is_empty() && Size::of(node).slots_for(spec) > 0;
        may_be_able || node.slots_for(spec, StageKind::Map) > 0
    };
    if nodes.iter().any(|node| node.busy == 0 && suits(node)) {
        return 0;
    }
    let backlogs = nodes.iter().flat_map(|node| &node.backlog).filter(|backlog| backlog.job == job);
    let is_running = nodes.iter().any(|node| node.running.contains(&job));
    backlogs.map(|backlog| backlog.tasks).fold(0, u64::saturating_add).max((!is_running).into())
}

/// The cheapest that takes all of the tasks, or else the one that takes most.
fn choose<'a>(sizes: &[&'a Size], spec: &JobSpec, tasks: u64) -> Option<&'a Size> {
    sizes.iter().copied().min_by_key(|size| Reverse(size.slots_for(spec).min(tasks)))
}

fn take_room(room: &mut Size, spec: &JobSpec, tasks: &mut u64) {
    let (taken, needs) = (room.slots_for(spec).min(*tasks), &spec.needs);
    *tasks -= taken;
    room.slots -= taken as u16 * needs.cores.max(1);
    room.memory_bytes -= taken * needs.memory_bytes;
    room.gpus -= taken as u16 * needs.required_gpus();
}

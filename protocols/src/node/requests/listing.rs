//! The replies that list jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::JobId;
use crate::catalog::{Chains, JobRecord, Mesh};
use crate::client::{JobFilter, JobPhase, JobView, Reply};
use crate::job::{JobState, Outcome, Progress, Selector};

/// Up to this many unfinished jobs are all worth asking about.
const FEW_JOBS: usize = 256;
const MAX_STARTED: usize = 8192;

pub(super) fn view(mesh: &Mesh, record: &JobRecord, mut progress: Progress) -> JobView {
    if !record.spec.is_complete() {
        progress.waiting_for.get_or_insert_with(|| Chains::waiting_for(&record.spec));
    }
    let is_queued = progress.tasks.total == 0
        && record.spec.group().is_some()
        && mesh.catalog.as_ref().is_queued(record.id);
    let phase = match record.outcome.clone() {
        None => JobPhase::Active(progress),
        Some(mut outcome) => {
            outcome.progress.waiting_for = progress.waiting_for.filter(|_| record.is_salvaging());
            JobPhase::Ended(outcome)
        }
    };
    let (spec, labels) = (record.spec.clone(), record.labels.clone());
    JobView {
        id: record.id,
        spec,
        phase,
        is_queued,
        may_have_started: record.outcome.is_none(),
        labels,
        is_salvaging: record.is_salvaging(),
        slots: 0,
        may_grow: false,
        running: Vec::new(),
    }
}

pub(super) fn labelled(mesh: &Mesh, selector: &Selector) -> Reply {
    let records = mesh.catalog.labelled(selector).into_iter();
    Reply::Jobs(records.map(|record| view(mesh, record, Progress::default())).collect())
}

pub(super) fn filtered(mesh: &Mesh, filter: &JobFilter) -> Reply {
    let started = started(mesh);
    let is_picked = |record: &&JobRecord| {
        let (spec, finish) =
            (&record.spec, record.outcome.as_ref().and_then(|outcome| outcome.finish.as_ref()));
        let may_be = |&wanted: &JobState| {
            wanted == state(record) || (wanted == JobState::Running && started.contains(&record.id))
        };
        (filter.states.is_empty() || filter.states.iter().any(may_be))
            && filter.workload.as_ref().is_none_or(|workload| spec.computation.workload == *workload)
            && filter.title.as_ref().is_none_or(|part| spec.title.contains(part))
            && filter.result.is_none_or(|pack| finish.is_some_and(|finish| finish.result.id == pack))
    };
    let ranked = |record: &JobRecord| {
        Reverse((
            started.contains(&record.id),
            record.outcome.is_none(),
            record.spec.submitted_unix_ms,
            record.id,
        ))
    };
    let mut picked =
        Vec::from_iter(mesh.catalog.jobs().filter(is_picked).map(|record| (ranked(record), record)));
    // Those that may have started may yet prove to be in another state.
    let unsure = if filter.states.is_empty() { 0 } else { started.len() };
    if let Some(limit) =
        filter.limit.map(|limit| limit.saturating_add(unsure)).filter(|&limit| limit < picked.len())
    {
        picked.select_nth_unstable_by_key(limit, |&(rank, _)| rank);
        picked.truncate(limit);
    }
    let view = |(Reverse((may_have_started, _, _, _)), record)| JobView {
        may_have_started,
        ..view(mesh, record, Progress::default())
    };
    Reply::Jobs(picked.into_iter().map(view).collect())
}

pub(super) fn counts(mesh: &Mesh) -> Reply {
    let mut counts = BTreeMap::new();
    mesh.catalog.jobs().for_each(|record| *counts.entry(state(record)).or_default() += 1);
    Reply::JobCounts(counts)
}

fn state(record: &JobRecord) -> JobState {
    record.outcome.as_ref().map_or(JobState::Waiting, Outcome::state)
}

/// Of many unfinished jobs, those that some node is known to have tasks of.
fn started(mesh: &Mesh) -> BTreeSet<JobId> {
    let active = mesh.catalog.active();
    if active.len() <= FEW_JOBS {
        return active.keys().copied().collect();
    }
    let running = mesh.profiles.all().flat_map(|profile| &profile.running);
    let spare = mesh.profiles.all().flat_map(|profile| &profile.backlog).map(|backlog| &backlog.job);
    running.chain(spare).copied().filter(|job| active.contains_key(job)).take(MAX_STARTED).collect()
}

//! Jobs that wait for other jobs' results.
//!
//! Such a job is in the catalog but is not active, so it has no leader, ledger or place in a queue. Every node that hears
//! of the earlier job's end rewrites the later one's record in the same way, so no node's death is in the way.
//!
//! Each pack that it needs is then made by a helper: a job that is active, but has no record of its own. Its outcome goes into
//! the record of the job that it helps.
//!
//! Invariant: a job is active only once its spec is complete, and its record pins each result from when that is known.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use super::{Catalog, Item, JobRecord, Mesh};
use crate::job::{Ending, JobSpec, Outcome, Progress, result_to_follow};
use crate::machine::Context;
use crate::{JobId, PackId, Time};

/// News of a job may be late, and so may a rewriting that came before its removal.
const MISSING_PATIENCE: Duration = Duration::from_secs(30);
const JOBS_A_TICK: usize = 16;
const MAX_JOBS_NAMED: usize = 8;

/// The catalog's index of the jobs that wait.
#[derive(Default)]
pub(crate) struct Chains {
    /// Each job that is awaited, with one that awaits it.
    links: BTreeSet<(JobId, JobId)>,
    /// Whom each helper helps.
    helped: BTreeMap<JobId, JobId>,
    /// For a link whose earlier job is not in the catalog.
    missing_since: BTreeMap<(JobId, JobId), Time>,
    cursor: (JobId, JobId),
}

impl Chains {
    /// Returns its helper.
    pub(super) fn add(&mut self, record: &JobRecord) -> Option<(JobId, JobSpec)> {
        record.outcome.is_none().then_some(())?;
        self.links.extend(record.spec.awaited().map(|earlier| (earlier, record.id)));
        record.spec.helper(record.id).inspect(|&(helper, _)| self.helped.extend([(helper, record.id)]))
    }

    /// Returns its helper.
    pub(super) fn remove(&mut self, record: &JobRecord) -> Option<JobId> {
        for earlier in record.spec.awaited() {
            self.links.remove(&(earlier, record.id));
            self.missing_since.remove(&(earlier, record.id));
        }
        record
            .spec
            .helper(record.id)
            .map(|(helper, _)| helper)
            .filter(|helper| self.helped.remove(helper).is_some())
    }

    pub fn handle_job_changed(cx: &mut Context, catalog: &mut Catalog, job: JobId, fresh: bool) {
        let after = catalog.chains.links.range((job, JobId::default())..=(job, JobId([u8::MAX; 8])));
        let before = catalog.unfinished(job).into_iter().flat_map(JobSpec::awaited);
        for link in Vec::from_iter(after.copied().chain(before.map(|earlier| (earlier, job)))) {
            follow(cx, catalog, link, fresh);
        }
    }

    /// Looks at a few links in turn, for what a restart has cut short and for jobs that are gone.
    pub fn tick(cx: &mut Context, mesh: &mut Mesh) {
        let Self { links, cursor, .. } = &mut mesh.catalog.chains;
        let round = links.range((Bound::Excluded(*cursor), Bound::Unbounded)).chain(links.range(..=*cursor));
        let few = Vec::from_iter(round.copied().take(JOBS_A_TICK));
        *cursor = few.last().copied().unwrap_or_default();
        for link @ (earlier, later) in few {
            let leads = mesh.coordinators(later).first() == Some(&cx.me);
            let catalog = &mut mesh.catalog;
            if catalog.job(earlier).is_some() || !leads || !catalog.chains.links.contains(&link) {
                catalog.chains.missing_since.remove(&link);
                follow(cx, catalog, link, false);
            } else if cx.now >= *catalog.chains.missing_since.entry(link).or_insert(cx.now) + MISSING_PATIENCE
            {
                let cause =
                    format!("it needs the result of job {earlier}, which was removed: submit both again");
                if let Some(item) = rewritten(catalog, later, Err(cause), |_, _| {}) {
                    catalog.merge(cx, item, false);
                }
            }
        }
    }

    /// For a helper's outcome, the record of the job that it helps. Any other item stays as it is.
    pub fn translate(catalog: &Catalog, item: Item) -> Item {
        let Item::Job(record) = &item else { return item };
        let (Some(&job), Some(outcome)) = (catalog.chains.helped.get(&record.id), &record.outcome) else {
            return item;
        };
        let result = match (&outcome.ending, &outcome.finish) {
            (Ending::Done, Some(finish)) => Ok(finish.result.id),
            (Ending::Failed(cause), _) => Err(cause.clone()),
            _ => Err("its input could not be made: submit it again".into()),
        };
        rewritten(catalog, job, result, JobSpec::set_derived).unwrap_or(item)
    }

    /// Why a job whose spec is not complete has not started.
    pub fn waiting_for(spec: &JobSpec) -> String {
        let awaited = BTreeSet::from_iter(spec.awaited());
        let named = Vec::from_iter(awaited.iter().take(MAX_JOBS_NAMED).map(JobId::to_string)).join(", ");
        match awaited.len() {
            0 => "its files are being taken from the results that it waited for".into(),
            1 => format!("it needs the result of job {named}, which has not ended"),
            count => format!("it needs the results of {count} jobs that have not ended, such as {named}"),
        }
    }
}

/// Rewrites the later job, if the earlier has ended.
fn follow(cx: &mut Context, catalog: &mut Catalog, (earlier, later): (JobId, JobId), fresh: bool) {
    let outcome = catalog.job(earlier).and_then(|record| record.outcome.as_ref());
    let Some(outcome) = outcome.filter(|_| catalog.chains.links.contains(&(earlier, later))) else { return };
    let error = if let Ending::Failed(cause) = &outcome.ending { &cause[..] } else { "" };
    let made =
        outcome.finish.as_ref().map_or((None, 0), |finish| (Some(finish.result.id), finish.failed_records));
    let result = result_to_follow(earlier, (outcome.state(), error), made);
    if let Some(item) = rewritten(catalog, later, result, |spec, pack| spec.set_result(earlier, pack)) {
        catalog.merge(cx, item, fresh);
    }
}

/// The job's record, having taken the pack or failed.
fn rewritten(
    catalog: &Catalog,
    job: JobId,
    pack: Result<PackId, String>,
    take: impl FnOnce(&mut JobSpec, PackId),
) -> Option<Item> {
    let mut spec = catalog.unfinished(job)?.clone();
    let failed =
        |cause| Outcome { ending: Ending::Failed(cause), finish: None, progress: Progress::default() };
    let outcome = pack.map(|pack| take(&mut spec, pack)).err().map(failed);
    Some(Item::Job(Box::new(JobRecord::new(job, spec, outcome))))
}

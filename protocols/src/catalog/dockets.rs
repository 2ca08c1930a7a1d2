//! Indexes of the jobs that have dockets.

use std::collections::BTreeSet;

use super::{Catalog, JobRecord};
use crate::JobId;
use crate::job::Sequel;

#[derive(Default)]
pub(super) struct Dockets {
    /// Each with its turn.
    by_key: BTreeSet<(String, u64, JobId)>,
    unfinished: BTreeSet<(u64, JobId)>,
    unreported: BTreeSet<JobId>,
}

impl Dockets {
    pub fn add(&mut self, JobRecord { id, spec, verdict, sequels }: &JobRecord) {
        let Some(docket) = &spec.docket else { return };
        self.by_key.insert((docket.key.clone(), docket.turn, *id));
        if verdict.is_none() {
            self.unfinished.insert((docket.turn, *id));
        } else if docket.is_reported && !sequels.contains(&Sequel::Reported) {
            self.unreported.insert(*id);
        }
    }

    pub fn remove(&mut self, JobRecord { id, spec, .. }: &JobRecord) {
        let Some(docket) = &spec.docket else { return };
        self.by_key.remove(&(docket.key.clone(), docket.turn, *id));
        self.unfinished.remove(&(docket.turn, *id));
        self.unreported.remove(id);
    }
}

impl Catalog {
    /// Those with one key, or all; by key and then by turn.
    pub fn docketed<'a>(&'a self, key: Option<&'a str>) -> impl Iterator<Item = &'a JobRecord> {
        let from_key = self.dockets.by_key.range((key.unwrap_or_default().into(), 0, JobId::default())..);
        let wanted = from_key.take_while(move |(own, ..)| key.is_none_or(|key| own == key));
        wanted.filter_map(|&(.., job)| self.job(job))
    }

    /// After every unfinished job's, and after every earlier one's of this key. No clock is shared, so turns are counted.
    pub fn next_turn(&self, key: &str) -> u64 {
        let earlier = self.docketed(Some(key)).filter_map(|record| Some(record.spec.docket.as_ref()?.turn));
        let last = earlier.chain(self.dockets.unfinished.last().map(|&(turn, _)| turn)).max();
        last.map_or(0, |turn| turn.saturating_add(1))
    }

    pub fn ahead_of(&self, job: JobId) -> impl Iterator<Item = JobId> {
        let docket = self.active().get(&job).and_then(|spec| spec.docket.as_ref());
        let ahead = docket.map(|docket| self.dockets.unfinished.range(..(docket.turn, job)));
        ahead.into_iter().flatten().map(|&(_, job)| job)
    }

    pub fn is_queued(&self, job: JobId) -> bool {
        let docket = self.active().get(&job).and_then(|spec| spec.docket.as_ref());
        docket.is_some_and(|docket| self.ahead_of(job).nth(docket.width.saturating_sub(1).into()).is_some())
    }

    pub fn unreported(&self) -> impl Iterator<Item = &JobRecord> {
        self.dockets.unreported.iter().filter_map(|&job| self.job(job))
    }
}

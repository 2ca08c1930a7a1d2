//! The jobs that have not ended, whose turn it is, and who coordinates each.

use std::collections::{BTreeMap, BTreeSet};

use crate::job::{ConcurrencyGroup, JobSpec};
use crate::membership::{COORDINATORS, Mesh};
use crate::{JobId, NodeId};

#[derive(Clone, Default)]
pub(crate) struct ActiveJobs {
    specs: BTreeMap<JobId, JobSpec>,
    /// By concurrency group and turn.
    turns: BTreeSet<(String, u64, JobId)>,
    /// Those that are active only until what they had finished is merged.
    cancelled: BTreeSet<JobId>,
}

impl ActiveJobs {
    pub fn active(&self) -> &BTreeMap<JobId, JobSpec> {
        &self.specs
    }

    /// A job that has ended has no spec.
    pub fn set(&mut self, job: JobId, spec: Option<JobSpec>, is_cancelled: bool) {
        if is_cancelled {
            self.cancelled.insert(job)
        } else {
            self.cancelled.remove(&job)
        };
        let turn = |spec: &JobSpec| spec.group().map(|group| (group.name, group.turn, job));
        self.specs.remove(&job).and_then(|old| turn(&old)).map(|old| self.turns.remove(&old));
        self.turns.extend(spec.as_ref().and_then(turn));
        self.specs.extend(spec.map(|spec| (job, spec)));
    }

    /// The first of its concurrency group, if the job has to wait for its turn.
    pub fn queued_behind(&self, job: JobId) -> Option<JobId> {
        let ConcurrencyGroup { name, width, turn } = self.specs.get(&job)?.group()?;
        let ahead = self.turns.range((name.clone(), 0, JobId::default())..(name, turn, job));
        ahead.clone().nth(width.saturating_sub(1).into())?;
        ahead.map(|&(.., first)| first).next()
    }

    pub fn is_cancelled(&self, job: JobId) -> bool {
        self.cancelled.contains(&job)
    }

    pub fn is_queued(&self, job: JobId) -> bool {
        self.queued_behind(job).is_some()
    }
}

impl AsRef<Self> for ActiveJobs {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<Catalog: AsRef<ActiveJobs>> Mesh<Catalog> {
    /// The nodes that keep a job's ledger. The first leads the job.
    pub fn coordinators(&self, job: JobId) -> Vec<NodeId> {
        let (spec, usual) = (self.catalog.as_ref().specs.get(&job), self.members.usual_coordinators(job));
        let Some(spec) = spec.filter(|spec| spec.extensions.required().next().is_some()) else {
            return usual;
        };
        // A node always has its own profile, so it never leads a job that it does not understand.
        let is_able = |&node: &NodeId| {
            self.members.is_present(node)
                && self.profiles.get(node).is_none_or(|known| known.understands(spec))
        };
        if usual.iter().all(is_able) {
            return usual;
        }
        self.members.ranking(job).into_iter().filter(is_able).take(COORDINATORS).collect()
    }
}

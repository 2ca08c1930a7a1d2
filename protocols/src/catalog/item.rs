//! The entries of the catalog, and how two copies of one merge.

use serde::{Deserialize, Serialize};

use super::NameRecord;
use crate::codec::Format;
use crate::job::{JobSpec, Verdict};
use crate::membership::Placed;
use crate::{Digest, JobId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    Name(NameRecord),
    Job(Box<JobRecord>),
}

impl Format for Item {
    const NAME: &'static str = "a stored name or job";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub spec: JobSpec,
    pub verdict: Option<Verdict>,
}

impl Item {
    pub(super) fn name_key(name: &str) -> Digest {
        Digest::of_value("name", &name)
    }

    pub(super) fn job_key(job: JobId) -> Digest {
        Digest::of_value("job", &job)
    }

    pub(super) fn key(&self) -> Digest {
        match self {
            Self::Name(record) => Self::name_key(&record.name),
            Self::Job(record) => Self::job_key(record.id),
        }
    }

    /// A job is first synced by its keepers.
    pub(crate) fn place(&self) -> Placed {
        match self {
            Self::Name(_) => self.key().into(),
            Self::Job(record) => record.id.into(),
        }
    }

    /// Commutative, associative and idempotent, for items of one key.
    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Name(left), Self::Name(right)) => Self::Name(left.join(right)),
            (Self::Job(left), Self::Job(right)) => {
                let verdict = left.verdict.into_iter().chain(right.verdict).reduce(Verdict::join);
                Self::Job(Box::new(JobRecord { id: left.id, spec: left.spec.max(right.spec), verdict }))
            }
            (either, _) => either,
        }
    }
}

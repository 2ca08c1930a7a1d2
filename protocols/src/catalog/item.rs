//! The entries of the catalog, and how two copies of one merge.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::NameRecord;
use crate::codec::Format;
use crate::job::{JobSpec, Sequel, Verdict};
use crate::membership::{Placed, Standing};
use crate::{Digest, JobId, NodeId, PackId, version};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    Name(NameRecord),
    Job(Box<JobRecord>),
    /// The greatest counter stands, but nothing undoes leaving.
    Standing {
        node: NodeId,
        counter: u64,
        standing: Standing,
    },
    /// A job's tombstone.
    Expired(JobId),
    /// The greatest counter of any name that has been erased. New writes count from here, so that they outrank
    /// a tombstone that some node still has.
    Floor(u64),
    Grant(Grant),
    /// A grant's tombstone.
    Revoked(Digest),
}

/// A token that opens less than the mesh's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    /// The token's. The token itself is kept nowhere.
    pub hash: Digest,
    pub name: String,
    /// Of the mesh's secret. A new secret ends every grant.
    pub generation: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredItem {
    pub item: Item,
    /// By this node's uptime over all its starts.
    pub changed_at: Duration,
}

impl Format for StoredItem {
    const NAME: &'static str = "a stored name or job";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub spec: JobSpec,
    pub verdict: Option<Verdict>,
    pub sequels: BTreeSet<Sequel>,
}

impl JobRecord {
    pub fn new(id: JobId, spec: JobSpec, verdict: Option<Verdict>) -> Self {
        Self { id, spec, verdict, sequels: BTreeSet::new() }
    }
}

impl Item {
    pub(super) fn name_key(name: &str) -> Digest {
        Digest::of_value("name", &name)
    }

    pub(super) fn job_key(job: JobId) -> Digest {
        Digest::of_value("job", &job)
    }

    pub(super) fn standing_key(node: NodeId) -> Digest {
        Digest::of_value("standing", &node)
    }

    pub(super) fn grant_key(hash: Digest) -> Digest {
        Digest::of_value("grant", &hash)
    }

    pub fn key(&self) -> Digest {
        match self {
            Self::Name(record) => Self::name_key(&record.name),
            Self::Job(record) => Self::job_key(record.id),
            Self::Expired(job) => Self::job_key(*job),
            Self::Standing { node, .. } => Self::standing_key(*node),
            Self::Floor(_) => Digest::default(),
            Self::Grant(Grant { hash, .. }) | Self::Revoked(hash) => Self::grant_key(*hash),
        }
    }

    /// The first version of the protocol that reads it.
    pub fn version(&self) -> u8 {
        if matches!(self, Self::Name(_) | Self::Job(_) | Self::Standing { .. }) {
            1
        } else {
            version::FORGETTING
        }
    }

    pub fn is_tombstone(&self) -> bool {
        match self {
            Self::Name(record) => record.pins().next().is_none(),
            other => matches!(other, Self::Expired(_) | Self::Revoked(_)),
        }
    }

    /// The packs that it keeps from collection, with their replicas.
    pub fn pins(&self) -> Vec<(PackId, u8)> {
        match self {
            Self::Name(record) => record.pins().map(|pin| (pin.pack.id, pin.replicas)).collect(),
            Self::Job(record) => {
                let result =
                    record.verdict.iter().flat_map(|verdict| &verdict.finish).map(|finish| finish.result.id);
                record.spec.packs().chain(result).map(|pack| (pack, record.spec.replicas)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// A job is first synced by its keepers.
    pub(crate) fn place(&self) -> Placed {
        match self {
            Self::Job(record) => record.id.into(),
            _ => self.key().into(),
        }
    }

    /// Commutative, associative and idempotent, for items of one key.
    pub fn join(self, other: Self) -> Self {
        let rank = |item: &Self| match *item {
            Self::Standing { counter, standing, .. } => (standing == Standing::Left, counter, standing),
            Self::Floor(counter) => (false, counter, Standing::default()),
            _ => (item.is_tombstone(), 0, Standing::default()),
        };
        match (self, other) {
            (Self::Name(left), Self::Name(right)) => Self::Name(left.join(right)),
            (Self::Job(left), Self::Job(right)) => {
                let verdict = left.verdict.into_iter().chain(right.verdict).reduce(Verdict::join);
                let (spec, sequels) = (left.spec.max(right.spec), &left.sequels | &right.sequels);
                Self::Job(Box::new(JobRecord { id: left.id, spec, verdict, sequels }))
            }
            (Self::Grant(left), Self::Grant(right)) => Self::Grant(left.max(right)),
            (left, right) => std::cmp::max_by_key(left, right, rank),
        }
    }
}

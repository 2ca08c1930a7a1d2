//! The entries of the catalog, and how two copies of one merge.

use std::cmp::Reverse;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::extensions::{Extension, Extensions, Tag, join_maps};
use super::member::AdminState;
use super::names::NameRecord;
use crate::codec::Format;
use crate::job::{JobSpec, Labels, Outcome};
use crate::{Digest, JobId, NodeId, PackId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    Name(NameRecord),
    Job(Box<JobRecord>),
    /// The greatest counter stands, but nothing undoes leaving.
    AdminState {
        node: NodeId,
        counter: u64,
        admin_state: AdminState,
    },
    /// A job's tombstone.
    Expired(JobId),
    /// The greatest counter of any name that has been erased. New writes count from here, so that they outrank
    /// a tombstone that some node still has.
    Floor(u64),
    Token(Token),
    /// A token's tombstone.
    Revoked(Digest),
}

/// A token that opens less than the mesh's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Token {
    /// The token's. The token itself is kept nowhere.
    pub hash: Digest,
    pub name: String,
    /// Of the mesh's secret. A new secret ends every token.
    pub generation: u32,
    pub extensions: Extensions,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredItem {
    pub item: Item,
    /// By this node's uptime over all its starts.
    pub changed_at: Duration,
}

impl Format for StoredItem {
    const NAME: &'static str = "a stored name or job";
    const VERSION: u8 = 2;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub spec: JobSpec,
    pub outcome: Option<Outcome>,
    pub labels: Labels,
    pub extensions: Extensions,
}

/// Marks a job that began in format 1, which did not say whose each replica is. Nothing is collected until it ends.
#[derive(Serialize, Deserialize)]
pub struct PinsEverything;

impl Extension for PinsEverything {
    const TAG: Tag = Tag::PINS_EVERYTHING;
}

/// Comes with each outcome of an incremental job. The later variant wins a join, so no job becomes active again.
#[derive(PartialEq, Serialize, Deserialize)]
enum Salvage {
    /// The job is cancelled, and stays active until what it had finished is merged.
    Pending,
    Over,
}

impl Extension for Salvage {
    const TAG: Tag = Tag::SALVAGE;
}

impl JobRecord {
    pub fn new(id: JobId, spec: JobSpec, outcome: Option<Outcome>) -> Self {
        let mut extensions = Extensions::default();
        if outcome.is_some() && spec.is_incremental() {
            extensions = extensions.with(&Salvage::Over);
        }
        Self { id, spec, outcome, labels: Labels::new(), extensions }
    }

    /// For a job that is cancelled after it may have begun.
    pub(crate) fn with_salvage(mut self) -> Self {
        if self.spec.is_incremental() {
            self.extensions = self.extensions.with(&Salvage::Pending);
        }
        self
    }

    /// Whether nodes have yet to do something for it.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.outcome.is_none() || self.is_salvaging()
    }

    pub fn is_salvaging(&self) -> bool {
        self.extensions.get() == Some(Salvage::Pending)
    }
}

impl Item {
    pub(crate) fn name_key(name: &str) -> Digest {
        Digest::of_value("name", &name)
    }

    pub(crate) fn job_key(job: JobId) -> Digest {
        Digest::of_value("job", &job)
    }

    pub(crate) fn admin_state_key(node: NodeId) -> Digest {
        Digest::of_value("standing", &node)
    }

    pub(crate) fn token_key(hash: Digest) -> Digest {
        Digest::of_value("grant", &hash)
    }

    pub fn key(&self) -> Digest {
        match self {
            Self::Name(record) => Self::name_key(&record.name),
            Self::Job(record) => Self::job_key(record.id),
            Self::Expired(job) => Self::job_key(*job),
            Self::AdminState { node, .. } => Self::admin_state_key(*node),
            Self::Floor(_) => Digest::default(),
            Self::Token(Token { hash, .. }) | Self::Revoked(hash) => Self::token_key(*hash),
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
                    record.outcome.iter().flat_map(|outcome| &outcome.finish).map(|finish| finish.result.id);
                record.spec.packs().chain(result).map(|pack| (pack, record.spec.replicas)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Commutative, associative and idempotent, for items of one key.
    pub fn join(self, other: Self) -> Self {
        let rank = |item: &Self| match *item {
            Self::AdminState { counter, admin_state, .. } => {
                (admin_state == AdminState::Left, counter, admin_state)
            }
            Self::Floor(counter) => (false, counter, AdminState::default()),
            _ => (item.is_tombstone(), 0, AdminState::default()),
        };
        match (self, other) {
            (Self::Name(left), Self::Name(right)) => Self::Name(left.join(right)),
            (Self::Job(left), Self::Job(right)) => {
                let outcome = left.outcome.into_iter().chain(right.outcome).reduce(Outcome::join);
                let ranked = |spec: JobSpec| (Reverse(spec.steps_left()), spec);
                let (_, spec) = ranked(left.spec).max(ranked(right.spec));
                let labels = join_maps(left.labels, right.labels);
                let extensions = left.extensions.join(right.extensions);
                Self::Job(Box::new(JobRecord { id: left.id, spec, outcome, labels, extensions }))
            }
            (Self::Token(left), Self::Token(right)) => {
                let extensions = left.extensions.clone().join(right.extensions.clone());
                Self::Token(Token { extensions, ..left.max(right) })
            }
            (left, right) => std::cmp::max_by_key(left, right, rank),
        }
    }
}

//! Weighted rendezvous hashing: every node ranks the members alike for a key, with no table to keep.

use super::{Member, Membership, Standing};
use crate::{ChunkId, Digest, JobId, NodeId};

const KEEPERS: usize = 3;

/// The uniform bits of a key that decide its place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placed(pub u64);

impl From<Digest> for Placed {
    fn from(digest: Digest) -> Self {
        Self(digest.draw())
    }
}

impl From<ChunkId> for Placed {
    fn from(id: ChunkId) -> Self {
        Digest(id.0).into()
    }
}

impl From<JobId> for Placed {
    fn from(id: JobId) -> Self {
        Self(u64::from_le_bytes(id.0))
    }
}

impl Placed {
    /// A uniform number for this key and node, by SplitMix64's finaliser. Stored data is placed by it.
    pub fn draw(self, node: NodeId) -> u64 {
        let mut bits = self.0 ^ u64::from_le_bytes(node.0);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    /// The lowest of exponential draws falls to each member in proportion to its weight.
    fn score(self, member: &Member) -> f64 {
        let uniform = ((self.draw(member.id) >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
        -libm::log(uniform) / member.storage_bytes as f64
    }
}

impl Membership {
    fn storing(&self) -> impl Iterator<Item = &Member> {
        self.peers.values().map(|peer| &peer.member).filter(|member| self.is_storing(member))
    }

    pub fn is_storing(&self, member: &Member) -> bool {
        member.storage_bytes > 0 && self.standing(member.id) < Standing::Leaving
    }

    /// Present members that take no replicas, but may still have some.
    pub fn former_holders(&self) -> impl Iterator<Item = NodeId> {
        self.all()
            .filter(|member| !self.is_storing(member) && self.is_present(member.id))
            .map(|member| member.id)
    }

    /// Every storing member, dead or alive, best first.
    pub fn ranking(&self, key: impl Into<Placed>) -> Vec<NodeId> {
        let key = key.into();
        let mut scored: Vec<_> = self.storing().map(|member| (key.score(member), member.id)).collect();
        scored.sort_by(|left, right| left.0.total_cmp(&right.0));
        scored.into_iter().map(|(_, node)| node).collect()
    }

    /// As [`Self::ranking`], with the members that may not answer moved to the end.
    pub fn ranking_responsive_first(&self, key: impl Into<Placed>) -> Vec<NodeId> {
        let mut ranking = self.ranking(key);
        ranking.sort_by_key(|&node| (!self.is_present(node), !self.is_responsive(node)));
        ranking
    }

    pub fn best_present(&self, key: impl Into<Placed>, count: usize) -> Vec<NodeId> {
        self.ranking(key).into_iter().filter(|&node| self.is_present(node)).take(count).collect()
    }

    /// The nodes that keep a job's ledger. The first leads the job.
    pub fn keepers(&self, job: JobId) -> Vec<NodeId> {
        self.best_present(job, KEEPERS)
    }

    /// Whether `node` is among the first `replicas` for the chunk.
    pub fn is_home(&self, node: NodeId, chunk: ChunkId, replicas: u8) -> bool {
        let key = Placed::from(chunk);
        self.get(node).filter(|member| self.is_storing(member)).is_some_and(|member| {
            let score = key.score(member);
            let mut better = self.storing().filter(|other| key.score(other) < score);
            better.nth(usize::from(replicas.max(1)) - 1).is_none()
        })
    }
}

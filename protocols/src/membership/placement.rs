//! Weighted rendezvous hashing: every node ranks the members alike for a key, with no table to keep.
//!
//! A second member on one machine ranks after the first of every other. Whatever waits for an answer also ranks the
//! members last that are away or on a slow link, and repair later brings their copies home.

use std::collections::BTreeMap;
use std::sync::PoisonError;

use super::members::Condition;
use super::{AdminState, Member, Members};
use crate::{ChunkId, ChunkRef, Digest, JobId, NodeId};

pub(crate) const COORDINATORS: usize = 3;
const MAX_JOBS_REMEMBERED: usize = 4096;

/// A storing member.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub id: NodeId,
    pub weight: f64,
    pub machine: u64,
    pub is_present: bool,
    pub is_responsive: bool,
    pub condition: Condition,
}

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

    fn uniform(self, place: &Place) -> f64 {
        ((self.draw(place.id) >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// The lowest of exponential draws falls to each member in proportion to its weight.
    fn score(self, place: &Place) -> f64 {
        -libm::log(self.uniform(place)) / place.weight
    }

    /// Rules most places out without a logarithm, as -ln(u) > 1 - u. The margin is for rounding.
    fn scores_below(self, place: &Place, score: f64) -> bool {
        0.999 * (1.0 - self.uniform(place)) < score * place.weight && self.score(place) < score
    }

    fn rank(self, places: &[Place]) -> Vec<&Place> {
        let mut scored = Vec::from_iter(places.iter().map(|place| (self.score(place).to_bits(), place)));
        // The bits of positive numbers are in the same order as they are.
        scored.sort_unstable_by_key(|&(score, place)| (score, place.id));
        scored.into_iter().map(|(_, place)| place).collect()
    }

    fn best_present(self, places: &[Place], count: usize) -> Vec<NodeId> {
        let (mut best, mut bar) = (Vec::<(f64, NodeId)>::with_capacity(count + 1), f64::INFINITY);
        for place in places {
            if self.scores_below(place, bar) && place.is_present {
                let score = self.score(place);
                best.insert(best.partition_point(|&(other, _)| other <= score), (score, place.id));
                best.truncate(count);
                bar = best.get(count.saturating_sub(1)).map_or(bar, |&(last, _)| last);
            }
        }
        best.into_iter().map(|(_, node)| node).collect()
    }
}

impl Members {
    pub fn is_storing(&self, member: &Member) -> bool {
        member.storage_bytes > 0 && self.admin_state(member.id) < AdminState::Leaving
    }

    /// Present members that take no replicas, but may still have some.
    pub fn former_holders(&self) -> impl Iterator<Item = NodeId> {
        self.directory().former_holders.iter().copied()
    }

    /// Every storing member, dead or alive, best first.
    pub fn ranking(&self, key: impl Into<Placed>) -> Vec<NodeId> {
        self.ranking_by(key.into(), |_| ())
    }

    /// As [`Self::ranking`], with the members that may not answer, or only slowly, moved to the end.
    pub fn ranking_responsive_first(&self, key: impl Into<Placed>) -> Vec<NodeId> {
        self.ranking_by(key.into(), |place| {
            (!place.is_present, !place.is_responsive, place.condition.is_slow)
        })
    }

    /// Members on a slow link come last.
    pub fn best_present(&self, key: impl Into<Placed>, count: usize) -> Vec<NodeId> {
        let directory = self.directory();
        if !directory.shares_machines && !directory.has_slow_place {
            return key.into().best_present(&directory.places, count);
        }
        let ranking = self.ranking_by(key.into(), |place| place.condition.is_slow);
        ranking.into_iter().filter(|&node| self.is_present(node)).take(count).collect()
    }

    /// How much of the chunks each member is likely to have.
    pub fn bytes_held(&self, chunks: &[ChunkRef], replicas: u8) -> BTreeMap<NodeId, u64> {
        let mut held = BTreeMap::new();
        for chunk in chunks {
            for home in self.best_present(chunk.id, replicas.into()) {
                *held.entry(home).or_default() += u64::from(chunk.size);
            }
        }
        held
    }

    pub fn storing_count(&self) -> usize {
        self.directory().places.len()
    }

    /// The part of all keys that this node ranks first for.
    pub fn own_share(&self) -> f64 {
        let places = self.directory().places.iter().filter(|place| place.is_present);
        let own = places.clone().find(|place| place.id == self.me().id);
        own.map_or(0.0, |own| own.weight / places.map(|place| place.weight).sum::<f64>())
    }

    fn ranking_by<T: Ord>(&self, key: Placed, tier: impl Fn(&Place) -> T) -> Vec<NodeId> {
        let (directory, mut taken) = (self.directory(), BTreeMap::<u64, u32>::new());
        let mut ranking = key.rank(&directory.places);
        if directory.shares_machines {
            let mut by_turn = Vec::new();
            for place in ranking {
                let taken = taken.entry(place.machine).or_default();
                by_turn.push((*taken, place));
                *taken += u32::from(place.is_present && !place.condition.is_full);
            }
            by_turn.sort_by_key(|&(turn, _)| turn);
            ranking = by_turn.into_iter().map(|(_, place)| place).collect();
        }
        ranking.sort_by_key(|place| tier(place));
        ranking.into_iter().map(|place| place.id).collect()
    }

    /// Those of a job that asks for nothing new.
    pub fn usual_coordinators(&self, job: JobId) -> Vec<NodeId> {
        let mut known = self.directory().coordinators.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= MAX_JOBS_REMEMBERED {
            known.clear();
        }
        known.entry(job).or_insert_with(|| self.best_present(job, COORDINATORS)).clone()
    }

    /// Whether `node` is among the first `replicas` for the chunk.
    pub fn is_home(&self, node: NodeId, chunk: ChunkId, replicas: u8) -> bool {
        let (key, places) = (Placed::from(chunk), &self.directory().places);
        if self.directory().shares_machines {
            return self.ranking(key).into_iter().take(replicas.max(1).into()).any(|home| home == node);
        }
        places.binary_search_by_key(&node, |place| place.id).is_ok_and(|index| {
            let score = key.score(&places[index]);
            let mut better = places.iter().filter(|other| key.scores_below(other, score));
            better.nth(usize::from(replicas.max(1)) - 1).is_none()
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_best_few_are_the_start_of_the_whole_ranking(
            members in prop::collection::btree_map(any::<[u8; 8]>(), (1..u64::MAX, 0..64u32, any::<bool>()), 0..200),
            key: u64,
            count in 0..20usize,
        ) {
            let place = |(id, (bytes, shift, is_present)): (_, (u64, u32, bool))| {
                let (weight, condition) = ((bytes >> shift).max(1) as f64, Condition::default());
                Place { id: NodeId(id), weight, machine: 0, is_present, is_responsive: true, condition }
            };
            let places = Vec::from_iter(members.into_iter().map(place));
            let present = Placed(key).rank(&places).into_iter().filter(|place| place.is_present);
            prop_assert_eq!(Placed(key).best_present(&places, count), Vec::from_iter(present.take(count).map(|place| place.id)));
        }
    }
}

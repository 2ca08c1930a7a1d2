//! Settles one replica: collects it, copies it to where it belongs, or drops it once others vouch for theirs.
//!
//! Vouching makes a copy young, and only an old copy is dropped, so two nodes never both drop on each other's word.

use std::time::Duration;

use crate::catalog::Mesh;
use crate::machine::RepairTask;
use crate::machine::{Call, Tally};
use crate::machine::{Context, Signal, Waiter};
use crate::message::{CacheUse, Keeping, Pinner, Question};
use crate::storage::replication::{self, Copies};
use crate::storage::{ChunkStore, Entry};
use crate::testing::{Rare, Sabotage};
use crate::{Chunk, ChunkId, Digest, NodeId, Role};

const ANSWER_TIME: Duration = Duration::from_secs(3);
const VOUCH_TIME: Duration = Duration::from_secs(10);
/// For a chunk of a leaving node that no pin asks for yet.
const UNPINNED_COPIES: u8 = 2;
/// A leaving node looks this much further down the ranking, as young chunks may have more copies than pins say.
const EXTRA_PLACES: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// Replicas of earlier eras have no pins but temporary ones, and those that were walked.
    pub old_before: u32,
    pub may_drop: bool,
    /// As at the start of the pass.
    pub is_leaving: bool,
}

pub(super) enum Settled {
    Pending,
    Done,
    Short(String),
}

#[derive(PartialEq)]
enum Step {
    Counting,
    Copying { missing: usize },
    Vouching,
}

pub(super) struct Review {
    id: ChunkId,
    entry: Entry,
    terms: Terms,
    ranking: Vec<NodeId>,
    copies: usize,
    /// What [`Entry::settled`] becomes, unless something went wrong.
    signature: Option<u32>,
    holders: Vec<NodeId>,
    /// Places that are briefly away. Their copies are taken to be there, so that a reboot moves nothing.
    away: Vec<NodeId>,
    step: Step,
}

fn has_room(mesh: &Mesh, node: NodeId, entry: Entry) -> bool {
    mesh.profiles.get(node).is_none_or(|profile| profile.free_storage >= entry.size.into())
}

impl Review {
    /// Returns `None` if the replica needs no message.
    pub fn begin(
        cx: &mut Context,
        mesh: &Mesh,
        store: &mut ChunkStore,
        terms: Terms,
        id: ChunkId,
        mut entry: Entry,
    ) -> Option<Self> {
        // What an open job's client has put is in no pack, and cannot be computed again.
        for pinner in store.inventory.temp_pins.pinners_of(id) {
            let spec = if let Pinner::Job(job) = pinner { mesh.catalog.active().get(&job) } else { None };
            entry.pinned =
                spec.filter(|spec| spec.open().is_some()).map_or(0, |spec| spec.replicas).max(entry.pinned);
        }
        let (members, is_leaving) = (&mesh.members, terms.is_leaving);
        if entry.pinned == 0 {
            let is_cached =
                entry.cache_use(cx, &mesh.catalog) != CacheUse::None && !store.is_short_of_space();
            if terms.may_drop && entry.era < terms.old_before && !is_cached {
                if !store.inventory.temp_pins.has(id) {
                    cx.reach(Rare::ChunkCollected);
                    store.delete(cx, id, Role::Replica);
                    return None;
                }
                cx.reach(Rare::CollectionHeldBack);
            }
            is_leaving.then_some(())?;
        }
        let ranking = members.ranking(id);
        let copies = usize::from(if entry.pinned == 0 { UNPINNED_COPIES } else { entry.pinned })
            .min(ranking.len())
            .max(1);
        let counts = |&node: &NodeId| {
            if is_leaving {
                members.is_present(node)
            } else {
                !mesh.is_dead_for(node, cx.now, cx.pace.repair_delay)
            }
        };
        // A full node may hold the chunk already, so it is asked, but it is no place for a new copy.
        let mut left = copies + if is_leaving { EXTRA_PLACES } else { 0 };
        let mut places = Vec::new();
        for node in ranking.iter().copied().filter(counts) {
            if left > 0 {
                left -= usize::from(node == cx.me || has_room(mesh, node, entry));
                places.push((node, members.is_present(node), members.get(node).map(|member| member.boot)));
            }
        }
        let signature = Digest::of_value("places", &(copies, &places)).draw() as u32 | 1;
        if signature == entry.settled && !is_leaving {
            return None;
        }
        let (present, away): (Vec<_>, Vec<_>) =
            places.into_iter().map(|(node, ..)| node).partition(|&node| members.is_present(node));
        let (signature, holders, step) = (Some(signature), Vec::new(), Step::Counting);
        let review = Self { id, entry, terms, ranking, copies, signature, holders, away, step };
        review.call(cx, Call::of_each(Question::Holds(id), present, ANSWER_TIME));
        Some(review)
    }

    /// What others read from their disks for the call just started.
    pub fn bytes_vouched(&self) -> u64 {
        if self.step == Step::Vouching { self.entry.size.into() } else { 0 }
    }

    pub fn handle_tally(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        store: &mut ChunkStore,
        tally: &Tally,
    ) -> Settled {
        if self.step == Step::Vouching {
            return self.drop_if_vouched(cx, mesh, store, tally);
        }
        self.holders.extend(tally.agreed());
        let silent: Vec<_> =
            tally.no.iter().filter(|(_, nack)| !nack.is_answer()).map(|(node, _)| *node).collect();
        if let Step::Copying { missing } = self.step {
            tally.agreed().for_each(|_| cx.reach(Rare::ChunkCopied));
            self.signature.take_if(|_| !tally.no.is_empty());
            if tally.yes.len() < missing && (self.holders.len() < self.copies || !silent.is_empty()) {
                return Settled::Short(self.shortfall(mesh, tally));
            }
            return self.conclude(cx, mesh, store);
        }
        if !silent.is_empty() {
            if self.terms.is_leaving {
                return Settled::Short(self.shortfall(mesh, tally));
            }
            self.signature = None;
            self.away.extend(silent);
        }
        // A leaving node replaces its own copy of a young chunk, whose pins may not be known yet.
        let is_young = self.terms.is_leaving && !self.is_old(store);
        let missing = self.copies.saturating_sub(self.holders.len() + self.away.len()).max(is_young.into());
        if missing == 0 || self.takers(mesh).is_empty() {
            return self.conclude(cx, mesh, store);
        }
        self.step = Step::Copying { missing };
        cx.signal(Signal::Fetch(Waiter::Repair(RepairTask::Review(self.id)), self.id));
        Settled::Pending
    }

    pub fn handle_bytes(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        store: &ChunkStore,
        chunk: Option<Chunk>,
    ) -> Settled {
        let (Some(chunk), Step::Copying { missing }) = (chunk, &self.step) else {
            let remedy = if self.terms.is_leaving {
                ": mend the disk, or give it up with `meshctl leave --force`"
            } else {
                ""
            };
            return Settled::Short(format!("no sound copy of chunk {} can be read{remedy}", self.id));
        };
        let put = replication::put(&mesh.members, chunk, Copies::Wished(1), self.keeping(cx, mesh, store));
        let candidates = self.takers(mesh);
        self.call(cx, Call { wanted: candidates.len().min(*missing), candidates, enough: 0, ..put });
        Settled::Pending
    }

    fn takers(&self, mesh: &Mesh) -> Vec<NodeId> {
        let is_taker = |node: &NodeId| {
            let is_counted = self.holders.contains(node) || self.away.contains(node);
            !is_counted && mesh.members.is_present(*node) && has_room(mesh, *node, self.entry)
        };
        self.ranking.iter().copied().filter(is_taker).collect()
    }

    fn conclude(&mut self, cx: &mut Context, mesh: &Mesh, store: &mut ChunkStore) -> Settled {
        let better = self.ranking.iter().copied().take_while(|&node| node != cx.me);
        let is_unasked = cx.is_sabotaged(Sabotage::DropSurplusUnasked);
        let vouchers: Vec<_> = better.filter(|node| self.holders.contains(node) || is_unasked).collect();
        if vouchers.len() < self.copies {
            if self.terms.is_leaving {
                return Settled::Short(self.shortfall(mesh, &Tally::default()));
            }
            store.inventory.edit(self.id, |entry| entry.settled = self.signature.unwrap_or(0));
        } else if self.may_drop(store) && is_unasked {
            store.delete(cx, self.id, Role::Replica);
        } else if self.may_drop(store) {
            self.step = Step::Vouching;
            let question =
                Question::Keep { id: self.id, reads: true, keeping: self.keeping(cx, mesh, store) };
            self.call(cx, Call { wanted: self.copies, ..Call::of_each(question, vouchers, VOUCH_TIME) });
            return Settled::Pending;
        }
        Settled::Done
    }

    fn drop_if_vouched(
        &self,
        cx: &mut Context,
        mesh: &Mesh,
        store: &mut ChunkStore,
        tally: &Tally,
    ) -> Settled {
        if tally.yes.len() < self.copies {
            return Settled::Short(self.shortfall(mesh, tally));
        }
        debug_assert!(tally.agreed().all(|node| node != cx.me), "no node vouches for itself");
        if self.may_drop(store) && store.delete(cx, self.id, Role::Replica) {
            cx.reach(if self.terms.is_leaving { Rare::ChunkEvacuated } else { Rare::SurplusDropped });
        }
        Settled::Done
    }

    /// Another copy takes on all that this one is kept for.
    fn keeping(&self, cx: &Context, mesh: &Mesh, store: &ChunkStore) -> Keeping {
        // The other node may not know its pins yet, which matters only if this copy is to go.
        let is_going = self.terms.is_leaving || self.step == Step::Vouching;
        let pinners =
            store.inventory.temp_pins.pinners_of(self.id).chain(is_going.then_some(Pinner::Node(cx.me)));
        Keeping { pinners: pinners.collect(), cache: self.entry.cache_use(cx, &mesh.catalog) }
    }

    /// Whether the walk has met every pin that it has, or will get.
    fn is_old(&self, store: &ChunkStore) -> bool {
        store.inventory.replica(self.id).is_some_and(|entry| entry.era < self.terms.old_before)
            && !store.inventory.temp_pins.has(self.id)
    }

    fn may_drop(&self, store: &ChunkStore) -> bool {
        if self.terms.is_leaving { store.is_leaving } else { self.terms.may_drop && self.is_old(store) }
    }

    fn shortfall(&self, mesh: &Mesh, tally: &Tally) -> String {
        let absent = self.ranking.iter().copied().filter(|&node| !mesh.members.is_present(node));
        let nack = tally.no.iter().min_by_key(|(_, nack)| nack.is_answer());
        match (nack, mesh.members.describe_all(absent)) {
            (Some((node, nack)), _) => format!("node {} {nack}", mesh.members.describe(*node)),
            (None, Some(nodes)) => format!("start {nodes}, or `meshctl leave` what is gone for good"),
            (None, None) => "no other node has room, so add one or raise --storage".into(),
        }
    }

    fn call(&self, cx: &mut Context, call: Call) {
        cx.signal(Signal::Call(Waiter::Repair(RepairTask::Review(self.id)), call));
    }
}

//! Gets chunks from this node's disk or from down their ranking.
//!
//! Many tasks want the same chunk, and a link carries only so many at once. So those who wait for one chunk share one
//! fetch, a few fetches run at a time, and what a worker is blocked on goes before what is only prefetched.
//!
//! Invariant: a chunk is queued or in flight exactly while someone waits for it, and each waiter is answered once.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::ChunkStore;
use crate::machine::{Call, Tally};
use crate::machine::{Context, Signal, Waiter};
use crate::membership::Members;
use crate::message::{Answer, Question};
use crate::testing::TableSize;
use crate::{ChunkId, NodeId};

const MAX_IN_FLIGHT: usize = 16;
/// A full window takes seconds on a slow link. A holder that dies ends the wait sooner.
const PATIENCE: Duration = Duration::from_secs(5);
const TIME_LIMIT: Duration = Duration::from_secs(45);
/// Enough for tens of thousands of nodes.
const MAX_REFERRALS: u8 = 8;

/// Its queue is bounded by its waiters: admitted runs, client requests and a few repairs.
#[derive(Default)]
pub(crate) struct Fetcher {
    waiters: BTreeMap<ChunkId, Vec<Waiter>>,
    queued: VecDeque<ChunkId>,
    /// With how often each has been referred to another node.
    in_flight: BTreeMap<ChunkId, u8>,
}

impl Fetcher {
    pub fn fetch(&mut self, waiter: Waiter, id: ChunkId) {
        let waiters = self.waiters.entry(id).or_default();
        waiters.push(waiter);
        match (waiters.len(), waiter) {
            // Nothing waits on a prefetch yet, and repair gives way to jobs.
            (1, Waiter::Preparing(_) | Waiter::Repair(_)) => self.queued.push_back(id),
            (1, _) => self.queued.push_front(id),
            _ => {}
        }
    }

    pub fn size(&self) -> TableSize {
        ("fetches", self.waiters.values().map(Vec::len).sum())
    }

    pub fn is_fetching(&self, id: ChunkId) -> bool {
        self.in_flight.contains_key(&id)
    }

    pub fn handle_tally(&mut self, cx: &mut Context, members: &Members, id: ChunkId, mut tally: Tally) {
        let Some(referrals) = self.in_flight.get_mut(&id) else { return };
        let chunk = match tally.yes.pop() {
            Some((from, Answer::Chunk(chunk))) => {
                if from != cx.me {
                    cx.signal(Signal::Arrived(chunk.clone()));
                }
                Some(chunk)
            }
            Some((_, Answer::Referred(node)))
                if *referrals < MAX_REFERRALS && node != cx.me && members.is_responsive(node) =>
            {
                *referrals += 1;
                let call = Call::of_each(Question::Share { id, is_referred: true }, vec![node], PATIENCE);
                return cx.signal(Signal::Call(Waiter::Fetcher(id), call));
            }
            answer if answer.is_some() || *referrals > 0 => {
                *referrals = 0;
                return ask(cx, id, Question::Get(id), holders(members, id));
            }
            _ => None,
        };
        self.in_flight.remove(&id);
        for waiter in self.waiters.remove(&id).unwrap_or_default() {
            cx.signal(match waiter {
                // The bytes would only wait in the scheduler's mailbox.
                Waiter::Preparing(run) => Signal::Prefetched(run, id, chunk.is_some()),
                _ => Signal::Fetched(waiter, id, chunk.clone()),
            });
        }
    }

    pub fn start_queued(&mut self, cx: &mut Context, members: &Members, store: &ChunkStore) {
        while self.in_flight.len() < MAX_IN_FLIGHT
            && let Some(id) = self.queued.pop_front()
        {
            debug_assert!(self.waiters.contains_key(&id) && !self.is_fetching(id), "one fetch serves all");
            self.in_flight.insert(id, 0);
            let mut candidates = holders(members, id);
            if store.has(id) {
                candidates.retain(|&node| node != cx.me);
                candidates.insert(0, cx.me);
                ask(cx, id, Question::Get(id), candidates);
            } else {
                ask(cx, id, Question::Share { id, is_referred: false }, candidates);
            }
        }
    }
}

/// Every node that may have the chunk, the likeliest first.
pub(super) fn holders(members: &Members, id: ChunkId) -> Vec<NodeId> {
    let mut holders = members.ranking_responsive_first(id);
    let absent = holders.partition_point(|&node| members.is_present(node));
    holders.splice(absent..absent, members.former_holders());
    holders
}

fn ask(cx: &mut Context, id: ChunkId, question: Question, candidates: Vec<NodeId>) {
    let call = Call {
        question,
        candidates,
        wanted: 1,
        enough: 1,
        spare: 0,
        patience: PATIENCE,
        time_limit: TIME_LIMIT,
    };
    cx.signal(Signal::Call(Waiter::Fetcher(id), call));
}

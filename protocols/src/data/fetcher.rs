//! Gets chunks from this node's disk or from down their ranking, a bounded number at a time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Shelf;
use crate::ChunkId;
use crate::canvass::{Poll, Tally};
use crate::membership::Membership;
use crate::message::{Answer, Question};
use crate::node::{Asker, Context, Signal};
use crate::testing::TableSize;

const MAX_IN_FLIGHT: usize = 16;
/// A full window takes seconds on a slow link. A holder that dies ends the wait sooner.
const PATIENCE: Duration = Duration::from_secs(5);
const TIME_LIMIT: Duration = Duration::from_secs(45);

/// Its queue is bounded by its askers: admitted runs, client requests and a few chores.
#[derive(Default)]
pub(crate) struct Fetcher {
    askers: BTreeMap<ChunkId, Vec<Asker>>,
    queued: VecDeque<ChunkId>,
    in_flight: usize,
}

impl Fetcher {
    pub fn fetch(&mut self, asker: Asker, id: ChunkId) {
        let askers = self.askers.entry(id).or_default();
        askers.push(asker);
        match (askers.len(), asker) {
            // Nothing waits on a prefetch yet, and upkeep gives way to jobs.
            (1, Asker::Preparing(_) | Asker::Upkeep(_)) => self.queued.push_back(id),
            (1, _) => self.queued.push_front(id),
            _ => {}
        }
    }

    pub fn size(&self) -> TableSize {
        ("fetches", self.askers.values().map(Vec::len).sum())
    }

    pub fn handle_polled(&mut self, cx: &mut Context, id: ChunkId, mut tally: Tally) {
        self.in_flight -= 1;
        let chunk = match tally.yes.pop() {
            Some((from, Answer::Chunk(chunk))) => {
                if from != cx.me {
                    cx.signal(Signal::Arrived(chunk.clone()));
                }
                Some(chunk)
            }
            _ => None,
        };
        for asker in self.askers.remove(&id).unwrap_or_default() {
            cx.signal(Signal::Fetched(asker, id, chunk.clone()));
        }
    }

    pub fn start_queued(&mut self, cx: &mut Context, members: &Membership, shelf: &Shelf) {
        while self.in_flight < MAX_IN_FLIGHT
            && let Some(id) = self.queued.pop_front()
        {
            self.in_flight += 1;
            let mut candidates = members.ranking_responsive_first(id);
            let absent = candidates.partition_point(|&node| members.is_present(node));
            candidates.splice(absent..absent, members.former_holders());
            if shelf.has(id) {
                candidates.retain(|&node| node != cx.me);
                candidates.insert(0, cx.me);
            }
            let question = Question::Get(id);
            let poll = Poll {
                question,
                candidates,
                wanted: 1,
                enough: 1,
                spare: 0,
                patience: PATIENCE,
                time_limit: TIME_LIMIT,
            };
            cx.signal(Signal::Poll(Asker::Fetcher(id), poll));
        }
    }
}

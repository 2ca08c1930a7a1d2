//! Quorum calls: asks nodes a question, down a ranking, until enough say yes.
//!
//! Any message may be lost and any node slow, and each machine should not deal with that by itself. So fetching,
//! replicating, cache look-ups and status all make their requests here. A call asks only as many as it still wants,
//! repeats its question, and passes over a node that is silent for too long. That node's late answer still counts.
//!
//! Invariant: every call returns one tally by its deadline, and no node is in it twice.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rand::RngExt;

use crate::machine::{Call, Context, Signal, Tally, Waiter};
use crate::message::{Answer, Message, Nack};
use crate::testing::{Rare, Sabotage, TableSize};
use crate::{NodeId, Time};

/// A question or its answer may have been lost. The network drops a repeat of a chunk that is still on its way.
const REPEAT_PERIOD: Duration = Duration::from_millis(1500);
const BUSY_PAUSE: Duration = Duration::from_millis(100);

struct Awaited {
    /// From then on, the node no longer stops others from being asked.
    overdue_at: Time,
    repeat_at: Time,
}

struct Open {
    waiter: Waiter,
    call: Call,
    unasked: VecDeque<NodeId>,
    awaited: BTreeMap<NodeId, Awaited>,
    tally: Tally,
    deadline: Time,
}

pub(crate) struct Rpc {
    open: BTreeMap<u64, Open>,
    next_id: u64,
}

impl Rpc {
    /// Two services make calls. The ids of one are odd, so that an answer finds its way back.
    pub fn new(cx: &mut Context, has_odd_ids: bool) -> Self {
        // Answers to an earlier start's questions must match nothing.
        Self { open: BTreeMap::new(), next_id: cx.rng.random::<u64>() >> 2 << 1 | u64::from(has_odd_ids) }
    }

    pub fn start(&mut self, cx: &mut Context, waiter: Waiter, mut call: Call) {
        self.next_id += 2;
        let open = Open {
            waiter,
            unasked: std::mem::take(&mut call.candidates).into(),
            awaited: BTreeMap::new(),
            tally: Tally { enough: call.enough, ..Tally::default() },
            deadline: cx.now + call.time_limit,
            call,
        };
        self.open.insert(self.next_id, open);
        self.advance(cx, self.next_id);
    }

    pub fn handle_answer(&mut self, cx: &mut Context, from: NodeId, id: u64, answer: Answer) {
        let Some(open) = self.open.get_mut(&id) else { return };
        let Some(awaited) = open.awaited.get_mut(&from) else { return };
        if answer == Answer::Busy {
            awaited.repeat_at = cx.now + BUSY_PAUSE;
            return;
        }
        open.awaited.remove(&from);
        debug_assert!(open.tally.agreed().all(|node| node != from), "no node counts twice");
        match answer {
            answer if answer.satisfies(&open.call.question) => open.tally.yes.push((from, answer)),
            Answer::No(reason) => open.tally.no.push((from, reason)),
            Answer::Chunk(_) if cx.is_sabotaged(Sabotage::SkipPeerHash) => {
                open.tally.yes.push((from, answer))
            }
            _ => {
                cx.reach(Rare::ForgeryRefused);
                open.tally.no.push((from, Nack::Wrong));
            }
        }
        self.advance(cx, id);
    }

    pub fn handle_lost(&mut self, cx: &mut Context, node: NodeId) {
        let ids: Vec<_> = self.open.keys().copied().collect();
        for id in ids {
            self.handle_answer(cx, node, id, Answer::No(Nack::Unreachable));
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        let ids: Vec<_> = self.open.keys().copied().collect();
        for id in ids {
            self.advance(cx, id);
        }
    }

    pub fn size(&self) -> TableSize {
        ("calls", self.open.len())
    }

    fn advance(&mut self, cx: &mut Context, id: u64) {
        let Some(open) = self.open.get_mut(&id) else { return };
        if open.ask_more(cx, id) {
            return;
        }
        if let Some(Open { waiter, mut tally, awaited, .. }) = self.open.remove(&id) {
            tally.no.extend(awaited.into_keys().map(|node| (node, Nack::Silent)));
            cx.signal(Signal::Returned(waiter, tally));
        }
    }
}

impl Open {
    /// Returns whether the call goes on.
    fn ask_more(&mut self, cx: &mut Context, id: u64) -> bool {
        let (yes, call) = (self.tally.yes.len(), &self.call);
        if yes >= call.wanted || cx.now >= self.deadline {
            return false;
        }
        let ask =
            |cx: &mut Context, node| cx.send(node, Message::Ask { id, question: call.question.clone() });
        for (&node, awaited) in &mut self.awaited {
            if cx.due(&mut awaited.repeat_at, REPEAT_PERIOD) {
                ask(cx, node);
            }
        }
        let mut prompt = self.awaited.values().filter(|awaited| cx.now < awaited.overdue_at).count();
        // Each refusal widens the search, so a chunk that nobody holds is ruled out in a few rounds.
        let width =
            call.wanted - yes + call.spare + if call.wanted == 1 { self.tally.no.len() / 4 } else { 0 };
        while prompt < width
            && let Some(node) = self.unasked.pop_front()
        {
            self.awaited.insert(
                node,
                Awaited { overdue_at: cx.now + call.patience, repeat_at: cx.now + REPEAT_PERIOD },
            );
            ask(cx, node);
            prompt += 1;
        }
        prompt > 0 || (yes < call.enough && yes + self.awaited.len() >= call.enough)
    }
}

//! Asks nodes a question, down a ranking, until enough say yes.
//!
//! This is the mesh's one way to make a request: fetching, replicating, cache look-ups and status all use it.
//! A silent node is passed over but its late answer still counts.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use rand::RngExt;

use crate::message::{Answer, Message, Miss, Question};
use crate::node::{Asker, Context, Signal};
use crate::testing::{Rare, Sabotage, TableSize};
use crate::{NodeId, Time};

/// A question or its answer may have been lost. The network drops a repeat of a chunk that is still on its way.
const REPEAT_PERIOD: Duration = Duration::from_millis(1500);
const BUSY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct Poll {
    pub question: Question,
    pub candidates: Vec<NodeId>,
    /// The poll ends as soon as this many say yes.
    pub wanted: usize,
    /// With this many, silent nodes are not waited for beyond their patience.
    pub enough: usize,
    /// How many more than are still wanted are asked at once.
    pub spare: usize,
    pub patience: Duration,
    pub time_limit: Duration,
}

impl Poll {
    /// Asks all of the nodes at once.
    pub fn of_each(question: Question, candidates: Vec<NodeId>, time_limit: Duration) -> Self {
        Self {
            question,
            wanted: candidates.len(),
            candidates,
            enough: 0,
            spare: 0,
            patience: time_limit,
            time_limit,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub yes: Vec<(NodeId, Answer)>,
    /// The others that were asked, with their reasons.
    pub no: Vec<(NodeId, Miss)>,
    pub enough: usize,
}

impl Tally {
    pub fn succeeded(&self) -> bool {
        self.yes.len() >= self.enough.max(1)
    }

    pub fn agreed(&self) -> impl Iterator<Item = NodeId> {
        self.yes.iter().map(|(node, _)| *node)
    }

    pub fn into_answer(mut self) -> Option<Answer> {
        self.yes.pop().map(|(_, answer)| answer)
    }
}

struct Awaited {
    /// From then on, the node no longer stops others from being asked.
    overdue_at: Time,
    repeat_at: Time,
}

struct Open {
    asker: Asker,
    poll: Poll,
    unasked: VecDeque<NodeId>,
    awaited: BTreeMap<NodeId, Awaited>,
    tally: Tally,
    deadline: Time,
}

pub(crate) struct Canvasser {
    open: BTreeMap<u64, Open>,
    next_id: u64,
}

impl Canvasser {
    pub fn new(cx: &mut Context) -> Self {
        // Answers to an earlier start's questions must match nothing.
        Self { open: BTreeMap::new(), next_id: cx.rng.random::<u64>() >> 1 }
    }

    pub fn start(&mut self, cx: &mut Context, asker: Asker, mut poll: Poll) {
        self.next_id += 1;
        let open = Open {
            asker,
            unasked: std::mem::take(&mut poll.candidates).into(),
            awaited: BTreeMap::new(),
            tally: Tally { enough: poll.enough, ..Tally::default() },
            deadline: cx.now + poll.time_limit,
            poll,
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
        match answer {
            answer if answer.satisfies(&open.poll.question) => open.tally.yes.push((from, answer)),
            Answer::No(reason) => open.tally.no.push((from, reason)),
            Answer::Chunk(_) if cx.is_sabotaged(Sabotage::SkipPeerHash) => {
                open.tally.yes.push((from, answer))
            }
            _ => {
                cx.reach(Rare::ForgeryRefused);
                open.tally.no.push((from, Miss::Wrong));
            }
        }
        self.advance(cx, id);
    }

    pub fn handle_lost(&mut self, cx: &mut Context, node: NodeId) {
        let ids: Vec<_> = self.open.keys().copied().collect();
        for id in ids {
            self.handle_answer(cx, node, id, Answer::No(Miss::Unreachable));
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        let ids: Vec<_> = self.open.keys().copied().collect();
        for id in ids {
            self.advance(cx, id);
        }
    }

    pub fn size(&self) -> TableSize {
        ("polls", self.open.len())
    }

    fn advance(&mut self, cx: &mut Context, id: u64) {
        let Some(open) = self.open.get_mut(&id) else { return };
        if open.ask_more(cx, id) {
            return;
        }
        if let Some(Open { asker, mut tally, awaited, .. }) = self.open.remove(&id) {
            tally.no.extend(awaited.into_keys().map(|node| (node, Miss::Silent)));
            cx.signal(Signal::Polled(asker, tally));
        }
    }
}

impl Open {
    /// Returns whether the poll goes on.
    fn ask_more(&mut self, cx: &mut Context, id: u64) -> bool {
        let (yes, poll) = (self.tally.yes.len(), &self.poll);
        if yes >= poll.wanted || cx.now >= self.deadline {
            return false;
        }
        let ask =
            |cx: &mut Context, node| cx.send(node, Message::Ask { id, question: poll.question.clone() });
        for (&node, awaited) in &mut self.awaited {
            if cx.due(&mut awaited.repeat_at, REPEAT_PERIOD) {
                ask(cx, node);
            }
        }
        let mut prompt = self.awaited.values().filter(|awaited| cx.now < awaited.overdue_at).count();
        // Each refusal widens the search, so a chunk that nobody holds is ruled out in a few rounds.
        let width =
            poll.wanted - yes + poll.spare + if poll.wanted == 1 { self.tally.no.len() / 4 } else { 0 };
        while prompt < width
            && let Some(node) = self.unasked.pop_front()
        {
            self.awaited.insert(
                node,
                Awaited { overdue_at: cx.now + poll.patience, repeat_at: cx.now + REPEAT_PERIOD },
            );
            ask(cx, node);
            prompt += 1;
        }
        prompt > 0 || (yes < poll.enough && yes + self.awaited.len() >= poll.enough)
    }
}

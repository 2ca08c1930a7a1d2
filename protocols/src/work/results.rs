//! The result cache. An entry lies on the nodes that its task's key ranks first, and may be lost at no cost
//! but time.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::canvass::Poll;
use crate::job::{Computation, JobSpec, Task};
use crate::membership::Membership;
use crate::message::{Answer, Cached, Message, Miss, Question};
use crate::node::{Caller, Context};
use crate::testing::TableSize;
use crate::worker::Capability;
use crate::{Digest, Effect, RowOp, RowTable, codec};

const COPIES: usize = 2;
/// One more than hold it are asked, so that entries survive a node's joining.
const ASKED: usize = COPIES + 1;
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_LOADS: usize = 1024;

#[derive(Default)]
pub(crate) struct Results {
    /// With the key, and the generation that is being looked in.
    loading: BTreeMap<u64, (Caller, Digest, u32)>,
    loads: u64,
}

impl Results {
    /// A label says that the nodes differ in some way that matters to the job.
    pub fn key(capability: &Capability, spec: &JobSpec, task: &Task) -> Digest {
        let Computation { workload, version, params, files, .. } = &spec.computation;
        let code = (workload, version, &capability.libraries);
        Digest::of_value("task", &(code, params, files, &spec.needs.labels, task.identity))
    }

    pub fn look_up(members: &Membership, key: Digest) -> Poll {
        let mut candidates = members.best_present(key, ASKED);
        candidates.retain(|&node| members.is_responsive(node));
        let question = Question::Cached(key);
        Poll {
            question,
            candidates,
            wanted: 1,
            enough: 0,
            spare: ASKED,
            patience: PATIENCE,
            time_limit: PATIENCE,
        }
    }

    pub fn remember(cx: &mut Context, members: &Membership, key: Digest, cached: &Cached) {
        for node in members.best_present(key, COPIES) {
            cx.send(node, Message::Remember { key, cached: cached.clone() });
        }
    }

    pub fn handle_remember(cx: &mut Context, key: Digest, cached: &Cached) {
        cx.save(RowTable::Results, row_key(cx.calendar.generation(), key), cached);
    }

    pub fn size(&self) -> TableSize {
        ("cache look-ups", self.loading.len())
    }

    pub fn handle_question(&mut self, cx: &mut Context, caller: Caller, key: Digest) {
        if self.loading.len() >= MAX_LOADS {
            return cx.answer(caller, Answer::Busy);
        }
        self.load(cx, caller, key, cx.calendar.generation());
    }

    pub fn handle_loaded(&mut self, cx: &mut Context, token: u64, value: Option<Vec<u8>>) {
        let Some((caller, key, generation)) = self.loading.remove(&token) else { return };
        match value.and_then(|value| codec::decode(&value).ok()) {
            Some(cached) => {
                if generation != cx.calendar.generation() {
                    Self::handle_remember(cx, key, &cached);
                }
                cx.answer(caller, Answer::Cached(cached));
            }
            None if cx.calendar.keeps(generation - 1) => self.load(cx, caller, key, generation - 1),
            None => cx.answer(caller, Answer::No(Miss::Lacks)),
        }
    }

    fn load(&mut self, cx: &mut Context, caller: Caller, key: Digest, generation: u32) {
        self.loads += 1;
        self.loading.insert(self.loads, (caller, key, generation));
        cx.emit(Effect::Rows(RowOp::Load {
            table: RowTable::Results,
            key: row_key(generation, key),
            token: self.loads,
        }));
    }
}

fn row_key(generation: u32, key: Digest) -> Vec<u8> {
    [&generation.to_be_bytes()[..], &key.0].concat()
}

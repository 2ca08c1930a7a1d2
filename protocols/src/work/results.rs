//! The result cache. An entry lies on the nodes that its task's key ranks first, and may be lost at no cost
//! but time.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::canvass::Poll;
use crate::job::{Computation, Task};
use crate::membership::Membership;
use crate::message::{Answer, Cached, Message, Question};
use crate::node::{Caller, Context};
use crate::worker::Capability;
use crate::{Digest, Effect, RowOp, RowTable, codec};

const COPIES: usize = 2;
/// One more than hold it are asked, so that entries survive a node's joining.
const ASKED: usize = COPIES + 1;
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_LOADS: usize = 1024;

#[derive(Default)]
pub(crate) struct Results {
    loading: BTreeMap<u64, Caller>,
    loads: u64,
}

impl Results {
    pub fn key(capability: &Capability, job: &Computation, task: &Task) -> Digest {
        Digest::of_value("task", &(capability, &job.params, job.files, task.identity))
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
        cx.save(RowTable::Results, key.0, cached);
    }

    pub fn handle_question(&mut self, cx: &mut Context, caller: Caller, key: Digest) {
        if self.loading.len() >= MAX_LOADS {
            return cx.answer(caller, Answer::Busy);
        }
        self.loads += 1;
        self.loading.insert(self.loads, caller);
        cx.emit(Effect::Rows(RowOp::Load { table: RowTable::Results, key: key.0.into(), token: self.loads }));
    }

    pub fn handle_loaded(&mut self, cx: &mut Context, token: u64, value: Option<Vec<u8>>) {
        if let Some(caller) = self.loading.remove(&token) {
            let cached = value.and_then(|value| codec::decode(&value).ok());
            cx.answer(caller, cached.map_or_else(|| Answer::No("has no such result".into()), Answer::Cached));
        }
    }
}

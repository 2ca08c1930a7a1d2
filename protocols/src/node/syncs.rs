//! Answers that may be sent only once the rows saved before them are on disk.

use std::collections::VecDeque;

use crate::machine::{Caller, Context};
use crate::message::{Answer, Nack};
use crate::testing::TableSize;
use crate::{Effect, RowOp};

const MAX_WAITING: usize = 4096;

#[derive(Default)]
pub(super) struct Syncs {
    waiting: VecDeque<(u64, Caller, Answer)>,
    started: u64,
}

impl Syncs {
    pub fn answer_after(&mut self, cx: &mut Context, caller: Caller, answer: Answer) {
        if self.waiting.len() >= MAX_WAITING {
            return cx.answer(caller, Answer::Busy);
        }
        self.started += 1;
        self.waiting.push_back((self.started, caller, answer));
        cx.emit(Effect::Rows(RowOp::Sync { token: self.started }));
    }

    pub fn handle_synced(&mut self, cx: &mut Context, token: u64, result: &Result<(), String>) {
        while let Some((_, caller, answer)) = self.waiting.pop_front_if(|(waiting, ..)| *waiting <= token) {
            cx.answer(caller, result.clone().map_or_else(|cause| Answer::No(Nack::Disk(cause)), |()| answer));
        }
    }

    pub fn size(&self) -> TableSize {
        ("answers that wait for a sync", self.waiting.len())
    }
}

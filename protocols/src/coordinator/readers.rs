//! The questions for a job's outputs: those that wait for the next one, and those that come just after its end.

use std::collections::VecDeque;
use std::time::Duration;

use super::ledger::Ledger;
use crate::job::Cursor;
use crate::machine::{Caller, Context};
use crate::message::{Answer, Nack};
use crate::{JobId, Time};

const MAX_READERS: usize = 64;
/// A reader that lags further finds the outputs in the job's result.
const LINGER_TIME: Duration = Duration::from_secs(5);
const MAX_LINGERING: usize = 16;

#[derive(Default)]
pub(super) struct Readers {
    waiting: Vec<(Caller, Cursor, Time)>,
    has_had_any: bool,
}

/// The ledgers of jobs that had readers and have just ended.
#[derive(Default)]
pub(super) struct Lingering(VecDeque<(JobId, Ledger, Time)>);

impl Readers {
    pub fn add(&mut self, cx: &mut Context, caller: Caller, cursor: Cursor, wait: Duration) {
        self.has_had_any = true;
        if self.waiting.len() < MAX_READERS {
            self.waiting.push((caller, cursor, cx.now + wait));
        } else {
            cx.answer(caller, Answer::Busy);
        }
    }

    pub fn serve(&mut self, cx: &mut Context, ledger: &Ledger) {
        self.waiting.retain(|(caller, cursor, until)| {
            let outputs = ledger.outputs_after(cursor);
            let waits = outputs.is_empty() && cx.now < *until;
            if !waits {
                cx.answer(*caller, Answer::Outputs(outputs));
            }
            waits
        });
    }
}

impl Lingering {
    pub fn add(&mut self, cx: &mut Context, job: JobId, ledger: Ledger, readers: Readers) {
        for (caller, cursor, _) in readers.waiting {
            cx.answer(caller, Answer::Outputs(ledger.outputs_after(&cursor)));
        }
        if readers.has_had_any {
            self.0.push_front((job, ledger, cx.now + LINGER_TIME));
            self.0.truncate(MAX_LINGERING);
        }
    }

    pub fn answer(&self, job: JobId, cursor: &Cursor) -> Answer {
        let ledger = self.0.iter().find(|(ended, ..)| *ended == job);
        ledger.map_or(Answer::No(Nack::Lacks), |(_, ledger, _)| Answer::Outputs(ledger.outputs_after(cursor)))
    }

    pub fn tick(&mut self, now: Time) {
        self.0.retain(|(.., until)| now < *until);
    }
}

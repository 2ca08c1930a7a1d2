//! One coordinator's copy of a ledger: saved to its disk, and streamed to the other coordinators.
//!
//! Sending the whole ledger would cost too much, so each change joins a log, and each peer has a cursor into it. The log
//! names what changed, not how, so a peer always gets the newest fact. A peer that restarts is sent all of it again.
//!
//! Invariant: a fact that was news is in the log.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::Ledger;
use crate::job::Age;
use crate::job::{Fact, TaskId};
use crate::machine::Context;
use crate::membership::Members;
use crate::message::{Append, Mark, Message};
use crate::{Digest, JobId, NodeId, RowTable, Time, codec};

const PUSH_PERIOD: Duration = Duration::from_millis(300);
const RESEND_AFTER: Duration = Duration::from_secs(1);
const PUSH_BYTES: usize = 256 << 10;

enum Change {
    Task(TaskId),
    Draft(TaskId),
    Note(Box<str>),
    Stop,
    /// The first index, and that after the last.
    Added(u32, u32),
}

/// How much of the log another coordinator has.
struct Cursor {
    /// A restart may lose unsynced facts, so it starts the stream again.
    boot: u32,
    acknowledged: usize,
    send_at: Time,
    /// The last push could not hold the rest of the log.
    is_behind: bool,
}

pub(super) struct Replica {
    job: JobId,
    ledger: Ledger,
    log: Vec<Change>,
    cursors: BTreeMap<NodeId, Cursor>,
    age: Age,
    grew_at: Time,
    /// When the client of an open job was last heard.
    pub renewed_at: Time,
}

impl Replica {
    pub fn new(job: JobId, now: Time) -> Self {
        Self {
            job,
            ledger: Ledger::default(),
            log: Vec::new(),
            cursors: BTreeMap::new(),
            age: Age::new(Duration::ZERO, now),
            grew_at: now,
            renewed_at: now,
        }
    }

    pub fn age(&self, now: Time) -> Duration {
        self.age.at(now)
    }

    pub fn still_for(&self, now: Time) -> Duration {
        now - self.grew_at
    }

    pub fn handle_append(
        &mut self,
        cx: &mut Context,
        from: NodeId,
        Append { job, facts, up_to, age_ms }: Append,
    ) {
        self.age = Age::new(self.age(cx.now).max(Duration::from_millis(age_ms)), cx.now);
        facts.into_iter().for_each(|fact| self.record(cx, fact));
        cx.send(from, Message::Appended { job, up_to });
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn into_ledger(self) -> Ledger {
        self.ledger
    }

    /// Adds a fact that is on the disk already. Returns whether it was news.
    pub fn restore(&mut self, fact: Fact) -> bool {
        let is_news = self.ledger.add(&fact);
        if is_news {
            self.log.push(match fact {
                Fact::Task { task, .. } => Change::Task(task),
                Fact::Draft { task, .. } => Change::Draft(task),
                Fact::Note(line) => Change::Note(line.into()),
                Fact::Stop(_) => Change::Stop,
                Fact::Added(addition) => Change::Added(addition.first, addition.end()),
            });
        }
        is_news
    }

    pub fn record(&mut self, cx: &mut Context, fact: Fact) {
        if self.restore(fact.clone()) {
            let key = match &fact {
                Fact::Task { task, .. } => {
                    self.grew_at = cx.now;
                    [&self.job.0[..], &task.stage.0, &task.index.to_be_bytes()].concat()
                }
                Fact::Draft { task, .. } => {
                    [&self.job.0[..], &task.stage.0, &task.index.to_be_bytes(), b"d"].concat()
                }
                Fact::Note(line) => [&self.job.0[..], &Digest::of(line.as_bytes()).0].concat(),
                Fact::Stop(_) => [&self.job.0[..], b"stop"].concat(),
                Fact::Added(addition) => {
                    self.grew_at = cx.now;
                    let [first, end] = [addition.first, addition.end()].map(u32::to_be_bytes);
                    [&self.job.0[..], b"added", &first, &end, &[addition.seals.into()]].concat()
                }
            };
            cx.save(RowTable::Ledgers, key, &(self.job, fact));
        }
    }

    /// Makes the next push wait for nothing.
    pub fn hurry(&mut self, now: Time) {
        self.cursors.values_mut().for_each(|cursor| cursor.send_at = now);
    }

    pub fn push(&mut self, cx: &mut Context, members: &Members, coordinators: &[NodeId]) {
        self.cursors.retain(|&node, cursor| {
            coordinators.contains(&node) && members.get(node).is_some_and(|member| member.boot == cursor.boot)
        });
        let (me, age_ms) = (cx.me, self.age(cx.now).as_millis() as u64);
        for coordinator in
            coordinators.iter().filter(|&&node| node != me).filter_map(|&node| members.get(node))
        {
            let cursor =
                Cursor { boot: coordinator.boot, acknowledged: 0, send_at: cx.now, is_behind: false };
            let cursor = self.cursors.entry(coordinator.id).or_insert(cursor);
            if cursor.acknowledged >= self.log.len() || !cx.due(&mut cursor.send_at, RESEND_AFTER) {
                continue;
            }
            let (mut facts, mut bytes) = (Vec::new(), 0);
            for change in &self.log[cursor.acknowledged..] {
                let fact = match change {
                    Change::Task(task) => self.ledger.fact(*task).expect("the log names only known tasks"),
                    &Change::Draft(task) => {
                        let (serial, draft) = self.ledger.draft(task);
                        Fact::Draft { task, serial, draft }
                    }
                    Change::Note(line) => Fact::Note(line.to_string()),
                    &Change::Added(first, end) => Fact::Added(self.ledger.open.addition(first, end)),
                    Change::Stop => {
                        Fact::Stop(self.ledger.stop().expect("the log names a known stop").clone())
                    }
                };
                bytes += codec::encoded_len(&fact);
                facts.push(fact);
                if bytes >= PUSH_BYTES {
                    break;
                }
            }
            cursor.is_behind = bytes >= PUSH_BYTES;
            let up_to = Mark { boot: cx.boot, count: (cursor.acknowledged + facts.len()) as u64 };
            cx.send(coordinator.id, Message::Append(Append { job: self.job, facts, up_to, age_ms }));
        }
    }

    pub fn handle_appended(&mut self, cx: &Context, from: NodeId, up_to: Mark) {
        if let Some(cursor) = self.cursors.get_mut(&from).filter(|_| up_to.boot == cx.boot) {
            cursor.acknowledged = cursor.acknowledged.max(up_to.count as usize);
            cursor.send_at = cursor.send_at.min(if cursor.is_behind { cx.now } else { cx.now + PUSH_PERIOD });
        }
    }
}

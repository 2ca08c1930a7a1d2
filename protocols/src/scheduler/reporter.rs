//! Tells each job's leader what this node holds and has done.
//!
//! The leader may change or miss a report, so news is numbered and repeated until a receipt covers it. Routine news waits
//! for company, and what the job may be waiting for goes at once.
//!
//! Invariant: the news that is unheard has consecutive numbers, by which the leader tells a repeat.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Queues, Runner};
use crate::coordinator::Mesh;
use crate::job::{Fact, JobSpec};
use crate::machine::Context;
use crate::message::{Mark, Message, News, Report, TaskFailure};
use crate::testing::TableSize;
use crate::worker::AttemptReport;
use crate::{JobId, NodeId, Time, codec};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// News waits this long for company, unless the job may be waiting for it.
const BATCH_TIME: Duration = Duration::from_millis(250);
/// This much news does not wait out a rest.
const FULL_BATCH: usize = 256;
const REPORT_BYTES: usize = 256 << 10;
const MAX_UNHEARD: usize = 4096;
/// Beyond it programs' lines are dropped, so that they never hold up tasks.
const MAX_UNHEARD_SAID: usize = 512;
/// Tasks may arrive before their job does, or after it has been forgotten.
const STRAY_TIME: Duration = Duration::from_secs(5);

struct Outbox {
    opened_at: Time,
    unheard: VecDeque<(u64, News)>,
    /// For routine news and heartbeats, which also wait for `rest_until`.
    report_at: Time,
    /// For what the job may be waiting for.
    urgent_at: Time,
    /// When the last report went, and to which start of which leader.
    sent: (Time, Option<(NodeId, u32)>),
    /// A leader with many holders asks each for fewer reports.
    rest_until: Time,
    /// The last report could not hold all the news.
    overflowed: bool,
    /// A client that reads outputs gets the first without a rest.
    has_had_output: bool,
    /// Of its last news. Numbers are consecutive, and above those of any earlier outbox.
    number: u64,
}

#[derive(Default)]
pub(crate) struct Reporter {
    jobs: BTreeMap<JobId, Outbox>,
    numbered: u64,
}

impl Reporter {
    /// While this holds, the node starts no more tasks.
    pub fn is_backed_up(&self) -> bool {
        self.jobs.values().any(|outbox| outbox.unheard.len() >= MAX_UNHEARD)
    }

    /// Call when the node's tasks of a job change.
    pub fn touch(&mut self, cx: &Context, job: JobId) {
        self.outbox(cx, job).hurry(cx.now + BATCH_TIME);
    }

    /// If this node has anything of the job.
    pub fn hurry(&mut self, cx: &Context, job: JobId) {
        self.jobs.entry(job).and_modify(|outbox| outbox.hurry(cx.now));
    }

    pub fn add(&mut self, cx: &Context, mesh: &Mesh, queues: &Queues, job: JobId, news: News) {
        let is_awaited = matches!(news, News::Fact(Fact::Task { .. } | Fact::Draft { .. }))
            && mesh.catalog.active().get(&job).is_some_and(JobSpec::is_incremental);
        let asks_retry = matches!(
            news,
            News::TaskFailure { cause: TaskFailure::Record { .. }, .. }
                | News::Tried { report: AttemptReport { is_final: false, .. }, .. }
        );
        // The client of an open job may hold its next task back until it has this output.
        let is_starving = is_awaited
            && !queues.has_unclaimed(job)
            && mesh.catalog.active().get(&job).is_some_and(|spec| spec.open().is_some());
        let outbox = self.outbox(cx, job);
        let is_first = is_awaited && !std::mem::replace(&mut outbox.has_had_output, true);
        if asks_retry || is_first || is_starving || !queues.holds_any(job) {
            outbox.hurry(cx.now);
        } else if matches!(news, News::TaskFailure { .. }) || outbox.unheard.len() >= FULL_BATCH {
            outbox.hurry(cx.now + BATCH_TIME);
        } else {
            outbox.report_at = outbox.report_at.min(if is_awaited { cx.now } else { cx.now + BATCH_TIME });
        }
        let limit = match news {
            News::Said(_) | News::OutputWaits(_) => MAX_UNHEARD_SAID,
            News::Fact(Fact::Note(_)) => MAX_UNHEARD,
            _ => usize::MAX,
        };
        if outbox.unheard.len() < limit {
            outbox.number += 1;
            outbox.unheard.push_back((outbox.number, news));
        }
        self.numbered += 1;
    }

    pub fn handle_receipt(&mut self, cx: &Context, queues: &Queues, job: JobId, up_to: Mark, rest_ms: u16) {
        let Some(outbox) = self.jobs.get_mut(&job).filter(|_| up_to.boot == cx.boot) else { return };
        outbox.rest_until = outbox.sent.0 + Duration::from_millis(rest_ms.into());
        let heard = outbox.unheard.partition_point(|(number, _)| *number <= up_to.count);
        outbox.unheard.drain(..heard);
        // Only a receipt can end a pause.
        let is_involved = queues.holds_any(job) || queues.is_paused(job);
        if outbox.unheard.is_empty() && !is_involved && outbox.urgent_at == Time::MAX {
            self.jobs.remove(&job);
        } else if outbox.overflowed && heard > 0 {
            outbox.hurry(cx.now);
        }
    }

    pub fn drop_job(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    /// The jobs that this node has had tasks of for some time, and does not know.
    pub fn strays(&self, cx: &Context, mesh: &Mesh) -> Vec<JobId> {
        let old = self.jobs.iter().filter(|(_, outbox)| cx.now >= outbox.opened_at + STRAY_TIME);
        old.map(|(&job, _)| job).filter(|job| !mesh.catalog.active().contains_key(job)).collect()
    }

    pub fn size(&self) -> TableSize {
        ("unheard news", self.jobs.values().map(|outbox| 1 + outbox.unheard.len()).sum())
    }

    pub fn send_all(&mut self, cx: &mut Context, mesh: &Mesh, queues: &Queues, runner: &Runner) {
        self.jobs.values_mut().for_each(|outbox| outbox.hurry(cx.now));
        self.send_due(cx, mesh, queues, runner);
    }

    pub fn send_due(&mut self, cx: &mut Context, mesh: &Mesh, queues: &Queues, runner: &Runner) {
        let now = cx.now;
        for (&job, outbox) in
            self.jobs.iter_mut().filter(|(_, outbox)| now >= outbox.report_at.min(outbox.urgent_at))
        {
            let leader = mesh.coordinators(job).first().and_then(|&leader| mesh.members.get(leader));
            let leader = leader.map(|leader| (leader.id, leader.boot));
            if now < outbox.urgent_at.min(outbox.rest_until) && leader == outbox.sent.1 {
                outbox.report_at = outbox.rest_until.min(now + BATCH_TIME);
                continue;
            }
            (outbox.report_at, outbox.urgent_at) = (now + HEARTBEAT, Time::MAX);
            (outbox.sent, outbox.rest_until) = ((now, leader), now);
            let Some((leader, _)) = leader else { continue };
            let mut bytes = 0;
            let fitting = outbox.unheard.iter().take_while(|(_, news)| {
                let fits = bytes < REPORT_BYTES;
                bytes += codec::encoded_len(news);
                fits
            });
            let (numbers, news): (Vec<_>, _) = fitting.cloned().unzip();
            debug_assert!(numbers.is_sorted_by(|one, next| one + 1 == *next));
            outbox.overflowed = numbers.len() < outbox.unheard.len();
            let up_to = Mark { boot: cx.boot, count: numbers.last().copied().unwrap_or(0) };
            let (holding, is_stalled) = (queues.holding(job), runner.is_stalled(now, job));
            let running = runner.running_records(cx, job);
            cx.send(leader, Message::Report(Report { job, holding, is_stalled, running, news, up_to }));
        }
    }

    fn outbox(&mut self, cx: &Context, job: JobId) -> &mut Outbox {
        self.jobs.entry(job).or_insert(Outbox {
            opened_at: cx.now,
            unheard: VecDeque::new(),
            report_at: Time::MAX,
            urgent_at: Time::MAX,
            sent: (cx.now, None),
            rest_until: cx.now,
            overflowed: false,
            has_had_output: false,
            number: self.numbered,
        })
    }
}

impl Outbox {
    fn hurry(&mut self, time: Time) {
        self.urgent_at = self.urgent_at.min(time);
    }
}

//! Tells each job's lead what this node holds and has done, until the lead has heard it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Queues;
use crate::message::{Fact, Mark, Message, News, Report};
use crate::node::{Context, Mesh};
use crate::{JobId, Time, codec};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// News waits this long for company, unless the job may be waiting for it.
const BATCH_TIME: Duration = Duration::from_millis(250);
const REPORT_BYTES: usize = 256 << 10;
const MAX_UNHEARD: usize = 4096;

struct Outbox {
    unheard: VecDeque<(u64, News)>,
    report_at: Time,
    /// The last report could not hold all the news.
    overflowed: bool,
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
        self.due_within(cx, job, BATCH_TIME);
    }

    pub fn add(&mut self, cx: &Context, queues: &Queues, job: JobId, news: News) {
        self.numbered += 1;
        let number = self.numbered;
        let outbox =
            self.due_within(cx, job, if queues.holds_any(job) { BATCH_TIME } else { Duration::ZERO });
        if outbox.unheard.len() < MAX_UNHEARD || !matches!(news, News::Fact(Fact::Note(_))) {
            outbox.unheard.push_back((number, news));
        }
    }

    pub fn handle_receipt(&mut self, cx: &Context, queues: &Queues, job: JobId, up_to: Mark) {
        let Some(outbox) = self.jobs.get_mut(&job).filter(|_| up_to.boot == cx.boot) else { return };

        let heard = outbox.unheard.partition_point(|(number, _)| *number <= up_to.count);
        outbox.unheard.drain(..heard);
        if outbox.unheard.is_empty() && !queues.holds_any(job) && outbox.report_at > cx.now + BATCH_TIME {
            self.jobs.remove(&job);
        } else if outbox.overflowed && heard > 0 {
            outbox.report_at = cx.now;
        }
    }

    pub fn drop_job(&mut self, job: JobId) {
        self.jobs.remove(&job);
    }

    pub fn send_due(&mut self, cx: &mut Context, mesh: &Mesh, queues: &Queues) {
        for (&job, outbox) in &mut self.jobs {
            if cx.due(&mut outbox.report_at, HEARTBEAT)
                && let Some(&lead) = mesh.members.keepers(job).first()
            {
                let mut bytes = 0;
                let fitting = outbox.unheard.iter().take_while(|(_, news)| {
                    let fits = bytes < REPORT_BYTES;
                    bytes += codec::encoded_len(news);
                    fits
                });
                let (numbers, news): (Vec<_>, _) = fitting.cloned().unzip();
                outbox.overflowed = numbers.len() < outbox.unheard.len();
                let up_to = Mark { boot: cx.boot, count: numbers.last().copied().unwrap_or(0) };
                cx.send(lead, Message::Report(Report { job, holding: queues.holding(job), news, up_to }));
            }
        }
    }

    fn due_within(&mut self, cx: &Context, job: JobId, delay: Duration) -> &mut Outbox {
        let outbox = self.jobs.entry(job).or_insert(Outbox {
            unheard: VecDeque::new(),
            report_at: Time::MAX,
            overflowed: false,
        });
        outbox.report_at = outbox.report_at.min(cx.now + delay);
        outbox
    }
}

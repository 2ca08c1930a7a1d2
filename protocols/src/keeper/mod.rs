//! Keeping ledgers and leading jobs.
//!
//! Each of a job's three keepers holds its ledger and passes what it learns to the others. The first of them
//! also leads the job. Nodes may disagree on who that is; two leads waste work and break nothing.

mod dealer;
mod delay;
mod election;
mod failures;
mod lead;
mod leases;
pub(crate) mod ledger;
mod replica;
mod retries;
mod step;
mod trust;

use std::collections::BTreeMap;
use std::time::Duration;

use self::lead::{Lead, Led};
use self::leases::Leases;
use self::ledger::{Fact, Frontier};
use self::replica::Replica;
use crate::canvass::Tally;
use crate::job::{Progress, StageKind, Tail};
use crate::message::{Answer, Append, Mark, Message, Miss, News, Report};
use crate::node::{Caller, Context, Mesh};
use crate::testing::{Rare, Sabotage, TableSize};
use crate::{Chunk, ChunkId, Digest, Effect, JobId, NodeId, RowOp, RowTable, Time, fleet};

/// A new lead listens this long for reports and ledger copies before it hands out work.
const TAKEOVER: Duration = Duration::from_secs(2);
/// In a large mesh it also waits, at most this long, for resting holders to hear that it leads.
const MAX_WAKING_TIME: Duration = Duration::from_secs(8);
/// A summary reads the whole ledger, so it stands for some tens of times as long as that takes.
const SUMMARY_LIFE_PER_TASK: Duration = Duration::from_micros(10);
const TAIL_BYTES: usize = 64 << 10;

struct Kept {
    replica: Replica,
    leases: Leases,
    lead: Option<Lead>,
    stderr: Tail,
    /// The last news taken from each node, as a repeated report must not repeat its lines.
    heard: BTreeMap<NodeId, Mark>,
    /// With the time until which it stands.
    summary: (Progress, Time),
}

#[derive(Default)]
pub(crate) struct Keeper {
    jobs: BTreeMap<JobId, Kept>,
}

impl Kept {
    fn summary(&mut self, now: Time) -> Progress {
        let age = self.replica.age(now);
        if now >= self.summary.1 {
            let progress = self.replica.ledger().progress(age);
            let life = SUMMARY_LIFE_PER_TASK * progress.tasks.done as u32;
            self.summary = (progress, now + life);
        }
        Progress { elapsed_ms: age.as_millis() as u64, ..self.summary.0.clone() }
    }

    /// Returns a test of whether an item of the report, by position, has been heard before.
    fn hear(&mut self, from: NodeId, up_to: Mark, len: usize) -> impl Fn(usize) -> bool + use<> {
        let heard = self.heard.entry(from).or_insert(Mark { count: 0, ..up_to });
        let known = if heard.boot == up_to.boot { heard.count } else { 0 };
        *heard = Mark { count: known.max(up_to.count), ..up_to };
        move |position| up_to.count.saturating_sub((len - 1 - position) as u64) <= known
    }
}

impl Keeper {
    pub fn new(cx: &mut Context, mesh: &Mesh, stored: Vec<(JobId, Fact)>) -> Self {
        let mut keeper = Self::default();
        for (job, fact) in stored {
            keeper.kept(cx, job).replica.restore(fact);
        }
        let ended: Vec<_> =
            keeper.jobs.keys().copied().filter(|job| !mesh.catalog.active().contains_key(job)).collect();
        for job in ended {
            keeper.handle_job_changed(cx, mesh, job, false);
        }
        keeper
    }

    pub fn handle_job_changed(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId, fresh: bool) {
        if mesh.catalog.active().contains_key(&job) {
            self.review_role(cx, mesh, job, if fresh { Duration::ZERO } else { TAKEOVER });
        } else if !cx.is_sabotaged(Sabotage::KeepEndedLedger) && self.jobs.remove(&job).is_some() {
            cx.emit(Effect::Rows(RowOp::Erase { table: RowTable::Ledgers, prefix: job.0.to_vec() }));
        }
    }

    /// Any node takes reports, since the sender may know better who leads.
    pub fn handle_report(&mut self, cx: &mut Context, mesh: &Mesh, from: NodeId, report: Report) {
        let Report { job, holding, is_stalled, news, up_to } = report;
        if !mesh.catalog.active().contains_key(&job) {
            return;
        }
        let kept = self.kept(cx, job);
        let is_repeat = kept.hear(from, up_to, news.len());
        let mut for_lead = Vec::new();
        for (position, news) in news.into_iter().enumerate() {
            match news {
                News::Fact(fact) => kept.replica.record(cx, fact),
                News::Said(lines) if !is_repeat(position) => kept.stderr.lines.extend(lines),
                other => for_lead.push(other),
            }
        }
        kept.stderr.shorten(TAIL_BYTES);
        let ledger = kept.replica.ledger();
        let done = holding.iter().map(|(stage, tasks)| (*stage, ledger.done_among(*stage, tasks))).collect();
        let rest_ms = kept.leases.renew(cx.now, from, holding, is_stalled).as_millis() as u16;
        let mut pauses = false;
        self.with_lead(cx, mesh, job, |cx, lead, state| {
            for news in for_lead {
                match news {
                    News::Setback { task, attempt, cause } => {
                        lead.handle_setback(cx, state, from, task, attempt, cause)
                    }
                    News::Tried { task, attempt, trial } => {
                        lead.handle_trial(cx, state, from, (task, attempt), &trial)
                    }
                    News::Fact(_) | News::Said(_) => {}
                }
            }
            pauses = lead.pauses(state, from);
        });
        cx.send(from, Message::Receipt { job, up_to, done, pauses, rest_ms });
    }

    pub fn handle_append(&mut self, cx: &mut Context, mesh: &Mesh, from: NodeId, append: Append) {
        if mesh.catalog.active().contains_key(&append.job) {
            self.kept(cx, append.job).replica.handle_append(cx, from, append);
        }
    }

    pub fn handle_appended(&mut self, cx: &mut Context, from: NodeId, job: JobId, up_to: Mark) {
        if let Some(kept) = self.jobs.get_mut(&job) {
            kept.replica.handle_appended(cx, from, up_to);
        }
    }

    pub fn handle_polled(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId, serial: u64, tally: &Tally) {
        self.with_lead(cx, mesh, job, |cx, lead, state| lead.handle_page_stored(cx, state, serial, tally));
    }

    pub fn handle_fetched(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        job: JobId,
        serial: u64,
        page: (ChunkId, Option<Chunk>),
    ) {
        self.with_lead(cx, mesh, job, |cx, lead, state| lead.handle_page_fetched(cx, state, serial, page));
    }

    pub fn handle_progress(&mut self, cx: &mut Context, mesh: &Mesh, caller: Caller, job: JobId) {
        let answer = match self.progress(cx.now, mesh, job) {
            Some(progress) => Answer::Progress(Box::new(progress)),
            None => Answer::No(Miss::Lacks),
        };
        cx.answer(caller, answer);
    }

    pub fn size(&self) -> TableSize {
        ("ledgers", self.jobs.len())
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh) {
        for &job in mesh.catalog.active().keys() {
            self.review_role(cx, mesh, job, TAKEOVER);
        }
    }

    fn progress(&mut self, now: Time, mesh: &Mesh, job: JobId) -> Option<Progress> {
        let (kept, spec) = (self.jobs.get_mut(&job)?, mesh.catalog.active().get(&job)?);
        let progress = kept.summary(now);
        let still_for = kept.replica.still_for(now);
        let kind = if let Frontier::Run(stage) = kept.replica.ledger().frontier() {
            stage.kind
        } else {
            StageKind::Plan
        };
        let blocked = delay::queue(mesh, job).filter(|_| !kept.replica.ledger().has_begun());
        let with_growth = |cause: String| match fleet::growth(mesh) {
            Some(growth) => format!("{cause}; meanwhile {growth}"),
            None => cause,
        };
        let blocked = blocked.or_else(|| delay::no_able_node(mesh, spec, kind).map(with_growth));
        let blocked = blocked.or_else(|| kept.lead.as_ref()?.obstacle(now));
        let blocked = blocked.or_else(|| delay::other_job(mesh, job, spec, kind, still_for).map(with_growth));
        let is_running = blocked.is_none() && progress.tasks.total > 0;
        let waiting_for = blocked.or_else(|| delay::slow_tasks(mesh, job, &kept.leases, still_for));
        Some(Progress { is_running, waiting_for, stderr: kept.stderr.clone(), ..progress })
    }

    fn review_role(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId, takeover: Duration) {
        let keepers = mesh.members.keepers(job);
        if !keepers.contains(&cx.me) && !self.jobs.contains_key(&job) {
            return;
        }
        let kept = self.kept(cx, job);
        if mesh.catalog.is_queued(job) && !kept.replica.ledger().has_begun() {
            kept.replica.stay_young(cx.now);
        }
        if keepers.first() == Some(&cx.me) {
            if kept.lead.is_none() && !takeover.is_zero() {
                cx.reach(Rare::LeadTakenOver);
            }
            let waking = leases::rest_for(mesh.members.count()).min(MAX_WAKING_TIME);
            let takeover = if takeover.is_zero() { takeover } else { takeover + waking };
            kept.lead.get_or_insert_with(|| Lead::new(cx.now, takeover));
        } else {
            kept.lead = None;
        }
        if !cx.is_sabotaged(Sabotage::ForgetLeaseExpiry) {
            kept.leases.expire(cx.now, &mesh.members);
        }
        kept.replica.push(cx, &mesh.members, &keepers);
        self.with_lead(cx, mesh, job, |_, _, _| {});
    }

    /// If this node leads the job, runs `action` and then lets the lead move the job on.
    fn with_lead(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        job: JobId,
        action: impl FnOnce(&mut Context, &mut Lead, &mut Led<'_>),
    ) {
        if let Some(spec) = mesh.catalog.active().get(&job)
            && let Some(Kept { replica, leases, lead: Some(lead), stderr, .. }) = self.jobs.get_mut(&job)
        {
            let mut state = Led { mesh, job, spec, replica, leases, stderr };
            let serial = |lead: &Lead| lead.step.as_ref().map(|step| step.serial);
            let before = serial(lead);
            action(cx, lead, &mut state);
            lead.advance(cx, &mut state);
            // A successor that lacked the end of a stage would run it again.
            if serial(lead) != before {
                replica.hurry(cx.now);
                replica.push(cx, &mesh.members, &mesh.members.keepers(job));
            }
        }
    }

    fn kept(&mut self, cx: &Context, job: JobId) -> &mut Kept {
        let new = || Kept {
            replica: Replica::new(job, cx.now),
            leases: Leases::default(),
            lead: None,
            stderr: Tail {
                series: Digest::of_value("series", &(cx.me, cx.boot)).draw() as u32,
                ..Tail::default()
            },
            heard: BTreeMap::new(),
            summary: Default::default(),
        };
        self.jobs.entry(job).or_insert_with(new)
    }
}

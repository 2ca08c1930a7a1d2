//! Keeping ledgers and leading jobs.
//!
//! A job must outlive any node, with no consensus on who runs it. So each of its three coordinators holds its ledger, a
//! set of facts that merge in any order, and passes what it learns to the others. The first of them also leads: it hands out
//! the tasks that the ledger lacks and no lease covers. Nodes may disagree on who that is.
//!
//! Invariant: all that a leader needs is in the ledger or in the holders' reports. Two leaders waste work and break nothing.

mod admission;
mod delay;
mod election;
mod failures;
mod leader;
mod leases;
mod ledger;
mod open_stage;
mod readers;
mod replica;
mod retries;
mod roles;
mod static_split;
mod step;
mod stopping;
mod trust;

use std::collections::BTreeMap;
use std::time::Duration;

use self::admission::Admission;
use self::leader::{Leader, LedJob};
use self::leases::Leases;
use self::ledger::Frontier;
use self::readers::{Lingering, Readers};
use self::replica::Replica;
use crate::job::{Addition, Cursor, Fact, IDLE, Progress, QUEUED, StageKind, Tail};
use crate::machine::{Caller, Context, Signal, Tally};
use crate::message::{Answer, Append, Mark, Message, Nack, News, Report};
use crate::testing::TableSize;
use crate::{Chunk, ChunkId, Digest, JobId, NodeId, Time};

pub(crate) type Mesh = crate::membership::Mesh<crate::catalog::ActiveJobs>;

/// A summary reads the whole ledger, so it stands for some tens of times as long as that takes.
const SUMMARY_LIFE_PER_TASK: Duration = Duration::from_micros(10);
const TAIL_BYTES: usize = 64 << 10;

struct CoordinatedJob {
    replica: Replica,
    leases: Leases,
    leader: Option<Leader>,
    readers: Readers,
    /// Its outcome is on its way to the catalog.
    is_concluded: bool,
    stderr: Tail,
    /// The last news taken from each node, as a repeated report must not repeat its lines.
    heard: BTreeMap<NodeId, Mark>,
    /// With the time until which it stands.
    summary: (Progress, Time),
}

#[derive(Default)]
pub(crate) struct Coordinator {
    /// Those that have started, here or under another leader.
    jobs: BTreeMap<JobId, CoordinatedJob>,
    admission: Admission,
    lingering: Lingering,
    /// How far the ticks have come among `jobs`, and among all active ones.
    cursors: [JobId; 2],
    /// A queued job may be able to start.
    has_news: bool,
}

impl CoordinatedJob {
    fn stage_kind(&self) -> StageKind {
        if let Frontier::Run(stage) = self.replica.ledger().frontier() { stage.kind } else { StageKind::Plan }
    }

    /// Whether it is open, and has no task that could run.
    fn is_idle(&self) -> bool {
        let ledger = self.replica.ledger();
        matches!(ledger.frontier(), Frontier::Run(stage) if stage.is_open() && ledger.undone(stage).is_empty())
    }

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

impl Coordinator {
    pub fn new(cx: &mut Context, mesh: &Mesh, stored: Vec<(JobId, Fact)>) -> Self {
        let mut coordinator = Self::default();
        for (job, fact) in stored {
            coordinator.coordinated(cx, job).replica.restore(fact);
        }
        let ended: Vec<_> =
            coordinator.jobs.keys().copied().filter(|job| !mesh.catalog.active().contains_key(job)).collect();
        for job in ended {
            coordinator.handle_job_changed(cx, mesh, job, false);
        }
        coordinator
    }

    /// Any node takes reports, since the sender may know better who leads.
    pub fn handle_report(&mut self, cx: &mut Context, mesh: &Mesh, from: NodeId, report: Report) {
        let Report { job, holding, is_stalled, running, news, up_to } = report;
        if !mesh.catalog.active().contains_key(&job) {
            return;
        }
        let coordinated = self.coordinated(cx, job);
        let is_repeat = coordinated.hear(from, up_to, news.len());
        let mut for_leader = Vec::new();
        for (position, news) in news.into_iter().enumerate() {
            match news {
                News::Fact(fact) => coordinated.replica.record(cx, fact),
                News::Said(lines) if !is_repeat(position) => coordinated.stderr.lines.extend(lines),
                other => for_leader.push(other),
            }
        }
        coordinated.stderr.shorten(TAIL_BYTES);
        let ledger = coordinated.replica.ledger();
        coordinated.readers.serve(cx, ledger);
        let done = holding.iter().map(|(stage, tasks)| (*stage, ledger.done_among(*stage, tasks))).collect();
        let rest_ms = coordinated.leases.renew(cx.now, from, holding, is_stalled, running).as_millis() as u16;
        let mut pauses = false;
        self.with_leader(cx, mesh, job, |cx, leader, state| {
            for news in for_leader {
                match news {
                    News::TaskFailure { task, attempt, cause } => {
                        leader.handle_task_failure(cx, state, from, task, attempt, cause)
                    }
                    News::Tried { task, attempt, report } => {
                        leader.handle_attempt_report(cx, state, from, (task, attempt), &report)
                    }
                    News::OutputWaits(cause) => leader.wait_for_space(cx, state, &cause),
                    News::Fact(_) | News::Said(_) => {}
                }
            }
            pauses = leader.pauses(state, from);
        });
        cx.send(from, Message::Receipt { job, up_to, done, pauses, rest_ms });
    }

    /// A job that is not active may be one that this node has yet to hear of.
    pub fn handle_add(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        caller: Caller,
        job: JobId,
        addition: Addition,
    ) {
        if !mesh.catalog.active().contains_key(&job) {
            return cx.answer(caller, Answer::Busy);
        }
        let replica = &mut self.coordinated(cx, job).replica;
        let stopped = replica.ledger().stop().map(|stop| format!("the job is stopped: {}", stop.cause));
        if let Some(cause) = stopped.or_else(|| replica.ledger().open.objection(&addition)) {
            return cx.answer(caller, Answer::No(Nack::Refuses(cause)));
        }
        replica.renewed_at = cx.now;
        replica.record(cx, Fact::Added(addition));
        cx.signal(Signal::AnswerOnceSynced(caller, Answer::Kept));
        self.with_leader(cx, mesh, job, |_, _, _| {});
    }

    pub fn handle_outputs(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        caller: Caller,
        job: JobId,
        (cursor, wait): (Cursor, Duration),
    ) {
        if !mesh.catalog.active().contains_key(&job) {
            return cx.answer(caller, self.lingering.answer(job, &cursor));
        }
        let CoordinatedJob { readers, replica, .. } = self.coordinated(cx, job);
        readers.add(cx, caller, cursor, wait);
        readers.serve(cx, replica.ledger());
    }

    pub fn handle_append(&mut self, cx: &mut Context, mesh: &Mesh, from: NodeId, append: Append) {
        if mesh.catalog.active().contains_key(&append.job) {
            self.coordinated(cx, append.job).replica.handle_append(cx, from, append);
        }
    }

    pub fn handle_appended(&mut self, cx: &mut Context, from: NodeId, job: JobId, up_to: Mark) {
        if let Some(coordinated) = self.jobs.get_mut(&job) {
            coordinated.replica.handle_appended(cx, from, up_to);
        }
    }

    pub fn handle_tally(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId, serial: u64, tally: &Tally) {
        self.with_leader(cx, mesh, job, |cx, leader, state| {
            leader.handle_page_stored(cx, state, serial, tally)
        });
    }

    pub fn handle_fetched(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        job: JobId,
        serial: u64,
        page: (ChunkId, Option<Chunk>),
    ) {
        self.with_leader(cx, mesh, job, |cx, leader, state| {
            leader.handle_page_fetched(cx, state, serial, page)
        });
    }

    pub fn handle_progress(&mut self, cx: &mut Context, mesh: &Mesh, caller: Caller, job: JobId) {
        self.review_role(cx, mesh, job, false);
        self.has_news = true;
        self.admit(cx, mesh);
        let answer = match self.progress(cx.now, mesh, job) {
            Some(progress) => {
                let running = self.jobs.get(&job).map(|coordinated| coordinated.leases.running(cx.now));
                Answer::Progress(Box::new(progress), running.unwrap_or_default())
            }
            None => Answer::No(Nack::Lacks),
        };
        cx.answer(caller, answer);
    }

    pub fn size(&self) -> TableSize {
        ("ledgers", self.jobs.len())
    }

    fn has_begun(&self, job: JobId) -> bool {
        self.jobs.get(&job).is_some_and(|coordinated| coordinated.replica.ledger().has_begun())
    }

    fn progress(&mut self, now: Time, mesh: &Mesh, job: JobId) -> Option<Progress> {
        let spec = mesh.catalog.active().get(&job)?;
        let with_growth = |cause: String| match mesh
            .autoscaler()
            .and_then(|node| mesh.profiles.get(node)?.growth.as_deref())
        {
            Some(growth) => format!("{cause}; meanwhile {growth}"),
            None => cause,
        };
        let kind = self.jobs.get(&job).map_or(StageKind::Plan, CoordinatedJob::stage_kind);
        let queued = self.admission.queued(job);
        let blocked = delay::queue(mesh, job).filter(|_| !self.has_begun(job));
        let blocked = blocked.or_else(|| delay::no_able_node(mesh, spec, kind).map(with_growth));
        let blocked =
            blocked.or_else(|| queued.map(|queued| queued.parked_for.clone().unwrap_or(QUEUED.into())));
        let Some(coordinated) = self.jobs.get_mut(&job) else {
            return queued.map(|_| Progress { waiting_for: blocked, ..Progress::default() });
        };
        let (progress, still_for) = (coordinated.summary(now), coordinated.replica.still_for(now));
        let blocked = blocked.or_else(|| coordinated.leader.as_ref()?.obstacle(now));
        let blocked = blocked.or_else(|| delay::other_job(mesh, job, spec, kind, still_for).map(with_growth));
        let blocked = blocked.or_else(|| coordinated.is_idle().then(|| IDLE.into()));
        let is_running = blocked.is_none() && progress.tasks.total > 0;
        let waiting_for = blocked.or_else(|| delay::slow_tasks(mesh, job, &coordinated.leases, still_for));
        Some(Progress { is_running, waiting_for, stderr: coordinated.stderr.clone(), ..progress })
    }

    /// If this node leads the job, runs `action` and then lets the leader move the job on.
    fn with_leader(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        job: JobId,
        action: impl FnOnce(&mut Context, &mut Leader, &mut LedJob<'_>),
    ) {
        if let Some(spec) = mesh.catalog.active().get(&job)
            && let Some(CoordinatedJob {
                replica, leases, leader: Some(leader), stderr, is_concluded, ..
            }) = self.jobs.get_mut(&job)
            && !*is_concluded
        {
            let mut state = LedJob { mesh, job, spec, replica, leases, stderr, is_concluded };
            let serial = |leader: &Leader| leader.step.as_ref().map(|step| step.serial);
            let before = serial(leader);
            action(cx, leader, &mut state);
            leader.advance(cx, &mut state);
            // A successor that lacked the end of a stage would run it again.
            if serial(leader) != before {
                replica.hurry(cx.now);
                replica.push(cx, &mesh.members, &mesh.coordinators(job));
            }
        }
    }

    fn coordinated(&mut self, cx: &Context, job: JobId) -> &mut CoordinatedJob {
        let new = || CoordinatedJob {
            replica: Replica::new(job, cx.now),
            leases: Leases::default(),
            leader: None,
            readers: Readers::default(),
            is_concluded: false,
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

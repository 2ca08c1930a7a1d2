//! The scheduler service: coordinating jobs, running their tasks, and renting machines for them.

use std::sync::Arc;
use std::time::Duration;

use super::checkup;
use super::routes::misrouted;
use super::service::Machines;
use crate::autoscale::{EphemeralNode, Scaler};
use crate::coordinator::{Coordinator, Mesh};
use crate::job::Fact;
use crate::machine::{Caller, Context, Signal, Tally, Waiter};
use crate::membership::{AdminState, Members, ProfileVersion};
use crate::message::{Assignment, Message, News, Question};
use crate::rpc::Rpc;
use crate::scheduler::{Queues, Reporter, Runner, Thief};
use crate::testing::TableSize;
use crate::worker::AttemptReport;
use crate::{Event, JobId, NodeId, Secret, Settings, TICK, Time};

pub(super) struct Scheduler {
    mesh: Mesh,
    rpc: Rpc,
    coordinator: Coordinator,
    queues: Queues,
    thief: Thief,
    runner: Runner,
    reporter: Reporter,
    scaler: Option<Scaler>,
    ephemeral: Option<EphemeralNode>,
    secret: Secret,
    file_server: Option<String>,
    /// The other services' version of the node's profile, and when they may have the next. Every task changes it.
    published: (ProfileVersion, Time),
    /// As storage was last told.
    is_drained: bool,
}

impl Scheduler {
    pub fn new(
        cx: &mut Context,
        settings: &Settings,
        mesh: Mesh,
        facts: Vec<(JobId, Fact)>,
        secret: Secret,
    ) -> Self {
        let mut runner = Runner::new(settings.memory_bytes, settings.gpus);
        runner.devices.set_drained(mesh.members.admin_state(cx.me) >= AdminState::Draining);
        Self {
            rpc: Rpc::new(cx, true),
            coordinator: Coordinator::new(cx, &mesh, facts),
            queues: Queues::default(),
            thief: Thief::default(),
            reporter: Reporter::default(),
            scaler: settings.growth.clone().map(|growth| Scaler::new(growth, &secret)),
            ephemeral: settings.me.rented.map(|_| EphemeralNode::new(settings.idle_limit)),
            published: (mesh.profiles.own().version, Time::ZERO),
            is_drained: false,
            file_server: settings.file_server.clone(),
            mesh,
            runner,
            secret,
        }
    }

    fn tick(&mut self, cx: &mut Context) {
        let mesh = &mut self.mesh;
        self.rpc.tick(cx);
        self.coordinator.tick(cx, mesh);
        self.runner.tick(cx, mesh);
        self.queues.tick();
        self.scaler.iter_mut().for_each(|scaler| scaler.tick(cx, mesh));
        self.ephemeral.iter_mut().for_each(|node| node.tick(cx, mesh, self.runner.is_idle()));
        for job in self.reporter.strays(cx, mesh) {
            self.drop_job(cx, job);
        }
    }

    fn handle_tally(&mut self, cx: &mut Context, waiter: Waiter, tally: Tally) {
        let mesh = &self.mesh;
        match waiter {
            Waiter::Preparing(run) => self.runner.handle_looked_up(cx, mesh, run, tally),
            Waiter::Write(run, serial) => self.runner.handle_written(cx, mesh, run, serial, &tally),
            Waiter::Leader(job, serial) => self.coordinator.handle_tally(cx, mesh, job, serial, &tally),
            other => misrouted(other),
        }
    }

    fn handle_news(&mut self, cx: &mut Context, job: JobId, news: News) {
        if let News::Fact(Fact::Task { task, .. })
        | News::TaskFailure { task, .. }
        | News::Tried { task, report: AttemptReport { is_final: false, .. }, .. } = news
        {
            self.queues.release(job, task);
        }
        self.reporter.add(cx, &self.mesh, &self.queues, job, news);
    }

    fn drop_job(&mut self, cx: &mut Context, job: JobId) {
        self.queues.drop_job(job);
        self.thief.drop_job(job);
        self.runner.drop_job(cx, job);
        self.reporter.drop_job(job);
    }

    /// Tasks of a job that is not active wait for news of it, until the reporter calls them strays.
    fn accept(&mut self, cx: &Context, assignment: Assignment, is_stolen: bool) {
        let job = assignment.job;
        self.thief.handle_gain(job);
        self.reporter.touch(cx, job);
        self.queues.accept(cx, &self.mesh, assignment, is_stolen);
        if self.mesh.catalog.is_cancelled(job) {
            self.queues.drop_unstopped(job);
        }
    }

    fn refresh_profile(&mut self) {
        if self.runner.devices.take_change() {
            self.runner.devices.describe_in(self.mesh.profiles.edit_own());
        }
        // The backlog depends on it.
        let busy = self.runner.busy() as u32;
        if busy != self.mesh.profiles.own().busy {
            self.mesh.profiles.edit_own().busy = busy;
        }
        let (backlog, running) = (self.queues.backlog(&self.mesh, &self.runner), self.runner.running_jobs());
        if (&backlog, &running) != (&self.mesh.profiles.own().backlog, &self.mesh.profiles.own().running) {
            let own = self.mesh.profiles.edit_own();
            (own.backlog, own.running) = (backlog, running);
        }
    }
}

impl Machines for Scheduler {
    fn members(&self) -> &Arc<Members> {
        &self.mesh.members
    }

    fn set_members(&mut self, cx: &mut Context, members: Arc<Members>) {
        self.runner.devices.set_drained(members.admin_state(cx.me) >= AdminState::Draining);
        self.mesh.set_members(cx.now, members);
    }

    fn handle_event(&mut self, cx: &mut Context, event: Event) {
        let mesh = &mut self.mesh;
        match event {
            Event::Tick => self.tick(cx),
            Event::Stop => {
                self.runner.drop_all(cx);
                self.queues = Queues::default();
                self.reporter.send_all(cx, mesh, &self.queues, &self.runner);
            }
            Event::Gauges { free_memory, .. } => mesh.profiles.set_free_memory(free_memory),
            Event::Relayed(relays) => mesh.profiles.edit_own().relays = relays,
            Event::Provided(reply) => {
                if let Some(scaler) = &mut self.scaler {
                    scaler.handle_provided(cx, mesh, self.secret, reply);
                }
            }
            Event::Greeted { device, greeting } => {
                self.runner.devices.handle_greeted(cx, mesh.profiles.own().slots, device, greeting);
                // A node that has just started is asked at once what it can run.
                self.published.1 = cx.now;
            }
            Event::Worker { run, message } => self.runner.handle_worker(cx, mesh, run, message),
            Event::WorkerMemory { run, bytes } => self.runner.handle_memory(cx, mesh, run, bytes),
            Event::WorkerDied { run, cause } => self.runner.handle_death(cx, run, &cause),
            other => misrouted(other),
        }
    }

    fn handle_message(&mut self, cx: &mut Context, from: NodeId, message: Message) {
        let mesh = &mut self.mesh;
        match message {
            Message::Ask { id, question: Question::Progress(job) } => {
                self.coordinator.handle_progress(cx, mesh, Caller { node: from, id }, job)
            }
            Message::Ask { id, question: Question::Add(job, addition) } => {
                self.coordinator.handle_add(cx, mesh, Caller { node: from, id }, job, addition)
            }
            Message::Ask { id, question: Question::Outputs { job, cursor, wait_ms } } => {
                let wait = Duration::from_millis(wait_ms.into());
                self.coordinator.handle_outputs(cx, mesh, Caller { node: from, id }, job, (cursor, wait))
            }
            Message::Ask { id, question: Question::Checkup { unix_ms } } => checkup::answer(
                cx,
                mesh,
                (&self.runner.devices.warnings, self.file_server.clone()),
                Caller { node: from, id },
                unix_ms,
            ),
            Message::Answer { id, answer } => self.rpc.handle_answer(cx, from, id, answer),
            Message::Assign(assignment) => self.accept(cx, *assignment, false),
            Message::Steal { job, thief } => {
                let work = self.queues.give_to_thief(cx, mesh, &mut self.runner, job, &thief);
                if work.is_some() {
                    self.reporter.touch(cx, job);
                }
                mesh.profiles.learn(&mesh.members, thief.into());
                cx.send(from, Message::StolenWork { job, work: work.map(Box::new) });
            }
            Message::StolenWork { job, work } => {
                self.thief.handle_stolen(cx, from, job, work.is_some());
                work.into_iter().for_each(|assignment| self.accept(cx, *assignment, true));
            }
            Message::Report(report) => self.coordinator.handle_report(cx, mesh, from, report),
            Message::Receipt { job, up_to, done, pauses, rest_ms } => {
                self.queues.set_paused(job, pauses && mesh.catalog.active().contains_key(&job));
                for (stage, tasks) in &done {
                    self.queues.drop_done(job, *stage, tasks);
                    self.runner.drop_done(cx, mesh, job, *stage, tasks);
                }
                self.reporter.handle_receipt(cx, &self.queues, job, up_to, rest_ms);
            }
            Message::Append(append) => self.coordinator.handle_append(cx, mesh, from, append),
            Message::Appended { job, up_to } => self.coordinator.handle_appended(cx, from, job, up_to),
            other => misrouted(other),
        }
    }

    fn handle_signal(&mut self, cx: &mut Context, signal: Signal) {
        let mesh = &mut self.mesh;
        match signal {
            Signal::Call(waiter, call) => self.rpc.start(cx, waiter, call),
            Signal::Returned(waiter, tally) => self.handle_tally(cx, waiter, tally),
            Signal::Lost(node) => {
                mesh.handle_lost(node);
                self.rpc.handle_lost(cx, node);
            }
            Signal::Profiles(profiles) => mesh.handle_profiles(profiles),
            Signal::Offered(offerer) => self.thief.handle_offer(&offerer),
            Signal::StorageFigures(figures) => figures.write_to(mesh.profiles.edit_own()),
            Signal::Rekeyed(secret) => self.secret = secret,
            Signal::Prefetched(run, id, is_found) => self.runner.handle_prefetched(cx, run, id, is_found),
            Signal::Fetched(Waiter::Worker(run), id, chunk) => self.runner.handle_read(cx, run, id, chunk),
            Signal::Fetched(Waiter::Write(run, serial), id, chunk) => {
                self.runner.handle_kept(cx, mesh, (run, serial), (id, chunk))
            }
            Signal::Fetched(Waiter::Queue(job, stage), id, chunk) => {
                self.queues.handle_page(cx, mesh, (job, stage), id, chunk)
            }
            Signal::Fetched(Waiter::Leader(job, serial), id, chunk) => {
                self.coordinator.handle_fetched(cx, mesh, job, serial, (id, chunk))
            }
            Signal::ActiveJob { job, spec, is_cancelled, fresh } => {
                let has_ended = spec.is_none();
                mesh.catalog.set(job, spec.map(|spec| *spec), is_cancelled);
                if is_cancelled {
                    self.queues.drop_unstopped(job);
                    self.runner.drop_unstopped(cx, job);
                    self.reporter.hurry(cx, job);
                }
                self.coordinator.handle_job_changed(cx, mesh, job, fresh);
                if has_ended {
                    self.drop_job(cx, job);
                }
            }
            Signal::News(job, _) | Signal::HandedBack(job, _)
                if !mesh.catalog.active().contains_key(&job) => {}
            Signal::News(job, news) => self.handle_news(cx, job, news),
            Signal::HandedBack(job, task) => {
                self.queues.release(job, task);
                self.reporter.touch(cx, job);
            }
            other => misrouted(other),
        }
    }

    fn start_work(&mut self, cx: &mut Context) {
        self.coordinator.admit(cx, &self.mesh);
        self.refresh_profile();
        let (mesh, mut has_admitted) = (&self.mesh, false);
        while !self.reporter.is_backed_up()
            && let Some(claim) = self.queues.claim(cx, mesh, &self.runner)
        {
            self.runner.admit(cx, mesh, claim);
            has_admitted = true;
        }
        let mut has_started = self.runner.start_ready(cx, mesh, &self.queues);
        if self.runner.move_to_idle_gpu(cx, mesh) {
            has_started |= self.runner.start_ready(cx, mesh, &self.queues);
        }
        self.reporter.send_due(cx, mesh, &self.queues, &self.runner);
        if has_admitted || has_started {
            self.refresh_profile();
        }
    }

    fn finish(&mut self, cx: &mut Context) {
        let mesh = &self.mesh;
        self.thief.offer(cx, mesh);
        self.thief.steal(cx, mesh, &self.queues, &self.runner);
        let own = mesh.profiles.own();
        if own.version != self.published.0 && cx.due(&mut self.published.1, TICK) {
            self.published.0 = own.version;
            cx.signal(Signal::OwnProfile(Arc::new(own.clone())));
        }
        let is_drained = self.runner.is_idle() && mesh.members.admin_state(cx.me) >= AdminState::Draining;
        if std::mem::replace(&mut self.is_drained, is_drained) != is_drained {
            cx.signal(Signal::Drained(is_drained));
        }
    }

    fn table_sizes(&self) -> Vec<TableSize> {
        let single = [
            self.rpc.size(),
            self.coordinator.size(),
            self.queues.size(),
            self.thief.size(),
            self.reporter.size(),
        ];
        [&single[..], &self.runner.sizes()].concat()
    }
}

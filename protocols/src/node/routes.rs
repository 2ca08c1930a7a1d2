//! Which machine gets each event, message and signal. Nothing is decided here.

use super::context::Gauged;
use super::desk::Desk;
use super::{Asker, Caller, Event, Node, Signal, calendar, checkup};
use crate::canvass::Tally;
use crate::catalog::Gossip;
use crate::data::replication::{self, Copies};
use crate::message::{Answer, Assignment, CacheUse, CensusReturn, Fact, Message, News, Question, Setback};
use crate::testing::{Rare, Sabotage};
use crate::work::Results;
use crate::worker::Trial;
use crate::{Chunk, ChunkId, JobId, NodeId, upkeep};

impl Node {
    pub(super) fn route_event(&mut self, event: Event) {
        let (cx, mesh) = (&mut self.cx, &mut self.mesh);
        match event {
            Event::Tick => self.route_tick(),
            Event::Stop => {
                self.runner.drop_all(cx);
                self.queues = Default::default();
                self.reporter.send_all(cx, mesh, &self.queues, &self.runner);
                mesh.members.stop(cx);
                self.has_stopped = true;
            }
            Event::Gauges { free_disk, free_memory, unix_ms } => {
                cx.gauged = Gauged { at: cx.now, unix_ms, free_disk };
                self.shelf.set_free_disk(free_disk);
                mesh.profiles.set_free_memory(free_memory);
            }
            Event::Request { id, request } => {
                self.desk.handle_request(cx, mesh, self.keyring.newest(), id, request)
            }
            Event::Introduced(sponsor) => mesh.members.handle_introduced(cx, sponsor),
            Event::Received { from, message }
                if mesh.members.has_left(from) && !cx.is_sabotaged(Sabotage::HearDepartedNode) =>
            {
                cx.reach(Rare::DepartedNodeRefused);
                // Two nodes that have each been removed by the other must not answer for ever.
                if !matches!(message, Message::Catalog(_)) {
                    Gossip::dismiss(cx, from);
                }
            }
            Event::Received { from, message } => {
                mesh.members.handle_heard(from);
                self.route_message(from, message);
            }
            Event::Unreachable(node) => mesh.members.handle_unreachable(cx, node),
            Event::Relayed(relays) => mesh.profiles.edit_own().relays = relays,
            Event::Provided(outcome) => {
                if let Some(scaler) = &mut self.scaler {
                    scaler.handle_provided(cx, mesh, self.keyring.newest(), outcome);
                }
            }
            Event::ChunkRead { id, result } => self.shelf.handle_read(cx, id, result),
            Event::ChunkWritten { id, role, result } => self.shelf.handle_written(cx, id, role, result),
            Event::RowsSynced { token, result } => self.syncs.handle_synced(cx, token, &result),
            Event::RowLoaded { token, value } => self.results.handle_loaded(cx, token, value),
            Event::Greeted { device, greeting } => {
                self.runner.devices.handle_greeted(cx, mesh.profiles.own().slots, device, greeting);
            }
            Event::Worker { run, message } => self.runner.handle_worker(cx, mesh, run, message),
            Event::WorkerMemory { run, bytes } => self.runner.handle_memory(cx, mesh, run, bytes),
            Event::WorkerDied { run, cause } => self.runner.handle_death(cx, run, &cause),
        }
    }

    fn route_tick(&mut self) {
        let (cx, mesh) = (&mut self.cx, &mut self.mesh);
        mesh.members.tick(cx);
        calendar::tick(cx, mesh);
        self.gossip.tick(cx, mesh);
        self.canvasser.tick(cx);
        self.shelf.tick(cx);
        self.keeper.tick(cx, mesh);
        self.runner.tick(cx, mesh);
        self.upkeep.tick(cx, mesh, &mut self.shelf, self.runner.is_idle());
        self.desk.tick(cx, mesh);
        self.keyring.tick(cx, self.desk.is_rekeying());
        self.queues.tick();
        self.scaler.iter_mut().for_each(|scaler| scaler.tick(cx, mesh));
        self.tenant.iter_mut().for_each(|tenant| tenant.tick(cx, mesh, self.runner.is_idle()));
        for job in self.reporter.strays(cx, mesh) {
            self.drop_job(job);
        }
    }

    fn route_message(&mut self, from: NodeId, message: Message) {
        let (cx, mesh) = (&mut self.cx, &mut self.mesh);
        match message {
            Message::Swim(packet) => mesh.members.handle_swim(cx, &packet),
            Message::Hello(introduction) => mesh.members.handle_hello(cx, &mesh.catalog, from, introduction),
            Message::Welcome(introduction) => mesh.members.handle_welcome(cx, from, introduction),
            Message::Members(introduction) => drop(mesh.members.learn(cx, introduction)),
            Message::Incompatible(versions) => mesh.members.handle_incompatible(cx, from, versions),
            Message::Profiles { profiles, known } => {
                profiles.first().filter(|own| own.node == from).inspect(|own| self.thief.handle_offer(own));
                mesh.profiles.handle_gossip(cx, &mesh.members, from, profiles, &known)
            }
            Message::Catalog(message) => Gossip::handle_message(cx, mesh, from, message),
            Message::Ask { id, question } => self.route_question(Caller { node: from, id }, question),
            Message::Answer { id, answer } => self.canvasser.handle_answer(cx, from, id, answer),
            Message::Remember { key, cached } => Results::handle_remember(cx, key, &cached),
            Message::RememberFor { job, key, cached } => {
                Results::handle_remember_for(cx, &mesh.catalog, job, key, &cached)
            }
            Message::Assign(assignment) => self.accept(*assignment, false),
            Message::Steal { job, thief } => {
                let work = self.queues.grant(cx, mesh, &mut self.runner, job, &thief);
                if work.is_some() {
                    self.reporter.touch(cx, job);
                }
                mesh.profiles.learn(cx, &mesh.members, *thief);
                cx.send(from, Message::Grant { job, work: work.map(Box::new) });
            }
            Message::Grant { job, work } => {
                self.thief.handle_grant(cx, from, job, work.is_some());
                work.into_iter().for_each(|assignment| self.accept(*assignment, true));
            }
            Message::Report(report) => self.keeper.handle_report(cx, mesh, from, report),
            Message::Receipt { job, up_to, done, pauses, rest_ms } => {
                self.queues.set_paused(job, pauses && mesh.catalog.active().contains_key(&job));
                for (stage, tasks) in &done {
                    self.queues.drop_done(job, *stage, tasks);
                    self.runner.drop_done(cx, job, *stage, tasks);
                }
                self.reporter.handle_receipt(cx, &self.queues, job, up_to, rest_ms);
            }
            Message::Append(append) => self.keeper.handle_append(cx, mesh, from, append),
            Message::Appended { job, up_to } => self.keeper.handle_appended(cx, from, job, up_to),
        }
    }

    fn route_question(&mut self, caller: Caller, question: Question) {
        let (cx, mesh) = (&mut self.cx, &mut self.mesh);
        match question {
            Question::Get(id) => self.shelf.handle_get(cx, caller, id),
            Question::Share { id, is_referred } => {
                self.referrals.handle_share(cx, (&mut self.shelf, &self.fetcher), caller, id, is_referred)
            }
            Question::Holds(id) => self.shelf.handle_holds(cx, caller, id, false),
            Question::Verify(id) => self.shelf.handle_holds(cx, caller, id, true),
            // A census would not wait for the uploads of a node that is not known yet.
            Question::Keep { .. }
            | Question::KeepFor { .. }
            | Question::Put { .. }
            | Question::PutFor { .. }
                if mesh.members.get(caller.node).is_none() =>
            {
                mesh.members.greet(cx, caller.node);
                cx.answer(caller, Answer::Busy);
            }
            Question::Keep { id, reads, is_cached } => {
                self.shelf.handle_keep(cx, caller, id, reads, CacheUse::unowned_if(is_cached))
            }
            Question::Put { chunk, is_cached } => {
                self.shelf.handle_put(cx, caller, chunk, CacheUse::unowned_if(is_cached))
            }
            Question::KeepFor { job, id, reads } => {
                self.shelf.handle_keep(cx, caller, id, reads, CacheUse::By(job))
            }
            Question::PutFor { job, chunk } => self.shelf.handle_put(cx, caller, chunk, CacheUse::By(job)),
            Question::Publish(item) => Gossip::handle_publish(cx, mesh, caller, *item),
            Question::Census => {
                let (oldest_upload, next_upload) = self.desk.uploads.span(cx);
                let answer = CensusReturn { checksum: upkeep::checksum(mesh), oldest_upload, next_upload };
                self.syncs.answer_after(cx, caller, Answer::Census(answer));
            }
            Question::Rekey(secret) => self.keyring.handle_rekey(cx, caller, secret),
            Question::Checkup { unix_ms } => {
                checkup::answer(cx, mesh, &self.runner.devices.warnings, caller, unix_ms)
            }
            Question::Progress(job) => self.keeper.handle_progress(cx, mesh, caller, job),
            Question::Cached(key) => self.results.handle_question(cx, caller, key),
        }
    }

    pub(super) fn route_signal(&mut self, signal: Signal) {
        let (cx, mesh) = (&mut self.cx, &mut self.mesh);
        match signal {
            Signal::Loopback(message) => {
                let me = cx.me;
                self.route_message(me, message);
            }
            Signal::Met(node) => {
                mesh.profiles.gossip(cx, &mesh.members, node);
                Gossip::compare(cx, mesh, node);
            }
            Signal::Lost(node) => self.canvasser.handle_lost(cx, node),
            Signal::Poll(asker, poll) => self.canvasser.start(cx, asker, poll),
            Signal::Polled(asker, tally) => self.route_polled(asker, tally),
            Signal::Fetch(asker, id) => self.fetcher.fetch(asker, id),
            Signal::Fetched(asker, id, chunk) => self.route_fetched(asker, id, chunk),
            Signal::Arrived(chunk) => self.shelf.cache(cx, chunk),
            Signal::Stored(id) => self.upkeep.mender.handle_stored(cx, id),
            Signal::Damaged(id) => self.upkeep.mender.handle_damaged(cx, id),
            Signal::Unpinned => self.upkeep.handle_unpinned(),
            Signal::AnswerOnceSynced(caller, answer) => self.syncs.answer_after(cx, caller, answer),
            Signal::Stands(node, standing) => {
                mesh.members.handle_standing(cx, node, standing);
                if mesh.members.has_left(node) {
                    mesh.profiles.forget(node);
                }
                self.take_own_standing();
            }
            Signal::Announce { item, replicas } => {
                Gossip::announce(cx, mesh, item.clone());
                let poll = replication::publish(&mesh.members, item, Copies::Wished(replicas));
                self.canvasser.start(cx, Asker::Nobody, poll);
            }
            Signal::JobChanged { job, fresh } => self.route_job_changed(job, fresh),
            Signal::News(job, _) | Signal::HandedBack(job, _)
                if !mesh.catalog.active().contains_key(&job) => {}
            Signal::News(job, news) => {
                if let News::Fact(Fact::Task { task, .. })
                | News::Setback { task, .. }
                | News::Tried { task, trial: Trial { is_final: false, .. }, .. } = news
                {
                    self.queues.release(job, task);
                }
                if let News::Setback { cause: Setback::Storage(_), .. } = news {
                    self.queues.give_up(job);
                }
                self.reporter.add(cx, &self.queues, job, news);
            }
            Signal::HandedBack(job, task) => {
                self.queues.release(job, task);
                self.reporter.touch(cx, job);
            }
        }
    }

    fn route_polled(&mut self, asker: Asker, tally: Tally) {
        let (cx, mesh) = (&mut self.cx, &mut self.mesh);
        match asker {
            Asker::Client(id) => self.desk.handle_polled(cx, mesh, id, tally),
            Asker::Preparing(run) => self.runner.handle_looked_up(cx, mesh, &self.shelf, run, tally),
            Asker::Worker(run) => self.runner.handle_written(cx, mesh, run, &tally),
            Asker::Lead(job, serial) => self.keeper.handle_polled(cx, mesh, job, serial, &tally),
            Asker::Fetcher(id) => self.fetcher.handle_polled(cx, &mesh.members, id, tally),
            Asker::Upkeep(chore) => self.upkeep.handle_polled(cx, mesh, &mut self.shelf, chore, tally),
            Asker::Queue(..) | Asker::Nobody => {}
        }
    }

    fn route_fetched(&mut self, asker: Asker, id: ChunkId, chunk: Option<Chunk>) {
        let cx = &mut self.cx;
        match asker {
            Asker::Client(request) => Desk::handle_fetched(cx, request, id, chunk),
            Asker::Preparing(run) => self.runner.handle_prefetched(cx, run, id, chunk.is_some()),
            Asker::Worker(run) => self.runner.handle_read(cx, run, id, chunk),
            Asker::Queue(job, stage) => self.queues.handle_page(cx, job, stage, id, chunk),
            Asker::Lead(job, serial) => self.keeper.handle_fetched(cx, &self.mesh, job, serial, (id, chunk)),
            Asker::Upkeep(chore) => {
                self.upkeep.handle_fetched(cx, &self.mesh, &mut self.shelf, chore, (id, chunk))
            }
            Asker::Fetcher(_) | Asker::Nobody => {}
        }
    }

    fn route_job_changed(&mut self, job: JobId, fresh: bool) {
        self.keeper.handle_job_changed(&mut self.cx, &self.mesh, job, fresh);
        self.desk.review_watches(&mut self.cx, &self.mesh);
        Results::handle_job_changed(&mut self.cx, &self.mesh.catalog, job);
        if !self.mesh.catalog.active().contains_key(&job) {
            self.drop_job(job);
        }
    }

    fn drop_job(&mut self, job: JobId) {
        self.queues.drop_job(job);
        self.thief.drop_job(job);
        self.runner.drop_job(&mut self.cx, job);
        self.reporter.drop_job(job);
    }

    fn accept(&mut self, assignment: Assignment, is_stolen: bool) {
        if !self.mesh.catalog.has_ended(assignment.job) {
            self.thief.handle_gain(assignment.job);
            self.reporter.touch(&self.cx, assignment.job);
            self.queues.accept(self.cx.now, assignment, is_stolen);
        }
    }
}

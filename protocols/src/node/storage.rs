//! The storage service: chunks, the catalog, the result cache, and clients' requests.
//!
//! They are together because collection must see the catalog, the uploads and the replicas at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::keyring::Keyring;
use super::requests::RequestHandler;
use super::routes::misrouted;
use super::service::Machines;
use super::syncs::Syncs;
use crate::catalog::{Chains, Gossip, Item, Mesh};
use crate::machine::{Caller, Context, Signal, StorageFigures, Tally, Waiter};
use crate::membership::{AdminState, Members};
use crate::message::{Answer, BarrierAck, Message, Pinner, Question};
use crate::rpc::Rpc;
use crate::storage::repair::{self, Repair};
use crate::storage::replication::{self, Copies};
use crate::storage::{ChunkStore, Fetcher, Link, Referrals, ResultCache};
use crate::testing::TableSize;
use crate::{ChunkId, Event, JobId, NodeId, OwnRow, RunId, Secret, Settings};

pub(super) struct Storage {
    mesh: Mesh,
    /// The catalog's, which are laid over each snapshot. One that lags could have a removed member sent a new secret.
    admin_states: BTreeMap<NodeId, AdminState>,
    rpc: Rpc,
    syncs: Syncs,
    store: ChunkStore,
    fetcher: Fetcher,
    referrals: Referrals,
    link: Link,
    repair: Repair,
    results: ResultCache,
    requests: RequestHandler,
    keyring: Keyring,
    /// As the scheduler was last told.
    figures: StorageFigures,
    is_drained: bool,
}

impl Storage {
    pub fn new(
        cx: &mut Context,
        settings: &Settings,
        mesh: Mesh,
        mut store: ChunkStore,
        rows: &[OwnRow],
    ) -> Self {
        store.is_leaving = mesh.members.admin_state(cx.me) >= AdminState::Leaving;
        Self {
            admin_states: mesh.catalog.admin_states(),
            rpc: Rpc::new(cx, false),
            syncs: Syncs::default(),
            fetcher: Fetcher::default(),
            referrals: Referrals::default(),
            link: Link::default(),
            repair: Repair::new(cx, settings.is_joining, &store),
            results: ResultCache::default(),
            requests: RequestHandler::default(),
            keyring: Keyring::new(settings.secret, rows),
            figures: StorageFigures::default(),
            is_drained: false,
            mesh,
            store,
        }
    }

    pub fn secret(&self) -> Secret {
        self.keyring.newest()
    }

    fn figures(&self) -> StorageFigures {
        let (stored_bytes, free_bytes) = (self.store.inventory.replica_bytes(), self.store.free_bytes());
        let (repair_waits_for, damaged_pack) = (self.repair.waits_for.clone(), self.repair.damaged_pack);
        StorageFigures { stored_bytes, free_bytes, repair_waits_for, damaged_pack, link: self.link.speed }
    }

    fn tick(&mut self, cx: &mut Context) {
        Gossip::expire_jobs(cx, &mut self.mesh);
        Chains::tick(cx, &mut self.mesh);
        self.rpc.tick(cx);
        self.store.tick(cx);
        self.link.tick(cx, &self.mesh);
        self.repair.tick(cx, &mut self.mesh, &mut self.store, self.is_drained);
        self.requests.tick(cx, &self.mesh);
        self.keyring.tick(cx, self.requests.is_rekeying());
        let figures = self.figures();
        if figures != self.figures {
            cx.signal(Signal::StorageFigures(figures.clone()));
            self.figures = figures;
        }
    }

    fn handle_question(&mut self, cx: &mut Context, caller: Caller, question: Question) {
        let (mesh, store) = (&mut self.mesh, &mut self.store);
        match question {
            Question::Get(id) => store.handle_get(cx, caller, id),
            Question::Share { id, is_referred } => {
                self.referrals.handle_share(cx, (store, &self.fetcher), caller, id, is_referred)
            }
            Question::Holds(id) => store.handle_holds(cx, caller, id, false),
            Question::Verify(id) => store.handle_holds(cx, caller, id, true),
            // A barrier would release the uploads of a node that is not known yet.
            Question::Keep { .. } | Question::Put { .. } if mesh.members.get(caller.node).is_none() => {
                cx.signal(Signal::Greet(caller.node));
                cx.answer(caller, Answer::Busy);
            }
            Question::Keep { id, reads, keeping } => store.handle_keep(cx, caller, id, reads, &keeping),
            Question::Put { chunk, keeping } => store.handle_put(cx, caller, chunk, &keeping),
            Question::Probe(_) => cx.answer(caller, Answer::Kept),
            Question::Publish(item) => Gossip::handle_publish(cx, mesh, caller, *item),
            Question::Barrier => {
                let ack = BarrierAck {
                    checksum: repair::checksum(mesh),
                    open_uploads: self.requests.uploads.ids(),
                };
                self.syncs.answer_after(cx, caller, Answer::Barrier(ack));
            }
            Question::Rekey(secret) => self.keyring.handle_rekey(cx, caller, secret),
            Question::Cached(key) => self.results.handle_question(cx, caller, key),
            other => misrouted(other),
        }
    }

    fn handle_tally(&mut self, cx: &mut Context, waiter: Waiter, tally: Tally) {
        let mesh = &mut self.mesh;
        match waiter {
            Waiter::Client(id) => self.requests.handle_tally(cx, mesh, id, tally),
            Waiter::Fetcher(id) => self.fetcher.handle_tally(cx, &mesh.members, id, tally),
            Waiter::Repair(task) => self.repair.handle_tally(cx, mesh, &mut self.store, task, tally),
            Waiter::Link => self.link.handle_tally(cx, mesh, &tally),
            Waiter::Nobody => {}
            other => misrouted(other),
        }
    }

    fn prefetch(&mut self, cx: &mut Context, run: RunId, chunks: Vec<ChunkId>) {
        for id in chunks {
            if self.store.has(id) {
                cx.signal(Signal::Prefetched(run, id, true));
            } else {
                self.fetcher.fetch(Waiter::Preparing(run), id);
            }
        }
    }

    fn announce(&mut self, cx: &mut Context, item: Item, replicas: u8) {
        Gossip::announce(cx, &mut self.mesh, item.clone());
        self.rpc.start(
            cx,
            Waiter::Nobody,
            replication::publish(&self.mesh.members, item, Copies::Wished(replicas)),
        );
    }

    fn handle_job_changed(&mut self, cx: &mut Context, job: JobId, fresh: bool) {
        let spec = self.mesh.catalog.active().get(&job).cloned().map(Box::new);
        let is_cancelled = self.mesh.catalog.as_ref().is_cancelled(job);
        cx.signal(Signal::ActiveJob { job, spec, is_cancelled, fresh });
        Chains::handle_job_changed(cx, &mut self.mesh.catalog, job, fresh);
        self.requests.review_watches(cx, &self.mesh);
        ResultCache::handle_job_changed(cx, &self.mesh.catalog, job);
    }
}

impl Machines for Storage {
    fn members(&self) -> &Arc<Members> {
        &self.mesh.members
    }

    fn set_members(&mut self, cx: &mut Context, members: Arc<Members>) {
        let members = members.with_admin_states(&self.admin_states);
        self.store.is_leaving = members.admin_state(cx.me) >= AdminState::Leaving;
        self.mesh.set_members(cx.now, members);
    }

    fn handle_event(&mut self, cx: &mut Context, event: Event) {
        match event {
            Event::Tick => self.tick(cx),
            Event::Stop => {}
            Event::Gauges { free_disk, .. } => self.store.set_free_disk(free_disk),
            Event::Request { id, request } => {
                // A client sees its own writes in the list of nodes, before the scheduler has published them.
                self.figures().write_to(self.mesh.profiles.edit_own());
                self.requests.handle_request(cx, &mut self.mesh, self.keyring.newest(), id, request)
            }
            Event::ChunkRead { id, result } => self.store.handle_read(cx, id, result),
            Event::ChunkWritten { id, role, result } => self.store.handle_written(cx, id, role, result),
            Event::RowsSynced { token, result } => self.syncs.handle_synced(cx, token, &result),
            Event::RowLoaded { token, value } => self.results.handle_loaded(cx, token, value),
            other => misrouted(other),
        }
    }

    fn handle_message(&mut self, cx: &mut Context, from: NodeId, message: Message) {
        match message {
            Message::Catalog(message) => Gossip::handle_message(cx, &mut self.mesh, from, message),
            Message::Ask { id, question } => self.handle_question(cx, Caller { node: from, id }, question),
            Message::Answer { id, answer } => self.rpc.handle_answer(cx, from, id, answer),
            Message::UploadClosed { upload, items } => {
                Gossip::merge_all(cx, &mut self.mesh, items);
                self.store.inventory.release_now(cx, Pinner::Upload(from, upload));
            }
            Message::Remember { job, key, cached } => {
                ResultCache::handle_remember(cx, &self.mesh.catalog, job, key, &cached)
            }
            other => misrouted(other),
        }
    }

    fn handle_signal(&mut self, cx: &mut Context, signal: Signal) {
        let mesh = &mut self.mesh;
        match signal {
            Signal::Call(waiter, call) => self.rpc.start(cx, waiter, call),
            Signal::Returned(waiter, tally) => self.handle_tally(cx, waiter, tally),
            Signal::Met(node) => Gossip::compare(cx, mesh, node),
            Signal::Lost(node) => {
                mesh.handle_lost(node);
                self.rpc.handle_lost(cx, node);
            }
            Signal::Profiles(profiles) => mesh.handle_profiles(profiles),
            Signal::OwnProfile(own) => mesh.profiles.copy_own(&own),
            Signal::Drained(is_drained) => self.is_drained = is_drained,
            Signal::Fetch(waiter, id) => self.fetcher.fetch(waiter, id),
            Signal::Prefetch(run, chunks) => self.prefetch(cx, run, chunks),
            Signal::Fetched(Waiter::Client(request), id, chunk) => {
                RequestHandler::handle_fetched(cx, request, id, chunk)
            }
            Signal::Fetched(Waiter::Repair(task), id, chunk) => {
                self.repair.handle_fetched(cx, mesh, &mut self.store, task, (id, chunk))
            }
            Signal::Arrived(chunk) => self.store.cache(cx, chunk),
            Signal::Stored(id) => self.repair.restorer.handle_stored(cx, id),
            Signal::Damaged(id) => self.repair.restorer.handle_damaged(cx, id),
            Signal::Unpinned => self.repair.handle_unpinned(),
            Signal::AnswerOnceSynced(caller, answer) => self.syncs.answer_after(cx, caller, answer),
            Signal::AdminStateChanged(node, state) => {
                self.admin_states.insert(node, state);
                self.set_members(cx, self.mesh.members.clone());
            }
            // A scheduler that lags may conclude a job that has ended, and whose outputs have been collected since.
            Signal::Announce { item: Item::Job(record), .. }
                if !mesh.catalog.active().contains_key(&record.id)
                    && mesh.catalog.unfinished(record.id).is_none() => {}
            Signal::Announce { item, replicas } => {
                self.announce(cx, Chains::translate(&self.mesh.catalog, item), replicas)
            }
            Signal::SetAdminState { node, state, replicas } => {
                if let (item, true) = mesh.catalog.next_admin_state(node, state) {
                    self.announce(cx, item, replicas);
                }
            }
            Signal::JobChanged { job, fresh } => self.handle_job_changed(cx, job, fresh),
            other => misrouted(other),
        }
    }

    fn start_work(&mut self, cx: &mut Context) {
        self.fetcher.start_queued(cx, &self.mesh.members, &self.store);
    }

    fn table_sizes(&self) -> Vec<TableSize> {
        let single = [self.rpc.size(), self.syncs.size(), self.fetcher.size(), self.results.size()];
        [&single[..], &self.store.sizes(), &self.requests.sizes()].concat()
    }
}

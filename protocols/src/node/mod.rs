//! A node: its machines, and the one routing of events and signals between them.

mod context;
mod desk;
mod io;
mod routes;

pub(crate) use context::{Asker, Caller, Context, Mesh, Rng, Signal};
pub use io::{DiskOp, Effect, Event, Role, RowOp, RowTable, Settings, Stored, TICK, Time};

use self::desk::Desk;
use crate::canvass::Canvasser;
use crate::catalog::Catalog;
use crate::codec::{self, CodecError};
use crate::data::{Fetcher, Shelf};
use crate::keeper::Keeper;
use crate::membership::{Membership, Profile, Profiles};
use crate::work::{Queues, Reporter, Results, Runner, Thief};

pub struct Node {
    cx: Context,
    mesh: Mesh,
    canvasser: Canvasser,
    shelf: Shelf,
    fetcher: Fetcher,
    keeper: Keeper,
    queues: Queues,
    thief: Thief,
    runner: Runner,
    reporter: Reporter,
    results: Results,
    desk: Desk,
}

impl Node {
    /// Starts at time zero. The first call to [`Self::handle`] returns the effects of starting too.
    pub fn new(settings: Settings, stored: Stored) -> Result<Self, CodecError> {
        let Settings { me, slots, cache_bytes, labels, seed } = settings;
        let (mut members, mut items, mut facts) = (Vec::new(), Vec::new(), Vec::new());
        for (table, value) in stored.rows {
            match table {
                RowTable::Members => members.push(codec::decode(&value)?),
                RowTable::Catalog => items.push(codec::decode(&value)?),
                RowTable::Ledgers => facts.push(codec::decode(&value)?),
                RowTable::Results => {}
            }
        }
        let mut cx = Context::new(me.id, me.boot, seed);
        let shelf = Shelf::new(&mut cx, me.storage_bytes, cache_bytes, stored.chunks);
        let mesh = Mesh {
            profiles: Profiles::new(Profile {
                node: me.id,
                version: (me.boot, 0),
                slots,
                labels,
                ..Profile::default()
            }),
            members: Membership::new(&mut cx, me, members),
            catalog: Catalog::new(items),
        };
        Ok(Self {
            canvasser: Canvasser::new(&mut cx),
            keeper: Keeper::new(&mut cx, &mesh, facts),
            fetcher: Fetcher::default(),
            queues: Queues::default(),
            thief: Thief::default(),
            runner: Runner::default(),
            reporter: Reporter::default(),
            results: Results::default(),
            desk: Desk::default(),
            shelf,
            mesh,
            cx,
        })
    }

    /// `now` must never go back. The effects are to be carried out in order.
    pub fn handle(&mut self, now: Time, event: Event) -> Vec<Effect> {
        self.cx.now = now;
        self.route_event(event);
        loop {
            while let Some(signal) = self.cx.signals.pop_front() {
                self.route_signal(signal);
            }
            self.start_work();
            if self.cx.signals.is_empty() {
                break;
            }
        }
        self.thief.offer(&mut self.cx, &self.mesh);
        self.thief.hunt(&mut self.cx, &self.mesh, &self.queues, &self.runner);
        std::mem::take(&mut self.cx.effects)
    }

    /// Starts whatever the last changes have made possible.
    fn start_work(&mut self) {
        self.refresh_profile();
        while !self.reporter.is_backed_up()
            && let Some(claim) = self.queues.claim(&mut self.cx, &self.mesh, &self.runner)
        {
            self.runner.admit(&mut self.cx, &self.mesh, &self.shelf, claim);
        }
        self.runner.start_ready(&mut self.cx, &self.mesh);
        self.fetcher.start_queued(&mut self.cx, &self.mesh.members, &self.shelf);
        self.reporter.send_due(&mut self.cx, &self.mesh, &self.queues);
        self.refresh_profile();
    }

    fn refresh_profile(&mut self) {
        let profiles = &mut self.mesh.profiles;
        if !self.runner.devices.is_described_in(profiles.own()) {
            self.runner.devices.describe_in(profiles.edit_own());
        }
        let figures = (self.runner.busy() as u32, self.shelf.stored_bytes(), self.shelf.free_bytes());
        if figures != (profiles.own().busy, profiles.own().stored_bytes, profiles.own().free_storage) {
            let own = profiles.edit_own();
            (own.busy, own.stored_bytes, own.free_storage) = figures;
        }
        let backlog = self.queues.backlog(&self.mesh);
        if backlog != self.mesh.profiles.own().backlog {
            self.mesh.profiles.edit_own().backlog = backlog;
        }
    }
}

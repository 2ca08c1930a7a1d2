//! A node: its machines, and the one routing of events and signals between them.

mod calendar;
mod checkup;
mod context;
mod desk;
mod io;
mod keyring;
mod log;
mod routes;
mod syncs;

use std::time::Duration;

pub use calendar::OwnRow;
pub(crate) use context::{Asker, Caller, Context, Mesh, Rng, Signal};
pub use io::{DiskOp, Effect, Event, Exit, Pace, Role, RowOp, RowTable, Settings, Stored, TICK, Time};
pub use log::LogLine;

use self::calendar::Calendar;
use self::desk::Desk;
use self::keyring::Keyring;
use self::syncs::Syncs;
use crate::canvass::Canvasser;
use crate::catalog::{Catalog, Gossip, StoredItem};
use crate::codec::{self, CodecError, Format};
use crate::data::{Fetcher, Inventory, Referrals, Shelf};
use crate::fleet::{Scaler, Tenant};
use crate::keeper::Keeper;
use crate::membership::{Membership, Profile, Profiles, Standing};
use crate::testing::{Rare, TableSize};
use crate::upkeep::Upkeep;
use crate::work::{Queues, Reporter, Results, Runner, Thief};

/// A longer gap between events means that this node was frozen. Its clock skips the rest, or on waking it would
/// take the silence for the others', and declare them dead.
const MAX_STEP: Duration = Duration::from_secs(1);

pub struct Node {
    cx: Context,
    mesh: Mesh,
    gossip: Gossip,
    canvasser: Canvasser,
    syncs: Syncs,
    shelf: Shelf,
    fetcher: Fetcher,
    referrals: Referrals,
    upkeep: Upkeep,
    keeper: Keeper,
    queues: Queues,
    thief: Thief,
    runner: Runner,
    reporter: Reporter,
    results: Results,
    desk: Desk,
    keyring: Keyring,
    scaler: Option<Scaler>,
    tenant: Option<Tenant>,
    /// The driver's time at the last event.
    last_event_at: Time,
    has_stopped: bool,
}

fn decode_table<T: Format>(stored: &Stored, table: RowTable) -> Result<Vec<T>, CodecError> {
    stored.rows.iter().filter(|(of, _)| *of == table).map(|(_, value)| codec::decode(value)).collect()
}

impl Node {
    /// Starts at time zero. The first call to [`Self::handle`] returns the effects of starting too.
    pub fn new(settings: Settings, stored: Stored) -> Result<Self, CodecError> {
        let Settings {
            me,
            secret,
            is_joining,
            slots,
            gpus,
            memory_bytes,
            cache_bytes,
            labels,
            seed,
            pace,
            ..
        } = settings;
        let items: Vec<StoredItem> = decode_table(&stored, RowTable::Catalog)?;
        let known = me.versions.newest;
        if let Some(found) = items.iter().map(|entry| entry.item.version()).find(|&version| version > known) {
            return Err(CodecError::Version { name: StoredItem::NAME, found, known });
        }
        let (members, facts) =
            (decode_table(&stored, RowTable::Members)?, decode_table(&stored, RowTable::Ledgers)?);
        let (own_rows, outputs) =
            (decode_table(&stored, RowTable::Own)?, decode_table(&stored, RowTable::Outputs)?);
        let calendar = Calendar::restore(
            &own_rows,
            items.iter().map(|entry| entry.changed_at).max().unwrap_or_default(),
        );
        let mut cx = Context::new(me.id, me.boot, seed, pace, calendar);
        let owned = decode_table(&stored, RowTable::OwnedOutputs)?;
        let inventory = Inventory::new(&mut cx, stored.chunks, outputs, owned);
        let shelf = Shelf::new(inventory, me.storage_bytes, cache_bytes);
        let (node, version, grows_mesh) = (me.id, (me.boot, 0), settings.growth.is_some());
        let profile =
            Profile { node, version, slots, memory_bytes, labels, grows_mesh, ..Profile::default() };
        let tenant = me.rented.map(|_| Tenant::new(settings.idle_limit));
        let catalog = Catalog::new(items);
        let members = Membership::new(&mut cx, me, members, catalog.standings());
        let mesh = Mesh { profiles: Profiles::new(profile), members, catalog };
        let mut node = Self {
            gossip: Gossip::default(),
            canvasser: Canvasser::new(&mut cx),
            syncs: Syncs::default(),
            fetcher: Fetcher::default(),
            referrals: Referrals::default(),
            upkeep: Upkeep::new(&mut cx, is_joining, &shelf),
            keeper: Keeper::new(&mut cx, &mesh, facts),
            queues: Queues::default(),
            thief: Thief::default(),
            runner: Runner::new(memory_bytes, gpus),
            reporter: Reporter::default(),
            results: Results::default(),
            desk: Desk::default(),
            keyring: Keyring::new(secret, &own_rows),
            scaler: settings.growth.map(|growth| Scaler::new(growth, &secret)),
            tenant,
            last_event_at: Time::ZERO,
            has_stopped: false,
            shelf,
            mesh,
            cx,
        };
        node.take_own_standing();
        Ok(node)
    }

    /// `now` must never go back. The effects are to be carried out in order.
    pub fn handle(&mut self, now: Time, event: Event) -> Vec<Effect> {
        if self.has_stopped {
            return Vec::new();
        }
        let step = now - std::mem::replace(&mut self.last_event_at, now);
        self.cx.now += step.min(MAX_STEP);
        if step > MAX_STEP {
            self.cx.reach(Rare::PauseSkipped);
        }
        self.route_event(event);
        while !self.has_stopped {
            while let Some(signal) = self.cx.signals.pop_front() {
                self.route_signal(signal);
            }
            self.start_work();
            if self.cx.signals.is_empty() {
                self.thief.offer(&mut self.cx, &self.mesh);
                self.thief.hunt(&mut self.cx, &self.mesh, &self.queues, &self.runner);
                break;
            }
        }
        std::mem::take(&mut self.cx.effects)
    }

    /// For the simulator, which checks that none grows without bound, and that all empty when work ends.
    pub fn table_sizes(&self) -> Vec<TableSize> {
        let single = [
            self.canvasser.size(),
            self.syncs.size(),
            self.fetcher.size(),
            self.keeper.size(),
            self.queues.size(),
            self.thief.size(),
            self.reporter.size(),
            self.results.size(),
        ];
        [&single[..], &self.shelf.sizes(), &self.runner.sizes(), &self.desk.sizes()].concat()
    }

    #[cfg(feature = "sabotage")]
    pub fn sabotage(&mut self, fault: crate::testing::Sabotage) {
        self.cx.sabotage = Some(fault);
    }

    fn take_own_standing(&mut self) {
        let standing = self.mesh.members.standing(self.cx.me);
        self.shelf.is_leaving = standing >= Standing::Leaving;
        self.runner.devices.set_drained(standing >= Standing::Draining);
    }

    /// Starts whatever the last changes have made possible.
    fn start_work(&mut self) {
        self.refresh_profile();
        let mut has_admitted = false;
        while !self.reporter.is_backed_up()
            && let Some(claim) = self.queues.claim(&mut self.cx, &self.mesh, &self.runner)
        {
            self.runner.admit(&mut self.cx, &self.mesh, &self.shelf, claim);
            has_admitted = true;
        }
        let mut has_started = self.runner.start_ready(&mut self.cx, &self.mesh, &self.queues);
        if self.runner.move_to_idle_gpu(&mut self.cx, &self.mesh) {
            has_started |= self.runner.start_ready(&mut self.cx, &self.mesh, &self.queues);
        }
        self.fetcher.start_queued(&mut self.cx, &self.mesh.members, &self.shelf);
        self.reporter.send_due(&mut self.cx, &self.mesh, &self.queues, &self.runner);
        if has_admitted || has_started {
            self.refresh_profile();
        }
    }

    fn refresh_profile(&mut self) {
        let profiles = &mut self.mesh.profiles;
        if self.runner.devices.take_change() {
            self.runner.devices.describe_in(profiles.edit_own());
        }
        let figures =
            (self.runner.busy() as u32, self.shelf.inventory.replica_bytes(), self.shelf.free_bytes());
        if figures != (profiles.own().busy, profiles.own().stored_bytes, profiles.own().free_storage) {
            let own = profiles.edit_own();
            (own.busy, own.stored_bytes, own.free_storage) = figures;
        }
        let (backlog, running) = (self.queues.backlog(&self.mesh, &self.runner), self.runner.running_jobs());
        if (&backlog, &running) != (&self.mesh.profiles.own().backlog, &self.mesh.profiles.own().running) {
            let own = self.mesh.profiles.edit_own();
            (own.backlog, own.running) = (backlog, running);
        }
    }
}

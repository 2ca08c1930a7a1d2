//! A node: three services, which own its machines, and the routing between them.
//!
//! Membership, storage and the scheduler share nothing but mail and a snapshot of the members. So each can run on a
//! thread of its own, and one that is busy never makes the node look dead. Mail between two of them keeps its order,
//! and may take any time.

mod checkup;
mod keyring;
mod membership;
mod requests;
mod routes;
mod scheduler;
mod service;
mod storage;
mod syncs;

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};
pub use routes::ServiceKind;
pub use service::{Input, Mail, Response, Service};

use self::membership::Membership;
use self::scheduler::Scheduler;
use self::storage::Storage;
use crate::catalog::{Catalog, StoredItem};
use crate::codec::{self, CodecError, Format};
use crate::machine::{Context, Retention, Rng};
use crate::membership::{Detector, Mesh, Profile};
use crate::storage::{ChunkStore, Inventory, TempPins};
use crate::{Effect, Event, RowTable, Settings, Stored, Time};

pub struct Node {
    /// In the order of [`ServiceKind::ALL`].
    pub services: [Service; 3],
}

fn decode_table<T: Format>(stored: &Stored, table: RowTable) -> Result<Vec<T>, CodecError> {
    stored.rows.iter().filter(|(of, _)| *of == table).map(|(_, value)| codec::decode(value)).collect()
}

impl Node {
    /// Starts at time zero. Each service's first response has the effects of starting too.
    pub fn new(settings: Settings, stored: Stored) -> Result<Self, CodecError> {
        let (me, mut seeds) = (&settings.me, Rng::seed_from_u64(settings.seed));
        let [mut scheduler_cx, mut storage_cx, mut membership_cx] =
            ServiceKind::ALL.map(|_| Context::new(me.id, me.boot, seeds.random(), settings.pace));

        let items: Vec<StoredItem> = decode_table(&stored, RowTable::Catalog)?;
        let (members, facts) =
            (decode_table(&stored, RowTable::Members)?, decode_table(&stored, RowTable::Ledgers)?);
        let (outputs, owned) =
            (decode_table(&stored, RowTable::Outputs)?, decode_table(&stored, RowTable::OwnedOutputs)?);
        let own_rows = decode_table(&stored, RowTable::Own)?;
        let last_change = items.iter().map(|entry| entry.changed_at).max().unwrap_or_default();
        storage_cx.retention = Retention::restore(&own_rows, last_change);
        let temp_pins = TempPins::new(decode_table(&stored, RowTable::TempPins)?);
        let mut inventory = Inventory::new(&mut storage_cx, stored.chunks, outputs, owned);
        inventory.temp_pins = temp_pins;
        let (store, catalog) =
            (ChunkStore::new(inventory, me.storage_bytes, settings.cache_bytes), Catalog::new(items));

        let own = Profile {
            node: me.id,
            version: (me.boot, 0),
            slots: settings.slots,
            memory_bytes: settings.memory_bytes,
            labels: settings.labels.clone(),
            grows_mesh: settings.growth.is_some(),
            known_tags: settings.known_tags.clone(),
            stored_bytes: store.inventory.replica_bytes(),
            free_storage: store.free_bytes(),
            ..Profile::default()
        };
        let detector = Detector::new(&mut membership_cx, me.clone(), members, catalog.admin_states());
        let members = detector.snapshot();
        let jobs = Mesh::new(members.clone(), own.clone(), catalog.as_ref().clone());
        let mesh = Mesh::new(members.clone(), own.clone(), catalog);
        let storage = Storage::new(&mut storage_cx, &settings, mesh, store, &own_rows);
        let scheduler = Scheduler::new(&mut scheduler_cx, &settings, jobs, facts, storage.secret());
        let services = [
            Service::new(ServiceKind::Scheduler, scheduler_cx, scheduler),
            Service::new(ServiceKind::Storage, storage_cx, storage),
            Service::new(ServiceKind::Membership, membership_cx, Membership::new(detector, own)),
        ];
        Ok(Self { services })
    }

    /// Runs the services in turn, with mail that takes no time.
    pub fn handle(&mut self, now: Time, event: Event) -> Vec<Effect> {
        let (mut inputs, mut effects) = (VecDeque::from_iter(event.route()), Vec::new());
        while let Some((to, input)) = inputs.pop_front() {
            let response = self.services[to as usize].handle(now, input);
            effects.extend(response.effects);
            inputs.extend(response.mail);
        }
        effects
    }
}

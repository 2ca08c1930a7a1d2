//! Checks that names and jobs are synced before they are acknowledged, that they last, and that removed ones do not.

use std::collections::BTreeMap;

use mesh_protocols::catalog::Item;
use mesh_protocols::client::{NameView, Reply, Request};
use mesh_protocols::{Digest, PackId};

use super::{Invariant, Pending, chunks, jobs};
use crate::world::{Machine, World};

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It was never acknowledged, or a removal or another write may have replaced it.
    Uncertain,
    Kept,
    Removed,
}

/// Each write has a pack of its own.
struct Write {
    name: String,
    machine: usize,
    debt: u64,
    state: State,
    is_challenged: bool,
}

#[derive(Default)]
pub(crate) struct Names {
    writes: BTreeMap<PackId, Write>,
    /// What each machine last saved under each key.
    saved: BTreeMap<(usize, Digest), Item>,
    erased: BTreeMap<Digest, Item>,
}

fn covers(known: &Item, item: &Item) -> bool {
    known.clone().join(item.clone()) == *known
}

pub(crate) fn listing(world: &mut World, machine: usize) -> Vec<NameView> {
    if let Some(Reply::Names(names)) = world.ask(machine, Request::Names) { names } else { Vec::new() }
}

/// Call just before a machine is asked to write or remove a name. Returns the pack that it is listed for.
pub(crate) fn challenge(world: &mut World, machine: usize, name: &str) -> Option<PackId> {
    let listed = listing(world, machine)
        .into_iter()
        .find(|view| view.name.as_deref() == Some(name))
        .map(|view| view.pack.id);
    let facts = &mut world.facts;
    for (&pack, write) in &mut facts.catalog.writes {
        // A node's write also replaces those that it made earlier and lost in a crash.
        if Some(pack) == listed || (write.machine == machine && write.name == name) {
            write.is_challenged = true;
            write.state = if write.state == State::Kept { State::Uncertain } else { write.state };
            facts.chunks.release(write.debt);
        }
    }
    listed
}

pub(crate) fn note_write(world: &mut World, machine: usize, name: &str, pack: PackId, debt: u64) {
    let write = Write { name: name.into(), machine, debt, state: State::Uncertain, is_challenged: false };
    world.facts.catalog.writes.insert(pack, write);
}

pub(crate) fn check_named(world: &mut World, pack: PackId, item: &Item, replicas: u8) {
    check_synced(world, item, replicas);
    if let Some(write) = world.facts.catalog.writes.get_mut(&pack).filter(|write| !write.is_challenged) {
        write.state = State::Kept;
    }
}

pub(crate) fn note_removed(world: &mut World, pack: PackId) {
    world.facts.catalog.writes.entry(pack).and_modify(|write| write.state = State::Removed);
}

pub(crate) fn last_saved(world: &World, machine: usize, key: Digest) -> Option<Item> {
    world.facts.catalog.saved.get(&(machine, key)).cloned()
}

pub(crate) fn check_synced(world: &mut World, item: &Item, replicas: u8) {
    if world.facts.catalog.erased.get(&item.key()).is_some_and(|tombstone| covers(tombstone, item)) {
        return;
    }
    let has_it =
        |machine: &&Machine| machine.disk.synced_item(item.key()).is_some_and(|known| covers(&known, item));
    let (copies, wanted) =
        (world.machines.iter().filter(has_it).count(), chunks::copies_owed(world, replicas));
    if copies < wanted {
        world.violate(
            Invariant::AcknowledgedIsKept,
            format!("{item:.200?} was acknowledged with {copies} of {wanted} synced copies"),
        );
    }
}

/// Whether the other members have synced all that the machine has.
pub(crate) fn is_dispensable(world: &World, index: usize) -> bool {
    let others = || {
        world.machines.iter().enumerate().filter(|(other, machine)| *other != index && machine.is_member())
    };
    world.machines[index].disk.items().all(|item| {
        others().any(|(_, machine)| {
            machine.disk.synced_item(item.key()).is_some_and(|known| covers(&known, &item))
        })
    })
}

pub(crate) fn check_saved(world: &mut World, machine: usize, item: Item) {
    if world.machines[machine].is_member() {
        if !item.is_tombstone()
            && world.facts.catalog.erased.get(&item.key()).is_some_and(|tombstone| covers(tombstone, &item))
        {
            world.violate(
                Invariant::RemovedStays,
                format!("m{machine} took back {item:?} after its tombstone was erased"),
            );
        }
        if let Item::Job(record) = &item {
            jobs::check_record(world, record);
        }
    }
    world.facts.catalog.saved.insert((machine, item.key()), item);
}

pub(crate) fn note_erased(world: &mut World, machine: usize, key: &[u8]) {
    let key = Digest(key.try_into().expect("a catalog's keys are hashes"));
    let names = &mut world.facts.catalog;
    if let Some(tombstone) = names
        .saved
        .remove(&(machine, key))
        .filter(|item| item.is_tombstone() && world.machines[machine].is_member())
    {
        let earlier = names.erased.remove(&key);
        names.erased.insert(key, earlier.into_iter().fold(tombstone, Item::join));
    }
}

pub(crate) fn are_listed(world: &mut World) -> Pending {
    for machine in world.machines_where(|machine| machine.serves_clients()) {
        let listed = listing(world, machine);
        for (pack, write) in &world.facts.catalog.writes {
            match (write.state, listed.iter().any(|view| view.pack.id == *pack)) {
                (State::Kept, false) => {
                    return Err((
                        Invariant::AcknowledgedIsKept,
                        format!("m{machine} does not list pack {pack:?} as {}", write.name),
                    ));
                }
                (State::Removed, true) => {
                    return Err((
                        Invariant::RemovedStays,
                        format!("m{machine} lists the removed pack {pack:?}"),
                    ));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

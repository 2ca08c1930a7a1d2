//! Checks that chunks get the copies that were acknowledged, keep them while pinned, and get them back after faults.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_protocols::{ChunkId, Role};

use super::{Invariant, Pending};
use crate::world::{Fate, World};

/// Copies that the mesh owes a user.
struct Debt {
    what: String,
    chunks: Vec<ChunkId>,
    replicas: u8,
    wished: u8,
    /// An upload may lapse, so a deletion counts against it only if it is acknowledged in the end.
    is_firm: bool,
    breach: Option<String>,
    until: Duration,
}

#[derive(Default)]
pub(crate) struct Debts {
    debts: BTreeMap<u64, Debt>,
    /// How many copies of each chunk faults have destroyed, and when they last did.
    lost: BTreeMap<ChunkId, (usize, Duration)>,
    /// When each machine first asked others to vouch for a chunk.
    asked_at: BTreeMap<(usize, ChunkId), Duration>,
}

impl Debts {
    pub fn note_asked(&mut self, machine: usize, chunk: ChunkId, now: Duration) {
        self.asked_at.entry((machine, chunk)).or_insert(now);
    }

    pub fn replicas(&self, debt: u64) -> Option<u8> {
        self.debts.get(&debt).map(|debt| debt.replicas)
    }

    /// Repair is to bring the copies up to this many, though fewer were acknowledged.
    pub fn wish(&mut self, debt: u64, replicas: u8) {
        self.debts.entry(debt).and_modify(|debt| debt.wished = replicas);
    }

    pub fn release(&mut self, debt: u64) {
        self.debts.remove(&debt);
    }

    pub fn end_at(&mut self, debt: u64, time: Duration) {
        self.debts.entry(debt).and_modify(|debt| debt.until = debt.until.min(time));
    }
}

pub(crate) fn lose_copy(world: &mut World, chunk: ChunkId) {
    let (count, at) = world.facts.chunks.lost.entry(chunk).or_default();
    (*count, *at) = (*count + 1, world.now);
}

/// Every node knows these members, so it cannot make do with fewer copies than they number.
pub(crate) fn copies_owed(world: &World, replicas: u8) -> usize {
    let storing = world.machines.iter().filter(|machine| {
        machine.is_founder && machine.fate == Fate::Stays && machine.shape.storage_bytes > 0
    });
    storing.count().min(replicas.into())
}

pub(crate) fn sound_copies(world: &World, chunk: ChunkId) -> usize {
    world
        .machines
        .iter()
        .filter(|machine| machine.is_member() && machine.disk.has_sound_replica(chunk))
        .count()
}

fn copies_accounted_for(world: &World, chunk: ChunkId) -> usize {
    sound_copies(world, chunk) + world.facts.chunks.lost.get(&chunk).map_or(0, |&(count, _)| count)
}

pub(crate) fn open_debt(world: &mut World, what: String, replicas: u8) -> u64 {
    let (number, chunks) = (world.next_serial(), Vec::new());
    world.facts.chunks.debts.insert(
        number,
        Debt { what, chunks, replicas, wished: replicas, is_firm: false, breach: None, until: Duration::MAX },
    );
    number
}

pub(crate) fn check_acknowledged(world: &mut World, debt: u64, chunk: ChunkId, invariant: Invariant) {
    let Some(owed) = world.facts.chunks.debts.get_mut(&debt) else { return };
    owed.chunks.push(chunk);
    let replicas = owed.replicas;
    let (copies, wanted) = (copies_accounted_for(world, chunk), copies_owed(world, replicas));
    if copies < wanted {
        world.violate(
            invariant,
            format!("chunk {chunk:?} was acknowledged with {copies} of {wanted} synced copies"),
        );
    }
}

/// Call when the name or the job that pins the chunks has been acknowledged.
pub(crate) fn make_firm(world: &mut World, debt: u64) {
    let Some(debt) = world.facts.chunks.debts.get_mut(&debt) else { return };
    debt.is_firm = true;
    if let Some(breach) = debt.breach.take() {
        world.violate(Invariant::PinnedStays, breach);
    }
}

/// Call before the deletion.
pub(crate) fn check_deletion(world: &mut World, machine: usize, chunk: ChunkId, role: Role) {
    if role != Role::Replica
        || !world.machines[machine].is_member()
        || !world.machines[machine].disk.has_sound_replica(chunk)
    {
        return;
    }
    let (left, storing, now) =
        (copies_accounted_for(world, chunk) - 1, copies_owed(world, u8::MAX), world.now);
    // Earlier losses excuse too few copies, but only one that came after the asking excuses none.
    let Debts { lost, asked_at, .. } = &world.facts.chunks;
    let is_misled = lost
        .get(&chunk)
        .zip(asked_at.get(&(machine, chunk)))
        .is_some_and(|((_, lost_at), asked_at)| lost_at >= asked_at);
    let is_last = sound_copies(world, chunk) == 1 && !is_misled;
    // It may have a copy by chance, of something that it has yet to hear of. Its own pins are all that it can spare.
    let known = if is_last { world.machines[machine].disk.pinned_roots() } else { Vec::new() };
    let mut breaches = Vec::new();
    for debt in world.facts.chunks.debts.values_mut() {
        let left = if known.iter().any(|root| debt.chunks.contains(root)) { 0 } else { left };
        if left < storing.min(debt.replicas.into()) && now < debt.until && debt.chunks.contains(&chunk) {
            let breach =
                format!("m{machine} deleted chunk {chunk:?} of {}, which leaves {left} copies", debt.what);
            breaches.extend(debt.is_firm.then(|| breach.clone()));
            debt.breach = Some(breach);
        }
    }
    breaches.into_iter().for_each(|breach| world.violate(Invariant::PinnedStays, breach));
}

/// Whatever a machine still has when it goes is lost by a fault, or by the operator's own choice.
pub(crate) fn note_departure(world: &mut World, machine: usize) {
    if world.machines[machine].is_member() {
        let chunks: Vec<_> = world.machines[machine].disk.replicas().collect();
        chunks.into_iter().for_each(|chunk| lose_copy(world, chunk));
    }
}

pub(crate) fn are_replicated(world: &World) -> Pending {
    let storing = world
        .machines
        .iter()
        .filter(|machine| machine.is_member() && machine.shape.storage_bytes > 0)
        .count();
    for debt in world.facts.chunks.debts.values().filter(|debt| debt.is_firm && world.now < debt.until) {
        let wanted = storing.min(debt.wished.into());
        // Without its manifest, nobody can know what else belongs to a pack.
        if debt.chunks.iter().all(|&chunk| sound_copies(world, chunk) > 0)
            && let Some(chunk) = debt.chunks.iter().find(|&&chunk| sound_copies(world, chunk) < wanted)
        {
            return Err((
                Invariant::Heals,
                format!("chunk {chunk:?} of {} has fewer than {wanted} sound copies", debt.what),
            ));
        }
    }
    for (index, machine) in world.machines.iter().enumerate().filter(|(_, machine)| machine.is_member()) {
        let is_mendable =
            |&chunk: &ChunkId| !machine.disk.has_sound_replica(chunk) && sound_copies(world, chunk) > 0;
        if let Some(chunk) = machine.disk.replicas().find(is_mendable) {
            return Err((Invariant::Heals, format!("m{index} still has a rotten copy of chunk {chunk:?}")));
        }
    }
    Ok(())
}

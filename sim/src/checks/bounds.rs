//! Checks that tables stay small, that they empty when work ends, and that removed things leave nothing behind.

use std::collections::BTreeSet;

use mesh_protocols::RowTable;
use mesh_protocols::catalog::Item;

use super::{Invariant, Pending};
use crate::world::World;

/// A history has a few users and jobs, whereas a leak grows with every message or task.
const MAX_ENTRIES: usize = 256;

pub(crate) fn check_sizes(world: &mut World, machine: usize) {
    let limit = MAX_ENTRIES + 16 * world.machines.len();
    let sizes = world.machines[machine].table_sizes();
    if let Some((table, len)) = sizes.into_iter().find(|&(_, len)| len > limit) {
        world.violate(Invariant::Bounded, format!("m{machine} has {len} {table}"));
    }
}

/// Repair never quite stops, so each node need only be seen at rest once.
pub(crate) fn have_rested(world: &World, rested: &mut BTreeSet<usize>) -> Pending {
    let mut pending = Ok(());
    for index in world.machines_where(|machine| machine.is_member()) {
        let machine = &world.machines[index];
        let sizes = machine.table_sizes();
        match sizes
            .into_iter()
            .chain([("ledger rows", machine.disk.row_count(RowTable::Ledgers))])
            .find(|&(_, len)| len > 0)
        {
            Some((table, len)) if !rested.contains(&index) => {
                pending = Err((Invariant::Bounded, format!("m{index} still has {len} {table}")))
            }
            _ => drop(rested.insert(index)),
        }
    }
    pending
}

/// For when every name has been removed.
pub(crate) fn are_bare(world: &World) -> Pending {
    for index in world.machines_where(|machine| machine.is_member()) {
        let disk = &world.machines[index].disk;
        let items =
            disk.items().filter(|item| !matches!(item, Item::AdminState { .. } | Item::Floor(_))).count();
        let cached = [RowTable::Results, RowTable::Outputs, RowTable::OwnedOutputs]
            .map(|table| disk.row_count(table))
            .iter()
            .sum::<usize>();
        let pins = ("temporary pins", disk.row_count(RowTable::TempPins));
        let counts =
            [("names and jobs", items), ("chunks", disk.chunk_count()), ("cached results", cached), pins];
        if let Some((what, count)) = counts.into_iter().find(|&(_, count)| count > 0) {
            return Err((Invariant::Bounded, format!("m{index} still has {count} {what}")));
        }
    }
    Ok(())
}

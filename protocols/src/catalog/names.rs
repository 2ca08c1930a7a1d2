//! A name's history, cut down to what tells a later write from a concurrent one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::pack::PackInfo;
use crate::{NodeId, PackId};

const MAX_NAME_BYTES: usize = 255;
/// Joins a name to the writer's id, for the loser of concurrent writes.
const RIVAL_MARK: char = '~';

/// A counter and the node that wrote. The greater of concurrent writes keeps the name.
type Stamp = (u64, NodeId);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameRecord {
    /// A pack's id, for the pin of an unnamed pack.
    pub(super) name: String,
    /// The writes that no other has replaced. A removal has no pack.
    writes: BTreeMap<Stamp, Option<PackInfo>>,
    /// The last counter of each writer. A write that is covered here but absent above was replaced.
    seen: BTreeMap<NodeId, u64>,
}

pub fn check_name(name: &str) -> Result<(), String> {
    let fault = if name.is_empty() || name.len() > MAX_NAME_BYTES {
        format!("must have 1 to {MAX_NAME_BYTES} bytes")
    } else if name.contains(|character: char| character.is_control() || character == RIVAL_MARK) {
        format!("may not hold {RIVAL_MARK:?} or control characters")
    } else if name.starts_with("pack:") || name.parse::<PackId>().is_ok() {
        "may not look like a pack id or start with \"pack:\"".into()
    } else {
        return Ok(());
    };
    Err(format!("the name {name:?} {fault}"))
}

impl NameRecord {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), writes: BTreeMap::new(), seen: BTreeMap::new() }
    }

    /// The name of the record that a listed name belongs to.
    pub(super) fn base_name(listed: &str) -> &str {
        listed.split(RIVAL_MARK).next().unwrap_or(listed)
    }

    /// The packs by their listed names: the winner's plain, the rivals' derived.
    pub fn listed(&self) -> impl Iterator<Item = (String, PackInfo)> {
        self.visible().map(|(name, _, pack)| (name, pack))
    }

    /// Points the name at a pack, or removes it. Rivals stay.
    pub fn write(mut self, writer: NodeId, pack: Option<PackInfo>) -> Self {
        let replaced = self.writes.pop_last().and_then(|(_, pack)| pack);
        self.writes.retain(|_, rival| rival.is_some() && *rival != replaced);
        let counter = self.seen.values().max().map_or(1, |last| last.saturating_add(1));
        self.seen.insert(writer, counter);
        self.writes.insert((counter, writer), pack);
        self
    }

    /// Drops a listed name, if it is one.
    pub fn remove(mut self, writer: NodeId, listed: &str) -> Option<Self> {
        let (_, stamp, _) = self.visible().find(|(name, ..)| name == listed)?;
        if listed == self.name {
            return Some(self.write(writer, None));
        }
        self.writes.remove(&stamp);
        Some(self)
    }

    pub fn join(self, other: Self) -> Self {
        let survivors = |own: &Self, other: &Self| {
            let replaced = |stamp: &Stamp| {
                !other.writes.contains_key(stamp)
                    && other.seen.get(&stamp.1).is_some_and(|&last| last >= stamp.0)
            };
            own.writes.clone().into_iter().filter(|(stamp, _)| !replaced(stamp)).collect::<Vec<_>>()
        };
        let mut writes = [survivors(&self, &other), survivors(&other, &self)].concat();
        // A node that lost an unsynced write may use its stamp again; the order picks one for everybody.
        writes.sort();
        let mut seen: Vec<_> = self.seen.into_iter().chain(other.seen).collect();
        seen.sort();
        Self { name: self.name, writes: writes.into_iter().collect(), seen: seen.into_iter().collect() }
    }

    fn visible(&self) -> impl Iterator<Item = (String, Stamp, PackInfo)> {
        let winner = self.writes.last_key_value().map(|(&stamp, &pack)| (stamp, pack));
        self.writes.iter().rev().filter_map(move |(&stamp, &pack)| match winner {
            Some((winning, _)) if winning == stamp => Some((self.name.clone(), stamp, pack?)),
            Some((_, winning)) if winning == pack => None,
            _ => Some((format!("{}{RIVAL_MARK}{}.{}", self.name, stamp.1, stamp.0), stamp, pack?)),
        })
    }
}

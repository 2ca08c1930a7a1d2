//! A name's history, cut down to what tells a later write from a concurrent one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::extensions::Extensions;
use crate::pack::PackInfo;
use crate::{JobId, NodeId, PackId};

const MAX_NAME_BYTES: usize = 255;
/// Joins a name to the writer's id, for the loser of concurrent writes.
const RIVAL_MARK: char = '~';

/// A counter, the node that wrote, and its boot. The greater of concurrent writes keeps the name.
type Stamp = (u64, NodeId, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pin {
    pub pack: PackInfo,
    pub replicas: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct Writer {
    pub node: NodeId,
    /// A node may lose its own writes in a crash. This keeps its later ones apart from them, and after them.
    pub boot: u32,
    /// See [`crate::catalog::Item::Floor`].
    pub floor: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameRecord {
    /// A pack's id, for the pin of an unnamed pack.
    pub(crate) name: String,
    /// The writes that no other has replaced. A removal has no pin.
    writes: BTreeMap<Stamp, Option<Pin>>,
    /// The last boot and counter of each writer. A write that is covered here but absent above was replaced.
    seen: BTreeMap<NodeId, (u32, u64)>,
    extensions: Extensions,
}

pub fn check_name(name: &str) -> Result<(), String> {
    let fault = if name.is_empty() || name.len() > MAX_NAME_BYTES {
        format!("must have 1 to {MAX_NAME_BYTES} bytes")
    } else if name.contains(|character: char| character.is_control() || character == RIVAL_MARK) {
        format!("may not hold {RIVAL_MARK:?} or control characters")
    } else if name.starts_with("pack:") || name.parse::<PackId>().is_ok() || name.parse::<JobId>().is_ok() {
        "may not look like the id of a pack or a job, or start with \"pack:\"".into()
    } else {
        return Ok(());
    };
    Err(format!("the name {name:?} {fault}"))
}

impl NameRecord {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            writes: BTreeMap::new(),
            seen: BTreeMap::new(),
            extensions: Extensions::default(),
        }
    }

    /// The name of the record that a listed name belongs to.
    pub(crate) fn base_name(listed: &str) -> &str {
        listed.split(RIVAL_MARK).next().unwrap_or(listed)
    }

    /// The pins by their listed names: the winner's plain, the rivals' derived.
    pub fn listed(&self) -> impl Iterator<Item = (String, Pin)> {
        self.visible().map(|(name, _, pin)| (name, pin))
    }

    pub(crate) fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.writes.values().flatten()
    }

    pub(crate) fn counter(&self) -> u64 {
        self.seen.values().map(|&(_, counter)| counter).max().unwrap_or(0)
    }

    /// Points the name at a pack, or removes it. Rivals stay.
    pub fn write(mut self, writer: Writer, pin: Option<Pin>) -> Self {
        let replaced = self.writes.pop_last().and_then(|(_, pin)| pin).map(|pin| pin.pack);
        self.writes.retain(|_, rival| rival.is_some_and(|rival| Some(rival.pack) != replaced));
        let counter = self.counter().max(writer.floor).saturating_add(1);
        self.seen.insert(writer.node, (writer.boot, counter));
        self.writes.insert((counter, writer.node, writer.boot), pin);
        self
    }

    /// Drops a listed name, if it is one.
    pub fn remove(mut self, writer: Writer, listed: &str) -> Option<Self> {
        let (_, stamp, _) = self.visible().find(|(name, ..)| name == listed)?;
        if listed == self.name {
            return Some(self.write(writer, None));
        }
        self.writes.remove(&stamp);
        Some(self)
    }

    pub fn join(self, other: Self) -> Self {
        let survivors = |own: &Self, other: &Self| {
            let replaced = |stamp @ &(counter, node, boot): &Stamp| {
                !other.writes.contains_key(stamp)
                    && other.seen.get(&node).is_some_and(|&last| last >= (boot, counter))
            };
            own.writes.clone().into_iter().filter(|(stamp, _)| !replaced(stamp)).collect::<Vec<_>>()
        };
        let mut writes = [survivors(&self, &other), survivors(&other, &self)].concat();
        writes.sort();
        let mut seen: Vec<_> = self.seen.into_iter().chain(other.seen).collect();
        seen.sort();
        let (writes, seen) = (writes.into_iter().collect(), seen.into_iter().collect());
        Self { name: self.name, writes, seen, extensions: self.extensions.join(other.extensions) }
    }

    fn visible(&self) -> impl Iterator<Item = (String, Stamp, Pin)> {
        let winner = self.writes.last_key_value().map(|(&stamp, &pin)| (stamp, pin));
        self.writes.iter().rev().filter_map(move |(&stamp, &pin)| match winner {
            Some((winning, _)) if winning == stamp => Some((self.name.clone(), stamp, pin?)),
            Some((_, Some(winning))) if winning.pack == pin?.pack => None,
            _ => Some((format!("{}{RIVAL_MARK}{}.{}", self.name, stamp.1, stamp.0), stamp, pin?)),
        })
    }
}

//! Which replicas each open job and upload needs, until the catalog pins what it has made.
//!
//! Were that unknown, any replica might be any open job's, and one long job would stop all collection. So whoever
//! counts on a replica names itself, and the node syncs that before it answers.
//!
//! Invariant: a pinner is released only once every pin that it has led to is in this node's catalog.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::codec::{self, Format};
use crate::machine::Context;
use crate::message::Pinner;
use crate::{ChunkId, Effect, JobId, RowOp, RowTable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TempPin {
    pub id: ChunkId,
    pub pinner: Pinner,
}

impl Format for TempPin {
    const NAME: &'static str = "a temporary pin";
}

#[derive(Default)]
pub(crate) struct TempPins {
    pins: BTreeSet<TempPin>,
    /// With the era in which each last counted on a replica.
    by_pinner: BTreeMap<Pinner, (u32, Vec<ChunkId>)>,
}

impl TempPins {
    pub fn new(stored: Vec<TempPin>) -> Self {
        let mut pins = Self::default();
        for pin in stored {
            pins.insert(pin, 0);
        }
        pins
    }

    pub fn add(&mut self, cx: &mut Context, pin: TempPin, era: u32) {
        if self.insert(pin, era) {
            cx.save(RowTable::TempPins, [&row_prefix(pin.pinner)[..], &pin.id.0].concat(), &pin);
        }
    }

    pub fn pinners_of(&self, id: ChunkId) -> impl Iterator<Item = Pinner> {
        let first = TempPin { id, pinner: Pinner::Job(JobId::default()) };
        self.pins.range(first..).take_while(move |pin| pin.id == id).map(|pin| pin.pinner)
    }

    pub fn has(&self, id: ChunkId) -> bool {
        self.pinners_of(id).next().is_some()
    }

    /// The pinners that have counted on nothing in this era or since.
    pub fn quiet_since(&self, era: u32) -> impl Iterator<Item = Pinner> {
        self.by_pinner.iter().filter(move |(_, (last, _))| *last < era).map(|(&pinner, _)| pinner)
    }

    /// Returns the replicas that it pinned.
    pub fn release(&mut self, cx: &mut Context, pinner: Pinner) -> Vec<ChunkId> {
        let Some((_, ids)) = self.by_pinner.remove(&pinner) else { return Vec::new() };
        for &id in &ids {
            self.pins.remove(&TempPin { id, pinner });
        }
        cx.emit(Effect::Rows(RowOp::Erase { table: RowTable::TempPins, prefix: row_prefix(pinner) }));
        ids
    }

    /// Returns whether it was news.
    fn insert(&mut self, pin: TempPin, era: u32) -> bool {
        let (is_news, (last, ids)) = (self.pins.insert(pin), self.by_pinner.entry(pin.pinner).or_default());
        *last = era;
        ids.extend(is_news.then_some(pin.id));
        is_news
    }
}

fn row_prefix(pinner: Pinner) -> Vec<u8> {
    let mut prefix = Vec::new();
    codec::append_unversioned(&pinner, &mut prefix);
    prefix
}

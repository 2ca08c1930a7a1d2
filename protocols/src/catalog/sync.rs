//! This node's copy of the catalog, and how it is kept level with the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::{Item, JobRecord, NameRecord};
use crate::job::JobSpec;
use crate::membership::Membership;
use crate::message::{Answer, Message};
use crate::node::{Caller, Context, Signal};
use crate::{Digest, Effect, JobId, NodeId, RowOp, RowTable, Time, codec};

const COMPARE_PERIOD: Duration = Duration::from_secs(1);
const BUCKETS: usize = 256;
/// An exchange stops adding buckets at this size.
const EXCHANGE_BYTES: usize = 256 << 10;
const SOURCE_FAN_OUT: usize = 8;
const RELAY_FAN_OUT: usize = 3;
const MAX_UNSYNCED: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CatalogMessage {
    News(Item),
    /// Of the whole catalog. Answered by `Buckets` if the receiver's differs.
    Checksum(u64),
    Buckets(Vec<u64>),
    /// The sender's items of some buckets that differ, and which buckets it wants in return.
    Items {
        items: Vec<Item>,
        wanted: Vec<u8>,
    },
}

pub(crate) struct Catalog {
    /// A key's first byte is its bucket.
    items: BTreeMap<Digest, Item>,
    checksums: [u64; BUCKETS],
    active: BTreeMap<JobId, JobSpec>,
    unsynced: VecDeque<(u64, Caller)>,
    syncs: u64,
    compare_at: Time,
}

impl Catalog {
    pub fn new(stored: Vec<Item>) -> Self {
        let mut catalog = Self {
            items: BTreeMap::new(),
            checksums: [0; BUCKETS],
            active: BTreeMap::new(),
            unsynced: VecDeque::new(),
            syncs: 0,
            compare_at: COMPARE_PERIOD,
        };
        for item in stored {
            catalog.replace(item.key(), item);
        }
        catalog
    }

    /// The jobs that have not ended.
    pub fn active(&self) -> &BTreeMap<JobId, JobSpec> {
        &self.active
    }

    pub fn job(&self, id: JobId) -> Option<&JobRecord> {
        match self.items.get(&Item::job_key(id))? {
            Item::Job(record) => Some(record),
            Item::Name(_) => None,
        }
    }

    pub fn has_ended(&self, id: JobId) -> bool {
        !self.active.contains_key(&id) && self.job(id).is_some()
    }

    /// The record that a listed name belongs to, which is empty if the name was never used.
    pub fn name(&self, listed: &str) -> NameRecord {
        let name = NameRecord::base_name(listed);
        match self.items.get(&Item::name_key(name)) {
            Some(Item::Name(record)) => record.clone(),
            _ => NameRecord::new(name),
        }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.values()
    }

    /// Adds an item that this node made, and tells others.
    pub fn announce(&mut self, cx: &mut Context, members: &Membership, item: Item) {
        self.spread(cx, members, item, SOURCE_FAN_OUT);
    }

    pub fn handle_publish(&mut self, cx: &mut Context, members: &Membership, caller: Caller, item: Item) {
        if self.unsynced.len() >= MAX_UNSYNCED {
            return cx.answer(caller, Answer::Busy);
        }
        let key = item.key();
        if !self.spread(cx, members, item, RELAY_FAN_OUT) {
            // An earlier save of it may have failed.
            self.save(cx, key);
        }
        self.syncs += 1;
        self.unsynced.push_back((self.syncs, caller));
        cx.emit(Effect::Rows(RowOp::Sync { token: self.syncs }));
    }

    pub fn handle_synced(&mut self, cx: &mut Context, token: u64, result: &Result<(), String>) {
        while let Some((_, caller)) = self.unsynced.pop_front_if(|(waiting, _)| *waiting <= token) {
            let refusal = |cause| Answer::No(format!("cannot write to its disk ({cause})"));
            cx.answer(caller, result.as_ref().map_or_else(refusal, |()| Answer::Kept));
        }
    }

    pub fn handle_message(
        &mut self,
        cx: &mut Context,
        members: &Membership,
        from: NodeId,
        message: CatalogMessage,
    ) {
        let reply = match message {
            CatalogMessage::News(item) => {
                self.spread(cx, members, item, RELAY_FAN_OUT);
                return;
            }
            CatalogMessage::Checksum(theirs) if theirs == self.checksum() => return,
            CatalogMessage::Checksum(_) => CatalogMessage::Buckets(self.checksums.to_vec()),
            CatalogMessage::Buckets(theirs) => {
                let pairs = (0..=u8::MAX).zip(self.checksums.iter().zip(theirs));
                let mut differing: Vec<_> =
                    pairs.filter(|(_, (own, theirs))| *own != theirs).map(|pair| pair.0).collect();
                differing.shuffle(&mut cx.rng);
                let (items, wanted) = self.collect(differing);
                CatalogMessage::Items { items, wanted }
            }
            CatalogMessage::Items { items, wanted } => {
                let learned = items.into_iter().filter(|item| self.merge(cx, item.clone(), false)).count();
                if wanted.is_empty() {
                    if learned > 0 {
                        // There may be more than one exchange holds.
                        self.compare(cx, from);
                    }
                    return;
                }
                CatalogMessage::Items { items: self.collect(wanted).0, wanted: Vec::new() }
            }
        };
        cx.send(from, Message::Catalog(reply));
    }

    pub fn tick(&mut self, cx: &mut Context, members: &Membership) {
        if cx.due(&mut self.compare_at, COMPARE_PERIOD) {
            for peer in members.sample(cx, 1) {
                self.compare(cx, peer);
            }
        }
    }

    pub fn compare(&self, cx: &mut Context, peer: NodeId) {
        cx.send(peer, Message::Catalog(CatalogMessage::Checksum(self.checksum())));
    }

    fn checksum(&self) -> u64 {
        self.checksums.iter().fold(0, |all, bucket| all ^ bucket)
    }

    /// The items of as many of the buckets as fit an exchange, and which buckets those are.
    fn collect(&self, buckets: Vec<u8>) -> (Vec<Item>, Vec<u8>) {
        let (mut items, mut taken, mut bytes) = (Vec::new(), BTreeSet::new(), 0);
        for bucket in buckets {
            if bytes < EXCHANGE_BYTES && taken.insert(bucket) {
                let first = Digest(std::array::from_fn(|index| if index == 0 { bucket } else { 0 }));
                for (_, item) in self.items.range(first..).take_while(|(key, _)| key.0[0] == bucket) {
                    bytes += codec::encoded_len(item);
                    items.push(item.clone());
                }
            }
        }
        (items, taken.into_iter().collect())
    }

    /// Returns whether the item was news.
    fn spread(&mut self, cx: &mut Context, members: &Membership, item: Item, fan_out: usize) -> bool {
        let is_news = self.merge(cx, item.clone(), true);
        if is_news {
            for peer in members.sample(cx, fan_out) {
                cx.send(peer, Message::Catalog(CatalogMessage::News(item.clone())));
            }
        }
        is_news
    }

    fn merge(&mut self, cx: &mut Context, item: Item, fresh: bool) -> bool {
        let key = item.key();
        let known = self.items.get(&key);
        let joined = match known {
            Some(known) => known.clone().join(item),
            None => item,
        };
        if known == Some(&joined) {
            return false;
        }
        if let Item::Job(record) = &joined {
            cx.signal(Signal::JobChanged { job: record.id, fresh });
        }
        self.replace(key, joined);
        self.save(cx, key);
        true
    }

    fn save(&self, cx: &mut Context, key: Digest) {
        if let Some(item) = self.items.get(&key) {
            cx.save(RowTable::Catalog, key.0, item);
        }
    }

    fn replace(&mut self, key: Digest, item: Item) {
        if let Item::Job(record) = &item {
            match record.verdict {
                None => self.active.insert(record.id, record.spec.clone()),
                Some(_) => self.active.remove(&record.id),
            };
        }
        let checksum = |item: &Item| Digest::of_value("item", item).draw();
        let added = checksum(&item);
        let removed = self.items.insert(key, item).as_ref().map_or(0, checksum);
        self.checksums[usize::from(key.0[0])] ^= added ^ removed;
    }
}

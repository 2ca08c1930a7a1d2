//! Keeps this node's catalog level with the others', by anti-entropy.
//!
//! Whole catalogs are too large to compare. So two nodes compare one checksum, then those of 256 buckets, and swap only the
//! buckets that differ. A node that has erased a tombstone remembers it briefly, and tells whoever offers it to erase it too.
//!
//! Invariant: two nodes that keep comparing, with no new writes, end with equal checksums.

use std::collections::BTreeSet;

use rand::seq::SliceRandom;

use super::Item;
use super::store::Merged;
use crate::catalog::Mesh;
use crate::machine::{Caller, Context, Retention, Signal};
use crate::membership::AdminState;
use crate::message::{Answer, CatalogMessage, Message, Nack};
use crate::testing::{Rare, Sabotage};
use crate::{LogLine, NodeId, codec};

/// An exchange stops adding buckets at this size.
const EXCHANGE_BYTES: usize = 256 << 10;
const SOURCE_FAN_OUT: usize = 8;
const RELAY_FAN_OUT: usize = 3;

pub(crate) struct Gossip;

impl Gossip {
    /// Removes the jobs that are past their retention. That can wait for the comparisons to spread it.
    pub fn expire_jobs(cx: &mut Context, mesh: &mut Mesh) {
        let Some(uptime) = Retention::review(cx) else { return };
        let ended = |item: &Item| match item {
            Item::Job(record) if record.outcome.is_some() => Some(record.id),
            _ => None,
        };
        let old = Vec::from_iter(mesh.catalog.unchanged_since(uptime).filter_map(ended));
        if !old.is_empty() {
            let line =
                format!("jobs past this node's --retention, which now go from every node: {}", old.len());
            cx.log(LogLine::info("jobs_expired", line));
        }
        for job in old {
            cx.reach(Rare::JobExpired);
            mesh.catalog.merge(cx, Item::Expired(job), false);
        }
    }

    pub fn compare(cx: &mut Context, mesh: &Mesh, peer: NodeId) {
        send(cx, peer, CatalogMessage::Checksum(mesh.catalog.checksum()));
    }

    /// Adds an item that this node made, and tells others.
    pub fn announce(cx: &mut Context, mesh: &mut Mesh, item: Item) {
        spread(cx, mesh, item, SOURCE_FAN_OUT);
    }

    /// As [`Self::announce`], in few messages. Comparisons take them further.
    pub fn announce_all(cx: &mut Context, mesh: &mut Mesh, items: Vec<Item>) {
        let (peers, mut bytes) = (mesh.members.sample(cx, SOURCE_FAN_OUT), 0);
        Self::merge_all(cx, mesh, items.clone());
        let fills_exchange = |item: &Item| {
            bytes += codec::encoded_len(item);
            let is_full = bytes >= EXCHANGE_BYTES;
            bytes *= usize::from(!is_full);
            is_full
        };
        for batch in items.split_inclusive(fills_exchange) {
            for &peer in &peers {
                send(cx, peer, CatalogMessage::Items { items: batch.into(), wanted: Vec::new() });
            }
        }
    }

    pub fn merge_all(cx: &mut Context, mesh: &mut Mesh, items: Vec<Item>) {
        items.into_iter().for_each(|item| drop(mesh.catalog.merge(cx, item, true)));
    }

    /// Tells a node that it has left, which it may not know.
    pub fn dismiss(cx: &mut Context, node: NodeId) {
        let item = Item::AdminState { node, counter: 0, admin_state: AdminState::Left };
        send(cx, node, CatalogMessage::News(item));
    }

    pub fn handle_publish(cx: &mut Context, mesh: &mut Mesh, caller: Caller, item: Item) {
        let key = item.key();
        if !spread(cx, mesh, item, RELAY_FAN_OUT) {
            // An earlier save of it may have failed.
            mesh.catalog.save(cx, key);
        }
        if mesh.members.admin_state(cx.me) >= AdminState::Leaving {
            cx.answer(caller, Answer::No(Nack::Leaving));
        } else if cx.is_sabotaged(Sabotage::AcknowledgeItemBeforeSync) {
            cx.answer(caller, Answer::Kept);
        } else {
            cx.signal(Signal::AnswerOnceSynced(caller, Answer::Kept));
        }
    }

    pub fn handle_message(cx: &mut Context, mesh: &mut Mesh, from: NodeId, message: CatalogMessage) {
        match message {
            CatalogMessage::News(item) => drop(spread(cx, mesh, item, RELAY_FAN_OUT)),
            CatalogMessage::Checksum(theirs) if theirs == mesh.catalog.checksum() => {}
            CatalogMessage::Checksum(_) => {
                send(cx, from, CatalogMessage::Buckets(mesh.catalog.checksums.to_vec()))
            }
            CatalogMessage::Buckets(theirs) => {
                let pairs = (0..=u8::MAX).zip(mesh.catalog.checksums.iter().zip(theirs));
                let mut differing: Vec<_> =
                    pairs.filter(|(_, (own, theirs))| *own != theirs).map(|pair| pair.0).collect();
                differing.shuffle(&mut cx.rng);
                let (items, wanted) = collect(mesh, differing);
                send(cx, from, CatalogMessage::Items { items, wanted });
            }
            CatalogMessage::Items { items, wanted } => take_items(cx, mesh, from, items, wanted),
            CatalogMessage::Forget(tombstones) => {
                for tombstone in tombstones {
                    mesh.catalog.merge(cx, tombstone.clone(), false);
                    mesh.catalog.erase(cx, tombstone);
                }
            }
        }
    }
}

fn take_items(cx: &mut Context, mesh: &mut Mesh, from: NodeId, items: Vec<Item>, wanted: Vec<u8>) {
    let (mut has_learned, mut erased) = (false, Vec::new());
    for item in items {
        match mesh.catalog.merge(cx, item, false) {
            Merged::News => has_learned = true,
            Merged::Erased(tombstone) => erased.push(*tombstone),
            Merged::Known => {}
        }
    }
    if !erased.is_empty() {
        send(cx, from, CatalogMessage::Forget(erased));
    }
    if !wanted.is_empty() {
        send(cx, from, CatalogMessage::Items { items: collect(mesh, wanted).0, wanted: Vec::new() });
    } else if has_learned {
        // There may be more than one exchange holds.
        Gossip::compare(cx, mesh, from);
    }
}

/// The items of as many of the buckets as fit an exchange, and which buckets those are.
fn collect(mesh: &Mesh, buckets: Vec<u8>) -> (Vec<Item>, Vec<u8>) {
    let (mut items, mut taken, mut bytes) = (Vec::new(), BTreeSet::new(), 0);
    // A node that has left hears of no more removals, and a newcomer may not know to refuse it.
    let has_left = mesh.members.admin_state(mesh.members.me().id) == AdminState::Left;
    let is_given = |item: &&Item| !has_left || matches!(item, Item::AdminState { .. });
    for bucket in buckets {
        if bytes < EXCHANGE_BYTES && taken.insert(bucket) {
            for item in mesh.catalog.bucket(bucket).filter(is_given) {
                bytes += codec::encoded_len(item);
                items.push(item.clone());
            }
        }
    }
    (items, taken.into_iter().collect())
}

/// Returns whether the item was news.
fn spread(cx: &mut Context, mesh: &mut Mesh, item: Item, fan_out: usize) -> bool {
    let is_news = mesh.catalog.merge(cx, item.clone(), true) == Merged::News;
    if is_news {
        for peer in mesh.members.sample(cx, fan_out) {
            send(cx, peer, CatalogMessage::News(item.clone()));
        }
    }
    is_news
}

fn send(cx: &mut Context, to: NodeId, message: CatalogMessage) {
    cx.send(to, Message::Catalog(message));
}

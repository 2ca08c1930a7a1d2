//! Keeps this node's catalog level with the others'.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::Item;
use super::store::Merged;
use crate::membership::Standing;
use crate::message::{Answer, Message, Miss};
use crate::node::{Caller, Context, Mesh, Signal};
use crate::testing::Sabotage;
use crate::{NodeId, Time, codec};

const COMPARE_PERIOD: Duration = Duration::from_secs(1);
/// An exchange stops adding buckets at this size.
const EXCHANGE_BYTES: usize = 256 << 10;
const SOURCE_FAN_OUT: usize = 8;
const RELAY_FAN_OUT: usize = 3;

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
    /// Tombstones that every member has had, and that the sender has erased.
    Forget(Vec<Item>),
}

pub(crate) struct Gossip {
    compare_at: Time,
}

impl Default for Gossip {
    fn default() -> Self {
        Self { compare_at: COMPARE_PERIOD }
    }
}

impl Gossip {
    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh) {
        if cx.due(&mut self.compare_at, COMPARE_PERIOD) {
            for peer in mesh.members.sample(cx, 1) {
                cx.signal(Signal::Met(peer));
            }
        }
    }

    pub fn compare(cx: &mut Context, mesh: &Mesh, peer: NodeId) {
        send(cx, mesh, peer, CatalogMessage::Checksum(mesh.catalog.checksum()));
    }

    /// Adds an item that this node made, and tells others.
    pub fn announce(cx: &mut Context, mesh: &mut Mesh, item: Item) {
        spread(cx, mesh, item, SOURCE_FAN_OUT);
    }

    /// Adds an item that can wait for the comparisons to spread it.
    pub fn add_quietly(cx: &mut Context, mesh: &mut Mesh, item: Item) {
        mesh.catalog.merge(cx, item, false);
    }

    /// Tells a node that it has left, which it may not know.
    pub fn dismiss(cx: &mut Context, node: NodeId) {
        let item = Item::Standing { node, counter: 0, standing: Standing::Left };
        cx.send(node, Message::Catalog(CatalogMessage::News(item)));
    }

    pub fn handle_publish(cx: &mut Context, mesh: &mut Mesh, caller: Caller, item: Item) {
        let key = item.key();
        if !spread(cx, mesh, item, RELAY_FAN_OUT) {
            // An earlier save of it may have failed.
            mesh.catalog.save(cx, key);
        }
        if mesh.members.standing(cx.me) >= Standing::Leaving {
            cx.answer(caller, Answer::No(Miss::Leaving));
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
                send(cx, mesh, from, CatalogMessage::Buckets(mesh.catalog.checksums.to_vec()))
            }
            CatalogMessage::Buckets(theirs) => {
                let pairs = (0..=u8::MAX).zip(mesh.catalog.checksums.iter().zip(theirs));
                let mut differing: Vec<_> =
                    pairs.filter(|(_, (own, theirs))| *own != theirs).map(|pair| pair.0).collect();
                differing.shuffle(&mut cx.rng);
                let (items, wanted) = collect(mesh, from, differing);
                send(cx, mesh, from, CatalogMessage::Items { items, wanted });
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
        send(cx, mesh, from, CatalogMessage::Forget(erased));
    }
    if !wanted.is_empty() {
        send(
            cx,
            mesh,
            from,
            CatalogMessage::Items { items: collect(mesh, from, wanted).0, wanted: Vec::new() },
        );
    } else if has_learned {
        // There may be more than one exchange holds.
        Gossip::compare(cx, mesh, from);
    }
}

/// The items of as many of the buckets as fit an exchange, and which buckets those are.
fn collect(mesh: &Mesh, reader: NodeId, buckets: Vec<u8>) -> (Vec<Item>, Vec<u8>) {
    let (mut items, mut taken, mut bytes) = (Vec::new(), BTreeSet::new(), 0);
    let version = mesh.members.version_for(reader);
    // A node that has left hears of no more removals, and a newcomer may not know to refuse it.
    let has_left = mesh.members.standing(mesh.members.me().id) == Standing::Left;
    let is_given =
        |item: &&Item| item.version() <= version && (!has_left || matches!(item, Item::Standing { .. }));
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
            send(cx, mesh, peer, CatalogMessage::News(item.clone()));
        }
    }
    is_news
}

/// A node of an old version may join a mesh that has moved on. It hears only what it can read.
fn send(cx: &mut Context, mesh: &Mesh, to: NodeId, message: CatalogMessage) {
    let message = Message::Catalog(message);
    if message.version() <= mesh.members.version_for(to) {
        cx.send(to, message);
    }
}

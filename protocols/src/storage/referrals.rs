//! Spreads a chunk that many nodes want as a tree.
//!
//! Every node of a large mesh may ask for a job's model at once, which would swamp its few holders. So each node sends a
//! chunk to a few others, and refers the rest to those. One that is still fetching it has them wait.
//!
//! Invariant: a referral names a node that was promised the chunk. A fetcher whose referrals fail insists at the holders.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::seq::IndexedRandom;

use super::{ChunkStore, Fetcher};
use crate::machine::{Caller, Context};
use crate::message::{Answer, Nack};
use crate::testing::Rare;
use crate::{ChunkId, NodeId, Time};

const FAN_OUT: usize = 4;
const MEMORY_TIME: Duration = Duration::from_secs(30);
const MAX_CHUNKS: usize = 4096;

#[derive(Default)]
pub(crate) struct Referrals {
    served: BTreeMap<ChunkId, Vec<NodeId>>,
    forget_at: Time,
}

impl Referrals {
    pub fn handle_share(
        &mut self,
        cx: &mut Context,
        (store, fetcher): (&mut ChunkStore, &Fetcher),
        caller: Caller,
        id: ChunkId,
        is_referred: bool,
    ) {
        let is_coming = is_referred && fetcher.is_fetching(id);
        if !store.has(id) && !is_coming {
            return cx.answer(caller, Answer::No(Nack::Lacks));
        }
        if cx.due(&mut self.forget_at, MEMORY_TIME) || self.served.len() >= MAX_CHUNKS {
            self.served.clear();
        }
        let served = self.served.entry(id).or_default();
        if served.len() < FAN_OUT && !served.contains(&caller.node) {
            served.push(caller.node);
        }
        match served.choose(&mut cx.rng) {
            Some(&other) if !served.contains(&caller.node) => {
                cx.reach(Rare::FetchReferred);
                cx.answer(caller, Answer::Referred(other));
            }
            _ if store.has(id) => store.handle_get(cx, caller, id),
            _ => cx.answer(caller, Answer::Busy),
        }
    }
}

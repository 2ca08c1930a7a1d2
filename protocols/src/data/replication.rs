//! The polls that put copies of a chunk or a catalog item on the nodes where they belong.

use std::time::Duration;

use crate::canvass::{Poll, Tally};
use crate::catalog::Item;
use crate::membership::{Membership, Placed};
use crate::message::{CacheUse, Miss, Question};
use crate::{Chunk, ChunkId, JobId};

const PATIENCE: Duration = Duration::from_secs(2);
/// Patience grows with a chunk's size, as if it shared a slow link with several others.
const SLOW_BYTES_PER_MS: u64 = 200;
const MAX_PATIENCE: Duration = Duration::from_secs(10);
/// Leaves a client time to hear of the failure within 30 s.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(20);
/// Copies may lie a little down the ranking, where a node was full or away.
const EXTRA_PLACES: usize = 2;
const COUNTED_PLACES: usize = 16;
const NAMED_NODES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Copies {
    /// This many, or one on every storing member if there are fewer. For what is acknowledged to a user.
    Required(u8),
    /// This many if the nodes answer, and at least one. A running job makes do with the survivors.
    Wished(u8),
}

pub(crate) fn put(members: &Membership, chunk: Chunk, copies: Copies, cache: CacheUse) -> Poll {
    let patience = PATIENCE + Duration::from_millis(chunk.bytes().len() as u64 / SLOW_BYTES_PER_MS);
    Poll {
        patience: patience.min(MAX_PATIENCE),
        ..poll(members, chunk.id().into(), Question::put(members, chunk, cache), copies)
    }
}

pub(crate) fn publish(members: &Membership, item: Item, copies: Copies) -> Poll {
    let version = item.version();
    let mut poll = poll(members, item.place(), Question::Publish(Box::new(item)), copies);
    poll.candidates.retain(|&node| members.version_for(node) >= version);
    // Every node keeps the catalog, so a notice can make do with this one.
    if poll.candidates.is_empty() && matches!(copies, Copies::Wished(_)) {
        (poll.candidates, poll.wanted) = (vec![members.me().id], 1);
    }
    poll
}

/// Succeeds if `put` would be needless. With `reads`, each copy is checked against its hash.
pub(crate) fn holds(members: &Membership, id: ChunkId, replicas: u8, reads: bool) -> Poll {
    let question = Question::Keep { id, reads, is_cached: false };
    let mut poll = poll(members, id.into(), question, Copies::Required(replicas));
    poll.candidates.retain(|&node| members.is_responsive(node));
    poll.candidates.truncate(poll.wanted + EXTRA_PLACES);
    Poll { time_limit: PATIENCE, ..poll }
}

/// Finds up to `replicas` live copies of a cached output, looking further down the ranking than `holds` does.
pub(crate) fn count(members: &Membership, id: ChunkId, replicas: u8, job: JobId) -> Poll {
    let question = Question::keep(members, id, false, CacheUse::By(job));
    let mut poll = poll(members, id.into(), question, Copies::Wished(replicas));
    poll.candidates.truncate(poll.wanted + COUNTED_PLACES);
    poll
}

/// Has every copy read that lies anywhere near its place.
pub(crate) fn verify(members: &Membership, id: ChunkId, replicas: u8) -> Poll {
    let ranked = members.best_present(id, usize::from(replicas) + COUNTED_PLACES);
    let candidates = ranked.into_iter().chain(members.former_holders().take(COUNTED_PLACES)).collect();
    Poll::of_each(Question::Verify(id), candidates, MAX_PATIENCE)
}

fn poll(members: &Membership, place: Placed, question: Question, copies: Copies) -> Poll {
    let mut candidates = members.ranking_responsive_first(place);
    let (Copies::Required(replicas) | Copies::Wished(replicas)) = copies;
    let wanted = candidates.len().min(replicas.into()).max(1);
    let enough = match copies {
        Copies::Required(_) => wanted,
        Copies::Wished(_) => {
            candidates.retain(|&node| members.is_present(node));
            1
        }
    };
    Poll { question, candidates, wanted, enough, spare: 0, patience: PATIENCE, time_limit: TIME_LIMIT }
}

/// Says why a poll of this module failed.
pub(crate) fn shortfall(members: &Membership, tally: &Tally) -> String {
    if tally.yes.is_empty() && tally.no.is_empty() {
        return "no reachable member stores data: start one with a --storage above 0".into();
    }
    let named = tally.no.iter().take(NAMED_NODES);
    let reasons: Vec<_> =
        named.map(|(node, reason)| format!("node {} {reason}", members.describe(*node))).collect();
    let is_full = |(_, miss): &(_, Miss)| matches!(miss, Miss::OverQuota | Miss::DiskFull | Miss::Disk(_));
    let remedy = if tally.no.iter().any(is_full) {
        "free some space, `meshctl rm` some packs, raise --storage"
    } else {
        "bring those nodes back"
    };
    let (stored, enough, reasons) = (tally.yes.len(), tally.enough, reasons.join(" and "));
    let fewer = if enough > 1 { ", or lower --replicas" } else { "" };
    format!("only {stored} of {enough} copies could be stored, as {reasons}: {remedy}, add a node{fewer}")
}

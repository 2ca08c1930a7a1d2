//! The calls that put copies of a chunk or a catalog item on the nodes where they belong.

use std::time::Duration;

use crate::catalog::Item;
use crate::machine::{Call, Tally};
use crate::membership::{Members, Placed};
use crate::message::{Keeping, Nack, Pinner, Question};
use crate::{Chunk, ChunkId};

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
    /// This many, or one on every node that is up if there are fewer. For the input of a job that is running.
    OfSurvivors(u8),
}

pub(crate) fn put(members: &Members, chunk: Chunk, copies: Copies, keeping: Keeping) -> Call {
    let patience = PATIENCE + Duration::from_millis(chunk.bytes().len() as u64 / SLOW_BYTES_PER_MS);
    Call {
        patience: patience.min(MAX_PATIENCE),
        ..call(members, chunk.id().into(), Question::Put { chunk, keeping }, copies)
    }
}

pub(crate) fn publish(members: &Members, item: Item, copies: Copies) -> Call {
    // A job is first synced by its coordinators.
    let place = if let Item::Job(record) = &item { record.id.into() } else { item.key().into() };
    let mut call = call(members, place, Question::Publish(Box::new(item)), copies);
    // Every node keeps the catalog, so a notice can make do with this one.
    if call.candidates.is_empty() && matches!(copies, Copies::Wished(_)) {
        (call.candidates, call.wanted) = (vec![members.me().id], 1);
    }
    call
}

/// Succeeds if `put` would be needless. With `reads`, each copy is checked against its hash.
pub(crate) fn holds(members: &Members, id: ChunkId, replicas: u8, reads: bool, pinner: Pinner) -> Call {
    let question = Question::Keep { id, reads, keeping: pinner.into() };
    let mut call = call(members, id.into(), question, Copies::Required(replicas));
    // Sending a chunk again is quicker than asking over a slow link for each.
    let is_enough = call.candidates.get(call.wanted - 1).is_some_and(|&last| members.is_prompt(last));
    call.candidates
        .retain(|&node| if is_enough { members.is_prompt(node) } else { members.is_responsive(node) });
    call.candidates.truncate(call.wanted + EXTRA_PLACES);
    Call { time_limit: PATIENCE, ..call }
}

/// Finds up to `replicas` live copies of an earlier output, looking further down the ranking than `holds` does.
pub(crate) fn count(members: &Members, id: ChunkId, replicas: u8, keeping: Keeping) -> Call {
    let question = Question::Keep { id, reads: false, keeping };
    let mut call = call(members, id.into(), question, Copies::Wished(replicas));
    call.candidates.truncate(call.wanted + COUNTED_PLACES);
    call
}

/// Has every copy read that lies anywhere near its place.
pub(crate) fn verify(members: &Members, id: ChunkId, replicas: u8) -> Call {
    let ranked = members.best_present(id, usize::from(replicas) + COUNTED_PLACES);
    let candidates = ranked.into_iter().chain(members.former_holders().take(COUNTED_PLACES)).collect();
    Call::of_each(Question::Verify(id), candidates, MAX_PATIENCE)
}

fn call(members: &Members, place: Placed, question: Question, copies: Copies) -> Call {
    let mut candidates = members.ranking_responsive_first(place);
    let (Copies::Required(replicas) | Copies::Wished(replicas) | Copies::OfSurvivors(replicas)) = copies;
    let wanted = candidates.len().min(replicas.into()).max(1);
    let enough = match copies {
        Copies::Required(_) => wanted,
        Copies::Wished(_) => {
            candidates.retain(|&node| members.is_present(node));
            1
        }
        Copies::OfSurvivors(_) => {
            candidates.retain(|&node| members.is_present(node));
            wanted.min(candidates.len()).max(1)
        }
    };
    Call { question, candidates, wanted, enough, spare: 0, patience: PATIENCE, time_limit: TIME_LIMIT }
}

/// Says why a call of this module failed.
pub(crate) fn shortfall(members: &Members, tally: &Tally) -> String {
    if tally.yes.is_empty() && tally.no.is_empty() {
        return "no reachable member stores data: start one with a --storage above 0".into();
    }
    let named = tally.no.iter().take(NAMED_NODES);
    let reasons: Vec<_> =
        named.map(|(node, reason)| format!("node {} {reason}", members.describe(*node))).collect();
    let is_full = |(_, nack): &(_, Nack)| matches!(nack, Nack::OverQuota | Nack::DiskFull | Nack::Disk(_));
    let remedy = if tally.no.iter().any(is_full) {
        "free some space, `meshctl rm` some packs and wait up to three --grace periods, raise --storage"
    } else {
        "bring those nodes back"
    };
    let (stored, enough, reasons) = (tally.yes.len(), tally.enough, reasons.join(" and "));
    let fewer = if enough > 1 { ", or lower --replicas" } else { "" };
    format!("only {stored} of {enough} copies could be stored, as {reasons}: {remedy}, add a node{fewer}")
}

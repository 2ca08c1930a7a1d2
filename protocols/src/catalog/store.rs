//! This node's copy of the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{ActiveJobs, Chains, Item, JobRecord, NameRecord, StoredItem, Token, Writer};
use crate::job::{Ending, JobSpec, Selector};
use crate::machine::{Context, Signal};
use crate::membership::AdminState;
use crate::testing::{Rare, Sabotage};
use crate::{Digest, Effect, JobId, NodeId, PackId, RowOp, RowTable};

pub(super) const BUCKETS: usize = 256;
/// Longer than any message is repeated or on its way.
const ERASED_MEMORY: Duration = Duration::from_secs(30);

pub(crate) struct Catalog {
    /// A key's first byte is its bucket.
    items: BTreeMap<Digest, StoredItem>,
    pub(super) checksums: [u64; BUCKETS],
    tombstones: usize,
    active: ActiveJobs,
    pub(super) chains: Chains,
    /// By the label and a hash of its value, which may be long.
    labelled: BTreeSet<(String, u64, JobId)>,
    /// For each concurrency group, after that of every job that it has had.
    next_turns: BTreeMap<String, u64>,
    /// Erased tombstones, which are not taken back from nodes that have yet to erase theirs.
    erased: BTreeMap<Digest, StoredItem>,
}

#[derive(PartialEq)]
pub(super) enum Merged {
    News,
    Known,
    /// This tombstone covers the item, and has been erased.
    Erased(Box<Item>),
}

impl AsRef<ActiveJobs> for Catalog {
    fn as_ref(&self) -> &ActiveJobs {
        &self.active
    }
}

impl Catalog {
    pub fn new(stored: Vec<StoredItem>) -> Self {
        let (items, active, chains, labelled, next_turns, erased) = Default::default();
        let mut catalog = Self {
            items,
            checksums: [0; BUCKETS],
            tombstones: 0,
            active,
            chains,
            labelled,
            next_turns,
            erased,
        };
        for entry in stored {
            catalog.replace(entry.item.key(), Some(entry));
        }
        catalog
    }

    /// The jobs that have not ended and wait for no other, and the helpers of the rest.
    pub fn active(&self) -> &BTreeMap<JobId, JobSpec> {
        self.active.active()
    }

    /// The spec of a job that is active, or waits for another.
    pub fn unfinished(&self, id: JobId) -> Option<&JobSpec> {
        self.job(id).filter(|record| record.is_unfinished()).map(|record| &record.spec)
    }

    pub fn job(&self, id: JobId) -> Option<&JobRecord> {
        match self.get(Item::job_key(id))? {
            Item::Job(record) => Some(record),
            _ => None,
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = &JobRecord> {
        self.items().filter_map(|item| if let Item::Job(record) = item { Some(&**record) } else { None })
    }

    pub fn labelled(&self, Selector { label, value, without, ended_only }: &Selector) -> Vec<&JobRecord> {
        let [first, last] = value.as_deref().map_or([0, u64::MAX], |value| [hash(value); 2]);
        let jobs = self
            .labelled
            .range((label.clone(), first, JobId([0; 8]))..=(label.clone(), last, JobId([u8::MAX; 8])));
        let is_picked = |record: &&JobRecord| {
            value.as_ref().is_none_or(|value| record.labels.get(label) == Some(value))
                && without.as_ref().is_none_or(|other| !record.labels.contains_key(other))
                && (record.outcome.is_some() || !ended_only)
        };
        let mut picked = Vec::from_iter(jobs.filter_map(|&(.., job)| self.job(job)).filter(is_picked));
        picked.sort_by_cached_key(|record| record.spec.group().map(|group| group.turn));
        picked
    }

    pub fn next_turn(&self, group: &str) -> u64 {
        self.next_turns.get(group).copied().unwrap_or(0)
    }

    pub fn token(&self, hash: Digest) -> Option<&Token> {
        match self.get(Item::token_key(hash))? {
            Item::Token(token) => Some(token),
            _ => None,
        }
    }

    /// Until its tombstone is erased.
    pub fn is_removed(&self, id: JobId) -> bool {
        matches!(self.get(Item::job_key(id)), Some(Item::Expired(_)))
    }

    pub fn has_ended(&self, id: JobId) -> bool {
        self.unfinished(id).is_none() && self.items.contains_key(&Item::job_key(id))
    }

    /// The record that a listed name belongs to, which is empty if the name was never used.
    pub fn name(&self, listed: &str) -> NameRecord {
        let name = NameRecord::base_name(listed);
        let key = Item::name_key(name);
        match self.get(key).or(self.erased.get(&key).map(|erased| &erased.item)) {
            Some(Item::Name(record)) => record.clone(),
            _ => NameRecord::new(name),
        }
    }

    pub fn writer(&self, cx: &Context) -> Writer {
        let floor = if let Some(&Item::Floor(floor)) = self.get(Item::Floor(0).key()) { floor } else { 0 };
        Writer { node: cx.me, boot: cx.boot, floor }
    }

    /// The item that puts a member in another state, and whether that is a change.
    pub fn next_admin_state(&self, node: NodeId, admin_state: AdminState) -> (Item, bool) {
        let (last, known) = match self.get(Item::admin_state_key(node)) {
            Some(&Item::AdminState { counter, admin_state, .. }) => (counter, admin_state),
            _ => (0, AdminState::default()),
        };
        let is_change = known != admin_state && known != AdminState::Left;
        (Item::AdminState { node, counter: last.saturating_add(1), admin_state }, is_change)
    }

    pub fn admin_states(&self) -> BTreeMap<NodeId, AdminState> {
        let admin_state = |item: &Item| {
            if let Item::AdminState { node, admin_state, .. } = *item {
                Some((node, admin_state))
            } else {
                None
            }
        };
        self.items().filter_map(admin_state).collect()
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.values().map(|entry| &entry.item)
    }

    /// How many items are not tombstones.
    pub fn live_count(&self) -> usize {
        self.items.len() - self.tombstones
    }

    /// The items that have not changed since before this uptime.
    pub fn unchanged_since(&self, uptime: Duration) -> impl Iterator<Item = &Item> {
        self.items.values().filter(move |entry| entry.changed_at < uptime).map(|entry| &entry.item)
    }

    pub fn pins(&self) -> BTreeMap<PackId, u8> {
        let mut pins = BTreeMap::new();
        for (pack, replicas) in self.items().flat_map(Item::pins) {
            pins.insert(pack, replicas.max(pins.get(&pack).copied().unwrap_or(1)));
        }
        pins
    }

    pub fn checksum(&self) -> u64 {
        self.checksums.iter().fold(0, |all, bucket| all ^ bucket)
    }

    /// Call once every member has synced all that this node had at `uptime`.
    pub fn erase_tombstones(&mut self, cx: &mut Context, uptime: Duration) {
        self.erased.retain(|_, erased| erased.changed_at + ERASED_MEMORY >= uptime);
        let seen: Vec<_> = self.unchanged_since(uptime).filter(|item| item.is_tombstone()).cloned().collect();
        seen.into_iter().for_each(|tombstone| self.erase(cx, tombstone));
    }

    /// Erases a tombstone that every member has had, unless the item has been written again since.
    pub(super) fn erase(&mut self, cx: &mut Context, tombstone: Item) {
        let key = tombstone.key();
        if !tombstone.is_tombstone() || self.get(key).is_none_or(|known| *known != tombstone) {
            return;
        }
        if let Item::Name(record) = &tombstone {
            self.merge(cx, Item::Floor(record.counter()), false);
        }
        cx.reach(Rare::TombstoneErased);
        cx.emit(Effect::Rows(RowOp::Erase { table: RowTable::Catalog, prefix: key.0.into() }));
        self.replace(key, None);
        self.erased.insert(key, StoredItem { item: tombstone, changed_at: cx.uptime() });
    }

    pub(super) fn bucket(&self, bucket: u8) -> impl Iterator<Item = &Item> {
        let first = Digest(std::array::from_fn(|index| if index == 0 { bucket } else { 0 }));
        self.items.range(first..).take_while(move |(key, _)| key.0[0] == bucket).map(|(_, entry)| &entry.item)
    }

    pub(super) fn merge(&mut self, cx: &mut Context, item: Item, fresh: bool) -> Merged {
        let key = item.key();
        let (known, erased) = (self.get(key), self.erased.get(&key).map(|erased| &erased.item));
        let joined = match known.or(erased) {
            Some(known) => known.clone().join(item),
            None => item,
        };
        if erased == Some(&joined) {
            cx.reach(Rare::ErasedOffered);
            return Merged::Erased(Box::new(joined));
        }
        let is_cancelled = |record: &JobRecord| {
            record.outcome.as_ref().is_some_and(|outcome| outcome.ending == Ending::Cancelled)
        };
        let is_ignored = cx.is_sabotaged(Sabotage::IgnoreCancellation)
            && matches!(&joined, Item::Job(record) if is_cancelled(record));
        debug_assert_eq!(joined.key(), key, "a join keeps its key");
        if known == Some(&joined) || is_ignored {
            return Merged::Known;
        }
        let [old_helper, new_helper] = [known, Some(&joined)].map(|item| match item {
            Some(Item::Job(record)) if record.outcome.is_none() => Some(record.spec.helper(record.id)?.0),
            _ => None,
        });
        for job in old_helper.into_iter().chain(new_helper).filter(|_| old_helper != new_helper) {
            cx.signal(Signal::JobChanged { job, fresh });
        }
        match joined {
            Item::Job(ref record) => cx.signal(Signal::JobChanged { job: record.id, fresh }),
            Item::Expired(job) => cx.signal(Signal::JobChanged { job, fresh }),
            Item::AdminState { node, admin_state, .. } => {
                cx.signal(Signal::AdminStateChanged(node, admin_state))
            }
            Item::Name(_) | Item::Floor(_) | Item::Token(_) | Item::Revoked(_) => {}
        }
        if known.is_some() && joined.is_tombstone() {
            cx.signal(Signal::Unpinned);
        }
        let has_reopened = matches!((matches!(known, Some(Item::Job(record)) if record.outcome.is_some()), &joined), (true, Item::Job(record)) if record.outcome.is_none());
        debug_assert!(!has_reopened, "a job that has ended stays so");
        self.erased.remove(&key);
        self.replace(key, Some(StoredItem { item: joined, changed_at: cx.uptime() }));
        self.save(cx, key);
        Merged::News
    }

    pub(super) fn save(&self, cx: &mut Context, key: Digest) {
        if let Some(entry) = self.items.get(&key) {
            cx.save(RowTable::Catalog, key.0, entry);
        }
    }

    pub fn get(&self, key: Digest) -> Option<&Item> {
        self.items.get(&key).map(|entry| &entry.item)
    }

    fn replace(&mut self, key: Digest, entry: Option<StoredItem>) {
        let checksum = |entry: &StoredItem| Digest::of_value("item", &entry.item).draw();
        if let Some(old) = self.items.remove(&key) {
            self.checksums[usize::from(key.0[0])] ^= checksum(&old);
            self.tombstones -= usize::from(old.item.is_tombstone());
            if let Item::Job(record) = old.item {
                for job in self.chains.remove(&record).into_iter().chain([record.id]) {
                    self.active.set(job, None, false);
                }
                for (label, value) in record.labels {
                    self.labelled.remove(&(label, hash(&value), record.id));
                }
            }
        }
        let Some(entry) = entry else { return };
        self.checksums[usize::from(key.0[0])] ^= checksum(&entry);
        self.tombstones += usize::from(entry.item.is_tombstone());
        if let Item::Job(record) = &entry.item {
            self.labelled
                .extend(record.labels.iter().map(|(label, value)| (label.clone(), hash(value), record.id)));
            if let Some(group) = record.spec.group() {
                let next = self.next_turns.entry(group.name).or_default();
                *next = group.turn.saturating_add(1).max(*next);
            }
            if let Some((helper, spec)) = self.chains.add(record) {
                self.active.set(helper, Some(spec), false);
            }
            let spec = (record.is_unfinished() && record.spec.is_complete()).then(|| record.spec.clone());
            self.active.set(record.id, spec, record.is_salvaging());
        }
        self.items.insert(key, entry);
    }
}

fn hash(value: &str) -> u64 {
    Digest::of(value.as_bytes()).draw()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_removed_frees_its_place() {
        let stored = |item| StoredItem { item, changed_at: Duration::ZERO };
        let (job, token) = (Item::Expired(JobId::default()), Item::Revoked(Digest::of(b"token")));
        let mut catalog = Catalog::new([job.clone(), token, Item::Floor(1)].map(stored).into());
        assert_eq!(catalog.live_count(), 1);
        catalog.replace(job.key(), None);
        assert_eq!(catalog.live_count(), 1);
    }
}

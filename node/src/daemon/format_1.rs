//! Brings the catalog rows of a data folder of format 1 into format 2.
//!
//! Format 2 gave names, tokens and jobs an extension map, and put labels and a concurrency group in the place of what a
//! job knew of NodeODM. Every node makes the same bytes of a row, so their catalogs still agree.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mesh_protocols::catalog::{Item, JobRecord, NameRecord, Pin, PinsEverything, StoredItem, Token};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::extensions::Extensions;
use mesh_protocols::job::{Computation, DeviceChoice, JobSpec, Labels, Limits, Needs, Outcome, Scheduling};
use mesh_protocols::membership::AdminState;
use mesh_protocols::{Digest, JobId, NodeId};
use serde::{Deserialize, Serialize};

use super::nodeodm::labels;

#[derive(Serialize, Deserialize)]
struct Row(OldItem, Duration);

impl Format for Row {
    const NAME: &'static str = StoredItem::NAME;
}

#[derive(Serialize, Deserialize)]
enum OldItem {
    Name(OldName),
    Job(JobId, Box<OldSpec>, Option<Box<Outcome>>, BTreeSet<AfterEnd>),
    AdminState(NodeId, u64, AdminState),
    Expired(JobId),
    Floor(u64),
    Token(Digest, String, u32),
    Revoked(Digest),
}

#[derive(Serialize, Deserialize)]
struct OldName(String, BTreeMap<(u64, NodeId, u32), Option<Pin>>, BTreeMap<NodeId, (u32, u64)>);

/// A name's fields are private, so the new one is made through its bytes.
#[derive(Serialize, Deserialize)]
struct WithExtensions<T>(T, Extensions);

impl Format for WithExtensions<OldName> {
    const NAME: &'static str = StoredItem::NAME;
}

#[derive(Serialize, Deserialize)]
struct NewName(NameRecord);

impl Format for NewName {
    const NAME: &'static str = StoredItem::NAME;
}

#[derive(Serialize, Deserialize)]
struct OldSpec {
    computation: Computation,
    device: DeviceChoice,
    use_cache: bool,
    replicas: u8,
    priority: i32,
    limits: Limits,
    needs: Needs,
    scheduling: Scheduling,
    speculates: bool,
    title: String,
    submitted_unix_ms: u64,
    task: Option<OldTask>,
}

/// Of the NodeODM API.
#[derive(Serialize, Deserialize)]
struct OldTask {
    uuid: String,
    note: String,
    width: u16,
    is_reported: bool,
    turn: u64,
    taker: NodeId,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum AfterEnd {
    Reported,
    Withdrawn,
}

/// A row that is damaged stays as it is, and the start then refuses it.
pub fn migrate(row: &[u8]) -> Option<Vec<u8>> {
    let Row(item, changed_at) = codec::decode(row).ok()?;
    let item = match item {
        OldItem::Name(name) => {
            let bytes = codec::encode(&WithExtensions(name, Extensions::default()));
            Item::Name(codec::decode::<NewName>(&bytes).ok()?.0)
        }
        OldItem::Job(id, spec, outcome, after_end) => Item::Job(job(id, *spec, outcome, after_end).into()),
        OldItem::AdminState(node, counter, admin_state) => Item::AdminState { node, counter, admin_state },
        OldItem::Expired(job) => Item::Expired(job),
        OldItem::Floor(counter) => Item::Floor(counter),
        OldItem::Token(hash, name, generation) => {
            Item::Token(Token { hash, name, generation, extensions: Extensions::default() })
        }
        OldItem::Revoked(hash) => Item::Revoked(hash),
    };
    Some(codec::encode(&StoredItem { item, changed_at }))
}

/// The name of a `drone` job's workload said whether it was dense.
fn move_density_to_params(OldSpec { computation, needs, .. }: &mut OldSpec) {
    if computation.workload == "drone-dense" {
        (computation.workload, needs.gpus) = ("drone".into(), 0);
    } else if computation.workload == "drone"
        && let Ok(mut params) = serde_json::from_str::<serde_json::Map<_, _>>(&computation.params)
    {
        params.insert("sparse".into(), true.into());
        computation.params = serde_json::Value::from(params).to_string();
    }
}

fn job(
    id: JobId,
    mut old: OldSpec,
    outcome: Option<Box<Outcome>>,
    after_end: BTreeSet<AfterEnd>,
) -> JobRecord {
    if outcome.is_none() {
        move_density_to_params(&mut old);
    }
    let (mut extensions, mut own) = (Extensions::default(), Labels::new());
    if let Some(OldTask { uuid, note, width, is_reported, turn, taker }) = old.task {
        extensions = labels::queue(width, turn);
        own = labels::of_task(uuid, note, is_reported.then_some(taker));
    }
    own.extend(after_end.into_iter().flat_map(|event| match event {
        AfterEnd::Reported => labels::mark(labels::REPORTED),
        AfterEnd::Withdrawn => labels::mark(labels::WITHDRAWN),
    }));
    let spec = JobSpec {
        computation: old.computation,
        device: old.device,
        use_cache: old.use_cache,
        replicas: old.replicas,
        priority: old.priority,
        limits: old.limits,
        needs: old.needs,
        scheduling: old.scheduling,
        speculates: old.speculates,
        title: old.title,
        submitted_unix_ms: old.submitted_unix_ms,
        extensions,
    };
    let extensions =
        if outcome.is_none() { Extensions::default().with(&PinsEverything) } else { Extensions::default() };
    JobRecord { labels: own, extensions, ..JobRecord::new(id, spec, outcome.map(|outcome| *outcome)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The release's own golden rows, which have every kind of item.
    #[test]
    fn every_kind_of_row_migrates_once() {
        let mut described = String::new();
        for line in include_str!("../../tests/golden/catalog-1.hex").lines() {
            let row = migrate(&data_encoding::HEXLOWER.decode(line.as_bytes()).unwrap()).unwrap();
            assert_eq!(migrate(&row), None);
            let StoredItem { item, changed_at } = codec::decode(&row).unwrap();
            let group = if let Item::Job(record) = &item { record.spec.group() } else { None };
            described += &format!("{changed_at:?} {item:?} {group:?}\n");
        }
        expect_test::expect_file!["../../tests/golden/catalog-1.txt"].assert_eq(&described);
    }

    #[test]
    fn an_unfinished_map_stays_as_dense_as_it_was_asked_for() {
        let first = include_str!("../../tests/golden/catalog-1.hex").lines().next().unwrap();
        let migrated = |workload: &str| {
            let row = data_encoding::HEXLOWER.decode(first.as_bytes()).unwrap();
            let Row(OldItem::Job(id, mut old, ..), _) = codec::decode(&row).unwrap() else {
                panic!("not a job")
            };
            (old.computation.workload, old.needs.gpus) =
                (workload.into(), (workload == "drone-dense").into());
            let spec = &job(id, *old, None, BTreeSet::new()).spec;
            format!("{} {} {}", spec.computation.workload, spec.computation.params, spec.needs.gpus)
        };
        assert_eq!(migrated("drone"), r#"drone {"sparse":true} 0"#);
        assert_eq!(migrated("drone-dense"), "drone {} 0");
        assert_eq!(migrated("faces"), "faces {} 0");
    }
}

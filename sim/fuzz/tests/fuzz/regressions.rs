//! One test for each fault that has been mended.

use std::time::Duration;

use mesh_fuzz::copier::Workbench;
use mesh_fuzz::{Trio, within_memory};
use mesh_haar::Cascade;
use mesh_protocols::chunk::{MemoryChunks, write_bytes, write_value};
use mesh_protocols::client::{Reply, Request};
use mesh_protocols::job::{JobState, Output, Page, Stage, StageKind, Table, Task};
use mesh_protocols::pack::{Key, PackInfo};
use mesh_protocols::worker::{FromWorker, TaskError};
use mesh_protocols::{Blob, Chunk, Digest, Event, JobId, OwnRow, PackId, RowTable, RunId, codec};
use mesh_workload::records;

use crate::nodes::{MEMORY, begin, honestly, states};
use crate::packs::Forged;

/// The state of a job whose planner's stages are changed.
fn state_with(change: impl Fn(&mut Stage)) -> Vec<JobState> {
    let mut trio = begin(1, honestly);
    trio.run(3, |mut event| {
        if let Event::Worker { message: FromWorker::Finished(Ok(Output::Next(stage))), .. } = &mut event {
            change(stage);
        }
        vec![event]
    });
    states(&mut trio, honestly)
}

/// Merges fragments that are given by their bytes.
fn merge(fragments: &[&[u8]], chunks: &mut MemoryChunks) -> Result<Blob, TaskError> {
    // A merge that makes a fragment, of so many inline blobs.
    let mut payload = vec![1, 0, fragments.len() as u8];
    for bytes in fragments {
        payload.extend([&[1, bytes.len() as u8], *bytes].concat());
    }
    let task = Task {
        identity: Digest::default(),
        inputs: Vec::new(),
        payload: payload.into(),
        cost: 0,
        records: 0,
    };
    records::merge(&task, &mut Workbench::new(chunks))
}

#[test]
fn a_table_whose_pages_cannot_hold_its_rows_is_refused() {
    let decodes = |len, first_rows: &[u32]| {
        let chunk = Chunk::new("page").unwrap().reference();
        let pages = first_rows.iter().map(|&first_row| Page { first_row, chunk }).collect();
        let stage = Stage::new(StageKind::Merge, Table { len, pages }, 0, "carry".into());
        let message = (RunId(1), FromWorker::Finished(Ok(Output::Next(stage.into()))));
        codec::decode::<(RunId, FromWorker)>(&codec::encode(&message)).is_ok()
    };
    assert!(decodes(0, &[]) && decodes(9000, &[0, 7944]));
    for (len, first_rows) in
        [(1, &[][..]), (u32::MAX, &[0]), (9, &[1]), (9, &[0, 0]), (9, &[0, 9]), (0, &[0])]
    {
        assert!(!decodes(len, first_rows), "{len} rows from {first_rows:?}");
    }
}

#[test]
fn merges_that_no_page_holds_are_not_elected() {
    let inflate = |Stage { kind, table, .. }: &mut Stage| {
        if *kind == StageKind::Merge {
            let chunk = table.pages[0].chunk;
            table.pages = (0..100).map(|page| Page { first_row: page * 8000, chunk }).collect();
            table.len = 800_000;
        }
    };
    assert_eq!(within_memory(MEMORY, || state_with(inflate)), [JobState::Failed]);
}

#[test]
fn a_job_counts_records_without_overflow() {
    assert_eq!(state_with(|stage| stage.records = u64::MAX), [JobState::Done]);
}

#[test]
fn a_client_may_wait_for_ever() {
    let mut trio = Trio::new(1);
    trio.ask(0, Request::Status { job: JobId::default(), wait: Duration::MAX });
    trio.run(2, honestly);
    assert!(matches!(trio.replies[..], [Err(_)]), "there is no such job");
}

#[test]
fn a_stored_uptime_cannot_overflow_the_clock() {
    let mut trio = begin(1, honestly);
    trio.run(1, honestly);
    let row = OwnRow::Retention { uptime: Duration::MAX, generation: 1, generation_began: Duration::ZERO };
    trio.restart(0, |disk| disk.rows.push((RowTable::Own, codec::encode(&row)))).unwrap();
    trio.ask(0, Request::Names);
    trio.run(1, honestly);
    assert!(matches!(trio.replies.last(), Some(Ok(Reply::Names(names))) if names.len() == 1));
}

/// As when a data folder is restored from a backup.
#[test]
fn a_node_that_peers_remember_from_a_later_boot_causes_no_storm() {
    let (mut trio, mut events) = (begin(1, honestly), 0);
    for _ in 0..3 {
        trio.restart(0, |_| {}).unwrap();
    }
    trio.run(2, honestly);
    trio.rewind_boot(0);
    trio.restart(0, |_| {}).unwrap();
    trio.run(10, |event| {
        events += 1;
        vec![event]
    });
    assert!(events < 2000, "{events} events");
}

#[test]
fn a_pack_that_unfolds_to_a_billion_leaves_does_not_hold_up_collection() {
    let (mut trio, mut chunks) = (Trio::new(1), MemoryChunks::default());
    let garbage = write_bytes(&mut chunks, "garbage").unwrap().id;
    let mut node = write_value(&mut chunks, &Forged::Leaf(Vec::new())).unwrap();
    for _ in 0..30 {
        node = write_value(&mut chunks, &Forged::Branch(vec![(node, Key::default(), [0; 3]); 2])).unwrap();
    }
    trio.run(1, honestly);
    trio.put(PackInfo { id: PackId(node.id.0), records: 0, bytes: 0 }, chunks);
    trio.run(60, honestly);
    trio.ask(0, Request::Get(garbage));
    trio.run(1, honestly);
    assert!(trio.replies.last().unwrap().is_err());
}

#[test]
fn a_merge_adds_counts_without_overflow() {
    let most = [[0xfd].as_slice(), &[0xff; 8]].concat();
    let fragment = [&[1, 0, 0][..], &most, &[1, 1, b'n'], &most].concat();
    let merged = merge(&[&fragment, &fragment], &mut MemoryChunks::default());
    assert_eq!(merged, Ok(Blob::Inline(fragment.into())));
}

#[test]
fn a_merge_reads_on_past_an_empty_page() {
    let mut chunks = MemoryChunks::default();
    let empty_page = write_bytes(&mut chunks, vec![1, 0]).unwrap();
    let tail_and_counts = [1, 1, b'k', 1, 1, b'v', 0, 0];
    let paged = [&[1, 1][..], &empty_page.id.0, &[2], &tail_and_counts].concat();
    let plain = [&[1, 0][..], &tail_and_counts].concat();
    assert_eq!(merge(&[&paged], &mut chunks), Ok(Blob::Inline(plain.into())));
}

#[test]
fn a_cascade_with_countless_attributes_is_refused_unparsed() {
    let attributes = String::from_iter((0..5000).map(|number| format!(" a{number}=''")));
    let refusal = Cascade::parse(format!("<opencv_storage{attributes}/>").as_bytes()).unwrap_err();
    assert!(refusal.to_string().contains("too many attributes"), "{refusal}");
}

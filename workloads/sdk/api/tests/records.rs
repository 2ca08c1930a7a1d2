//! Batches and merges, through a workload that copies each record and lists its size.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::{Finish, Output, Table, Task};
use mesh_protocols::pack::{Key, PackBuilder, PackCursor};
use mesh_protocols::worker::Capability;
use mesh_protocols::{Blob, Digest};
use mesh_workload::records::{self, BatchRecord, Batching, Fragment};
use mesh_workload::{Computation, Device, Host, Mapper, TaskError, Workload, run_alone};

type Files = BTreeMap<Key, Vec<u8>>;

const MAX_RECORD_BYTES: u64 = 6 << 20;

/// Lists the tasks that it runs, with their record counts.
#[derive(Clone, Default)]
struct Copier(Arc<Mutex<BTreeMap<Digest, u32>>>);

impl Workload for Copier {
    fn capability(&self) -> Capability {
        Capability { workload: "copy".into(), version: 1, libraries: String::new() }
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        let batching = Batching { records: 8, bytes_per_record: 1 << 20, max_record_bytes: MAX_RECORD_BYTES };
        records::plan(job, batching, state, outputs, host)
    }

    fn mapper(&self, _: &Computation, _: Device, _: &mut dyn Host) -> Result<Box<dyn Mapper>, TaskError> {
        Ok(Box::new(self.clone()))
    }

    fn merge(&self, _: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        self.0.lock().unwrap().insert(task.identity, 0);
        records::merge(task, host)
    }
}

impl Mapper for Copier {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        self.0.lock().unwrap().insert(task.identity, task.records);
        let mut fragment = Fragment::default();
        for record in records::batch(task)? {
            match record {
                BatchRecord::TooLarge { key, .. } => fragment.fail(&key, "too large"),
                BatchRecord::Readable(record) => {
                    fragment.append(record.key.wrapped("copies/", ".copy"), &record.read(host)?);
                    fragment.append_line("sizes", &record.size());
                    fragment.tally("records", 1);
                }
            }
        }
        Ok(fragment.store(host)?)
    }
}

fn run(copier: &Copier, inputs: &[&Files], chunks: &mut MemoryChunks) -> Result<(Finish, Files), TaskError> {
    let mut job = Computation {
        earlier: None,
        workload: "copy".into(),
        version: 1,
        params: String::new(),
        files: None,
        inputs: vec![],
    };
    for files in inputs {
        let mut pack = PackBuilder::default();
        files.iter().try_for_each(|(key, bytes)| pack.append(chunks, key, bytes))?;
        job.inputs.push(pack.finish(chunks)?.id);
    }
    let (finish, _) = run_alone(copier, &job, Device::Cpu, chunks)?;
    let (mut cursor, mut files) = (PackCursor::open(chunks, finish.result.id)?, Files::new());
    while let Some(record) = cursor.next(chunks)? {
        files.insert(record.key.clone(), record.read(chunks)?.to_vec());
    }
    Ok((finish, files))
}

/// With the suffix added, "7" sorts after "7 b", so the result's order is not the input's.
fn numbered(count: u32) -> Files {
    (0..count)
        .map(|number| {
            (
                Key::new(format!("{}{}", number / 2, [" b", ""][number as usize % 2])),
                number.to_string().into(),
            )
        })
        .collect()
}

#[test]
fn a_tree_of_merges_accounts_for_every_record_in_key_order() {
    let mut input = numbered(3000);
    input.insert("big".into(), vec![1; 5 << 20]);
    let mut expected: Files =
        input.iter().map(|(key, bytes)| (key.wrapped("copies/", ".copy"), bytes.clone())).collect();
    expected.insert(
        "sizes".into(),
        input.values().flat_map(|bytes| format!("{}\n", bytes.len()).into_bytes()).collect(),
    );
    expected.insert("errors.jsonl".into(), b"{\"key\":\"huge\",\"error\":\"too large\"}\n".into());
    input.insert("huge".into(), vec![2; MAX_RECORD_BYTES as usize + 1]);

    let copier = Copier::default();
    let (finish, files) = run(&copier, &[&input], &mut MemoryChunks::default()).unwrap();
    assert!(files == expected);
    assert_eq!((finish.failed_records, finish.tallies["records"]), (1, 3001));
    assert!(
        copier.0.lock().unwrap().values().filter(|&&records| records == 0).count() > 2,
        "there are two levels"
    );
}

#[test]
fn one_more_record_in_ten_thousand_changes_few_tasks() {
    let (mut input, before, after) = (numbered(10_000), Copier::default(), Copier::default());
    run(&before, &[&input], &mut MemoryChunks::default()).unwrap();
    input.insert("2500 a".into(), b"new".into());
    run(&after, &[&input], &mut MemoryChunks::default()).unwrap();
    let (before, after) = (before.0.lock().unwrap(), after.0.lock().unwrap());
    let new: Vec<u32> =
        after.iter().filter(|(task, _)| !before.contains_key(task)).map(|(_, &records)| records).collect();
    assert!(new.len() <= 8 && new.iter().sum::<u32>() <= 100, "{new:?}");
}

#[test]
fn several_packs_are_one_input_unless_they_share_a_key() {
    let run = |inputs: &[&Files]| {
        run(&Copier::default(), inputs, &mut MemoryChunks::default()).map(|(finish, _)| finish)
    };
    let all = numbered(40);
    let (short, long): (Files, Files) =
        all.clone().into_iter().partition(|(key, _)| key.as_bytes().len() < 3);
    assert_eq!(run(&[&long, &short]), run(&[&all]));
    assert!(matches!(run(&[&all, &long]), Err(TaskError::Job(cause)) if cause.contains("is in both")));
    assert_eq!(run(&[&Files::new()]).unwrap().result.records, 1, "only errors.jsonl");
}

/// Cached outputs are read by later versions, so a change here needs a new format version.
#[test]
fn the_chunks_of_a_job_keep_their_format() {
    let mut chunks = MemoryChunks::default();
    run(&Copier::default(), &[&numbered(2)], &mut chunks).unwrap();
    let hex = |chunk: &mesh_protocols::Chunk| format!("{:x}\n", chunk.bytes());
    expect_test::expect_file!["golden/job-chunks.hex"]
        .assert_eq(&chunks.0.values().map(hex).collect::<String>());
}

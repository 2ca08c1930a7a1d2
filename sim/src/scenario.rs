//! One history: a mesh forms, stores a pack and takes a job; a node crashes midway; another gives the result.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use mesh_protocols::client::{Course, Reply, Request};
use mesh_protocols::job::{Computation, DeviceChoice, Ending, JobSpec, Verdict};
use mesh_protocols::membership::MemberState;
use mesh_protocols::pack::{Key, PackBuilder, PackCursor};
use mesh_protocols::{Chunk, ChunkId, ChunkSink, ChunkSource, DataError, JobId, PackId};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};
use serde::Serialize;

use crate::workload::{self, POISON, RESULT_KEY};
use crate::world::{Weather, World};

const INPUT_REPLICAS: u8 = 2;
const FORMING_TIME: Duration = Duration::from_secs(60);
const JOB_TIME: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct History {
    pub seed: u64,
    /// Of every message sent, and its time.
    pub trace_hash: String,
    pub violations: Vec<String>,
    pub nodes: u16,
    pub events: u64,
    pub virtual_seconds: f64,
    /// Whether the job was still running when its node crashed.
    pub crashed_midway: bool,
    /// How many nodes computed tasks.
    pub nodes_used: usize,
    pub gpu_tasks: u64,
    pub log: Vec<String>,
    pub result: Option<PackId>,
}

pub fn run(seed: u64, nodes: Option<u16>, prints_trace: bool) -> History {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let nodes = nodes.unwrap_or(rng.random_range(3..=7));
    let (loss, duplication) = (rng.random_range(-0.03..0.05_f64).max(0.0), rng.random_range(0.0..0.05));
    let weather = Weather {
        loss,
        duplication,
        gpu_faults: rng.random_range(0.0..0.1),
        max_delay: Duration::from_millis(rng.random_range(1..50)),
    };
    let mut world = World::new(rng, weather, prints_trace);
    let mut history = History { seed, nodes, ..History::default() };
    let violations = Vec::from_iter(play(&mut world, &mut history).err());
    let (trace_hash, events, virtual_seconds) = (world.trace_hash(), world.events, world.now.as_secs_f64());
    History { violations, trace_hash, events, virtual_seconds, ..history }
}

fn play(world: &mut World, history: &mut History) -> Result<(), String> {
    form_mesh(world, history.nodes)?;
    let mut pick = |count: u16| usize::from(world.rng.random_range(0..count));
    let submitter = pick(history.nodes);
    let observer = (submitter + 1 + pick(history.nodes - 1)) % usize::from(history.nodes);

    let records = make_records(world, history.nodes);
    let input = store(world, submitter, &records)
        .map_err(|error| format!("a put failed with every node up: {error}"))?;
    // With one copy the crash loses outputs, which must be computed again.
    let replicas = world.rng.random_range(1..=2);
    let job = submit(world, submitter, input, replicas)?;

    let crash_after = world.rng.random_range(1..=records.len() as u64 / 2);
    let course = watch(world, observer, job, |course| course.progress().records_done >= crash_after)?;
    history.crashed_midway = matches!(course, Course::Underway(_));
    if history.crashed_midway {
        world.crash(submitter);
        if world.rng.random_bool(0.5) {
            let downtime = Duration::from_millis(world.rng.random_range(0..10_000));
            world.run_for(downtime);
            world.start(submitter);
        }
    }

    let Course::Ended(Verdict { ending: Ending::Done, finish: Some(finish), progress }) =
        watch(world, observer, job, |_| false)?
    else {
        return Err("the job ended without a result".into());
    };
    (history.result, history.nodes_used, history.log) =
        (Some(finish.result.id), progress.nodes.len(), progress.notes);
    history.gpu_tasks = progress.gpu_tasks;
    check_result(&mut Through { world, node: observer }, finish.result.id, &records)
}

fn form_mesh(world: &mut World, nodes: u16) -> Result<(), String> {
    for index in 0..nodes {
        // Two always compute, so that one survives the crash.
        let slots = world.rng.random_range(u16::from(index < 2)..=3);
        let has_gpu = world.rng.random_bool(0.2);
        world.add_machine(slots, has_gpu);
    }
    let knows_all = |world: &mut World, index| match world.request(index, Request::Nodes) {
        Ok(Reply::Nodes(views)) => {
            views.iter().filter(|view| view.state == MemberState::Alive).count() == usize::from(nodes)
        }
        _ => false,
    };
    for index in 0..usize::from(nodes) {
        while !knows_all(world, index) {
            if world.now > FORMING_TIME {
                return Err("the nodes did not find each other".into());
            }
            world.run_for(POLL);
        }
    }
    Ok(())
}

fn make_records(world: &mut World, nodes: u16) -> BTreeMap<Key, Vec<u8>> {
    let count = world.rng.random_range(30..60) * u32::from(nodes);
    let record = |number| {
        let mut bytes = vec![0; world.rng.random_range(0..20_000u32) as usize];
        world.rng.fill_bytes(&mut bytes);
        (
            Key::new(format!("record-{number}")),
            if world.rng.random_bool(0.01) { POISON.into() } else { bytes },
        )
    };
    (0..count).map(record).collect()
}

fn store(world: &mut World, node: usize, records: &BTreeMap<Key, Vec<u8>>) -> Result<PackId, DataError> {
    let (mut pack, mut sink) = (PackBuilder::default(), Through { world, node });
    for (key, bytes) in records {
        pack.append(&mut sink, key, bytes)?;
    }
    Ok(pack.finish(&mut sink)?.id)
}

fn submit(world: &mut World, node: usize, input: PackId, replicas: u8) -> Result<JobId, String> {
    let computation = Computation {
        workload: workload::NAME.into(),
        version: 1,
        params: String::new(),
        files: None,
        inputs: vec![input],
    };
    let (device, label) = (DeviceChoice::Auto, String::new());
    let spec =
        JobSpec { computation, device, use_cache: true, replicas, priority: 0, label, submitted_unix_ms: 0 };
    match world.request(node, Request::Submit(spec)) {
        Ok(Reply::Submitted(job)) => Ok(job),
        other => Err(format!("a submission failed with every node up: {other:?}")),
    }
}

/// Until the job ends, or is far enough.
fn watch(
    world: &mut World,
    node: usize,
    job: JobId,
    is_far_enough: impl Fn(&Course) -> bool,
) -> Result<Course, String> {
    let deadline = world.now + JOB_TIME;
    loop {
        match world.request(node, Request::Status { job, wait: POLL }) {
            Ok(Reply::Status(view))
                if matches!(view.course, Course::Ended(_)) || is_far_enough(&view.course) =>
            {
                return Ok(view.course);
            }
            last if world.now > deadline => {
                return Err(format!("an acknowledged job did not finish: {last:?}"));
            }
            _ => world.run_for(POLL),
        }
    }
}

fn check_result(
    source: &mut Through<'_>,
    result: PackId,
    records: &BTreeMap<Key, Vec<u8>>,
) -> Result<(), String> {
    let unreadable = |error| format!("the result cannot be read: {error}");
    let record = PackCursor::find(source, result, &RESULT_KEY.into())
        .map_err(unreadable)?
        .ok_or("the result is empty")?;
    let line =
        |(key, bytes): (_, &Vec<u8>)| workload::line(key, Some(&bytes[..]).filter(|&bytes| bytes != POISON));
    if record.read(source).map_err(unreadable)? != records.iter().map(line).collect::<String>() {
        return Err("the result does not list each record once".into());
    }
    Ok(())
}

/// Reads and writes chunks as a client of one node.
struct Through<'a> {
    world: &'a mut World,
    node: usize,
}

impl ChunkSource for Through<'_> {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        match self.world.request(self.node, Request::Get(id)) {
            Ok(Reply::Chunk(chunk)) => Ok(chunk.bytes().clone()),
            _ => Err(DataError::Missing(id)),
        }
    }
}

impl ChunkSink for Through<'_> {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        let id = chunk.id();
        let put = self.world.request(self.node, Request::Put { chunk, replicas: INPUT_REPLICAS });
        put.map_err(|refusal| DataError::Unavailable(refusal.to_string()))?;
        let copies = self.world.machines.iter().filter(|machine| machine.disk.holds_replica(id)).count();
        if copies < INPUT_REPLICAS.into() {
            return Err(DataError::Unavailable(format!(
                "chunk {id} was acknowledged with {copies} synced copies"
            )));
        }
        Ok(())
    }
}

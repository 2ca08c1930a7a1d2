//! Three nodes on an instant network, with every event open to tampering on its way in.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::codec::CodecError;
use mesh_protocols::job::{DeviceChoice, JobSpec, Limits, Output};
use mesh_protocols::membership::Member;
use mesh_protocols::message::Envelope;
use mesh_protocols::pack::PackInfo;
use mesh_protocols::version::Versions;
use mesh_protocols::worker::{Device, FromWorker, Greeting, Order, ToWorker, Work};
use mesh_protocols::{
    Chunk, ChunkId, DiskOp, Effect, Event, Node, NodeId, Pace, RequestId, Role, RowOp, RowTable, RunId,
    Secret, Settings, Stored, Time,
};
use mesh_workload::{Mapper, Workload};

use crate::copier::{self, Copier, Workbench};

const STEP: Duration = Duration::from_millis(250);
/// A whole job takes a few hundred, so more than this means that the nodes answer each other for ever.
const MAX_EVENTS_A_STEP: usize = 20_000;
/// Quick enough for every chore to come round within a case.
const PACE: Pace = Pace {
    repair_delay: Duration::from_secs(2),
    grace: Duration::from_secs(2),
    retention: Duration::from_secs(12),
    repair_bytes_per_second: 1 << 20,
    scrub_bytes_per_second: 1 << 20,
    scrub_rest: Duration::from_secs(5),
    ..Pace::USUAL
};

#[derive(Default)]
struct Machine {
    node: Option<Node>,
    boot: u32,
    now: Time,
    chunks: BTreeMap<(ChunkId, Role), Chunk>,
    rows: BTreeMap<(RowTable, Vec<u8>), Vec<u8>>,
}

#[derive(Default)]
pub struct Trio {
    machines: [Machine; 3],
    pending: VecDeque<(usize, Event)>,
    /// Every chunk that has been written anywhere. Workers read from here.
    chunks: MemoryChunks,
    pub replies: Vec<Result<Reply, Refusal>>,
    requests: u64,
    seed: u64,
}

impl Trio {
    pub const IDS: [NodeId; 3] = [NodeId([0x51; 8]), NodeId([0x62; 8]), NodeId([0x73; 8])];

    pub fn new(seed: u64) -> Self {
        let mut trio = Self { seed, ..Self::default() };
        for index in 0..3 {
            trio.restart(index, |_| {}).expect("an empty disk is sound");
        }
        trio.pending.extend([1, 2].map(|index| (index, Event::Introduced(Self::IDS[0]))));
        trio
    }

    /// Starts a node from its disk, as `damage` leaves that. If it refuses, the node runs on as it was.
    pub fn restart(&mut self, index: usize, damage: impl FnOnce(&mut Stored)) -> Result<(), CodecError> {
        let machine = &mut self.machines[index];
        let rows = machine.rows.iter().filter(|((table, _), _)| *table != RowTable::Results);
        let mut stored = Stored {
            chunks: machine.chunks.iter().map(|(&(_, role), chunk)| (chunk.reference(), role)).collect(),
            rows: rows.map(|(&(table, _), value)| (table, value.clone())).collect(),
        };
        damage(&mut stored);
        machine.boot += 1;
        machine.node = Some(Node::new(settings(index, machine.boot, self.seed), stored)?);
        machine.now = Time::ZERO;
        self.pending.retain(|(to, _)| *to != index);
        let greeting =
            Greeting { capabilities: vec![copier::workload().capability()], ..Greeting::default() };
        self.send(index, Event::Gauges { free_disk: 1 << 40, free_memory: 1 << 30, unix_ms: 0 });
        self.send(index, Event::Greeted { device: Device::Cpu, greeting });
        Ok(())
    }

    /// The node's next start counts as its first.
    pub fn rewind_boot(&mut self, index: usize) {
        self.machines[index].boot = 0;
    }

    fn send(&mut self, index: usize, event: Event) {
        self.pending.push_back((index, event));
    }

    pub fn ask(&mut self, index: usize, request: Request) {
        self.requests += 1;
        self.send(index, Event::Request { id: RequestId(self.requests), request });
    }

    /// Stores the chunks of a pack, and names it.
    pub fn put(&mut self, pack: PackInfo, chunks: MemoryChunks) {
        for chunk in chunks.0.into_values() {
            self.ask(0, Request::Put { chunk, replicas: 2 });
        }
        self.ask(0, Request::Name { name: Some("input".into()), pack, replicas: 2 });
    }

    pub fn submit(&mut self, index: usize, input: PackInfo) {
        let spec = JobSpec {
            extensions: Default::default(),
            computation: copier::computation(input.id),
            device: DeviceChoice::Auto,
            use_cache: true,
            replicas: 2,
            priority: 0,
            limits: Limits { time_ms: 2000, memory_bytes: None },
            needs: Default::default(),
            scheduling: Default::default(),
            speculates: true,
            title: "input".into(),
            submitted_unix_ms: 0,
        };
        self.ask(index, Request::Submit(spec.into(), Default::default(), None));
    }

    /// Lets time pass. Nodes get what `tamper` makes of each event.
    pub fn run(&mut self, seconds: u32, mut tamper: impl FnMut(Event) -> Vec<Event>) {
        for _ in 0..Duration::from_secs(seconds.into()).div_duration_f32(STEP) as u32 {
            for index in 0..3 {
                self.machines[index].now += STEP;
                self.send(index, Event::Tick);
            }
            let mut events = 0;
            while let Some((index, event)) = self.pending.pop_front() {
                events += 1;
                assert!(events < MAX_EVENTS_A_STEP, "the nodes never fall quiet: {event:?}");
                tamper(event).into_iter().for_each(|event| self.deliver(index, event));
            }
        }
    }

    fn deliver(&mut self, index: usize, event: Event) {
        let Machine { node: Some(node), now, .. } = &mut self.machines[index] else { return };
        for effect in node.handle(*now, event) {
            self.carry_out(index, effect);
        }
    }

    fn carry_out(&mut self, index: usize, effect: Effect) {
        match effect {
            Effect::Reply { result, .. } => self.replies.push(result),
            Effect::Send { to, message } => {
                let Some(receiver) = Self::IDS.iter().position(|&id| id == to) else {
                    return self.send(index, Event::Unreachable(to));
                };
                let frame = Envelope { version: Versions::SUPPORTED.newest, messages: vec![message] }.frame();
                let envelope = Envelope::decode(&frame[4..], Versions::SUPPORTED);
                for message in envelope.expect("a node sends only what its peers can read").messages {
                    self.send(receiver, Event::Received { from: Self::IDS[index], message });
                }
            }
            Effect::Disk(op) => {
                if let DiskOp::Write { chunk, .. } = &op {
                    self.chunks.0.insert(chunk.id(), chunk.clone());
                }
                self.pending.extend(self.machines[index].chunk_op(op).map(|event| (index, event)));
            }
            Effect::Rows(op) => {
                self.pending.extend(self.machines[index].row_op(op).map(|event| (index, event)))
            }
            Effect::Worker { run, message: ToWorker::Start(order), .. } => self.work(index, run, *order),
            Effect::Kill { run, .. } => self.send(index, Event::WorkerDied { run, cause: "killed".into() }),
            Effect::Exit(_) => self.send(index, Event::Stop),
            _ => {}
        }
    }

    fn work(&mut self, index: usize, run: RunId, Order { computation, work, .. }: Order) {
        let mut bench = Workbench::new(&mut self.chunks);
        let output = match work {
            Work::Plan { state, outputs } => {
                copier::workload().plan(&computation, &state, &outputs, &mut bench)
            }
            Work::Map(task) => Copier.map(&task, &mut bench).map(Output::Data),
            Work::Merge(task) => copier::workload().merge(&computation, &task, &mut bench).map(Output::Data),
        };
        let messages = [FromWorker::AtRecord(Some(0))]
            .into_iter()
            .chain(bench.reads.pop().map(FromWorker::Read))
            .chain(bench.writes.into_iter().map(FromWorker::Write))
            .chain([FromWorker::Finished(output)]);
        self.pending.extend(messages.map(|message| (index, Event::Worker { run, message })));
    }
}

impl Machine {
    fn chunk_op(&mut self, op: DiskOp) -> Option<Event> {
        match op {
            DiskOp::Read { id, role } => {
                Some(Event::ChunkRead { id, result: Ok(self.chunks.get(&(id, role)).cloned()) })
            }
            DiskOp::Write { chunk, role } => {
                let id = chunk.id();
                self.chunks.insert((id, role), chunk);
                Some(Event::ChunkWritten { id, role, result: Ok(()) })
            }
            DiskOp::Delete { id, role } => self.chunks.remove(&(id, role)).and(None),
        }
    }

    fn row_op(&mut self, op: RowOp) -> Option<Event> {
        match op {
            RowOp::Save { table, key, value } => self.rows.insert((table, key), value).and(None),
            RowOp::Erase { table, prefix } => {
                self.rows.retain(|(of, key), _| *of != table || !key.starts_with(&prefix));
                None
            }
            RowOp::Sync { token } => Some(Event::RowsSynced { token, result: Ok(()) }),
            RowOp::Load { table, key, token } => {
                Some(Event::RowLoaded { token, value: self.rows.get(&(table, key)).cloned() })
            }
        }
    }
}

fn settings(index: usize, boot: u32, seed: u64) -> Settings {
    let me = Member {
        id: Trio::IDS[index],
        public_key: [0x44; 32],
        boot,
        revival: 0,
        name: "host".into(),
        addresses: vec!["192.0.2.1:7400".into()],
        storage_bytes: 1 << 30,
        versions: Versions::SUPPORTED,
        rented: None,
        machine: 0,
    };
    Settings {
        is_joining: false,
        me,
        file_server: None,
        known_tags: Vec::new(),
        secret: Secret::found([0x55; 32]),
        slots: 1 + index as u16,
        gpus: None,
        memory_bytes: 1 << 30,
        cache_bytes: 1 << 20,
        labels: BTreeMap::new(),
        seed: seed ^ (u64::from(boot) << 8 | index as u64),
        pace: PACE,
        growth: None,
        idle_limit: Time::ZERO,
    }
}

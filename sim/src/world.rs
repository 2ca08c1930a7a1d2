//! The machines, and the queue of everything that is to happen to them. It carries out effects and decides nothing
//! for a node.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::membership::Member;
use mesh_protocols::message::{Envelope, Message};
use mesh_protocols::worker::{Death, Device, FromWorker, Greeting, TaskError, ToWorker};
use mesh_protocols::{DiskOp, Effect, Event, Node, NodeId, RequestId, RowOp, RunId, Settings, TICK, codec};
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::disk::Disk;
use crate::workload::{self, Attempt, Step};

/// A request that takes longer has hung.
const REQUEST_TIME: Duration = Duration::from_secs(30);
const DIAL_TIME: Duration = Duration::from_secs(5);
const GPU_GAIN: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    pub max_delay: Duration,
    /// The chance that a task on a GPU fails, and as much again that it kills its worker.
    pub gpu_faults: f64,
}

enum Action {
    Event(Event),
    /// The real encoding of an envelope.
    Arrive {
        from: usize,
        bytes: Vec<u8>,
    },
    Chunks(DiskOp),
    Rows(RowOp),
    /// Dropped if the run has been killed meanwhile.
    FromRun(RunId, Event),
}

struct Process {
    node: Node,
    started: Duration,
    attempts: BTreeMap<RunId, Attempt>,
    /// The disk keeps its operations in order.
    disk_free_at: Duration,
}

pub struct Machine {
    pub id: NodeId,
    pub disk: Disk,
    slots: u16,
    has_gpu: bool,
    boot: u32,
    process: Option<Process>,
}

pub struct World {
    pub rng: Xoshiro256PlusPlus,
    pub now: Duration,
    pub machines: Vec<Machine>,
    pub weather: Weather,
    pub events: u64,
    /// Each is for one start of one machine.
    queue: BTreeMap<(Duration, u64), (usize, u32, Action)>,
    scheduled: u64,
    replies: BTreeMap<RequestId, Result<Reply, Refusal>>,
    trace: blake3::Hasher,
    prints_trace: bool,
}

impl World {
    pub fn new(rng: Xoshiro256PlusPlus, weather: Weather, prints_trace: bool) -> Self {
        let (machines, queue, replies, trace) = Default::default();
        Self {
            rng,
            now: Duration::ZERO,
            machines,
            weather,
            events: 0,
            queue,
            scheduled: 0,
            replies,
            trace,
            prints_trace,
        }
    }

    pub fn trace_hash(&self) -> String {
        self.trace.finalize().to_string()
    }

    /// Every machine but the first joins through an earlier one.
    pub fn add_machine(&mut self, slots: u16, has_gpu: bool) {
        let (id, index) = (NodeId(self.rng.random()), self.machines.len());
        self.machines.push(Machine { id, disk: Disk::default(), slots, has_gpu, boot: 0, process: None });
        self.start(index);
        if index > 0 {
            let sponsor = self.machines[self.rng.random_range(0..index as u32) as usize].id;
            self.feed(index, Event::Introduced(sponsor));
        }
    }

    pub fn start(&mut self, index: usize) {
        let (seed, machine) = (self.rng.random(), &mut self.machines[index]);
        machine.boot += 1;
        let (id, boot, slots, name) = (machine.id, machine.boot, machine.slots, format!("m{index}"));
        let me = Member {
            id,
            public_key: [0; 32],
            boot,
            revival: 0,
            name,
            addresses: Vec::new(),
            storage_bytes: 1 << 30,
        };
        let settings = Settings { me, slots, cache_bytes: 4 << 20, labels: BTreeMap::new(), seed };
        let node = Node::new(settings, machine.disk.stored()).expect("a node reads what it stored");
        machine.process =
            Some(Process { node, started: self.now, attempts: BTreeMap::new(), disk_free_at: self.now });
        let gpu = machine.has_gpu.then_some(Device::Gpu(0));
        for device in [Device::Cpu].into_iter().chain(gpu).filter(|_| slots > 0) {
            let greeting = Greeting { capabilities: vec![workload::capability()], ..Greeting::default() };
            self.feed(index, Event::Greeted { device, greeting });
        }
        let phase = self.up_to(TICK);
        self.schedule(index, phase, Action::Event(Event::Tick));
    }

    pub fn crash(&mut self, index: usize) {
        self.machines[index].process = None;
        self.machines[index].disk.crash();
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.step(end) {}
        self.now = end;
    }

    /// Runs until the node replies.
    pub fn request(&mut self, index: usize, request: Request) -> Result<Reply, Refusal> {
        self.scheduled += 1;
        let (id, end) = (RequestId(self.scheduled), self.now + REQUEST_TIME);
        self.feed(index, Event::Request { id, request });
        while !self.replies.contains_key(&id) && self.step(end) {}
        self.replies.remove(&id).unwrap_or_else(|| Err(Refusal::Unavailable("the request hung".into())))
    }

    fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.rng.random_range(1..=limit.as_micros() as u64))
    }

    fn schedule(&mut self, index: usize, after: Duration, action: Action) {
        self.scheduled += 1;
        self.queue.insert((self.now + after, self.scheduled), (index, self.machines[index].boot, action));
    }

    fn step(&mut self, end: Duration) -> bool {
        let Some(entry) = self.queue.first_entry().filter(|entry| entry.key().0 <= end) else { return false };
        let ((time, _), (index, boot, action)) = entry.remove_entry();
        self.now = time;
        // A dial that is still trying when its machine comes back gets through.
        if let Action::Event(Event::Unreachable(node)) = action
            && self.machines.iter().any(|machine| machine.id == node && machine.process.is_some())
        {
            return true;
        }
        let machine = &mut self.machines[index];
        let Some(process) = machine.process.as_mut().filter(|_| machine.boot == boot) else { return true };
        let events = match action {
            Action::Event(Event::Tick) => {
                self.schedule(index, TICK, Action::Event(Event::Tick));
                vec![Event::Tick]
            }
            Action::Event(event) => vec![event],
            Action::Chunks(op) => Vec::from_iter(machine.disk.chunk_op(op)),
            Action::Rows(op) => Vec::from_iter(machine.disk.row_op(op)),
            Action::FromRun(run, _) if !process.attempts.contains_key(&run) => Vec::new(),
            Action::FromRun(run, event) => {
                if matches!(
                    event,
                    Event::WorkerDied { .. } | Event::Worker { message: FromWorker::Finished(_), .. }
                ) {
                    process.attempts.remove(&run);
                }
                vec![event]
            }
            Action::Arrive { from, bytes } => {
                let (from, Envelope(messages)) =
                    (self.machines[from].id, codec::decode(&bytes).expect("it was encoded here"));
                messages.into_iter().map(|message| Event::Received { from, message }).collect()
            }
        };
        events.into_iter().for_each(|event| self.feed(index, event));
        true
    }

    fn feed(&mut self, index: usize, event: Event) {
        let Some(process) = &mut self.machines[index].process else { return };
        if self.prints_trace && !matches!(event, Event::Tick) {
            eprintln!("{:>10.6} m{index} {:.300}", self.now.as_secs_f64(), format!("{event:?}"));
        }
        self.events += 1;
        for effect in process.node.handle(self.now - process.started, event) {
            self.carry_out(index, effect);
        }
    }

    fn carry_out(&mut self, index: usize, effect: Effect) {
        match effect {
            Effect::Reply { id, result } => drop(self.replies.insert(id, result)),
            Effect::Send { to, message } => self.send(index, to, message),
            Effect::Disk(op) => self.use_disk(index, Action::Chunks(op)),
            Effect::Rows(op) => self.use_disk(index, Action::Rows(op)),
            Effect::Worker { device, run, message } => self.tell_worker(index, device, run, message),
            Effect::Kill { run, .. } => {
                drop(self.machines[index].process.as_mut().map(|process| process.attempts.remove(&run)))
            }
            Effect::Route(_) | Effect::Log(_) => {}
        }
    }

    fn send(&mut self, from: usize, to: NodeId, message: Message) {
        let bytes = codec::encode(&Envelope(vec![message]));
        self.trace.update(&(self.now.as_micros() as u64).to_le_bytes()).update(&to.0).update(&bytes);
        let target = self.machines.iter().position(|machine| machine.id == to && machine.process.is_some());
        let copies = u8::from(!self.rng.random_bool(self.weather.loss))
            + u8::from(self.rng.random_bool(self.weather.duplication));
        for _ in 0..copies {
            let delay = self.up_to(self.weather.max_delay);
            match target {
                Some(target) => self.schedule(target, delay, Action::Arrive { from, bytes: bytes.clone() }),
                // A dead process refuses connections at once; a dead machine lets them time out.
                None if to.0[0].is_multiple_of(2) => {
                    self.schedule(from, delay, Action::Event(Event::Unreachable(to)))
                }
                None => self.schedule(from, DIAL_TIME, Action::Event(Event::Unreachable(to))),
            }
        }
    }

    fn use_disk(&mut self, index: usize, action: Action) {
        let (takes, now) = (self.up_to(Duration::from_millis(2)), self.now);
        if let Some(process) = &mut self.machines[index].process {
            process.disk_free_at = process.disk_free_at.max(now) + takes;
            let after = process.disk_free_at - now;
            self.schedule(index, after, action);
        }
    }

    fn tell_worker(&mut self, index: usize, device: Device, run: RunId, message: ToWorker) {
        let Some(Process { attempts, .. }) = &mut self.machines[index].process else { return };
        let said = |message| Event::Worker { run, message };
        let step = match (message, attempts.get_mut(&run)) {
            (ToWorker::Start(order), _) => attempts.entry(run).or_insert(Attempt::new(*order)).step(),
            (ToWorker::Chunk(bytes), Some(attempt)) => {
                attempt.receive(bytes);
                attempt.step()
            }
            (ToWorker::Refused(error), Some(_)) => {
                return self.schedule(
                    index,
                    Duration::ZERO,
                    Action::FromRun(run, said(FromWorker::Finished(Err(error)))),
                );
            }
            _ => return,
        };
        let crash =
            Event::WorkerDied { run, death: Death { cause: "signal 11".into(), from_outside: false } };
        let mut gpu_faults = || device != Device::Cpu && self.rng.random_bool(self.weather.gpu_faults);
        let (after, events) = match step {
            Step::Finish { .. } if gpu_faults() => {
                (TICK, vec![said(FromWorker::Finished(Err(TaskError::Gpu("it fell off the bus".into()))))])
            }
            Step::Finish { .. } if gpu_faults() => (TICK, vec![said(FromWorker::AtRecord(Some(0))), crash]),
            Step::Read(id) => (Duration::ZERO, vec![said(FromWorker::Read(id))]),
            Step::Crash { record } => (TICK, vec![said(FromWorker::AtRecord(Some(record))), crash]),
            Step::Finish { writes, output, takes } => {
                let messages = writes
                    .into_iter()
                    .map(FromWorker::Write)
                    .chain([FromWorker::Finished(output.map_err(Into::into))]);
                (if device == Device::Cpu { takes } else { takes / GPU_GAIN }, messages.map(said).collect())
            }
        };
        for event in events {
            self.schedule(index, after, Action::FromRun(run, event));
        }
    }
}

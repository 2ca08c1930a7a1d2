//! The machines, and the queue of everything that is to happen to them.

mod disk;
mod effects;
mod link;
mod machine;
mod mailbox;
mod network;
mod provider;
mod traffic;
mod weather;
mod worker;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt::Display;
use std::time::Duration;

use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::testing::Rare;
use mesh_protocols::{DiskOp, Event, Node, NodeId, Pace, RequestId, RowOp, RunId, ServiceKind};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub use self::disk::Disk;
pub use self::link::Link;
pub use self::machine::{Fate, Machine, Shape};
pub use self::network::Cut;
pub use self::provider::Provider;
pub use self::traffic::{Count, Traffic};
pub use self::weather::Weather;
use crate::checks::{Facts, Invariant, Violation};

/// Repair is hurried, so that a history of a minute sees all of it.
pub const PACE: Pace = Pace {
    repair_delay: Duration::from_secs(6),
    grace: Duration::from_secs(6),
    absence: Duration::from_secs(5),
    retention: Duration::from_secs(30),
    repair_bytes_per_second: 4 << 20,
    scrub_bytes_per_second: 4 << 20,
    scrub_rest: Duration::from_secs(10),
    spare_jobs: 1,
    ..Pace::USUAL
};

/// Run on each node as it starts.
pub type Preparation = Box<dyn Fn(&mut Node)>;

enum Action {
    Event(Event),
    /// It is the turn of the first input in the mailbox.
    Serve(ServiceKind),
    /// The real encoding of an envelope.
    Arrive {
        from: usize,
        bytes: Vec<u8>,
    },
    DialEnds(usize),
    Chunks(DiskOp),
    Rows(RowOp),
    /// Dropped if the run has been killed meanwhile.
    FromRun(RunId, Event),
    Gauge,
}

enum Happening {
    /// For one start of one machine.
    On {
        machine: usize,
        boot: u32,
        action: Action,
    },
    Wake(usize),
}

pub struct World {
    pub rng: Xoshiro256PlusPlus,
    pub now: Duration,
    pub machines: Vec<Machine>,
    pub weather: Weather,
    pub cuts: BTreeMap<u64, Cut>,
    pub pace: Pace,
    pub provider: Provider,
    pub prepare: Preparation,
    pub facts: Facts,
    pub violations: Vec<Violation>,
    /// What users, faults and nodes' logs have said.
    pub journal: Vec<String>,
    pub reached: BTreeMap<Rare, u64>,
    pub events: u64,
    /// How often a record has passed under a user's program.
    pub program_passes: u64,
    pub prints_trace: bool,
    /// No map task can read its input, as when S3 is down.
    pub has_outage: bool,
    /// Whether links take stand-ins for the large chunks that they play.
    pub weighs_stand_ins: bool,
    /// How many map tasks have run to their end.
    pub maps_run: u64,
    /// It is counted only if this is set.
    pub traffic: Option<Traffic>,
    indexes: BTreeMap<NodeId, usize>,
    /// The script that is running.
    pub(crate) script: usize,
    /// The time, the order of scheduling, and a place in `happenings`.
    queue: BinaryHeap<Reverse<(u64, u64, usize)>>,
    happenings: Vec<Option<Happening>>,
    free_places: Vec<usize>,
    serial: u64,
    replies: BTreeMap<RequestId, Result<Reply, Refusal>>,
    trace: blake3::Hasher,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            now: Duration::ZERO,
            machines: Vec::new(),
            weather: Weather::CALM,
            cuts: BTreeMap::new(),
            pace: PACE,
            provider: Provider::default(),
            prepare: Box::new(|_| {}),
            facts: Facts::default(),
            violations: Vec::new(),
            journal: Vec::new(),
            reached: BTreeMap::new(),
            events: 0,
            program_passes: 0,
            prints_trace: false,
            has_outage: false,
            weighs_stand_ins: false,
            maps_run: 0,
            traffic: None,
            indexes: BTreeMap::new(),
            script: 0,
            queue: BinaryHeap::new(),
            happenings: Vec::new(),
            free_places: Vec::new(),
            serial: 0,
            replies: BTreeMap::new(),
            trace: blake3::Hasher::new(),
        }
    }

    pub fn trace_hash(&self) -> String {
        self.trace.finalize().to_string()
    }

    pub fn tell(&mut self, line: impl Display) {
        let line = format!("{:>10.6} {line}", self.now.as_secs_f64());
        if self.prints_trace {
            eprintln!("{line}");
        }
        self.journal.push(line);
    }

    pub fn violate(&mut self, invariant: Invariant, what: String) {
        self.tell(format_args!("VIOLATION of {invariant:?}: {what}"));
        self.violations.push(Violation { invariant, what });
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.rng.random_bool(probability)
    }

    pub fn up_to(&mut self, limit: Duration) -> Duration {
        Duration::from_micros(self.rng.random_range(1..=(limit.as_micros() as u64).max(1)))
    }

    /// Draws alike whatever the width of `usize`.
    pub fn pick<T>(&mut self, mut items: Vec<T>) -> Option<T> {
        let count = items.len() as u32;
        (count > 0).then(|| items.swap_remove(self.rng.random_range(0..count) as usize))
    }

    pub fn machines_where(&self, suits: impl Fn(&Machine) -> bool) -> Vec<usize> {
        (0..self.machines.len()).filter(|&index| suits(&self.machines[index])).collect()
    }

    /// For the requests that a node answers from memory. Gives `None` if it is down, frozen or busy.
    pub fn ask(&mut self, machine: usize, request: Request) -> Option<Reply> {
        self.machines[machine].is_running().then_some(())?;
        // A little early, so that a request that follows is served at once too.
        self.empty_mailbox(machine, ServiceKind::Storage);
        let id = RequestId(self.next_serial());
        self.serve(
            machine,
            ServiceKind::Storage,
            mesh_protocols::Input::Event(Event::Request { id, request }),
        );
        self.take_reply(id)?.ok()
    }

    pub(crate) fn request(&mut self, machine: usize, request: Request) -> RequestId {
        let id = RequestId(self.next_serial());
        match &mut self.machines[machine].process {
            Some(process) => {
                process.clients.insert(id, self.script);
                self.act(machine, Action::Event(Event::Request { id, request }));
            }
            None => drop(self.replies.insert(id, Err(Refusal::Unavailable("the node is down".into())))),
        }
        id
    }

    pub(crate) fn take_reply(&mut self, id: RequestId) -> Option<Result<Reply, Refusal>> {
        self.replies.remove(&id)
    }

    pub(crate) fn wake(&mut self, script: usize, after: Duration) {
        self.enqueue(after, Happening::Wake(script));
    }

    /// Returns the next script to go on, or `None` once an invariant is broken.
    pub(crate) fn run_until_woken(&mut self) -> Option<usize> {
        while self.violations.is_empty() {
            let Reverse((micros, _, place)) = self.queue.pop()?;
            self.now = Duration::from_micros(micros);
            self.free_places.push(place);
            match self.happenings[place].take()? {
                Happening::Wake(script) => {
                    self.script = script;
                    return Some(script);
                }
                Happening::On { machine, boot, action } if self.machines[machine].boot == boot => {
                    self.act(machine, action)
                }
                Happening::On { .. } => {}
            }
        }
        None
    }

    fn schedule(&mut self, machine: usize, after: Duration, action: Action) {
        self.enqueue(after, Happening::On { machine, boot: self.machines[machine].boot, action });
    }

    fn enqueue(&mut self, after: Duration, happening: Happening) {
        let place = self.free_places.pop().unwrap_or(self.happenings.len());
        if place == self.happenings.len() {
            self.happenings.push(None);
        }
        self.happenings[place] = Some(happening);
        let (micros, serial) = ((self.now + after).as_nanos().div_ceil(1000) as u64, self.next_serial());
        self.queue.push(Reverse((micros, serial, place)));
    }
}

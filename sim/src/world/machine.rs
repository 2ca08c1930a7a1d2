//! A machine, and the life of the daemon on it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mesh_protocols::catalog::Item;
use mesh_protocols::client::Refusal;
use mesh_protocols::extensions::Tag;
use mesh_protocols::membership::{AdminState, Member};
use mesh_protocols::testing::TableSize;
use mesh_protocols::version::Versions;
use mesh_protocols::worker::{Device, Greeting};
use mesh_protocols::{Event, Input, Node, NodeId, RequestId, RunId, Secret, ServiceKind, Settings, TICK};
use rand::RngExt;

use super::link::{Link, Load};
use super::mailbox::Mailbox;
use super::{Action, Disk, World};
use crate::checks::{Invariant, chunks};
use crate::workload::{self, Attempt};

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub slots: u16,
    pub gpus: u16,
    /// How many times longer its last GPU takes.
    pub gpu_slowness: u32,
    /// Every record of a user's program fails on it.
    pub lacks_program: bool,
    pub storage_bytes: u64,
    pub cache_bytes: u64,
    pub versions: Versions,
    pub known_tags: &'static [Tag],
    /// How many microseconds its clock counts in a millisecond.
    pub clock_rate: u32,
    pub rented: Option<u16>,
    /// With none it has no limit.
    pub link: Option<Link>,
    /// Equal for nodes that share a computer, or 0.
    pub host: u64,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            slots: 1,
            gpus: 0,
            gpu_slowness: 1,
            lacks_program: false,
            storage_bytes: 1 << 30,
            cache_bytes: 16 << 10,
            versions: Versions::SUPPORTED,
            known_tags: &Tag::KNOWN,
            clock_rate: 1000,
            rented: None,
            link: None,
            host: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Stays,
    /// It has been asked to leave, though the request may have been lost.
    Dismissed,
    /// The mesh has lost it, with its disk. It may yet turn up, and must then be ignored.
    Lost,
    Left,
}

pub(super) struct Process {
    pub node: Node,
    pub mailboxes: [Mailbox; 3],
    pub started: Duration,
    /// While it is frozen: since when, and what waits for it.
    pub frozen: Option<(Duration, Vec<Action>)>,
    pub attempts: BTreeMap<RunId, Attempt>,
    /// The script behind each open request.
    pub clients: BTreeMap<RequestId, usize>,
    /// The version of the protocol and the addresses of each member.
    pub routes: BTreeMap<NodeId, (u8, Vec<String>)>,
    /// The machines that have moved: how often they had when they last sent something, and when that was.
    pub callers: BTreeMap<usize, (u32, Duration)>,
    pub dialling: BTreeSet<usize>,
    /// Chunks and rows each keep their order.
    pub disk_free_at: [Duration; 2],
    /// A GPU works through its runs one at a time.
    pub gpu_free_at: BTreeMap<Device, Duration>,
    /// The nodes that its membership service knows to have left, and those of which mail is on its way there.
    pub departed: BTreeSet<NodeId>,
    pub departing: BTreeSet<NodeId>,
}

pub struct Machine {
    pub id: NodeId,
    pub shape: Shape,
    pub disk: Disk,
    pub secret: Secret,
    pub fate: Fate,
    /// It was there before the faults began, so every node knows it.
    pub is_founder: bool,
    /// A daemon serves clients only once it has joined.
    pub has_joined: bool,
    /// How many times longer its tasks, disk and messages take.
    pub slowness: u32,
    /// Counts its starts and freezes.
    pub upsets: u32,
    /// How often it has changed its address.
    pub(super) moves: u32,
    pub(super) load: Load,
    pub(super) boot: u32,
    pub(super) process: Option<Process>,
}

impl Machine {
    pub fn is_up(&self) -> bool {
        self.process.is_some()
    }

    /// It would take a client's request now.
    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| {
            process.frozen.is_none()
                && process.mailboxes[ServiceKind::Storage as usize].stalled_until.is_none()
        })
    }

    pub fn is_member(&self) -> bool {
        self.fate < Fate::Lost
    }

    pub fn serves_clients(&self) -> bool {
        self.is_running() && self.has_joined && self.is_member()
    }

    pub(super) fn addresses(&self) -> Vec<String> {
        Vec::from_iter((self.moves > 0).then(|| format!("address-{}:1", self.moves)))
    }

    pub fn table_sizes(&self) -> Vec<TableSize> {
        self.process
            .iter()
            .flat_map(|process| &process.node.services)
            .flat_map(|service| service.table_sizes())
            .collect()
    }

    pub fn knows_departed(&self, node: NodeId) -> bool {
        self.process.as_ref().is_some_and(|process| process.departed.contains(&node))
    }
}

pub(super) fn departed_node(item: &Item) -> Option<NodeId> {
    if let Item::AdminState { node, admin_state: AdminState::Left, .. } = *item { Some(node) } else { None }
}

impl World {
    /// Starts it, and has it join through `sponsor`.
    pub fn add_machine(&mut self, shape: Shape, sponsor: Option<usize>) -> usize {
        let (id, index) = (NodeId(self.rng.random()), self.machines.len());
        self.indexes.insert(id, index);
        self.machines.push(Machine {
            id,
            shape,
            disk: Disk::default(),
            secret: sponsor.map_or(Secret::found([0; 32]), |sponsor| self.machines[sponsor].secret),
            fate: Fate::Stays,
            is_founder: false,
            has_joined: sponsor.is_none(),
            slowness: 1,
            upsets: 0,
            moves: 0,
            load: Load::default(),
            boot: 0,
            process: None,
        });
        self.tell(format_args!("m{index} is node {id}: {shape:?}"));
        self.start(index);
        sponsor.inspect(|&sponsor| self.introduce(index, sponsor));
        index
    }

    pub fn introduce(&mut self, index: usize, sponsor: usize) {
        self.act(index, Action::Event(Event::Introduced(self.machines[sponsor].id)));
    }

    /// Does nothing if it is up, or has left.
    pub fn start(&mut self, index: usize) {
        let (seed, pace, machine) = (self.rng.random(), self.pace, &mut self.machines[index]);
        if machine.is_up() || machine.fate == Fate::Left {
            return;
        }
        (machine.boot, machine.upsets) = (machine.boot + 1, machine.upsets + 1);
        let Shape { slots, gpus, storage_bytes, cache_bytes, versions, rented, .. } = machine.shape;
        let (id, boot, name, addresses) =
            (machine.id, machine.boot, format!("m{index}"), machine.addresses());
        let me = Member {
            id,
            public_key: [0; 32],
            boot,
            revival: 0,
            name,
            addresses,
            storage_bytes,
            versions,
            rented,
            machine: machine.shape.host,
        };
        let (secret, memory_bytes, labels) = (machine.secret, workload::NODE_MEMORY, BTreeMap::new());
        let settings = Settings {
            me,
            secret,
            is_joining: !machine.has_joined,
            slots,
            gpus: Some(gpus),
            memory_bytes,
            cache_bytes,
            labels,
            file_server: None,
            known_tags: machine.shape.known_tags.into(),
            seed,
            pace,
            growth: self.provider.growth.clone().filter(|_| rented.is_none()),
            idle_limit: self.provider.idle_limit,
        };
        let mut node = match Node::new(settings, machine.disk.stored()) {
            Ok(node) => node,
            Err(error) => {
                return self.violate(Invariant::Versions, format!("m{index} cannot start: {error}"));
            }
        };
        (self.prepare)(&mut node);
        let (frozen, attempts, clients, routes, callers, dialling, disk_free_at, gpu_free_at) =
            Default::default();
        let departed = machine.disk.items().filter_map(|item| departed_node(&item)).collect();
        machine.process = Some(Process {
            node,
            mailboxes: Default::default(),
            started: self.now,
            frozen,
            attempts,
            clients,
            routes,
            callers,
            dialling,
            disk_free_at,
            gpu_free_at,
            departed,
            departing: BTreeSet::new(),
        });
        self.tell(format_args!("m{index} starts"));
        for device in [Device::Cpu].into_iter().chain((0..gpus).map(Device::Gpu)).filter(|_| slots > 0) {
            let greeting = Greeting { capabilities: vec![workload::capability()], ..Greeting::default() };
            self.feed(index, Event::Greeted { device, greeting });
        }
        self.act(index, Action::Gauge);
        let phase = self.up_to(TICK);
        self.schedule(index, phase, Action::Event(Event::Tick));
    }

    /// It gets another address, as a laptop does on another network.
    pub fn relocate(&mut self, index: usize) {
        self.machines[index].moves += 1;
        self.tell(format_args!("m{index} has a new address"));
        self.act(index, Action::Event(Event::Moved(self.machines[index].addresses())));
    }

    /// As a power cut: what was not synced may be lost or torn.
    pub fn crash(&mut self, index: usize) {
        if self.end_process(index, "crashes") {
            let torn = self.machines[index].disk.crash(&mut self.rng);
            torn.into_iter().for_each(|chunk| chunks::lose_copy(self, chunk));
        }
    }

    /// As SIGTERM.
    pub fn stop(&mut self, index: usize) {
        self.thaw(index);
        ServiceKind::ALL
            .into_iter()
            .for_each(|service| self.serve(index, service, Input::Event(Event::Stop)));
        if self.end_process(index, "stops") {
            self.machines[index].disk.close();
        }
    }

    pub fn freeze(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        if let Some(process) = machine.process.as_mut().filter(|process| process.frozen.is_none()) {
            (process.frozen, machine.upsets) = (Some((self.now, Vec::new())), machine.upsets + 1);
            self.tell(format_args!("m{index} freezes"));
        }
    }

    pub fn thaw(&mut self, index: usize) {
        if let Some((_, parked)) =
            self.machines[index].process.as_mut().and_then(|process| process.frozen.take())
        {
            self.tell(format_args!("m{index} thaws"));
            self.machines[index].upsets += 1;
            let boot = self.machines[index].boot;
            for action in parked {
                if self.machines[index].boot == boot {
                    self.act(index, action);
                }
            }
        }
    }

    fn end_process(&mut self, index: usize, verb: &str) -> bool {
        let Some(process) = self.machines[index].process.take() else { return false };
        self.tell(format_args!("m{index} {verb}"));
        for (id, script) in process.clients {
            self.replies.insert(id, Err(Refusal::Unavailable("the node went down".into())));
            self.wake(script, Duration::ZERO);
        }
        true
    }
}

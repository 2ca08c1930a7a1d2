//! Turns some of a node's events into nonsense that still decodes.

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_protocols::client::Request;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::TaskId;
use mesh_protocols::job::{Output, Stage, StageKind, Task};
use mesh_protocols::membership::AdminState;
use mesh_protocols::message::{Envelope, Message, News, TaskFailure};
use mesh_protocols::version::Versions;
use mesh_protocols::worker::{Device, FromWorker, TaskError};
use mesh_protocols::{Blob, Chunk, ChunkId, ChunkRef, Event, NodeId, RunId};
use rand::{RngExt, SeedableRng};
use roaring::RoaringBitmap;

use crate::{Rng, Trio, mutate, pick};

pub struct Liar {
    rng: Rng,
    /// The chances of changing a message about work, any other message, and a worker's.
    rates: [f64; 3],
    heard: Vec<Message>,
    /// The chunks that were changed as a worker wrote them.
    forged: BTreeMap<ChunkId, ChunkRef>,
    pub lies: u64,
}

impl Liar {
    /// Rare lies let a job get far, and frequent ones meet each other.
    pub fn new(rng: &mut Rng) -> Self {
        let rates = [(); 3].map(|()| *pick(rng, &[0.0, 0.01, 0.05, 0.2]));
        Self { rng: Rng::from_rng(rng), rates, heard: Vec::new(), forged: BTreeMap::new(), lies: 0 }
    }

    /// A lie comes before the truth, after it, or instead of it.
    pub fn tamper(&mut self, mut event: Event) -> Vec<Event> {
        if let Event::Worker { message: FromWorker::Finished(Ok(output)), .. } = &mut event {
            self.name_forgeries(output);
        }
        let Some(lie) = self.lie_about(&event) else { return vec![event] };
        self.lies += 1;
        match self.rng.random_range(0..4u8) {
            _ if matches!(event, Event::Request { .. } | Event::RowLoaded { .. }) => vec![lie],
            0 => vec![lie, event],
            1 => vec![event, lie],
            _ => vec![lie],
        }
    }

    fn lie_about(&mut self, event: &Event) -> Option<Event> {
        let [on_work, on_others, on_workers] = self.rates;
        match event {
            Event::Received { from, message } => {
                self.heard.push(message.clone());
                let is_chatter = matches!(message, Message::Swim(_) | Message::Profiles { .. });
                let rate = if is_chatter { on_others / 2.0 } else { on_work.max(on_others / 2.0) };
                self.rng.random_bool(rate).then(|| self.as_peer(*from, message))?
            }
            Event::Worker { run, message } => {
                self.rng.random_bool(on_workers).then(|| self.as_worker(*run, message))?
            }
            Event::Greeted { greeting, .. } if self.rng.random_bool(on_workers) => {
                let device = *pick(&mut self.rng, &[Device::Cpu, Device::Gpu(0), Device::Gpu(u16::MAX)]);
                Some(Event::Greeted { device, greeting: self.mutant(greeting)? })
            }
            Event::RowLoaded { token, value: Some(value) } if self.rng.random_bool(on_others) => {
                Some(Event::RowLoaded {
                    token: *token,
                    value: Some(mutate::bytes(&mut self.rng, value, value)),
                })
            }
            Event::Request { id, request } if self.rng.random_bool(on_others) => {
                Some(Event::Request { id: *id, request: self.as_client(request.clone()) })
            }
            _ => None,
        }
    }

    fn as_peer(&mut self, from: NodeId, message: &Message) -> Option<Event> {
        let rng = &mut self.rng;
        let anyone = *pick(rng, &[Trio::IDS[0], Trio::IDS[1], Trio::IDS[2], NodeId::default()]);
        let from = if rng.random_ratio(1, 8) { anyone } else { from };
        let earlier = pick(rng, &self.heard).clone();
        let encode = |message| Envelope { version: 2, messages: vec![message] }.frame().split_off(4);
        let decode = |bytes: &[u8]| Envelope::decode(bytes, Versions::SUPPORTED).ok()?.messages.pop();
        let message = match (rng.random_range(0..8u8), message) {
            (0, _) => earlier,
            (
                1..4,
                Message::Assign(_)
                | Message::StolenWork { .. }
                | Message::Report(_)
                | Message::Receipt { .. },
            ) => decode(&encode(with_other_tasks(rng, message.clone())))?,
            (_, Message::Swim(packet)) => Message::Swim(mutate::bytes(rng, packet, packet).into()),
            _ => mutate::decodable(rng, &encode(message.clone()), &encode(earlier), decode)?,
        };
        Some(Event::Received { from, message })
    }

    fn as_worker(&mut self, run: RunId, message: &FromWorker) -> Option<Event> {
        let message = match (self.rng.random_range(0..12u8), message) {
            (0, _) => return Some(Event::WorkerDied { run, cause: "signal 11".into() }),
            (1, _) => return Some(Event::WorkerMemory { run, bytes: mutate::edge(&mut self.rng) }),
            (2, _) => {
                let error = pick(&mut self.rng, &[TaskError::Job, TaskError::Node, TaskError::Gpu]);
                FromWorker::Finished(Err(error(String::new())))
            }
            (3, FromWorker::Read(id)) => FromWorker::Finished(Err(TaskError::Missing(*id))),
            (3..8, FromWorker::Finished(Ok(Output::Next(stage)))) => {
                let stage = Output::Next(other_stage(&mut self.rng, stage).into());
                codec::decode::<(RunId, _)>(&codec::encode(&(run, FromWorker::Finished(Ok(stage))))).ok()?.1
            }
            (_, FromWorker::Write(chunk)) => {
                let page = codec::decode::<Vec<Task>>(chunk.bytes()).ok().and_then(|page| self.mutant(&page));
                let garbled = mutate::bytes(&mut self.rng, chunk.bytes(), chunk.bytes());
                let forgery = Chunk::new(page.as_ref().map_or(garbled, codec::encode)).ok()?;
                self.forged.insert(chunk.id(), forgery.reference());
                FromWorker::Write(forgery)
            }
            _ => {
                return self
                    .mutant(&(run, message.clone()))
                    .map(|(run, message)| Event::Worker { run, message });
            }
        };
        Some(Event::Worker { run, message })
    }

    fn as_client(&mut self, mut request: Request) -> Request {
        let number = mutate::edge(&mut self.rng);
        match &mut request {
            Request::Put { replicas, .. } | Request::Copies { replicas, .. } => *replicas = number as u8,
            Request::Name { pack, .. } => (pack.records, pack.bytes) = (number, number),
            Request::Status { wait, .. } => *wait = Duration::from_secs(number),
            Request::Submit(spec, ..) => {
                (spec.priority, spec.limits.time_ms) = (number as i32, mutate::edge(&mut self.rng));
                spec.limits.memory_bytes = Some(mutate::edge(&mut self.rng));
            }
            _ => {
                let admin_state =
                    *pick(&mut self.rng, &[AdminState::Draining, AdminState::Leaving, AdminState::Left]);
                return Request::SetAdminState(*pick(&mut self.rng, &Trio::IDS), admin_state);
            }
        }
        request
    }

    fn mutant<T: Format>(&mut self, value: &T) -> Option<T> {
        let bytes = codec::encode(value);
        mutate::decodable(&mut self.rng, &bytes, &bytes, |mutant| codec::decode(mutant).ok())
    }

    /// A changed chunk has another hash, so it is read only if the output names that.
    fn name_forgeries(&self, output: &mut Output) {
        let named = match output {
            Output::Data(Blob::Stored(chunk)) => vec![chunk],
            Output::Next(stage) => stage.table.pages.iter_mut().map(|page| &mut page.chunk).collect(),
            Output::Data(_) | Output::Finish(_) => Vec::new(),
        };
        for chunk in named {
            *chunk = self.forged.get(&chunk.id).copied().unwrap_or(*chunk);
        }
    }
}

fn other_stage(rng: &mut Rng, stage: &Stage) -> Stage {
    let mut stage = stage.clone();
    match rng.random_range(0..6u8) {
        0 => stage.kind = *pick(rng, &[StageKind::Plan, StageKind::Map, StageKind::Merge]),
        1 => stage.records = mutate::edge(rng),
        2 => stage.id = Stage::plan_id(None),
        3 => stage.table.pages = stage.table.pages.repeat(*pick(rng, &[0, 2])),
        _ => stage.table.len = mutate::edge(rng) as u32,
    }
    stage
}

/// Changing bytes seldom gives a valid set of tasks, or a task failure where there was none.
fn with_other_tasks(rng: &mut Rng, mut message: Message) -> Message {
    let (mut tasks, index) = (RoaringBitmap::new(), *pick(rng, &[0, 0, 1, 5, u32::MAX]));
    // Sets of billions are left out only because each takes megabytes, in the message too.
    tasks.insert_range(index..=index.saturating_add(*pick(rng, &[0, 3, 5000, 1 << 20])));
    tasks.remove(rng.random_range(0..8));
    match &mut message {
        Message::Assign(work) | Message::StolenWork { work: Some(work), .. } => {
            (work.tasks, work.elected) = (tasks, rng.random());
            work.stage = other_stage(rng, &work.stage);
        }
        Message::Receipt { done, .. } => done.iter_mut().for_each(|(_, done)| *done = tasks.clone()),
        Message::Report(report) => {
            let stage = report.holding.first().map_or(Stage::plan_id(None), |(stage, _)| *stage);
            let causes = [
                TaskFailure::Node(String::new()),
                TaskFailure::Missing(Vec::new()),
                TaskFailure::Record { position: index, error: String::new() },
            ];
            let (task, cause) = (TaskId { stage, index }, pick(rng, &causes).clone());
            report.news.push(News::TaskFailure { task, attempt: rng.random(), cause });
            report.holding = vec![(stage, tasks)];
        }
        _ => {}
    }
    message
}

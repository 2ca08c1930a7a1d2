//! The actor that owns the node, and supervises the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::worker::Device;
use mesh_protocols::{DiskOp, Effect, Event, LogLine, Node, RequestId};
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::counters::Counters;
use crate::daemon::Stopped;
use crate::executor::ExecutorMessage;
use crate::network::NetworkMessage;
use crate::provider::{self, Provider};
use crate::row_store::RowMessage;

const MAX_OPEN_REQUESTS: usize = 1024;

type ReplySender = oneshot::Sender<Result<Reply, Refusal>>;

pub(crate) enum DriverMessage {
    /// Comes first, as the other actors need the driver's address to start.
    Attach(Box<Drivers>),
    /// Mailboxes are unbounded, so a source that is not bounded by the node's own effects sends a permit along.
    Events(Vec<Event>, Option<OwnedSemaphorePermit>),
    Request(Request, ReplySender, OwnedSemaphorePermit),
    /// Answered once the node's last words have gone out.
    Stop(oneshot::Sender<()>),
}

/// Where effects go.
pub(crate) struct Drivers {
    pub network: ActorRef<NetworkMessage>,
    pub chunk_stores: Vec<ActorRef<DiskOp>>,
    pub rows: ActorRef<RowMessage>,
    pub executors: BTreeMap<Device, ActorRef<ExecutorMessage>>,
    pub provider: Option<Provider>,
    pub inbox: Inbox,
}

/// How an actor reports to the node.
#[derive(Clone)]
pub(crate) struct Inbox(pub ActorRef<DriverMessage>);

impl Inbox {
    pub fn post(&self, event: Event) {
        self.post_all(vec![event], None);
    }

    pub fn post_all(&self, events: Vec<Event>, permit: Option<OwnedSemaphorePermit>) {
        // This fails only while the daemon stops.
        let _ = self.0.cast(DriverMessage::Events(events, permit));
    }
}

/// Makes requests of the node.
#[derive(Clone)]
pub struct Client {
    driver: ActorRef<DriverMessage>,
    permits: Arc<Semaphore>,
    pub counters: Arc<Counters>,
}

impl Client {
    pub(crate) fn new(driver: ActorRef<DriverMessage>, counters: Arc<Counters>) -> Self {
        Self { driver, permits: Arc::new(Semaphore::new(MAX_OPEN_REQUESTS)), counters }
    }

    pub async fn request(&self, request: Request) -> Result<Reply, Refusal> {
        let unavailable = |cause: &str| Refusal::Unavailable(cause.into());
        let permit = self.permits.clone().try_acquire_owned();
        let permit =
            permit.map_err(|_| unavailable("the node has too many open requests: try again shortly"))?;
        let (sender, reply) = oneshot::channel();
        // If the driver is gone the sender is dropped, which the next line reports.
        let _ = self.driver.cast(DriverMessage::Request(request, sender, permit));
        reply
            .await
            .unwrap_or_else(|_| Err(unavailable("the node is stopping: ask another, or start it again")))
    }
}

pub(crate) struct Driver;

pub(crate) struct DriverState {
    node: Node,
    counters: Arc<Counters>,
    started: Instant,
    drivers: Option<Box<Drivers>>,
    /// Effects of the events that came before `Attach`.
    early: Vec<Effect>,
    replies: BTreeMap<RequestId, (ReplySender, OwnedSemaphorePermit)>,
    requests: u64,
    stopped: Option<oneshot::Sender<Stopped>>,
}

impl Actor for Driver {
    type Msg = DriverMessage;
    type State = DriverState;
    type Arguments = (Node, Arc<Counters>, oneshot::Sender<Stopped>);

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        (node, counters, stopped): Self::Arguments,
    ) -> Result<DriverState, ActorProcessingErr> {
        let (early, replies) = Default::default();
        Ok(DriverState {
            node,
            counters,
            started: Instant::now(),
            drivers: None,
            early,
            replies,
            requests: 0,
            stopped: Some(stopped),
        })
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: DriverMessage,
        state: &mut DriverState,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            DriverMessage::Attach(drivers) => {
                state.drivers = Some(drivers);
                std::mem::take(&mut state.early).into_iter().for_each(|effect| state.carry_out(effect));
            }
            DriverMessage::Events(events, _permit) => events.into_iter().for_each(|event| state.feed(event)),
            DriverMessage::Request(request, reply, permit) => {
                state.requests += 1;
                let id = RequestId(state.requests);
                state.replies.insert(id, (reply, permit));
                state.feed(Event::Request { id, request });
            }
            DriverMessage::Stop(sent) => {
                state.feed(Event::Stop);
                state.replies.clear();
                if let Some(drivers) = &state.drivers {
                    drop(drivers.network.cast(NetworkMessage::Flush(sent)));
                }
            }
        }
        Ok(())
    }

    /// A node with a dead actor would be half there, which is worse than gone. It stops, and its next start
    /// takes the same path as after a power cut.
    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        state: &mut DriverState,
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(_, error) = event {
            drop(state.stopped.take().map(|stopped| stopped.send(Stopped::Failed(error.to_string()))));
            myself.stop(None);
        }
        Ok(())
    }
}

impl DriverState {
    fn feed(&mut self, event: Event) {
        self.counters.count_event(&event);
        for effect in self.node.handle(self.started.elapsed(), event) {
            self.counters.count_effect(&effect);
            self.carry_out(effect);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let Some(drivers) = &self.drivers else { return self.early.push(effect) };
        let to_executor =
            |device, message| drop(drivers.executors.get(&device).map(|executor| executor.cast(message)));
        // A cast fails only if its actor has died, which supervision handles.
        match effect {
            Effect::Reply { id, result } => {
                drop(self.replies.remove(&id).map(|(reply, _)| reply.send(result)))
            }
            Effect::Route { member, version } => {
                drop(drivers.network.cast(NetworkMessage::Route(member, version)))
            }
            Effect::Relays { node, relays } => {
                drop(drivers.network.cast(NetworkMessage::Relays(node, relays)))
            }
            Effect::Send { to, message } => drop(drivers.network.cast(NetworkMessage::Send(to, message))),
            Effect::Disk(op) => {
                let id = match &op {
                    DiskOp::Read { id, .. } | DiskOp::Delete { id, .. } => *id,
                    DiskOp::Write { chunk, .. } => chunk.id(),
                };
                // By the first byte, so that each shard has one writer.
                drop(drivers.chunk_stores[usize::from(id.0[0]) % drivers.chunk_stores.len()].cast(op));
            }
            Effect::Rows(op) => drop(drivers.rows.cast(RowMessage::Op(op))),
            Effect::Worker { device, run, message } => {
                to_executor(device, ExecutorMessage::Tell(run, message))
            }
            Effect::Kill { device, run } => to_executor(device, ExecutorMessage::Kill(run)),
            Effect::Release(job) => drivers
                .executors
                .keys()
                .for_each(|&device| to_executor(device, ExecutorMessage::Release(job))),
            Effect::Provide(errand) => {
                if let Some(provider) = &drivers.provider {
                    provider::send(provider, errand, drivers.inbox.clone());
                }
            }
            Effect::Log(line) => log(line),
            Effect::Reached(branch) => tracing::debug!("{branch:?}"),
            Effect::Exit(exit) => drop(self.stopped.take().map(|stopped| stopped.send(Stopped::Asked(exit)))),
        }
    }
}

fn log(LogLine { event, text, is_warning, peer, job }: LogLine) {
    let (peer, job) = (peer.map(tracing::field::display), job.map(tracing::field::display));
    if is_warning {
        tracing::warn!(event, peer, job, "{text}")
    } else {
        tracing::info!(event, peer, job, "{text}")
    }
}

//! The way into the node's services. Mailboxes are unbounded, so peers, workers and clients hold a permit until their
//! input has been handled.

use std::any::Any;
use std::sync::Arc;

use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::message::Message;
use mesh_protocols::{Event, Input, NodeId, ServiceKind};
use ractor::ActorRef;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::counters::Counters;
use crate::service::ServiceMessage;
use crate::supervisor::{Pulse, SupervisorMessage};

const MAX_OPEN_REQUESTS: usize = 1024;
/// Of peers' messages that wait for one service.
const MAX_WAITING_BYTES: usize = 32 << 20;

/// Dropped once the inputs that it came with have been handled.
pub(crate) type Guard = Option<Arc<dyn Any + Send + Sync>>;

#[derive(Clone)]
pub(crate) struct Inbox {
    pub supervisor: ActorRef<SupervisorMessage>,
    /// In the order of [`ServiceKind::ALL`], each with its room for peers' messages.
    services: Arc<[(ActorRef<ServiceMessage>, Arc<Semaphore>)]>,
}

impl Inbox {
    pub fn new(supervisor: ActorRef<SupervisorMessage>, services: Vec<ActorRef<ServiceMessage>>) -> Self {
        let with_room = |service| (service, Arc::new(Semaphore::new(MAX_WAITING_BYTES)));
        Self { supervisor, services: services.into_iter().map(with_room).collect() }
    }

    pub fn pulse(&self, part: &'static str) -> Pulse {
        Pulse::watched_by(&self.supervisor, part)
    }

    pub fn post(&self, event: Event) {
        event.route().for_each(|(to, input)| self.send(to, vec![input], None));
    }

    pub fn post_all(&self, events: Vec<Event>, permit: Option<OwnedSemaphorePermit>) {
        let (mut batches, guard) = (<[Vec<Input>; 3]>::default(), permit.map(|permit| Arc::new(permit) as _));
        events.into_iter().flat_map(Event::route).for_each(|(to, input)| batches[to as usize].push(input));
        for (to, inputs) in ServiceKind::ALL.into_iter().zip(batches).filter(|(_, inputs)| !inputs.is_empty())
        {
            self.send(to, inputs, guard.clone());
        }
    }

    /// A service that is far behind loses messages, as a network may. To wait for it would hold up the others' too.
    pub fn offer(&self, from: NodeId, message: Message) {
        let bytes = (size_of::<Input>() + message.encoded_len()) as u32;
        for (to, input) in (Event::Received { from, message }).route() {
            if let Ok(permit) = self.services[to as usize].1.clone().try_acquire_many_owned(bytes) {
                self.send(to, vec![input], Some(Arc::new(permit)));
            }
        }
    }

    /// Returns once the service has handled the event and all before it, or has ended.
    pub async fn call(&self, to: ServiceKind, event: Event) {
        let (guard, handled) = oneshot::channel::<()>();
        self.send(to, vec![Input::Event(event)], Some(Arc::new(guard)));
        drop(handled.await);
    }

    pub fn send(&self, to: ServiceKind, inputs: Vec<Input>, guard: Guard) {
        self.cast(to, ServiceMessage::Inputs(inputs, guard));
    }

    fn cast(&self, to: ServiceKind, message: ServiceMessage) {
        // This fails only while the daemon stops.
        let _ = self.services[to as usize].0.cast(message);
    }
}

/// Makes requests of the node.
#[derive(Clone)]
pub struct Client {
    inbox: Inbox,
    permits: Arc<Semaphore>,
    pub counters: Arc<Counters>,
}

impl Client {
    pub(crate) fn new(inbox: Inbox, counters: Arc<Counters>) -> Self {
        Self { inbox, permits: Arc::new(Semaphore::new(MAX_OPEN_REQUESTS)), counters }
    }

    pub async fn request(&self, request: Request) -> Result<Reply, Refusal> {
        let permit = self.permits.clone().try_acquire_owned();
        let permit = permit.map_err(|_| {
            Refusal::Unavailable("the node has too many open requests: try again shortly".into())
        })?;
        let (sender, reply) = oneshot::channel();
        // If the service is gone the sender is dropped, which the next line reports.
        self.inbox.cast(ServiceKind::Storage, ServiceMessage::Request(request, sender, permit));
        reply.await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }
}

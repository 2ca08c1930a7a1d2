//! The actor that owns one of the node's services: membership, storage or the scheduler.
//!
//! Each has a thread to itself. On a shared runtime, one long step could leave the sockets unpolled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::{Effect, Event, Input, RequestId, Service, ServiceKind};
use ractor::{Actor, ActorProcessingErr, ActorRef, SpawnErr};
use tokio::sync::{OwnedSemaphorePermit, SetOnce, oneshot};

use crate::counters::Counters;
use crate::inbox::Guard;
use crate::outlets::Outlets;
use crate::supervisor::SupervisorMessage;

type ReplySender = oneshot::Sender<Result<Reply, Refusal>>;

pub(crate) enum ServiceMessage {
    Inputs(Vec<Input>, Guard),
    Request(Request, ReplySender, OwnedSemaphorePermit),
}

/// What the three have in common.
#[derive(Clone)]
pub(crate) struct ServiceActor {
    /// Inputs wait until it is set, as the other actors need the services' addresses to start.
    pub outlets: Arc<SetOnce<Outlets>>,
    pub counters: Arc<Counters>,
}

pub(crate) struct ServiceState {
    service: Service,
    started: Instant,
    replies: BTreeMap<RequestId, (ReplySender, OwnedSemaphorePermit)>,
    requests: u64,
}

pub(crate) fn name_of(service: ServiceKind) -> &'static str {
    match service {
        ServiceKind::Membership => "membership",
        ServiceKind::Storage => "storage",
        ServiceKind::Scheduler => "scheduler",
    }
}

impl ServiceActor {
    pub async fn start(
        self,
        service: Service,
        supervisor: &ActorRef<SupervisorMessage>,
    ) -> Result<ActorRef<ServiceMessage>, SpawnErr> {
        let name = name_of(service.kind());
        let state = ServiceState { service, started: Instant::now(), replies: BTreeMap::new(), requests: 0 };
        let (supervisor, (sender, started)) = (supervisor.get_cell(), oneshot::channel());
        let live = async move {
            match Actor::spawn_linked(None, self, state, supervisor).await {
                Ok((actor, ended)) => drop((sender.send(Ok(actor)), ended.await)),
                Err(error) => drop(sender.send(Err(error))),
            }
        };
        let failed = |error: std::io::Error| SpawnErr::StartupFailed(error.into());
        let run = move || {
            tokio::runtime::Builder::new_current_thread().build().map(|runtime| runtime.block_on(live))
        };
        std::thread::Builder::new().name(name.into()).spawn(run).map_err(failed)?;
        started.await.map_err(|error| SpawnErr::StartupFailed(error.into()))?
    }

    fn feed(&self, outlets: &Outlets, state: &mut ServiceState, input: Input) {
        if let Input::Event(event) = &input {
            self.counters.count_event(event);
            if let Event::Stop = event {
                state.replies.clear();
            }
        }
        let response = state.service.handle(state.started.elapsed(), input);
        for effect in response.effects {
            self.counters.count_effect(&effect);
            match effect {
                Effect::Reply { id, result } => {
                    drop(state.replies.remove(&id).map(|(reply, _)| reply.send(result)))
                }
                other => outlets.carry_out(other),
            }
        }
        response.mail.into_iter().for_each(|(to, mail)| outlets.inbox.send(to, vec![mail], None));
    }
}

impl Actor for ServiceActor {
    type Msg = ServiceMessage;
    type State = ServiceState;
    type Arguments = ServiceState;

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        state: ServiceState,
    ) -> Result<ServiceState, ActorProcessingErr> {
        Ok(state)
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        message: ServiceMessage,
        state: &mut ServiceState,
    ) -> Result<(), ActorProcessingErr> {
        let outlets = self.outlets.wait().await;
        match message {
            ServiceMessage::Inputs(inputs, _guard) => {
                inputs.into_iter().for_each(|input| self.feed(outlets, state, input))
            }
            ServiceMessage::Request(request, reply, permit) => {
                state.requests += 1;
                let id = RequestId(state.requests);
                state.replies.insert(id, (reply, permit));
                self.feed(outlets, state, Input::Event(Event::Request { id, request }));
            }
        }
        Ok(())
    }
}

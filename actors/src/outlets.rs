//! Hands each effect to the actor that can carry it out.

use std::collections::BTreeMap;

use mesh_protocols::worker::Device;
use mesh_protocols::{DiskOp, Effect, LogLine};
use ractor::ActorRef;
use tokio::runtime::Handle;

use crate::executor::ExecutorMessage;
use crate::inbox::Inbox;
use crate::network::NetworkMessage;
use crate::provider::{self, Provider};
use crate::row_store::RowMessage;
use crate::supervisor::SupervisorMessage;

pub(crate) struct Outlets {
    pub network: ActorRef<NetworkMessage>,
    pub chunk_files: Vec<ActorRef<DiskOp>>,
    pub rows: ActorRef<RowMessage>,
    pub executors: BTreeMap<Device, ActorRef<ExecutorMessage>>,
    pub provider: Option<Provider>,
    pub inbox: Inbox,
    /// The services' own threads have no timers or sockets.
    pub runtime: Handle,
}

impl Outlets {
    /// A cast fails only if its actor has died, which the supervisor handles.
    pub fn carry_out(&self, effect: Effect) {
        let to_executor =
            |device, message| drop(self.executors.get(&device).map(|executor| executor.cast(message)));
        match effect {
            Effect::Reply { .. } => unreachable!("the service that took a request answers it"),
            Effect::Route { member, version } => {
                drop(self.network.cast(NetworkMessage::Route(member, version)))
            }
            Effect::Relays { node, relays } => drop(self.network.cast(NetworkMessage::Relays(node, relays))),
            Effect::Send { to, message } => drop(self.network.cast(NetworkMessage::Send(to, message))),
            Effect::Disk(op) => {
                let id = match &op {
                    DiskOp::Read { id, .. } | DiskOp::Delete { id, .. } => *id,
                    DiskOp::Write { chunk, .. } => chunk.id(),
                };
                // By the first byte, so that each shard has one writer.
                drop(self.chunk_files[usize::from(id.0[0]) % self.chunk_files.len()].cast(op));
            }
            Effect::Rows(op) => drop(self.rows.cast(RowMessage::Op(op))),
            Effect::Worker { device, run, message } => {
                to_executor(device, ExecutorMessage::Tell(run, message))
            }
            Effect::Kill { device, run } => to_executor(device, ExecutorMessage::Kill(run)),
            Effect::Release(job) => {
                self.executors.keys().for_each(|&device| to_executor(device, ExecutorMessage::Release(job)))
            }
            Effect::Provide(call) => {
                if let Some(provider) = &self.provider {
                    self.runtime.spawn(provider::call(provider.clone(), call, self.inbox.clone()));
                }
            }
            Effect::Log(line) => log(line),
            Effect::Reached(branch) => tracing::debug!("{branch:?}"),
            Effect::Exit(exit) => drop(self.inbox.supervisor.cast(SupervisorMessage::Exit(exit))),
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

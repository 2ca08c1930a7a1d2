//! Starts a node with its actors, and feeds it the time.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mesh_protocols::codec::CodecError;
use mesh_protocols::worker::Device;
use mesh_protocols::{Event, Node, Secret, Settings, Stored, TICK};
use ractor::{Actor, ActorRef, SpawnErr};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::chunk_store::ChunkStore;
use crate::driver::{Client, Driver, DriverMessage, Drivers, Inbox};
use crate::executor::{self, ExecutorMessage};
use crate::network::{self, JoinError, Network, NetworkConfig, NetworkMessage};
use crate::row_store::{RowMessage, RowStore, Rows};

/// Chunks are spread over this many actors, so that several syncs are under way at once.
const CHUNK_STORES: usize = 8;
const GAUGE_PERIOD: Duration = Duration::from_secs(2);
/// Chunks leave this much of a disk, or a hundredth if that is less, for ledgers and other programs.
const DISK_RESERVE: u64 = 1 << 30;
const STOP_TIME: Duration = Duration::from_secs(5);

pub struct DaemonConfig {
    pub settings: Settings,
    pub data_dir: PathBuf,
    /// Holds the port until the network takes it over.
    pub listen: TcpListener,
    pub secret: Secret,
    pub private_key: [u8; 32],
    pub worker_program: PathBuf,
    /// The most free memory that the node advertises.
    pub memory_limit: Option<u64>,
    /// The folder will be thrown away, so nothing is synced.
    pub temporary: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use {}: {cause}; check the disk and the folder's permissions", path.display())]
    Disk { path: PathBuf, cause: String },
    #[error("cannot read the data folder: {0}")]
    Stored(#[from] CodecError),
    #[error("{0}")]
    Actor(#[from] SpawnErr),
}

pub struct Daemon {
    client: Client,
    inbox: Inbox,
    network: ActorRef<NetworkMessage>,
    rows: ActorRef<RowMessage>,
    own_addresses: Vec<String>,
    failure: oneshot::Receiver<String>,
    _clocks: JoinSet<()>,
}

impl Daemon {
    /// Returns once the node listens and knows what its workers can run.
    pub async fn start(config: DaemonConfig) -> Result<Self, StartError> {
        let DaemonConfig {
            settings,
            data_dir,
            listen,
            secret,
            private_key,
            worker_program,
            memory_limit,
            temporary,
        } = config;
        let disk_error = |cause: String| StartError::Disk { path: data_dir.clone(), cause };
        let store = ChunkStore::new(&data_dir, !temporary);
        let rows = Rows::open(data_dir.join("rows.redb"), !temporary)
            .map_err(|error| disk_error(error.to_string()))?;
        let stored = Stored {
            chunks: store.scan().map_err(|error| disk_error(error.to_string()))?,
            rows: rows.scan().map_err(|error| disk_error(error.to_string()))?,
        };
        let (slots, own_addresses) = (settings.slots, settings.me.addresses.clone());
        let (failed, failure) = oneshot::channel();
        let (driver, _) = Actor::spawn(None, Driver, (Node::new(settings, stored)?, failed)).await?;
        let inbox = Inbox(driver.clone());

        let executors =
            if slots > 0 { start_executors(&inbox, &worker_program).await? } else { BTreeMap::new() };
        let mut chunk_stores = Vec::new();
        for _ in 0..CHUNK_STORES {
            chunk_stores.push(spawn(&inbox, store.clone(), inbox.clone()).await?);
        }
        let rows = spawn(&inbox, RowStore, (rows, inbox.clone())).await?;
        let network = NetworkConfig {
            listen,
            own_addresses: own_addresses.clone(),
            secret,
            private_key,
            inbox: inbox.clone(),
        };
        let network = spawn(&inbox, Network, network).await?;
        let drivers = Drivers { network: network.clone(), chunk_stores, rows: rows.clone(), executors };
        let _ = driver.cast(DriverMessage::Attach(Box::new(drivers)));

        let mut clocks = JoinSet::new();
        let mut system = sysinfo::System::new();
        let mut gauges = move || read_gauges(&mut system, &data_dir, memory_limit);
        inbox.post(gauges());
        clocks.spawn(repeat(inbox.clone(), GAUGE_PERIOD, gauges));
        clocks.spawn(repeat(inbox.clone(), TICK, || Event::Tick));
        Ok(Self {
            client: Client::new(driver),
            inbox,
            network,
            rows,
            own_addresses,
            failure,
            _clocks: clocks,
        })
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Connects to the first of a ticket's addresses that answers, and has the node greet it.
    pub fn join(&self, addresses: Vec<String>) -> impl Future<Output = Result<(), JoinError>> + use<> {
        let (inbox, network, own) = (self.inbox.clone(), self.network.clone(), self.own_addresses.clone());
        async move {
            inbox.post(Event::Introduced(network::join(&network, &addresses, &own).await?));
            Ok(())
        }
    }

    /// Completes only if an actor fails, with the cause.
    pub async fn failed(&mut self) -> String {
        (&mut self.failure).await.unwrap_or_else(|_| "its state machines have crashed".into())
    }

    /// Writes what is unsaved, and ends the workers.
    pub async fn stop(self) {
        let _ = self.rows.drain_and_wait(Some(STOP_TIME)).await;
        let _ = self.inbox.0.stop_and_wait(None, Some(STOP_TIME)).await;
    }
}

pub(crate) async fn spawn<A: Actor>(
    inbox: &Inbox,
    actor: A,
    arguments: A::Arguments,
) -> Result<ActorRef<A::Msg>, SpawnErr> {
    Ok(Actor::spawn_linked(None, actor, arguments, inbox.0.get_cell()).await?.0)
}

/// The CPU's worker says which GPUs there are.
async fn start_executors(
    inbox: &Inbox,
    program: &Path,
) -> Result<BTreeMap<Device, ActorRef<ExecutorMessage>>, SpawnErr> {
    let (cpu, gpus) = executor::start(inbox, program, Device::Cpu).await?;
    let devices: Vec<_> = (0..=u16::MAX).take(gpus).map(Device::Gpu).collect();
    let started =
        futures::future::try_join_all(devices.iter().map(|&device| executor::start(inbox, program, device)));
    let gpus = started.await?.into_iter().map(|(executor, _)| executor);
    Ok(devices.into_iter().zip(gpus).chain([(Device::Cpu, cpu)]).collect())
}

/// Never has more than one event in the mailbox.
async fn repeat(inbox: Inbox, period: Duration, mut event: impl FnMut() -> Event) {
    let turn = Arc::new(Semaphore::new(1));
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while let Ok(permit) = turn.clone().acquire_owned().await {
        interval.tick().await;
        inbox.post_all(vec![event()], Some(permit));
    }
}

fn read_gauges(system: &mut sysinfo::System, data_dir: &Path, memory_limit: Option<u64>) -> Event {
    system.refresh_memory();
    let free_disk = rustix::fs::statvfs(data_dir).map_or(0, |disk| {
        let reserve = DISK_RESERVE.min(disk.f_blocks * disk.f_frsize / 100);
        (disk.f_bavail * disk.f_frsize).saturating_sub(reserve)
    });
    Event::Gauges { free_disk, free_memory: system.available_memory().min(memory_limit.unwrap_or(u64::MAX)) }
}

/// The size of the file system that holds `path`.
pub fn disk_capacity(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_blocks * disk.f_frsize)
}

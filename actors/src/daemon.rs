//! Starts a node with its actors, and feeds it the time.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mesh_protocols::codec::CodecError;
use mesh_protocols::{Event, Exit, Node, Settings, Stored, TICK};
use ractor::{Actor, ActorRef, SpawnErr};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::chunk_store::ChunkStore;
use crate::counters::Counters;
use crate::driver::{Client, Driver, DriverMessage, Drivers, Inbox};
use crate::executor::{self, WorkerConfig, WorkerSetup};
use crate::network::{self, JoinError, Network, NetworkConfig, NetworkMessage};
use crate::provider::Provider;
use crate::reserve::restore_reserve;
use crate::row_store::{ROWS_FILE, RowMessage, RowStore, Rows};

/// Chunks are spread over this many actors, so that several syncs are under way at once.
const CHUNK_STORES: usize = 8;
const GAUGE_PERIOD: Duration = Duration::from_secs(2);
/// Chunks leave this much of a disk, or a hundredth if that is less, for ledgers and other programs.
const DISK_RESERVE: u64 = 1 << 30;
const STOP_TIME: Duration = Duration::from_secs(5);
const FAREWELL_TIME: Duration = Duration::from_millis(500);

pub struct DaemonConfig {
    pub settings: Settings,
    pub data_dir: PathBuf,
    /// Holds the port until the network takes it over.
    pub listen: TcpListener,
    pub private_key: [u8; 32],
    pub workers: WorkerConfig,
    pub provider: Option<Provider>,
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

pub enum Stopped {
    /// An actor has failed, with this cause.
    Failed(String),
    Asked(Exit),
}

pub struct Daemon {
    client: Client,
    inbox: Inbox,
    network: ActorRef<NetworkMessage>,
    rows: ActorRef<RowMessage>,
    own_addresses: Vec<String>,
    stopped: oneshot::Receiver<Stopped>,
    _clocks: JoinSet<()>,
}

impl Daemon {
    /// Returns once the node listens and knows what its workers can run.
    pub async fn start(config: DaemonConfig) -> Result<Self, StartError> {
        let DaemonConfig { settings, data_dir, listen, private_key, workers, provider, temporary } = config;
        let disk_error = |cause: String| StartError::Disk { path: data_dir.clone(), cause };
        let store = ChunkStore::new(&data_dir, !temporary);
        let rows = Rows::open(data_dir.join(ROWS_FILE), !temporary)
            .map_err(|error| disk_error(error.to_string()))?;
        let stored = Stored {
            chunks: store.scan().map_err(|error| disk_error(error.to_string()))?,
            rows: rows.scan().map_err(|error| disk_error(error.to_string()))?,
        };
        let Settings { slots, secret, memory_bytes, .. } = settings;
        let (own_addresses, versions) = (settings.me.addresses.clone(), settings.me.versions);
        let ((stops, stopped), counters) = (oneshot::channel(), Arc::<Counters>::default());
        let (driver, _) =
            Actor::spawn(None, Driver, (Node::new(settings, stored)?, counters.clone(), stops)).await?;
        let inbox = Inbox(driver.clone());

        let workers = WorkerSetup::new(workers, &data_dir).map_err(|error| disk_error(error.to_string()))?;
        let executors =
            if slots > 0 { executor::start_all(&inbox, &workers).await? } else { BTreeMap::new() };
        let mut chunk_stores = Vec::new();
        for _ in 0..CHUNK_STORES {
            chunk_stores.push(spawn(&inbox, store.clone(), inbox.clone()).await?);
        }
        let rows = spawn(&inbox, RowStore, (rows, inbox.clone())).await?;
        let network = NetworkConfig {
            listen,
            own_addresses: own_addresses.clone(),
            secret,
            versions,
            private_key,
            inbox: inbox.clone(),
        };
        let network = spawn(&inbox, Network, network).await?;
        let drivers = Drivers {
            network: network.clone(),
            chunk_stores,
            rows: rows.clone(),
            executors,
            provider,
            inbox: inbox.clone(),
        };
        let _ = driver.cast(DriverMessage::Attach(Box::new(drivers)));

        let mut clocks = JoinSet::new();
        let mut system = sysinfo::System::new();
        let mut gauges = move || read_gauges(&mut system, &data_dir, memory_bytes, !temporary);
        inbox.post(gauges());
        clocks.spawn(repeat(inbox.clone(), GAUGE_PERIOD, gauges));
        clocks.spawn(repeat(inbox.clone(), TICK, || Event::Tick));
        Ok(Self {
            client: Client::new(driver, counters),
            inbox,
            network,
            rows,
            own_addresses,
            stopped,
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

    /// Completes when the daemon has a reason of its own to stop.
    pub async fn stopped(&mut self) -> Stopped {
        (&mut self.stopped)
            .await
            .unwrap_or_else(|_| Stopped::Failed("its state machines have crashed".into()))
    }

    /// Hands the node's tasks back, writes what is unsaved, and ends the workers.
    pub async fn stop(self) {
        let (sender, sent) = oneshot::channel();
        let _ = self.inbox.0.cast(DriverMessage::Stop(sender));
        let _ = tokio::time::timeout(FAREWELL_TIME, sent).await;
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

fn read_gauges(
    system: &mut sysinfo::System,
    data_dir: &Path,
    memory_bytes: u64,
    keeps_reserve: bool,
) -> Event {
    system.refresh_memory();
    let free_disk = rustix::fs::statvfs(data_dir).map_or(0, |disk| {
        let reserve = DISK_RESERVE.min(disk.f_blocks * disk.f_frsize / 100);
        (disk.f_bavail * disk.f_frsize).saturating_sub(reserve)
    });
    if keeps_reserve {
        restore_reserve(data_dir, free_disk);
    }
    Event::Gauges { free_disk, free_memory: system.available_memory().min(memory_bytes), unix_ms: unix_ms() }
}

pub fn unix_ms() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// The machine's memory, or its control group's limit if that is less.
pub fn memory_capacity() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}

/// The size of the file system that holds `path`.
pub fn disk_capacity(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_blocks * disk.f_frsize)
}

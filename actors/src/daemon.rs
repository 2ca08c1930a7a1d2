//! Starts a node with its actors, and feeds it the time.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mesh_protocols::codec::CodecError;
use mesh_protocols::{Event, Exit, Node, ServiceKind, Settings, Stored, TICK};
use ractor::{Actor, ActorRef, SpawnErr};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use crate::chunk_files::ChunkFiles;
use crate::executor::{self, WorkerConfig, WorkerSetup};
use crate::inbox::{Client, Inbox};
use crate::network::{self, JoinError, Network, NetworkConfig, NetworkMessage};
use crate::outlets::Outlets;
use crate::provider::Provider;
use crate::reserve::restore_reserve;
use crate::row_store::{Migration, ROWS_FILE, RowMessage, RowStore, Rows};
use crate::service::{ServiceActor, name_of};
use crate::supervisor::Supervisor;

/// Chunks are spread over this many actors, so that several syncs are under way at once.
const CHUNK_WRITERS: usize = 8;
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
    /// Gets the connections to that port that are for the HTTP API.
    pub clients: mpsc::Sender<TcpStream>,
    pub private_key: [u8; 32],
    pub workers: WorkerConfig,
    pub provider: Option<Provider>,
    pub migration: Migration,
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
        let DaemonConfig { settings, data_dir, listen, private_key, workers, provider, temporary, .. } =
            config;
        let disk_error = |cause: String| StartError::Disk { path: data_dir.clone(), cause };
        let store = ChunkFiles::new(&data_dir, !temporary);
        let mut rows = Rows::open(data_dir.join(ROWS_FILE), !temporary)
            .map_err(|error| disk_error(error.to_string()))?;
        rows.migrate(config.migration).map_err(|error| disk_error(error.to_string()))?;
        let stored = Stored {
            chunks: store.scan().map_err(|error| disk_error(error.to_string()))?,
            rows: rows.scan().map_err(|error| disk_error(error.to_string()))?,
        };
        let Settings { slots, secret, memory_bytes, .. } = settings;
        let (own_addresses, versions) = (settings.me.addresses.clone(), settings.me.versions);
        let actor = ServiceActor { outlets: Default::default(), counters: Default::default() };
        let (inbox, stopped) = start_services(Node::new(settings, stored)?, &actor).await?;

        let workers = WorkerSetup::new(workers, &data_dir).map_err(|error| disk_error(error.to_string()))?;
        let executors =
            if slots > 0 { executor::start_all(&inbox, &workers).await? } else { BTreeMap::new() };
        let mut chunk_files = Vec::new();
        for _ in 0..CHUNK_WRITERS {
            chunk_files.push(spawn(&inbox, store.clone(), inbox.clone()).await?);
        }
        let rows = spawn(&inbox, RowStore, (rows, inbox.clone())).await?;
        let network = NetworkConfig {
            listen,
            own_addresses: own_addresses.clone(),
            secret,
            versions,
            private_key,
            inbox: inbox.clone(),
            clients: config.clients,
        };
        let network = spawn(&inbox, Network, network).await?;
        let outlets = Outlets {
            network: network.clone(),
            chunk_files,
            rows: rows.clone(),
            executors,
            provider,
            inbox: inbox.clone(),
            runtime: tokio::runtime::Handle::current(),
        };
        let mut system = sysinfo::System::new();
        let mut gauges = move || read_gauges(&mut system, &data_dir, memory_bytes, !temporary);
        inbox.post(gauges());
        drop(actor.outlets.set(outlets));
        // The scheduler has then told the others what the workers can run.
        inbox.call(ServiceKind::Scheduler, Event::Tick).await;
        let mut clocks = JoinSet::new();
        clocks.spawn(repeat(inbox.clone(), GAUGE_PERIOD, gauges));
        for service in ServiceKind::ALL {
            clocks.spawn(tick(inbox.clone(), service));
        }
        let client = Client::new(inbox.clone(), actor.counters);
        Ok(Self { client, inbox, network, rows, own_addresses, stopped, _clocks: clocks })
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

    /// Gives the way to tell the node its new addresses.
    pub fn mover(&self) -> impl Fn(Vec<String>) + use<> {
        let (inbox, network) = (self.inbox.clone(), self.network.clone());
        move |addresses| {
            drop(network.cast(NetworkMessage::Moved(addresses.clone())));
            inbox.post(Event::Moved(addresses));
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
        for service in ServiceKind::ALL {
            let _ = tokio::time::timeout(FAREWELL_TIME, self.inbox.call(service, Event::Stop)).await;
        }
        let (sender, sent) = oneshot::channel();
        let _ = self.network.cast(NetworkMessage::Flush(sender));
        let _ = tokio::time::timeout(FAREWELL_TIME, sent).await;
        let _ = self.rows.drain_and_wait(Some(STOP_TIME)).await;
        let _ = self.inbox.supervisor.stop_and_wait(None, Some(STOP_TIME)).await;
    }
}

async fn start_services(
    node: Node,
    actor: &ServiceActor,
) -> Result<(Inbox, oneshot::Receiver<Stopped>), SpawnErr> {
    let ((stops, stopped), mut services) = (oneshot::channel(), Vec::new());
    let (supervisor, _) = Actor::spawn(None, Supervisor, stops).await?;
    for service in node.services {
        services.push(actor.clone().start(service, &supervisor).await?);
    }
    Ok((Inbox::new(supervisor, services), stopped))
}

pub(crate) async fn spawn<A: Actor>(
    inbox: &Inbox,
    actor: A,
    arguments: A::Arguments,
) -> Result<ActorRef<A::Msg>, SpawnErr> {
    Ok(Actor::spawn_linked(None, actor, arguments, inbox.supervisor.get_cell()).await?.0)
}

fn interval(period: Duration) -> tokio::time::Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Each service has its own. A tick waits its turn in the mailbox, so the supervisor sees how far behind the service is,
/// and that bounds the mail that holds no permit.
async fn tick(inbox: Inbox, service: ServiceKind) {
    let (mut interval, pulse) = (interval(TICK), inbox.pulse(name_of(service)));
    loop {
        interval.tick().await;
        let _busy = pulse.begin();
        inbox.call(service, Event::Tick).await;
    }
}

/// It waits for no service. One that stands still stops the daemon long before these pile up.
async fn repeat(inbox: Inbox, period: Duration, mut event: impl FnMut() -> Event) {
    let mut interval = interval(period);
    loop {
        interval.tick().await;
        inbox.post(event());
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

/// The size of the file system that holds `path`.
pub fn disk_capacity(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_blocks * disk.f_frsize)
}

//! `meshd`: from flags to a running node with its HTTP API.

mod addresses;
mod folder;
mod http;
mod options;

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Parser;
use mesh_actors::{Client, Daemon, DaemonConfig};
use mesh_protocols::client::{NodeView, Reply, Request};
use mesh_protocols::membership::{Member, MemberState};
use mesh_protocols::{NodeId, Secret, Settings, Ticket};
use tokio::signal::unix::{SignalKind, signal};

use self::folder::{DataFolder, Identity, random};
use self::options::{Arguments, Options};
use crate::api::Access;
use crate::places;

const MAX_DEFAULT_CACHE: u64 = 20 << 30;
const JOIN_TIME: Duration = Duration::from_secs(10);
/// A restarted node waits this long to hear from its peers, so that its first answers are not stale.
const REUNION_TIME: Duration = Duration::from_millis(300);

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let settled = arguments.config.as_deref().map(Options::read).transpose().and_then(|file| {
        let options = arguments.options.clone().or(file.unwrap_or_default());
        options.check().map(|()| options)
    });
    let (result, failure) = match settled {
        Ok(options) => (run(&arguments, options), ExitCode::FAILURE),
        Err(error) => (Err(error), ExitCode::from(2)),
    };
    result.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("meshd: {error:#}");
        failure
    })
}

fn run(arguments: &Arguments, options: Options) -> anyhow::Result<()> {
    let ticket: Option<Ticket> = options.join.as_deref().map(str::parse).transpose()?;
    let folder = DataFolder::lock(options.data_dir.clone().map_or_else(places::default_data_dir, Ok)?)?;
    if arguments.temporary && !folder.is_empty()? {
        bail!("a temporary node deletes its data folder, so {} must be empty", folder.path.display());
    }
    let mut identity = folder.identity()?;
    if identity.secret.zip(ticket.as_ref()).is_some_and(|(own, ticket)| own != ticket.secret) {
        bail!(
            "{} belongs to another mesh than the ticket: join with an empty --data-dir",
            folder.path.display()
        );
    }
    if identity.secret.is_none() && identity.boot > 0 && ticket.is_none() {
        bail!(
            "{} has not finished joining a mesh: give --join again, or delete the folder to found a new mesh",
            folder.path.display()
        );
    }
    let options = options.or(identity.flags.clone());
    identity.flags = arguments.options.clone().or(identity.flags);
    start_logging();
    // The work is the workers'; these threads only move bytes.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(serve(&folder, identity, &options, ticket, arguments.temporary));
    runtime.shutdown_timeout(Duration::from_secs(1));
    folder.withdraw_access();
    if arguments.temporary {
        std::fs::remove_dir_all(&folder.path)?;
    }
    result
}

fn start_logging() {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;
    let own = Targets::new().with_target("mesh", LevelFilter::INFO);
    let filter = std::env::var("MESH_LOG").ok().and_then(|text| text.parse().ok()).unwrap_or(own);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    tracing_subscriber::registry().with(lines).with(filter).init();
}

async fn serve(
    folder: &DataFolder,
    mut identity: Identity,
    options: &Options,
    ticket: Option<Ticket>,
    temporary: bool,
) -> anyhow::Result<()> {
    let mesh_port = addresses::reserve_mesh_port(
        options.listen.unwrap_or(addresses::DEFAULT_LISTEN),
        identity.last_port,
    )?;
    let api_port = addresses::bind(options.api.unwrap_or(addresses::DEFAULT_API), "--api")?;
    let (listen, api) = (mesh_port.local_addr()?, addresses::from_this_machine(api_port.local_addr()?));
    let is_new = identity.secret.is_none();
    let secret = identity
        .secret
        .or(ticket.as_ref().map(|ticket| ticket.secret))
        .map_or_else(|| random().map(Secret), Ok)?;
    if ticket.is_none() {
        identity.secret = Some(secret);
    }
    (identity.boot, identity.last_port) = (identity.boot + 1, listen.port());
    folder.save_identity(&identity, !temporary)?;

    let settings = settings(folder, &identity, options, listen)?;
    let (me, slots) = (settings.me.clone(), settings.slots);
    let config = DaemonConfig {
        settings,
        data_dir: folder.path.clone(),
        listen: mesh_port,
        secret,
        private_key: identity.private_key,
        worker_program: places::sibling_program("mesh-worker")?,
        memory_limit: options.memory.map(|size| size.as_u64()),
        temporary,
    };
    let mut daemon = Daemon::start(config).await?;
    meet_peers(&daemon, ticket.as_ref(), is_new).await?;
    if identity.secret.replace(secret).is_none() {
        folder.save_identity(&identity, !temporary)?;
    }

    api_port.set_nonblocking(true)?;
    let router = http::router(daemon.client(), Ticket { secret, addresses: me.addresses.clone() });
    tokio::spawn(http::serve(tokio::net::TcpListener::from_std(api_port)?, router));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    folder.publish_access(&Access { url: format!("http://{api}"), token: secret.api_token() })?;
    let (addresses, path) = (me.addresses.join(", "), folder.path.display());
    tracing::info!(
        "node {} is ready at {addresses}, with {slots} slots, its API at http://{api} and its data in {path}",
        me.id
    );
    if is_new && ticket.is_none() && std::io::stderr().is_terminal() {
        tracing::info!("this is a new mesh: `meshctl invite` prints the ticket for other machines");
    }
    tokio::select! {
        cause = daemon.failed() => bail!("the node has failed, and is safe to start again: {cause}"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = stdin_closed(), if temporary => {}
    }
    daemon.stop().await;
    Ok(())
}

fn settings(
    folder: &DataFolder,
    identity: &Identity,
    options: &Options,
    listen: SocketAddr,
) -> anyhow::Result<Settings> {
    let disk = mesh_actors::disk_capacity(&folder.path).context("cannot measure the data folder's disk")?;
    let cores =
        std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u16::MAX));
    let public_key = mesh_actors::public_key(identity.private_key);
    let me = Member {
        id: NodeId::of_key(&public_key),
        public_key,
        boot: identity.boot,
        revival: 0,
        name: rustix::system::uname().nodename().to_string_lossy().into(),
        addresses: if options.advertise.is_empty() {
            addresses::reachable_at(listen)
        } else {
            options.advertise.clone()
        },
        storage_bytes: options.storage.map_or(disk / 5 * 4, |size| size.as_u64()),
    };
    Ok(Settings {
        me,
        slots: options.slots.unwrap_or(cores),
        cache_bytes: options.cache.map_or(MAX_DEFAULT_CACHE.min(disk / 20), |size| size.as_u64()),
        labels: options.labels(),
        seed: u64::from_le_bytes(random()?),
    })
}

/// A new node must reach its ticket's node. An old one remembers its peers, and starts without them.
async fn meet_peers(daemon: &Daemon, ticket: Option<&Ticket>, is_new: bool) -> anyhow::Result<()> {
    let is_known = |node: &NodeView| node.state == MemberState::Alive && node.profile.is_some();
    match ticket {
        Some(ticket) if is_new => {
            daemon.join(ticket.addresses.clone()).await?;
            if !await_nodes(&daemon.client(), JOIN_TIME, |nodes| nodes.iter().skip(1).any(is_known)).await {
                bail!(
                    "the ticket's node connects but does not answer: check that both run the same version of meshd"
                );
            }
        }
        // Its peers may all have moved.
        Some(ticket) => drop(tokio::spawn(daemon.join(ticket.addresses.clone()))),
        None => {}
    }
    await_nodes(&daemon.client(), REUNION_TIME, |nodes| nodes.iter().all(is_known)).await;
    Ok(())
}

async fn await_nodes(client: &Client, limit: Duration, suffice: impl Fn(&[NodeView]) -> bool) -> bool {
    let met = async {
        while !matches!(client.request(Request::Nodes).await, Ok(Reply::Nodes(nodes)) if suffice(&nodes)) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(limit, met).await.is_ok()
}

async fn stdin_closed() {
    drop(tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink())).await);
}

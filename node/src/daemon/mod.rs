//! `meshd`: from flags to a running node with its HTTP API.

mod addresses;
mod ask;
mod fleet;
mod folder;
mod format_1;
mod http;
mod logging;
mod nodeodm;
mod options;
mod packs;
mod ports;
mod secrets;
mod whereabouts;

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use clap::Parser;
use mesh_actors::{Client, Daemon, DaemonConfig, Stopped};
use mesh_protocols::autoscale::{name_prefix, number_in};
use mesh_protocols::client::{NodeView, Reply, Request};
use mesh_protocols::extensions::Tag;
use mesh_protocols::membership::{Member, MemberState};
use mesh_protocols::version::Versions;
use mesh_protocols::worker::WORK_FOLDER;
use mesh_protocols::{Digest, Exit, NodeId, Secret, Settings, Ticket};
use rustix::process::{Resource, Rlimit, WaitOptions, getrlimit, setrlimit, wait};
use tokio::signal::unix::{SignalKind, signal};

use self::folder::{DataFolder, Identity, random};
pub(crate) use self::options::Arguments;
use self::options::{Options, SETTLED};
use self::ports::HttpPorts;
use self::whereabouts::Whereabouts;
use crate::api::Access;
use crate::{file_server, heap, places};

const MAX_DEFAULT_CACHE: u64 = 20 << 30;
const MAX_OPEN_FILES: u64 = 65_536;
const MAX_WAITING_CLIENTS: usize = 256;
const WORKER_EXIT_TIME: Duration = Duration::from_secs(2);
/// The allocator keeps freed memory for each thread, until it ends.
const SPARE_THREAD_TIME: Duration = Duration::from_millis(250);
const JOIN_TIME: Duration = Duration::from_secs(10);
/// A restarted node waits this long to hear from its peers, so that its first answers are not stale.
const REUNION_TIME: Duration = Duration::from_millis(300);

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let (result, failure) = match secrets::hide_ticket(&arguments).and_then(|()| arguments.settle()) {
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
    let folder = DataFolder::lock(options.data_dir.clone().map_or_else(places::claim_data_dir, Ok)?)?;
    if arguments.temporary && !folder.is_empty()? {
        bail!("a temporary node deletes its data folder, so {} must be empty", folder.path.display());
    }
    if options.rented.is_some() && arguments.settled.is_none() {
        ticket.as_ref().context("a rented node needs a ticket, in MESH_JOIN")?;
        folder.clear_for_renting()?;
    }
    let mut identity = folder.identity()?;
    identity.take_ticket(ticket.as_ref(), &folder)?;
    folder.set_damaged_rows_aside(&mut identity, ticket.is_some())?;
    let options = options.or(identity.flags.clone());
    options
        .check()
        .with_context(|| format!("with the flags that {} remembers in node.json", folder.path.display()))?;
    identity.flags =
        Options { rented: options.rented.clone(), ..arguments.options.clone().or(identity.flags) };
    logging::start(options.log_format.unwrap_or_default());
    secrets::hide_files(&folder.path, arguments, &options)?;
    // The usual 1,024 is fewer than the connections that strangers and members may have open.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: getrlimit(Resource::Nofile).maximum.map(|most| most.min(MAX_OPEN_FILES)),
            ..getrlimit(Resource::Nofile)
        },
    );
    // An upgrade may replace the file while this runs, after which the system's answer would name a deleted one.
    let program = std::env::current_exe()?;
    heap::reuse_large_buffers();
    heap::keep_only_what_is_used()?;
    // The work is the workers'; these threads only move bytes.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).thread_keep_alive(SPARE_THREAD_TIME).enable_all().build()?;
    let result = runtime.block_on(serve(&folder, identity, &options, ticket, arguments.temporary));
    runtime.shutdown_timeout(Duration::from_secs(1));
    await_workers();
    folder.withdraw_access();
    // The next start tries again.
    let _ = mesh_cleanup::remove(&folder.path.join(WORK_FOLDER));
    if arguments.temporary || (options.rented.is_some() && !matches!(result, Ok(Next::StartAgain))) {
        mesh_cleanup::remove(&folder.path)?;
    }
    if result? == Next::StartAgain {
        // The secret is part of every connection and of the API, so a fresh start is the surest change.
        let settled = serde_json::to_string(&options)?;
        let error = Command::new(program).arg("--data-dir").arg(&folder.path).env(SETTLED, settled).exec();
        bail!("the mesh has a new secret, but meshd could not start again by itself ({error}): start it");
    }
    Ok(())
}

/// They have been killed, or have lost their pipes. One that is not waited for would stay a zombie if this process
/// starts again in place.
fn await_workers() {
    let began = Instant::now();
    while began.elapsed() < WORKER_EXIT_TIME && wait(WaitOptions::NOHANG).is_ok() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[derive(PartialEq)]
enum Next {
    Exit,
    StartAgain,
}

async fn serve(
    folder: &DataFolder,
    mut identity: Identity,
    options: &Options,
    ticket: Option<Ticket>,
    temporary: bool,
) -> anyhow::Result<Next> {
    let mesh_port = addresses::reserve_mesh_port(
        options.listen.unwrap_or(addresses::DEFAULT_LISTEN),
        identity.last_port,
    )?;
    let (listen, ports) = (mesh_port.local_addr()?, HttpPorts::bind(options)?);
    let is_new = identity.secret.is_none();
    let secret = identity
        .secret
        .or(ticket.as_ref().map(|ticket| ticket.secret))
        .map_or_else(|| random().map(Secret::found), Ok)?;
    if ticket.is_none() {
        identity.secret = Some(secret);
    }
    (identity.boot, identity.last_port) = (identity.boot + 1, listen.port());
    folder.save_identity(&identity, !temporary)?;

    let settings = settings(folder, &identity, secret, options, listen)?;
    let (me, slots) = (settings.me.clone(), settings.slots);
    let (clients, on_mesh_port) = tokio::sync::mpsc::channel(MAX_WAITING_CLIENTS);
    let config = DaemonConfig {
        clients,
        settings,
        data_dir: folder.path.clone(),
        listen: mesh_port,
        private_key: identity.private_key,
        workers: crate::workloads::worker_config()?,
        provider: options
            .fleet
            .clone()
            .zip(std::env::current_exe().ok())
            .map(|(fleet, program)| fleet.provider(program, listen)),
        migration: format_1::migrate,
        temporary,
    };
    tokio::spawn(secrets::stay_registered(folder.path.clone()));
    let mut daemon = Daemon::start(config).await?;
    meet_peers(&daemon, ticket.as_ref(), is_new).await?;
    if await_nodes(&daemon.client(), JOIN_TIME, |_| true)
        .await
        .is_some_and(|nodes| nodes[0].state == MemberState::Left)
    {
        daemon.stop().await;
        bail!("this node has left its mesh: to join again, or to found another, {}", folder.disposal());
    }
    if identity.secret.replace(secret).is_none() {
        folder.save_identity(&identity, !temporary)?;
    }

    let access = ports.serve(&daemon.client(), me.id, secret, on_mesh_port, folder)?;
    let is_for_group = options.group_access.unwrap_or(false);
    let mut whereabouts = Whereabouts { node: daemon.client(), folder, access, is_for_group };
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    whereabouts.note_peers().await;
    whereabouts.publish()?;
    announce(&me, slots, &whereabouts.access, folder);
    if is_new && ticket.is_none() && std::io::stderr().is_terminal() {
        tracing::info!("this is a new mesh: `meshctl invite` prints the ticket for other machines");
    }
    let following =
        whereabouts.follow(options.advertise.is_empty().then_some(listen), me.addresses, daemon.mover());
    let stopped = tokio::select! {
        never = following => never,
        stopped = daemon.stopped() => Some(stopped),
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        () = stdin_closed(), if temporary => None,
    };
    folder.withdraw_access();
    daemon.stop().await;
    conclude(stopped, folder, identity)
}

fn announce(me: &Member, slots: u16, access: &Access, folder: &DataFolder) {
    let (node, addresses, path) = (me.id, me.addresses.join(", "), folder.path.display());
    let api = access.https.as_ref().unwrap_or(&access.url);
    tracing::info!(
        event = "ready",
        %node,
        "node {node} is ready at {addresses}, with {slots} slots, its API at {api} and its data in {path}"
    );
    access.nodeodm.as_ref().inspect(|url| tracing::info!("the NodeODM API is at {url}"));
}

fn conclude(stopped: Option<Stopped>, folder: &DataFolder, mut identity: Identity) -> anyhow::Result<Next> {
    match stopped {
        None => {}
        Some(Stopped::Failed(cause)) => bail!("the node has failed, and is safe to start again: {cause}"),
        Some(Stopped::Asked(Exit::CutOff)) => {
            tracing::info!(event = "cut_off", "this rented node is cut off, and stops")
        }
        Some(Stopped::Asked(Exit::Left)) if identity.flags.rented.is_some() => {}
        Some(Stopped::Asked(Exit::Left)) => {
            tracing::info!(
                "this node has left the mesh, and stops; to use the machine again, {}",
                folder.disposal()
            )
        }
        Some(Stopped::Asked(Exit::Outdated)) => {
            identity.is_outdated = true;
            folder.save_identity(&identity, true)?;
            return Err(folder.outdated());
        }
        Some(Stopped::Asked(Exit::Rekeyed(secret))) => {
            identity.secret = Some(secret);
            folder.save_identity(&identity, true)?;
            tracing::info!("the mesh has a new secret, so this node starts again");
            return Ok(Next::StartAgain);
        }
    }
    Ok(Next::Exit)
}

fn settings(
    folder: &DataFolder,
    identity: &Identity,
    secret: Secret,
    options: &Options,
    listen: SocketAddr,
) -> anyhow::Result<Settings> {
    let disk = mesh_actors::disk_capacity(&folder.path).context("cannot measure the data folder's disk")?;
    let cores =
        std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u16::MAX));
    let public_key = mesh_actors::public_key(identity.private_key);
    let number_of = |name: &String| {
        number_in(name, &secret).with_context(|| format!("--rented must be {}NUMBER", name_prefix(&secret)))
    };
    let rented = options.rented.as_ref().map(number_of).transpose()?;
    let me = Member {
        id: NodeId::of_key(&public_key),
        public_key,
        boot: identity.boot,
        revival: 0,
        name: options.rented.clone().unwrap_or_else(places::host_name),
        addresses: if options.advertise.is_empty() {
            addresses::reachable_at(listen)
        } else {
            options.advertise.clone()
        },
        storage_bytes: options
            .storage
            .map_or(if rented.is_some() { 0 } else { disk / 5 * 4 }, |size| size.as_u64()),
        versions: options.pinned_protocol().map_or(Versions::SUPPORTED, Versions::up_to),
        rented,
        // Containers on one machine share it, and the clones of a virtual machine do not.
        machine: std::fs::read("/proc/sys/kernel/random/boot_id").map_or(0, |id| Digest::of(&id).draw()),
    };
    Ok(Settings {
        me,
        secret,
        is_joining: identity.secret.is_none(),
        pace: options.pace(),
        memory_bytes: options.memory.map_or(mesh_actors::memory_capacity() / 10 * 9, |size| size.as_u64()),
        slots: options.slots.unwrap_or(cores),
        gpus: options.gpus,
        cache_bytes: options.cache.map_or(MAX_DEFAULT_CACHE.min(disk / 20), |size| size.as_u64()),
        labels: options.labels(),
        file_server: file_server::of(&folder.path),
        known_tags: Tag::KNOWN.into(),
        seed: u64::from_le_bytes(random()?),
        growth: options.fleet.as_ref().map(fleet::Fleet::growth),
        idle_limit: options.idle.unwrap_or(fleet::DEFAULT_IDLE),
    })
}

/// A new node must reach its ticket's node. An old one remembers its peers, and starts without them.
async fn meet_peers(daemon: &Daemon, ticket: Option<&Ticket>, is_new: bool) -> anyhow::Result<()> {
    let is_known = |node: &NodeView| {
        matches!(node.state, MemberState::Alive | MemberState::Draining) && node.profile.is_some()
    };
    match ticket {
        Some(ticket) if is_new => {
            daemon.join(ticket.addresses.clone()).await?;
            if await_nodes(&daemon.client(), JOIN_TIME, |nodes| nodes.iter().skip(1).any(is_known))
                .await
                .is_none()
            {
                bail!(
                    "the ticket's node connects but does not answer: this node speaks protocol {}, so see whether the other's log names another, and upgrade the older",
                    Versions::SUPPORTED
                );
            }
        }
        // Its peers may all have moved.
        Some(ticket) => drop(tokio::spawn(daemon.join(ticket.addresses.clone()))),
        None => {}
    }
    await_nodes(&daemon.client(), REUNION_TIME, |nodes| {
        nodes.iter().all(|node| is_known(node) || node.state == MemberState::Left)
    })
    .await;
    Ok(())
}

/// The members, once they suffice.
async fn await_nodes(
    client: &Client,
    limit: Duration,
    suffice: impl Fn(&[NodeView]) -> bool,
) -> Option<Vec<NodeView>> {
    let met = async {
        loop {
            match client.request(Request::Nodes).await {
                Ok(Reply::Nodes(nodes)) if suffice(&nodes) => return nodes,
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(limit, met).await.ok()
}

async fn stdin_closed() {
    drop(tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink())).await);
}

//! `meshctl run`: GNU parallel's command line, on an open `exec` job.
//!
//! The [`feeder`] appends commands with their files, and meanwhile [`delivery`] prints and lands what they give.

mod delivery;
mod feeder;
mod flow;
mod landing;
mod sender;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use clap::ArgMatches;
use mesh_command::{is_plain, os_text, word};
use mesh_parallel::{Command, Halt, Joblog, JoblogOptions, Options, Resume, Share, Tally, named_paths};
use mesh_protocols::JobId;
use mesh_protocols::job::{DeviceChoice, Needs};
use mesh_protocols::pack::Key;
use mesh_workload::{CliError, Prepared};
use serde::{Deserialize, Serialize};

use self::delivery::Delivery;
use self::feeder::Feeder;
use self::flow::Flow;
use self::sender::Sender;
use super::arguments::RunOptions;
use super::client::Client;
use super::local::LocalNode;
use super::submit::shipping::ShippedFiles;
use super::text::{print_line, printable, tell};
use crate::api::{NodeInfo, Submission};

/// A laptop may sleep this long before it has given every command.
const LEASE: Duration = Duration::from_secs(600);
/// With more commands under way, an endless input waits.
const MAX_UNDELIVERED: u64 = 2_000_000;
const MAX_SLOTS: u64 = 4096;
const TITLE_BYTES: usize = 200;

/// What `meshctl wait` needs to take the job up. It travels in the job's parameters.
#[derive(Serialize, Deserialize)]
struct Session {
    folder: Key,
    started: SystemTime,
    keeps_order: bool,
    tags: bool,
    joblog: Option<Key>,
}

type Commands = Box<dyn Iterator<Item = Result<Command, mesh_parallel::Error>> + Send>;

pub fn describe(command: clap::Command) -> clap::Command {
    let command = mesh_parallel::describe(command.next_help_heading("As in GNU parallel"));
    mesh_command::flags::describe_without_retries(command.next_help_heading("What commands get"))
}

fn cli_error(error: mesh_parallel::Error) -> CliError {
    match error {
        mesh_parallel::Error::Usage(cause) => CliError::Usage(cause),
        mesh_parallel::Error::Input(cause) => CliError::File(cause),
    }
}

pub fn run(
    job: &RunOptions,
    flags: &ArgMatches,
    connect: impl Fn() -> anyhow::Result<Client>,
) -> anyhow::Result<ExitCode> {
    let slots = || {
        if job.local { None } else { connect().ok().and_then(|client| all_slots(&client)) }
            .unwrap_or(cores(job))
    };
    let (options, commands) = mesh_parallel::prepare(flags, slots).map_err(cli_error)?;
    if job.detach && options.halt != Halt::default() {
        bail!(CliError::Usage("--halt needs this command to stay: leave out --detach".into()));
    }
    let folder = std::env::current_dir().context("cannot find the current folder")?;
    let session = Session {
        folder: word(&folder),
        started: SystemTime::now(),
        keeps_order: options.keeps_order,
        tags: options.tags,
        joblog: options
            .joblog
            .as_ref()
            .filter(|_| job.detach)
            .map(|log| log_for_wait(&log.path, &folder))
            .transpose()?,
    };
    let prepared =
        mesh_exec::prepare_open(flags, options.tries - 1, options.timeout, serde_json::json!(session))?;
    let (joblog, total, mut commands) = remaining(&options, commands)?;
    if options.is_dry {
        return dry_run(commands, &folder).map(|()| ExitCode::SUCCESS);
    }
    // A wrong first line, or none, needs no job.
    let Some(first) = commands.next().transpose().map_err(cli_error)? else { return Ok(ExitCode::SUCCESS) };
    let shipped = Vec::from_iter(
        prepared.shipped.values().filter_map(|path| Some(path.strip_prefix(&folder).ok()?.to_owned())),
    );
    let is_cached = !prepared.no_cache;
    let Opened { client, id, slots, _local } = open(job, &options, prepared, connect)?;

    // A command that has been given to the mesh cannot be held back.
    let halts = options.halt != Halt::default();
    let flow = Arc::new(Flow::new(if halts {
        slots
    } else if job.detach {
        u64::MAX
    } else {
        MAX_UNDELIVERED
    }));
    flow.watch(client.clone(), id, LEASE / 10)?;
    let batched_for = (!halts && !is_cached).then_some(slots);
    let feeder = Feeder::new(
        client.for_job(id),
        (id, job.replicas),
        Sender::new(folder, shipped, is_cached),
        (total, batched_for),
    );
    let feeding = feeder.start(Box::new([Ok(first)].into_iter().chain(commands)), flow.clone())?;
    if job.detach {
        drop(feeding.join());
        return match flow.take_error() {
            Some(error) => {
                drop(client.cancel(id));
                Err(error.context(format!("job {id} is cancelled")))
            }
            None if flow.is_interrupted() => bail!("job {id} is cancelled"),
            None => Ok(print_line(id).map(|()| ExitCode::SUCCESS)?),
        };
    }
    let mut delivery = Delivery::new(&client, id, &session, Tally::new(options.halt, total), joblog)?;
    delivery.show_bar(options.has_bar, total);
    delivery.follow(&flow)
}

/// `meshctl wait` writes nothing outside its folder.
fn log_for_wait(path: &Path, folder: &Path) -> Result<Key, CliError> {
    let whole = PathBuf::from_iter(&folder.join(path));
    let refusal = || CliError::Usage("with --detach, the --joblog must be below the current folder".into());
    whole.strip_prefix(folder).ok().filter(|path| is_plain(path)).map(word).ok_or_else(refusal)
}

struct Opened {
    client: Client,
    id: JobId,
    /// How many of its commands the mesh can run at once.
    slots: u64,
    _local: Option<LocalNode>,
}

fn open(
    job: &RunOptions,
    options: &Options,
    mut prepared: Prepared,
    connect: impl Fn() -> anyhow::Result<Client>,
) -> anyhow::Result<Opened> {
    let files = ShippedFiles::of(&mut prepared, None)?;
    prepared.remarks.iter().for_each(tell);
    let local_slots = job.slots.or(options.share.map(|share| share.of(cores(job)).min(MAX_SLOTS) as u16));
    let (local, client) = match job.local {
        true => {
            LocalNode::start(mesh_exec::CLI.name, local_slots).map(|(node, client)| (Some(node), client))?
        }
        false => (None, connect()?),
    };
    let share = options.share.filter(|_| !job.local || job.slots.is_some());
    let slots = share_out(&mut prepared.needs, share, &client.nodes()?);
    let mut submission = submission(job, options, prepared)?;
    local.as_ref().map(|node| node.check_able(&client, &submission)).transpose()?;
    files.stored.await_jobs(&client)?;
    let id = client.upload(|client| {
        files.store_for(client, &mut submission)?;
        Ok(client.submit(&submission)?)
    })?;
    Ok(Opened { client, id, slots, _local: local })
}

fn cores(job: &RunOptions) -> u64 {
    job.slots
        .map_or_else(|| std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64), u64::from)
}

fn all_slots(client: &Client) -> Option<u64> {
    let nodes = client.nodes().ok()?;
    Some(nodes.iter().filter_map(NodeInfo::machine).map(|node| u64::from(node.slots)).sum())
        .filter(|&slots| slots > 0)
}

/// Takes up a job of `meshctl run`, if it is one.
pub fn resume(client: &Client, job: JobId) -> anyhow::Result<Option<ExitCode>> {
    let status = client.status(job, Duration::ZERO)?;
    let Ok(mut session) = Session::deserialize(&status.params["client"]) else { return Ok(None) };
    let (there, here) = (PathBuf::from(os_text(&session.folder)), std::env::current_dir()?);
    if there != here {
        // Any user of the mesh may have written the parameters.
        tell(format_args!(
            "the job was started in {}, and its files will land in this folder instead",
            there.display()
        ));
        (session.folder, session.joblog) = (word(here), None);
    }
    let path = session.joblog.as_ref().map(|path| PathBuf::from(os_text(path)));
    let options = path.filter(|path| is_plain(path));
    let joblog =
        options.map(|path| Joblog::open(&JoblogOptions { path, appends: true, resume: Resume::Failed }));
    let tally = Tally::new(Halt::default(), None);
    Delivery::new(client, job, &session, tally, joblog.transpose().map_err(cli_error)?)?
        .follow(&Flow::new(0))
        .map(Some)
}

/// The commands that the job log does not have as done, and how many there are.
fn remaining(
    options: &Options,
    commands: mesh_parallel::Commands,
) -> Result<(Option<Joblog>, Option<u64>, Commands), CliError> {
    let resumes = options.joblog.as_ref().is_some_and(|log| log.resume != Resume::No);
    let joblog = options
        .joblog
        .as_ref()
        .filter(|_| resumes || !options.is_dry)
        .map(Joblog::open)
        .transpose()
        .map_err(cli_error)?;
    let done = joblog.as_ref().map(Joblog::done).cloned().unwrap_or_default();
    let total = commands.total().map(|total| total - done.rank(total).min(total));
    Ok((
        joblog,
        total,
        Box::new(commands.filter(move |command| !command.as_ref().is_ok_and(|it| done.contains(it.number)))),
    ))
}

/// Standard output is as GNU parallel's.
fn dry_run(commands: Commands, folder: &Path) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    for command in commands {
        let command = command.map_err(cli_error)?;
        out.write_all(&[&command.script[..], b"\n"].concat())?;
        let named = |path: &PathBuf| {
            format!("{}{}", printable(path.display()), if folder.join(path).is_dir() { "/" } else { "" })
        };
        let paths = Vec::from_iter(named_paths(&command, folder).paths.iter().map(named));
        if !paths.is_empty() {
            tell(format_args!("  sends {}", paths.join(", ")));
        }
    }
    Ok(())
}

/// Applies `-j`. Returns how many commands the mesh can then run at once.
fn share_out(needs: &mut Needs, share: Option<Share>, nodes: &[NodeInfo]) -> u64 {
    let able =
        Vec::from_iter(nodes.iter().filter(|node| needs.accepts(&node.labels)).filter_map(NodeInfo::machine));
    let fit = |needs: &Needs| {
        Vec::from_iter(able.iter().map(|node| needs.fit(node.slots.into(), node.memory_bytes, node.gpus)))
    };
    let smallest = fit(needs).into_iter().filter(|&count| count > 0).min().unwrap_or(1);
    let is_whole = |share: &Share| matches!(share, Share::Percent(100..) | Share::Plus(_));
    let count = share.filter(|share| !is_whole(share)).map(|share| share.of(smallest));
    needs.max_cores =
        count.map(|count| count.saturating_mul(needs.cores.into()).try_into().unwrap_or(u16::MAX));
    fit(needs).into_iter().sum::<u64>().max(1)
}

fn submission(job: &RunOptions, options: &Options, prepared: Prepared) -> anyhow::Result<Submission> {
    let mut title = job.title.clone().unwrap_or_else(|| options.title.clone());
    title.truncate(title.floor_char_boundary(TITLE_BYTES));
    Ok(Submission {
        id: Some(JobId(getrandom::u64().map_err(anyhow::Error::msg)?.to_le_bytes())),
        workload: mesh_exec::CLI.name.into(),
        version: mesh_exec::CLI.version,
        params: prepared.params,
        device: DeviceChoice::Cpu,
        no_cache: prepared.no_cache,
        uncached_params: prepared.uncached_params.iter().map(|&name| name.into()).collect(),
        replicas: Some(job.replicas),
        priority: job.priority,
        title,
        task_memory_bytes: Some(prepared.needs.memory_bytes).filter(|&bytes| bytes > 0),
        no_speculate: prepared.no_speculate,
        needs: prepared.needs,
        lease_ms: Some(LEASE.as_millis() as u64),
        ..Submission::default()
    })
}

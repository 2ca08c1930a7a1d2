//! Turns flags and paths into a stored input and a job.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Arg, ArgMatches, value_parser};
use mesh_protocols::PackId;
use mesh_workload::{Front, FrontError, Prepared};

use super::arguments::SubmitOptions;
use super::client::Client;
use super::local::LocalNode;
use super::text::{print_json, print_line, tell};
use super::{follow, get, put, sources};
use crate::api::{Submission, Submitted};
use crate::workloads::fronts;

const INPUT: &str = "input";
const LABEL_BYTES: usize = 200;

pub fn add_workloads(submit: clap::Command) -> clap::Command {
    let input = Arg::new(INPUT)
        .value_name("INPUT")
        .help("Files, folders, pack:ID or pack:NAME")
        .required(true)
        .num_args(1..)
        .value_parser(value_parser!(PathBuf));
    let workloads =
        fronts().into_iter().map(|front| (front.describe)(clap::Command::new(front.name).arg(&input)));
    submit
        .subcommand_required(true)
        .subcommand_value_name("WORKLOAD")
        .subcommand_help_heading("Workloads")
        .subcommands(workloads)
}

/// Whatever can be checked at once is, before a node is started or a byte is stored.
pub fn submit(
    options: &SubmitOptions,
    (name, flags): (&str, &ArgMatches),
    connect: impl FnOnce() -> anyhow::Result<Client>,
) -> anyhow::Result<ExitCode> {
    let front = fronts().into_iter().find(|front| front.name == name).context("no such workload")?;
    let inputs: Vec<PathBuf> = flags.get_many(INPUT).into_iter().flatten().cloned().collect();
    let is_pack = |input: &PathBuf| input.to_str().is_some_and(|text| text.starts_with("pack:"));
    let (packs, paths): (Vec<_>, Vec<_>) = inputs.iter().cloned().partition(is_pack);
    check_usage(options, !packs.is_empty())?;
    let prepared = (front.prepare)(flags)?;
    let out = options.out.clone().or_else(|| options.local.then(|| format!("{name}-result").into()));
    let files = sources::gather(&paths, out.as_deref())?;

    let (local, client) = if options.local {
        LocalNode::start(options.slots).map(|(node, client)| (Some(node), client))?
    } else {
        (None, connect()?)
    };
    if let Some(node) = &local {
        node.check_able(&client, name, options.device)?;
    }
    let mut stored = packs
        .iter()
        .map(|pack| client.resolve(&pack.to_string_lossy()))
        .collect::<Result<Vec<PackId>, _>>()?;
    out.as_deref().map(get::open_out).transpose()?;
    let mut label = inputs.iter().map(|input| input.to_string_lossy()).collect::<Vec<_>>().join(" ");
    label.truncate(label.floor_char_boundary(LABEL_BYTES));
    let job = client.upload(|client| {
        stored.iter().try_for_each(|&pack| put::top_up(client, pack, options.replicas, false))?;
        if !paths.is_empty() {
            stored.push(put::store_files(client, &files, options.replicas)?);
        }
        Ok(client.submit(&submission(client, options, &front, prepared, stored, label)?)?)
    })?;

    if options.detach {
        if options.format.json {
            print_json(&Submitted { id: job })?
        } else {
            print_line(job)?
        }
        return Ok(ExitCode::SUCCESS);
    }
    if local.is_none() {
        tell(format_args!("job {job} is safe, and goes on if this command is interrupted"));
    }
    follow::wait(&client, job, out.as_deref(), options.format)
}

/// Stores the files that travel with the job too.
fn submission(
    client: &Client,
    options: &SubmitOptions,
    front: &Front,
    prepared: Prepared,
    inputs: Vec<PackId>,
    label: String,
) -> anyhow::Result<Submission> {
    let files =
        (!prepared.files.is_empty()).then(|| put::store_bytes(client, &prepared.files, options.replicas));
    Ok(Submission {
        workload: front.name.into(),
        version: front.version,
        params: prepared.params,
        files: files.transpose()?,
        inputs,
        device: options.device,
        no_cache: options.no_cache,
        replicas: Some(options.replicas),
        priority: options.priority,
        label,
        timeout_ms: options.timeout.map(|limit| limit.as_millis().try_into().unwrap_or(u64::MAX)),
        task_memory_bytes: options.task_memory.map(|size| size.as_u64()),
        no_speculate: options.no_speculate,
    })
}

/// clap cannot relate flags that may come on either side of the workload's name.
fn check_usage(options: &SubmitOptions, has_packs: bool) -> Result<(), FrontError> {
    let fault = if options.detach && options.local {
        "--detach needs a node that stays: start `meshd`, and leave out --local"
    } else if options.detach && options.out.is_some() {
        "--detach fetches no result: leave out --out, and run `meshctl wait JOB --out DIR` later"
    } else if options.local && has_packs {
        "a temporary node has no packs: give paths, or leave out --local"
    } else if options.slots.is_some() && !options.local {
        "--slots sizes the temporary node of --local; a daemon's slots are a flag of `meshd`"
    } else {
        return Ok(());
    };
    Err(FrontError::Usage(fault.into()))
}

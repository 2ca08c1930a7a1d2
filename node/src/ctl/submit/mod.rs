//! Turns flags and paths into a stored input and a job.

mod environment;
mod inputs;
pub mod shipping;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Arg, ArgMatches, value_parser};
use mesh_protocols::job::DeviceChoice;
use mesh_protocols::{JobId, PackId};
use mesh_workload::records::ERRORS_FILE;
use mesh_workload::select::Filter;
use mesh_workload::{Cli, CliError, Fit, Fitted, Named, Prepared};

use self::inputs::Inputs;
use self::shipping::ShippedFiles;
use super::arguments::{Format, SubmitOptions};
use super::client::Client;
use super::contents::Contents;
use super::local::LocalNode;
use super::out::in_folder::{check_inputs_stay, check_output_intact};
use super::stored::is_stored;
use super::text::{print_json, print_line, tell};
use super::{follow, get, put, sources};
use crate::api::{NodeInfo, Submission, Submitted};
use crate::workloads::clis;

const INPUT: &str = "input";
const EARLIER: &str = "retry-failed";
const TITLE_BYTES: usize = 200;

/// The command line, with the words after a workload's name as that workload respells them.
pub fn respelled_arguments() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let after_submit = words.iter().enumerate().skip_while(|(_, word)| *word != "submit");
    let mut named =
        after_submit.filter_map(|(at, word)| Some((at, clis().into_iter().find(|cli| word == cli.name)?)));
    if let Some((at, cli)) = named.next() {
        let rest = (cli.respell)(words.split_off(at + 1));
        words.extend(rest);
    }
    words
}

pub fn add_workloads(submit: clap::Command) -> clap::Command {
    let input = Arg::new(INPUT)
        .value_name("INPUT")
        .help("Files, folders, s3://BUCKET/PREFIX, pack:NAME[/FOLDER], or job:ID[/FOLDER] of a job that may still be running")
        .required(true)
        .num_args(1..)
        .value_parser(value_parser!(PathBuf));
    let workloads = clis().into_iter().map(|cli| (cli.describe)(clap::Command::new(cli.name).arg(&input)));
    let earlier = Arg::new(EARLIER)
        .long(EARLIER)
        .global(true)
        .value_name("JOB|DIR")
        .help("Run only the records that failed in this job or result folder, and take the rest from it")
        .help_heading("Job options")
        .value_parser(value_parser!(PathBuf));
    submit
        .arg(earlier)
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
    let cli = clis().into_iter().find(|cli| cli.name == name).context("no such workload")?;
    let mut prepared = (cli.prepare)(flags)?;
    if prepared.needs_cpu && options.device == DeviceChoice::Gpu {
        bail!(CliError::Usage(format!("with these flags {name} runs only on CPUs: leave out --device gpu")));
    }
    if flags.contains_id(EARLIER) && !prepared.takes_earlier {
        bail!(CliError::Usage(format!(
            "{name} has no --{EARLIER}: leave it out, to run the whole job again"
        )));
    }
    let inputs: Vec<PathBuf> =
        flags.get_many(INPUT).into_iter().flatten().chain(&prepared.inputs).cloned().collect();
    let out = options.out.clone().or(prepared.out.take());
    let has_packs = inputs.iter().chain(prepared.shipped.values()).any(|path| is_stored(path));
    check_usage(options, (!inputs.is_empty(), has_packs), out.is_some())?;
    let out = out.or_else(|| options.local.then(|| format!("{name}-result").into()));
    let found = Inputs::find(&inputs, options, prepared.reads_text_files, out.as_deref())?;
    out.as_deref().map(|out| check_inputs_stay(out, paths_read(flags, &prepared))).transpose()?;
    Named::add_to(&mut prepared, found.named());
    let files = ShippedFiles::of(&mut prepared, out.as_deref())?;
    let mut input_file = ShippedFiles::default();
    prepared.input_file.take().into_iter().for_each(|(name, bytes)| input_file.add_bytes(name, bytes));
    prepared.remarks.iter().for_each(tell);
    let (fit, is_hadoops) = (prepared.fit, prepared.reads_text_files);
    let mut submission = submission(options, &cli, prepared, &inputs);
    submission.scheduling().map_err(CliError::Usage)?;

    let (local, client) = if options.local {
        LocalNode::start(name, options.slots).map(|(node, client)| (Some(node), client))?
    } else {
        (None, connect()?)
    };
    fit.map(|fit| choose_engine(&client, fit, flags, &mut submission)).transpose()?;
    if let Some(node) = &local {
        node.check_able(&client, &submission)?;
    }
    let parts = found.locate_stored(&client, &options.filter)?;
    if client.has_other_nodes() {
        submission.id = Some(JobId(getrandom::u64().map_err(anyhow::Error::msg)?.to_le_bytes()));
    }
    out.as_deref().map(|out| get::check_out(out, is_hadoops)).transpose()?;
    let job = client.upload(|client| {
        let earlier = flags.get_one::<PathBuf>(EARLIER);
        submission.earlier =
            earlier.map(|source| earlier_result(client, source, options.replicas)).transpose()?;
        (submission.inputs, submission.chain) =
            (Vec::from_iter(input_file.store(client, options.replicas)?), Vec::new());
        inputs::add_stored(client, &mut submission, &parts)?;
        submission.inputs.extend(found.store(client, options.replicas)?);
        files.store_for(client, &mut submission)?;
        Ok(client.submit(&submission)?)
    })?;
    if options.detach && !(submission.needs.flags().is_empty() && submission.chain.is_empty()) {
        let waiting = client.status(job, Duration::ZERO)?.waiting_for;
        waiting.inspect(|cause| tell(format_args!("waiting: {cause}")));
    }
    let outcome = match local {
        Some(_) => follow::wait(&client, job, out.as_deref(), options.format),
        None => hand_over(&client, job, options.detach, out.as_deref(), options.format),
    };
    if !options.detach {
        found.tell_of_changes();
    }
    outcome
}

/// The inputs, what is shipped, and the file of any flag, such as a grammar.
fn paths_read<'a>(flags: &'a ArgMatches, prepared: &'a Prepared) -> impl Iterator<Item = &'a PathBuf> {
    let names = flags.ids().map(clap::Id::as_str).filter(|name| !["out", EARLIER].contains(name));
    let given = names.filter_map(|name| flags.try_get_many(name).ok()?).flatten();
    given.chain(&prepared.inputs).chain(prepared.shipped.values())
}

/// Prints the id of a job that the mesh has taken, or follows the job.
pub fn hand_over(
    client: &Client,
    job: JobId,
    detach: bool,
    out: Option<&Path>,
    format: Format,
) -> anyhow::Result<ExitCode> {
    if !detach {
        tell(format_args!("job {job} is safe, and goes on if this command is interrupted"));
        return follow::wait(client, job, out, format);
    }
    if format.json {
        print_json(&Submitted { id: job })?
    } else {
        print_line(job)?
    }
    Ok(ExitCode::SUCCESS)
}

fn choose_engine(
    client: &Client,
    fit: Fit,
    flags: &ArgMatches,
    submission: &mut Submission,
) -> anyhow::Result<()> {
    let machines = Vec::from_iter(client.nodes()?.iter().filter_map(NodeInfo::machine));
    let Fitted { workload, params, needs, no_speculate } = fit(flags, &machines)?;
    (submission.workload, submission.params, submission.needs) = (workload.into(), params, needs);
    submission.no_speculate |= no_speculate;
    Ok(())
}

fn earlier_result(client: &Client, source: &Path, replicas: u8) -> anyhow::Result<PackId> {
    if source.join(ERRORS_FILE).is_file() {
        check_output_intact(source)?;
        let files = sources::gather_raw(&[source.into()], None, &Filter::default())?;
        return Ok(put::send(client, replicas, |sink| Contents::Files(&files).write_pack(sink, "storing"))?
            .0
            .id);
    }
    let Some(job) = source.to_str().and_then(|text| text.parse().ok()) else {
        bail!(
            "--{EARLIER} takes a job's id or a folder with an {ERRORS_FILE}, and {} is neither",
            source.display()
        );
    };
    let result = client.status(job, Duration::ZERO)?.result;
    result.with_context(|| format!("job {job} has no result: wait for it, or leave out --{EARLIER}"))
}

/// Without its packs.
fn submission(options: &SubmitOptions, cli: &Cli, prepared: Prepared, inputs: &[PathBuf]) -> Submission {
    let typed = || inputs.iter().map(|input| input.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let mut title = options.title.clone().or(prepared.title).unwrap_or_else(typed);
    title.truncate(title.floor_char_boundary(TITLE_BYTES));
    let (timeout, requested) =
        (options.timeout.filter(|_| !prepared.runs_programs), prepared.needs.memory_bytes);
    Submission {
        id: None,
        workload: cli.name.into(),
        version: cli.version,
        params: prepared.params,
        files: None,
        inputs: Vec::new(),
        packs: Vec::new(),
        chain: Vec::new(),
        uncached_params: prepared.uncached_params.iter().map(|&name| name.into()).collect(),
        earlier: None,
        device: if prepared.runs_programs || prepared.needs_cpu { DeviceChoice::Cpu } else { options.device },
        no_cache: options.no_cache || prepared.no_cache,
        replicas: Some(options.replicas),
        priority: options.priority,
        title,
        timeout_ms: timeout.map(|limit| limit.as_millis().try_into().unwrap_or(u64::MAX)),
        task_memory_bytes: options
            .task_memory
            .map(|size| size.as_u64())
            .or((requested > 0).then_some(requested)),
        no_speculate: options.no_speculate || prepared.no_speculate,
        policy: options.policy,
        gpu_gain: options.gpu_gain,
        threshold: options.threshold,
        needs: prepared.needs,
        incremental: cli.merge_so_far.is_some(),
        lease_ms: prepared.lease.map(|lease| lease.as_millis().try_into().unwrap_or(u64::MAX)),
    }
}

/// clap cannot relate flags that may come on either side of the workload's name.
fn check_usage(
    options: &SubmitOptions,
    (has_inputs, has_packs): (bool, bool),
    has_out: bool,
) -> Result<(), CliError> {
    let fault = if options.detach && options.local {
        "--detach needs a node that stays: start `meshd`, and leave out --local"
    } else if options.detach && has_out {
        "--detach fetches no result: leave out --out, and run `meshctl wait JOB --out DIR` later"
    } else if options.local && has_packs {
        "a temporary node has no packs or jobs: give paths, or leave out --local"
    } else if !options.filter.is_empty() && !has_inputs {
        "--include and --exclude choose among the files of an INPUT: give one, or leave them out"
    } else if options.slots.is_some() && !options.local {
        "--slots sizes the temporary node of --local; a daemon's slots are a flag of `meshd`"
    } else {
        return Ok(());
    };
    Err(CliError::Usage(fault.into()))
}

//! `meshctl`: parses a command and hands it to the module that carries it out.

mod arguments;
mod chunks;
mod client;
mod contents;
mod doctor;
mod endpoint;
mod evalb;
mod export;
mod follow;
mod get;
mod listings;
mod local;
mod logs;
mod manuals;
mod members;
mod out;
mod parallel;
mod put;
mod read_ahead;
mod run;
mod s3;
mod scratch;
mod seqfiles;
mod so_far;
mod sorter;
mod sources;
mod stdout;
mod stored;
mod submit;
mod text;
mod tokens;
mod verify;

use std::io;
use std::process::ExitCode;

use anyhow::Context;
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use mesh_workload::CliError;

use self::arguments::{Arguments, Command};
use self::client::{CallError, Client};
use crate::api::JobQuery;

const WRONG_USAGE: u8 = 2;
/// As a shell reports SIGPIPE.
const OUTPUT_CLOSED: u8 = 141;
/// These go on through another node. The others act on, or tell of, the one that is asked.
const MOVABLE: [&str; 12] =
    ["submit", "run", "wait", "put", "get", "cat", "ls", "jobs", "status", "cancel", "logs", "access"];

pub fn main() -> ExitCode {
    let matches = command().get_matches_from(submit::respelled_arguments());
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    // As in `meshctl ls PACK | head`, which loses nothing by ending early.
    let only_prints = matches!(matches.subcommand_name(), Some("ls" | "cat" | "logs" | "jobs" | "nodes"));
    run(arguments, &matches).unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return if only_prints { ExitCode::SUCCESS } else { ExitCode::from(OUTPUT_CLOSED) };
        }
        text::tell(format_args!("meshctl: {error:#}"));
        match error.downcast_ref() {
            Some(CliError::Usage(_)) => ExitCode::from(WRONG_USAGE),
            _ => ExitCode::FAILURE,
        }
    })
}

fn command() -> clap::Command {
    Arguments::command().mut_subcommand("submit", submit::add_workloads).mut_subcommand("run", run::describe)
}

fn run(Arguments { data_dir, command }: Arguments, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let may_move = matches.subcommand_name().is_some_and(|name| MOVABLE.contains(&name));
    let connect = || Client::find(data_dir.as_deref(), may_move);
    match command {
        Command::Submit(options) => {
            let workload = matches.subcommand_matches("submit").and_then(ArgMatches::subcommand);
            return submit::submit(&options, workload.context("name a workload")?, connect);
        }
        Command::Run(options) => {
            return run::run(&options, matches.subcommand_matches("run").context("give a command")?, connect);
        }
        Command::Wait { job, out, format } => {
            let client = connect()?;
            let resumed = if out.is_none() && !format.json { run::resume(&client, job)? } else { None };
            return resumed.map_or_else(|| follow::wait(&client, job, out.as_deref(), format), Ok);
        }
        Command::Retry { job, out, detach, format } => {
            let client = connect()?;
            out.as_deref().map(|out| get::check_out(out, false)).transpose()?;
            return submit::hand_over(&client, client.retry(job)?, detach, out.as_deref(), format);
        }
        Command::Access => text::print_json(&connect()?.whole_access())?,
        Command::Invite { format } => listings::invite(&connect()?, format)?,
        Command::View { job, format } => listings::view(&connect()?, job, format)?,
        Command::Doctor { format } => return doctor::doctor(&connect()?, format),
        Command::Completions { shell } => manuals::completions(shell)?,
        Command::Manuals { folder } => manuals::write(&folder)?,
        Command::Token { action, format } => tokens::token(&connect()?, action, format)?,
        Command::Nodes { format } => listings::nodes(&connect()?, format)?,
        Command::Drain { node } => members::drain(&connect()?, &node)?,
        Command::Resume { node } => members::resume(&connect()?, &node)?,
        Command::Leave { node, force } => members::leave(&connect()?, &node, force)?,
        Command::Rekey { force, format } => members::rekey(connect, force, format)?,
        Command::Verify { pack, format } => return verify::verify(&connect()?, pack.as_deref(), format),
        Command::Put { paths, name, replicas, raw, filter } => {
            text::print_line(put::put(connect, &paths, name, replicas, raw, &filter)?)?
        }
        Command::Ls { pack: None, all, format } => listings::packs(&connect()?, all, format)?,
        Command::Ls { pack: Some(pack), format, .. } => listings::records(&connect()?, &pack, format)?,
        Command::Cat { pack, key } => get::cat(&connect()?, &pack, key)?,
        Command::Get { pack, out } if let Some(Ok(job)) = pack.strip_prefix("job:").map(str::parse) => {
            so_far::get_job(&connect()?, job, &out)?
        }
        Command::Get { pack, out } => {
            let client = connect()?;
            let pack = client.resolve(&pack)?;
            get::get(&client, pack, get::job_of(&client, pack)?.as_ref(), &out)?;
        }
        Command::Export { pack, seqfile, force } => export::export(&connect()?, &pack, &seqfile, force)?,
        Command::Evalb { gold, test, format } => evalb::evalb(&gold, &test, format)?,
        Command::Rm { names } => {
            let client = connect()?;
            return each(names, |name| client.remove(&name));
        }
        Command::Jobs { query, limit, format } => {
            listings::jobs(&connect()?, JobQuery { limit, ..query }, format)?
        }
        Command::Status { job, format } => listings::status(&connect()?, job, format)?,
        Command::Why { job, format } => listings::why(&connect()?, job, format)?,
        Command::Logs { job, follow, format } => logs::logs(&connect()?, job, follow, format)?,
        Command::Cancel { jobs, query, .. } if jobs.is_empty() => {
            text::tell(format_args!("{} cancelled", text::counted(connect()?.cancel_all(&query)?, "jobs")))
        }
        Command::Cancel { jobs, .. } => {
            let client = connect()?;
            return each(jobs, |job| {
                client.cancel(job).map(|()| text::tell(format_args!("job {job} is cancelled")))
            });
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Like `rm`, it goes on after one that is refused.
fn each<T>(names: Vec<T>, act: impl Fn(T) -> Result<(), CallError>) -> anyhow::Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for name in names {
        match act(name) {
            Err(CallError::NotFound(cause) | CallError::Refused(cause)) => {
                text::tell(format_args!("meshctl: {cause}"));
                code = ExitCode::FAILURE;
            }
            other => other?,
        }
    }
    Ok(code)
}

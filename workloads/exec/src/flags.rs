//! The flags of `meshctl submit exec`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use mesh_command::{os_text, word};
use mesh_protocols::job::DeviceChoice;
use mesh_protocols::pack::Key;
use mesh_workload::{Cli, CliError, Prepared};

use crate::params::{LIST_FILE, Params, Source, UNCACHED};
use crate::plan::{MAX_BATCH, MAX_NUMBERS};
use crate::template::{Template, foreign_placeholder};
use crate::{collect, list};

pub const CLI: Cli = Cli {
    merge_so_far: Some(collect::so_far),
    failures_in: Some(collect::failures_in),
    ..Cli::new("exec", 3, describe, prepare)
};

const DEFAULT_RETRIES: u32 = 2;

fn describe(command: Command) -> Command {
    let flag = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
    let switch = |name, help| Arg::new(name).long(name).help(help).action(ArgAction::SetTrue);
    let text = |name, value, help| flag(name, value, help).value_parser(value_parser!(OsString));
    let words = Arg::new("command")
        .value_name("COMMAND")
        .help("With {} for the record's file, the number or the line; also {.} {/} {/.} {//} and {#}")
        .last(true)
        .num_args(1..)
        .value_parser(value_parser!(OsString));
    let command = command
        .about("Run a command for each file, number or line, as GNU parallel does")
        .mut_arg("input", |input| input.required(false));
    mesh_command::flags::describe(
        command.args([
            words,
            flag("range", "FIRST..LAST", "Run for each of these numbers, both ends included")
                .allow_hyphen_values(true)
                .value_parser(range),
            flag("lines", "FILE", "Run for each line of this list; - is standard input")
                .value_parser(value_parser!(PathBuf)),
            switch("null", "The list's lines end with a zero byte, as from find -print0").requires("lines"),
            switch("worker", "Start the command once a slot, and feed it records"),
            text("merge", "COMMAND", "A shell command that reads the collected stdout, and replaces it"),
            text("gpu-command", "COMMAND", "A shell command to run instead whenever a GPU is free"),
            flag("replace", "TEXT", "The placeholder, in place of {} and its kin")
                .short('I')
                .value_parser(NonEmptyStringValueParser::new()),
            switch("no-collect", "Bring back only what commands print or write under $MESH_OUT"),
            switch("keep-going", "Go on even if the first 100 records all fail"),
            flag("max-output", "SIZE", "The most that one record may write")
                .default_value("4GiB")
                .value_parser(mesh_workload::parse_size),
            flag("batch", "N", "How many records one task runs in turn [default: by the job's size]")
                .value_parser(value_parser!(u32).range(1..=MAX_BATCH as i64)),
        ]),
    )
}

/// With the width to pad to, which a first number such as 001 gives.
fn range(text: &str) -> Result<(Source, u8), String> {
    let ends = text.split_once("..").and_then(|(first, last)| {
        Some((first.trim().parse::<i64>().ok()?, last.trim_start_matches('=').trim().parse().ok()?))
    });
    let digits = text
        .split_once("..")
        .filter(|(first, _)| first.len() > 1 && first.starts_with('0'))
        .map_or(0, |(first, _)| first.len());
    match ends.ok_or("give two whole numbers, as in 1..100")? {
        (first, last) if first > last => Err(format!("give the lower number first: {last}..{first}")),
        (first, last) if first.abs_diff(last) >= MAX_NUMBERS => {
            Err(format!("the limit is {MAX_NUMBERS} numbers"))
        }
        (first, last) => Ok((Source::Range(first, last), digits.try_into().unwrap_or(0))),
    }
}

fn in_shell(script: Key) -> Vec<Key> {
    vec!["sh".into(), "-c".into(), script]
}

fn prepare(flags: &ArgMatches) -> Result<Prepared, CliError> {
    let ((command, is_script), source) = (read_command(flags)?, read_source(flags)?);
    let (setup, mut prepared) = mesh_command::flags::prepare(flags, DEFAULT_RETRIES)?;
    (prepared.takes_earlier, prepared.uncached_params) = (true, UNCACHED);
    if let Some(path) = flags.get_one::<PathBuf>("lines") {
        let list = list::read(path, flags.get_flag("null"))?;
        prepared.remarks.extend(list.is_empty().then(|| "warning: the list has no lines".into()));
        let first = list.split(|&byte| byte == 0).next().map(OsStr::from_bytes).map(Path::new);
        if first.is_some_and(|path| path.is_relative() && path.is_file()) && prepared.shipped.is_empty() {
            let advice = "give the files as INPUT, or list whole paths on a disk that the nodes share";
            prepared.remarks.push(format!(
                "warning: the lines name files here, but commands run in an empty folder: {advice}"
            ));
        }
        if prepared.no_cache {
            prepared.files.insert(LIST_FILE, list.into());
        } else {
            prepared.input_file = Some((LIST_FILE, list.into()));
        }
    }
    let text = |name| flags.get_one::<OsString>(name).map(word);
    let params = Params {
        command,
        gpu_command: text("gpu-command").map(in_shell),
        source,
        digits: flags.get_one::<(Source, u8)>("range").map_or(0, |(_, digits)| *digits),
        worker: flags.get_flag("worker"),
        merge: text("merge"),
        replace: flags.get_one::<String>("replace").map(word),
        batch: flags.get_one("batch").copied(),
        caches: !prepared.no_cache,
        keeps_going: flags.get_flag("keep-going"),
        max_output_bytes: flags.get_one::<ByteSize>("max-output").map_or(u64::MAX, ByteSize::as_u64),
        collects: !flags.get_flag("no-collect"),
        is_script,
        setup,
        client: Default::default(),
    };
    check_placeholders(&params)?;
    if params.gpu_command.is_some() {
        let device = flags.try_get_one::<DeviceChoice>("device").ok().flatten().copied().unwrap_or_default();
        prepared.needs.gpus = if device == DeviceChoice::Cpu { 0 } else { prepared.needs.gpus.max(1) };
        prepared.needs.gpus_are_optional = device != DeviceChoice::Gpu;
    }
    if !params.worker && !Template::new(&params.command, params.replace.as_ref()).names_record() {
        let instead = match source {
            Source::Records => "each file is its standard input",
            Source::List => "each line is its standard input",
            Source::Range(..) | Source::Appended => "only $MESH_KEY says which it is run for",
        };
        prepared.remarks.push(format!("the command has no {{}}, so {instead}"));
    }
    let typed = params.command.iter().skip(if is_script { 2 } else { 0 });
    let typed = typed.map(Key::to_string).collect::<Vec<_>>().join(" ");
    params.setup.check_shipped(&mut prepared, &typed);
    prepared.title = Some(typed);
    prepared.params = serde_json::json!(params);
    Ok(prepared)
}

/// For an open job. It has the flags of [`mesh_command::flags`], less the retries.
pub fn prepare_open(
    flags: &ArgMatches,
    retries: u32,
    timeout: Option<Duration>,
    client: serde_json::Value,
) -> Result<Prepared, CliError> {
    let (setup, mut prepared) = mesh_command::flags::prepare_with(flags, retries, timeout)?;
    prepared.uncached_params = UNCACHED;
    prepared.params =
        serde_json::json!(Params { caches: !prepared.no_cache, setup, client, ..Params::default() });
    Ok(prepared)
}

fn check_placeholders(params: &Params) -> Result<(), CliError> {
    let mut commands = [&params.command].into_iter().chain(&params.gpu_command);
    let foreign = commands.find_map(|words| foreign_placeholder(words));
    match foreign.filter(|_| params.replace.is_none() && !params.worker) {
        Some(word) => Err(CliError::Usage(format!(
            "exec has no placeholder {word}: use {{}} {{.}} {{/}} {{/.}} {{//}} or {{#}}; \
             to pass {word} on as it is, add --replace {{}}"
        ))),
        None => Ok(()),
    }
}

/// Says too whether it is a script.
fn read_command(flags: &ArgMatches) -> Result<(Vec<Key>, bool), CliError> {
    let words: Vec<_> = flags.get_many::<OsString>("command").into_iter().flatten().map(word).collect();
    let is_script = |word: &Key| {
        word.as_bytes().iter().any(|byte| byte.is_ascii_whitespace() || b";|&<>$".contains(byte))
            && !Path::new(os_text(word)).is_file()
    };
    match &words[..] {
        [] => Err(CliError::Usage(
            "give the command after --, as in `submit exec photos -- sha256sum {}`".into(),
        )),
        _ if words.iter().any(|word| [&b":::"[..], b"::::"].contains(&word.as_bytes())) => {
            Err(CliError::Usage("in place of :::, give files before the --, or --lines or --range".into()))
        }
        [only] if is_script(only) => Ok((in_shell(only.clone()), true)),
        [first, ..] if is_assignment(first) => Ok(([vec!["env".into()], words].concat(), false)),
        _ => Ok((words, false)),
    }
}

fn is_assignment(word: &Key) -> bool {
    word.as_bytes().iter().find(|byte| !byte.is_ascii_alphanumeric() && **byte != b'_') == Some(&b'=')
}

fn read_source(flags: &ArgMatches) -> Result<Source, CliError> {
    let given = [
        flags.contains_id("input").then_some(Source::Records),
        flags.get_one::<(Source, u8)>("range").map(|(range, _)| *range),
        flags.contains_id("lines").then_some(Source::List),
    ];
    match given.into_iter().flatten().collect::<Vec<_>>()[..] {
        [source] => Ok(source),
        _ => Err(CliError::Usage("give one of INPUT, --range and --lines".into())),
    }
}

//! The flags that every workload of users' programs takes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use mesh_protocols::job::{DeviceChoice, Needs};
use mesh_protocols::pack::Key;
use mesh_workload::{CliError, Prepared, parse_memory};

use crate::{Setup, word};

const MAX_RETRIES: i64 = 50;

pub fn describe(command: Command) -> Command {
    let retries = Arg::new("retries")
        .long("retries")
        .help("How often a failure is tried again, on another node if there is one");
    describe_without_retries(command)
        .arg(retries.value_name("N").value_parser(value_parser!(u32).range(..=MAX_RETRIES)))
}

pub fn describe_without_retries(command: Command) -> Command {
    let flag = |name, help| Arg::new(name).long(name).help(help);
    let list = |name, value, help| flag(name, help).value_name(value).action(ArgAction::Append);
    let file = |name, help| flag(name, help).value_name("FILE").value_parser(value_parser!(PathBuf));
    let switch = |name, help| flag(name, help).action(ArgAction::SetTrue);
    let count = |name, least: i64, help| {
        flag(name, help).value_name("N").value_parser(value_parser!(u16).range(least..=4096))
    };
    command.args([
        list("file", "PATH", "A script, model or folder that commands find in their own folder; may repeat")
            .value_parser(value_parser!(PathBuf)),
        list("env", "NAME[=VALUE]", "A variable for commands, by default with its value here; may repeat")
            .value_parser(value_parser!(OsString)),
        file(
            "requirements",
            "Give commands the Python packages of a requirements.txt, pyproject.toml or uv.lock",
        ),
        file("conda", "Give commands the conda environment of an environment.yml")
            .conflicts_with("requirements"),
        switch("cache", "Reuse and keep results: for commands with no side effects"),
        switch("speculate", "Run a second copy of a slow task: for commands with no side effects"),
        count("cores", 1, "How many of a node's slots each command takes [default: 1]"),
        flag("memory", "The memory that each command is sure to have, and may not pass")
            .value_name("SIZE")
            .value_parser(parse_memory),
        count("gpus", 0, "How many GPUs each command has to itself, in CUDA_VISIBLE_DEVICES [default: 0]"),
        list("label", "KEY=VALUE", "Run only on nodes with this label; may repeat").value_parser(label),
    ])
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("give KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// `retries` is the workload's default. The parameters are left for the caller to fill in.
pub fn prepare(flags: &ArgMatches, retries: u32) -> Result<(Setup, Prepared), CliError> {
    // This and `device` are flags of `submit` itself, which a test of one workload does not have.
    let timeout = flags.try_get_one::<Duration>("timeout").ok().flatten();
    prepare_with(flags, flags.get_one("retries").copied().unwrap_or(retries), timeout.copied())
}

pub fn prepare_with(
    flags: &ArgMatches,
    retries: u32,
    timeout: Option<Duration>,
) -> Result<(Setup, Prepared), CliError> {
    let wants_gpu = flags.try_get_one::<DeviceChoice>("device").ok().flatten() == Some(&DeviceChoice::Gpu);
    let needs = Needs {
        max_cores: None,
        cores: flags.get_one("cores").copied().unwrap_or(1),
        memory_bytes: flags.get_one::<ByteSize>("memory").map_or(0, ByteSize::as_u64),
        gpus: flags.get_one("gpus").copied().unwrap_or(wants_gpu.into()),
        gpus_are_optional: false,
        labels: flags.get_many("label").into_iter().flatten().cloned().collect(),
    };
    let mut prepared = Prepared {
        needs,
        no_cache: !flags.get_flag("cache"),
        no_speculate: !flags.get_flag("speculate"),
        runs_programs: true,
        requirements: environment_file(flags, "requirements")?,
        conda: environment_file(flags, "conda")?,
        ..Prepared::default()
    };
    let mut setup = Setup {
        env: flags
            .get_many::<OsString>("env")
            .into_iter()
            .flatten()
            .map(|text| variable(text))
            .collect::<Result<_, _>>()?,
        aliases: Vec::new(),
        timeout_ms: timeout.map(|limit| limit.as_millis().try_into().unwrap_or(u64::MAX)),
        retries,
        environment: None,
    };
    for path in flags.get_many::<PathBuf>("file").into_iter().flatten() {
        setup.ship(&mut prepared, path)?;
    }
    Ok((setup, prepared))
}

fn environment_file(flags: &ArgMatches, flag: &str) -> Result<Option<PathBuf>, CliError> {
    let Some(path) = flags.get_one::<PathBuf>(flag) else { return Ok(None) };
    if !path.is_file() {
        return Err(CliError::File(format!(
            "--{flag} takes a file, and {} is none: check the path",
            path.display()
        )));
    }
    if flag != "conda" && path.extension().is_some_and(|ending| ending == "yml" || ending == "yaml") {
        return Err(CliError::Usage(format!("{} looks like conda's: give it to --conda", path.display())));
    }
    Ok(Some(path.clone()))
}

/// Reads `NAME=VALUE`, or `NAME` to take the value that it has here.
pub fn variable(text: &OsStr) -> Result<(Key, Key), CliError> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty());
    let name = name.ok_or_else(|| CliError::Usage(format!("{text:?} names no variable: give NAME=VALUE")))?;
    let value = parts.next().map(OsString::from).or_else(|| std::env::var_os(name));
    let value = value.ok_or_else(|| CliError::Usage(format!("{name:?} is not set here: give NAME=VALUE")))?;
    Ok((word(name), word(value)))
}

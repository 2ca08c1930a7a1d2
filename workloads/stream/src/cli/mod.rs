//! The flags of `meshctl submit stream`.

mod respell;

use std::collections::BTreeMap;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use mesh_command::Setup;
use mesh_workload::{Cli, CliError, Named, Prepared};

use self::respell::{REFUSAL, respell};
use crate::archives::Archive;
use crate::settings::{Params, Settings, names};
use crate::splits::is_read_if_named;

pub const CLI: Cli = Cli { respell, ..Cli::new("stream", 2, describe, prepare) };

/// Hadoop makes four attempts.
const RETRIES: u32 = 3;
/// A worker with its smallest sorts.
const LEAST_MEMORY_MIB: u64 = 48;
/// Flags that stand for a setting.
const SHORTHANDS: [(&str, &str, &str, &str); 4] = [
    (
        "reducers",
        names::REDUCERS,
        "N",
        "How many parts the result has; 0 leaves mappers' output unsorted [default: 1]",
    ),
    ("partitioner", names::PARTITIONER, "CLASS", "HashPartitioner, the default, or KeyFieldBasedPartitioner"),
    (
        "input-format",
        names::INPUT_FORMAT,
        "CLASS",
        "TextInputFormat, the default, or KeyValueTextInputFormat",
    ),
    ("output-format", names::OUTPUT_FORMAT, "CLASS", "TextOutputFormat, the only one"),
];

fn describe(command: Command) -> Command {
    let flag = |name, value, help| Arg::new(name).long(name).value_name(value).help(help);
    let list = |name, value, help| flag(name, value, help).action(ArgAction::Append);
    let command = command
        .about("Runs a Hadoop Streaming job: maps lines, sorts them by key, and reduces them")
        .after_help(
            "Hadoop's own spellings work too, such as -input, -output, -mapper, -numReduceTasks and -files.",
        )
        .mut_arg("input", |input| input.required(false).required_unless_present(REFUSAL))
        .args([
            flag(
                "mapper",
                "COMMAND",
                "Reads lines and writes KEY TAB VALUE; it runs with no shell [default: cat]",
            ),
            flag("combiner", "COMMAND", "A reducer for each mapper's output, to make that smaller"),
            flag(
                "reducer",
                "COMMAND",
                "Reads KEY TAB VALUE in key order; or aggregate, or NONE [default: cat]",
            ),
        ])
        .args(SHORTHANDS.map(|(name, _, value, help)| flag(name, value, help)))
        .args([
            list("set", "NAME=VALUE", "One of Hadoop's settings, or one for the programs; may repeat")
                .short('D'),
            Arg::new("lazy-output")
                .long("lazy-output")
                .help("Leave out empty parts")
                .action(ArgAction::SetTrue),
            list("archive", "PATH[#NAME]", "A zip or tar file that commands find unpacked; may repeat"),
            list("file-as", "PATH#NAME", "Like --file, under another name"),
            list(REFUSAL, "CAUSE", "").hide(true),
        ]);
    mesh_command::flags::describe(command)
}

fn prepare(flags: &ArgMatches) -> Result<Prepared, CliError> {
    let texts = |name| flags.get_many::<String>(name).into_iter().flatten();
    if let Some(cause) = texts(REFUSAL).next() {
        return Err(CliError::Usage(cause.clone()));
    }
    let (setup, mut prepared) = mesh_command::flags::prepare(flags, RETRIES)?;
    if (1..LEAST_MEMORY_MIB << 20).contains(&prepared.needs.memory_bytes) {
        return Err(CliError::Usage(format!(
            "--memory must be at least {LEAST_MEMORY_MIB}MiB, for the sort"
        )));
    }
    prepared.reads_text_files = true;
    prepared.is_read_if_named = Some(is_read_if_named);
    for (source, name) in texts("file-as").map(|text| source_and_name(text)) {
        Setup::ship_as(&mut prepared, source, name)?;
    }
    let archives = texts("archive").map(|text| source_and_name(text));
    let params = Params {
        mapper: flags.get_one("mapper").cloned(),
        combiner: flags.get_one("combiner").cloned(),
        reducer: flags.get_one("reducer").cloned(),
        settings: read_settings(flags)?,
        lazy_output: flags.get_flag("lazy-output"),
        archives: archives
            .map(|(source, name)| Archive::ship(&mut prepared, source, name))
            .collect::<Result<_, _>>()?,
        named: Named::default(),
        setup,
    };
    for command in [&params.mapper, &params.combiner, &params.reducer].into_iter().flatten() {
        params.setup.check_shipped(&mut prepared, command);
    }
    prepared.params = serde_json::json!(params);
    Settings::new(params, CLI.version).map_err(CliError::Usage)?;
    Ok(prepared)
}

fn source_and_name(text: &str) -> (&Path, &Path) {
    match text.rsplit_once('#').filter(|_| !Path::new(text).exists()) {
        Some((source, name)) => (source.as_ref(), name.as_ref()),
        None => (text.as_ref(), Path::new(text).file_name().unwrap_or_default().as_ref()),
    }
}

fn read_settings(flags: &ArgMatches) -> Result<BTreeMap<String, String>, CliError> {
    let mut settings = BTreeMap::new();
    for text in flags.get_many::<String>("set").into_iter().flatten() {
        let (name, value) = text
            .split_once('=')
            .filter(|(name, _)| !name.trim().is_empty())
            .ok_or_else(|| CliError::Usage(format!("-D {text} is no setting: give NAME=VALUE")))?;
        settings.insert(names::current(name.trim()).into(), value.into());
    }
    for (flag, name, ..) in SHORTHANDS {
        settings.extend(flags.get_one::<String>(flag).map(|value| (name.into(), value.clone())));
    }
    Ok(settings)
}

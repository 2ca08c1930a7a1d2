//! The flags with which the package opens its job.

use std::time::Duration;

use bytesize::ByteSize;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use mesh_command::Setup;
use mesh_workload::{Cli, CliError, Prepared};
use serde::{Deserialize, Serialize};

pub const CLI: Cli = Cli::new("python", 1, describe, prepare);

const DEFAULT_RETRIES: u32 = 2;
/// A task's output lists the chunks of its values.
const MAX_OUTPUT_BYTES: u64 = 64 << 30;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    /// A node uses the first that it has in this `version`.
    pub pythons: Vec<String>,
    pub version: String,
    pub max_output_bytes: u64,
    pub setup: Setup,
}

fn describe(command: Command) -> Command {
    let flag = |name| Arg::new(name).long(name);
    let command = command
        .about("Open the job of a Python executor")
        .hide(true)
        .mut_arg("input", |it| it.required(false));
    mesh_command::flags::describe(command.args([
        flag("python").action(ArgAction::Append).required(true),
        flag("python-version").required(true),
        flag("lease-ms").value_parser(value_parser!(u64)).required(true),
        flag("max-output").default_value("4GiB").value_parser(mesh_workload::parse_size),
    ]))
}

fn prepare(flags: &ArgMatches) -> Result<Prepared, CliError> {
    let (setup, prepared) = mesh_command::flags::prepare(flags, DEFAULT_RETRIES)?;
    let max_output_bytes = flags.get_one::<ByteSize>("max-output").map_or(0, ByteSize::as_u64);
    if max_output_bytes > MAX_OUTPUT_BYTES {
        return Err(CliError::Usage("a call may return at most 64 GiB: lower max_output".into()));
    }
    let params = Params {
        pythons: flags.get_many("python").into_iter().flatten().cloned().collect(),
        version: flags.get_one("python-version").cloned().unwrap_or_default(),
        max_output_bytes,
        setup,
    };
    let lease = flags.get_one("lease-ms").copied().map(Duration::from_millis);
    Ok(Prepared { params: serde_json::json!(params), lease, ..prepared })
}

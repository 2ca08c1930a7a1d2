//! A job's parameters, and what Hadoop's settings among them mean.

mod given;
pub mod names;

use std::collections::BTreeMap;
use std::time::Duration;

use mesh_command::Setup;
use mesh_workload::Named;
use serde::{Deserialize, Serialize};

use self::given::Given;
use self::names::hadoop_class;
use crate::archives::Archive;
use crate::contract::{Fields, split_command};
use crate::shuffle::Scheme;

const MAX_REDUCERS: u32 = 10_000;
const TIMEOUT_MS: u64 = 600_000;

/// What travels with the job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    pub mapper: Option<String>,
    pub combiner: Option<String>,
    pub reducer: Option<String>,
    /// By Hadoop's current names.
    pub settings: BTreeMap<String, String>,
    pub lazy_output: bool,
    pub archives: Vec<Archive>,
    #[serde(skip_serializing_if = "Named::is_empty")]
    pub named: Named,
    pub setup: Setup,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    Identity,
    Aggregate,
    Command(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Deflate,
}

/// The user's bounds on a split, if any.
#[derive(Clone, Copy, Debug)]
pub struct SplitHints {
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub mappers: u64,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub params: Params,
    /// Not set for a job of version 1, which ends as it began: it maps any file, and applies no `mapreduce.map.env`.
    pub is_strict: bool,
    pub mapper: Program,
    pub combiner: Option<Vec<String>>,
    pub reducer: Program,
    pub splits: SplitHints,
    /// With `KeyValueTextInputFormat`: how input lines are cut, and what then parts key and value.
    pub map_input: Option<(Fields, Vec<u8>)>,
    pub map_output: Scheme,
    pub combiner_output: Scheme,
    pub reduce_input_separator: Vec<u8>,
    pub reduce_output: Fields,
    pub output_separator: Vec<u8>,
    pub compression: Compression,
    pub sort_bytes: Option<u64>,
    pub map_attempts: u32,
    pub reduce_attempts: u32,
    /// For how long a program may neither read nor write.
    pub timeout: Option<Duration>,
    pub exit_status_counts: bool,
    pub reporter_prefix: String,
    pub map_env: BTreeMap<String, String>,
    pub reduce_env: BTreeMap<String, String>,
}

impl Settings {
    /// An error names the setting at fault.
    pub fn new(params: Params, version: u32) -> Result<Self, String> {
        names::refuse_unsupported(&params.settings)?;
        let given = Given(&params.settings);
        given.class(names::OUTPUT_FORMAT, &["TextOutputFormat"])?;
        let is_map_only = params.reducer.as_deref() == Some("NONE");
        let map_output = Scheme {
            fields: given.fields("map")?,
            order: given.order()?,
            partitioner: given.partitioner()?,
            reducers: if is_map_only {
                0
            } else {
                given.within(names::REDUCERS, 0, MAX_REDUCERS)?.unwrap_or(1)
            },
        };
        let reducer = match params.reducer.as_deref() {
            Some(name) if name.eq_ignore_ascii_case("aggregate") => Program::Aggregate,
            other => program("reducer", other, "IdentityReducer")?,
        };
        let combiner = match program("combiner", params.combiner.as_deref(), "IdentityReducer")? {
            Program::Command(words) if reducer != Program::Aggregate => Some(words),
            _ => None,
        };
        let reduce_output = given.fields("reduce")?;
        // A combiner that passes a key of several fields on must not have it cut short.
        let keeps_key = map_output.fields.separator == reduce_output.separator;
        let fields = if keeps_key { &map_output.fields } else { &reduce_output }.clone();
        let timeout_ms =
            params.setup.timeout_ms.or(given.number("mapreduce.task.timeout")?).unwrap_or(TIMEOUT_MS);
        let is_strict = version >= 2;
        let environment = |name| if is_strict { given.environment(name) } else { Ok(BTreeMap::new()) };
        Ok(Self {
            is_strict,
            mapper: program("mapper", params.mapper.as_deref(), "IdentityMapper")?,
            combiner,
            reducer,
            splits: SplitHints {
                min_bytes: given.number("mapreduce.input.fileinputformat.split.minsize")?.unwrap_or(0),
                max_bytes: given.number("mapreduce.input.fileinputformat.split.maxsize")?.unwrap_or(u64::MAX),
                mappers: given.number("mapreduce.job.maps")?.unwrap_or(0),
            },
            map_input: given.map_input()?,
            combiner_output: Scheme { fields, ..map_output.clone() },
            map_output,
            reduce_input_separator: given.text("stream.reduce.input.field.separator", "\t").into(),
            reduce_output,
            output_separator: given.text("mapreduce.output.textoutputformat.separator", "\t").into(),
            compression: given.compression()?,
            sort_bytes: given
                .within("mapreduce.task.io.sort.mb", 1, u32::MAX)?
                .map(|mib| u64::from(mib) << 20),
            map_attempts: given.attempts("mapreduce.map.maxattempts", &params.setup)?,
            reduce_attempts: given.attempts("mapreduce.reduce.maxattempts", &params.setup)?,
            timeout: (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms)),
            exit_status_counts: given.flag("stream.non.zero.exit.is.failure", true)?,
            reporter_prefix: given.text("stream.stderr.reporter.prefix", "reporter:").into(),
            map_env: environment("mapreduce.map.env")?,
            reduce_env: environment("mapreduce.reduce.env")?,
            params,
        })
    }

    pub fn reducers(&self) -> u32 {
        self.map_output.reducers
    }
}

fn program(role: &str, command: Option<&str>, identity: &str) -> Result<Program, String> {
    let Some(command) = command.filter(|command| hadoop_class(command) != identity) else {
        return Ok(Program::Identity);
    };
    let words = split_command(command);
    match &words[..] {
        [] => Err(format!("the {role} is empty: give a command, or leave the flag out")),
        [word] if is_java_class(word) => Err(format!(
            "the {role} {word} is a Java class, and those do not run: give a command (./{word}, if it is one)"
        )),
        _ => Ok(Program::Command(words)),
    }
}

/// Like `com.example.Count`, and unlike `count.py` or `count.R`.
fn is_java_class(word: &str) -> bool {
    let Some((package, class)) = word.rsplit_once('.') else { return false };
    package.starts_with(|letter: char| letter.is_ascii_lowercase())
        && word.chars().all(|letter| letter.is_alphanumeric() || "._$".contains(letter))
        && class.starts_with(char::is_uppercase)
        && class.contains(char::is_lowercase)
}

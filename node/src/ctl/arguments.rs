//! The command line of `meshctl`. Workloads add their own flags to `submit`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, value_parser};
use mesh_protocols::JobId;
use mesh_protocols::catalog::check_name;
use mesh_protocols::job::{DeviceChoice, MAX_REPLICAS, Policy};
use mesh_workload::select::Filter;

use crate::api::{DEFAULT_REPLICAS, JobQuery};
use crate::units;

/// Stores data and runs jobs on a mesh, through any of its nodes.
///
/// Exit status: 0 done; 1 failed; 2 wrong usage; 3 done, but some records failed.
#[derive(Parser)]
#[command(name = "meshctl", version)]
pub struct Arguments {
    /// The data folder of the node to ask; or set MESH_DIR, or MESH_URL and MESH_TOKEN
    #[arg(long, value_name = "DIR", global = true, help_heading = "Node")]
    pub data_dir: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Stores the input, runs a job on it and fetches the result
    Submit(SubmitOptions),
    /// Runs a command for each argument on every machine, as GNU parallel does on one
    Run(RunOptions),
    /// Lists the jobs, oldest first
    Jobs {
        #[command(flatten)]
        query: JobQuery,
        /// List this many, unfinished ones first and then the newest [default: 1000; with --json, all]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        #[command(flatten)]
        format: Format,
    },
    /// Shows how far a job is
    Status {
        job: JobId,
        #[command(flatten)]
        format: Format,
    },
    /// Follows a job to its end, and prints its result's id
    Wait {
        job: JobId,
        /// Write the result into this folder, or to s3://BUCKET/PREFIX
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Runs again the records that failed in a job, and gives the whole result
    Retry {
        job: JobId,
        /// Write the result into this folder, or to s3://BUCKET/PREFIX
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Print the new job's id once it is safe, and leave it running
        #[arg(long, conflicts_with = "out")]
        detach: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Prints a job's log, with the last lines of its commands' standard error
    Logs {
        job: JobId,
        /// Go on printing until the job ends, with the standard output of exec too
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Prints where the HTTP API answers, with its token and certificate, as JSON
    Access,
    /// Says why a job is not moving
    Why {
        job: JobId,
        #[command(flatten)]
        format: Format,
    },
    /// Prints a link that opens the dashboard, signed in
    View {
        /// Open at this job
        job: Option<JobId>,
        #[command(flatten)]
        format: Format,
    },
    /// Stops jobs, by their ids or by filters
    #[command(group = ArgGroup::new("which").required(true).multiple(true).args(["jobs", "all", "state", "workload", "title"]))]
    Cancel {
        #[arg(value_name = "JOB", conflicts_with_all = ["all", "state", "workload", "title"])]
        jobs: Vec<JobId>,
        /// Every unfinished job
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        query: JobQuery,
    },
    /// Stores files, folders or the records of SequenceFiles as a pack, and prints its id
    Put {
        /// Files and folders; s3://BUCKET/PREFIX; or one pack:NAME[/FOLDER] or job:ID[/FOLDER], to keep what is already stored
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// A name to use in place of the id
        #[arg(long, value_parser = |name: &str| check_name(name).map(|()| name.to_owned()))]
        name: Option<String>,
        /// How many nodes keep a copy
        #[arg(long, value_name = "N", default_value_t = DEFAULT_REPLICAS, value_parser = replicas())]
        replicas: u8,
        /// Store SequenceFiles as files, unopened
        #[arg(long)]
        raw: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Lists the named packs, or the records of one
    Ls {
        /// An id or a name
        pack: Option<String>,
        /// List the unnamed packs too
        #[arg(long, conflicts_with = "pack")]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Prints one record of a pack
    Cat {
        /// An id or a name
        pack: String,
        key: OsString,
    },
    /// Writes out every record of a pack
    Get {
        /// An id or a name; or job:ID, for what a job has finished
        pack: String,
        /// A folder, whose files that are already right are not fetched; or s3://BUCKET/PREFIX
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Writes a pack as a Hadoop SequenceFile of Text keys and BytesWritable values
    Export {
        /// An id or a name
        pack: String,
        /// The file to write, which appears only when whole; - is standard output
        #[arg(long, value_name = "FILE")]
        seqfile: PathBuf,
        /// Replace the file if it exists
        #[arg(long)]
        force: bool,
    },
    /// Scores parsed trees against gold ones, as evalb does; it needs no node
    Evalb {
        /// Penn trees, gzipped or not
        gold: PathBuf,
        /// The same sentences' parses, such as a trees.mrg
        test: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Drops names, the ids of unnamed packs, or jobs that have ended
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Reads every copy of every chunk, and fails if one is damaged or missing
    Verify {
        /// An id or a name [default: all that is stored]
        pack: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Lists the mesh's nodes
    Nodes {
        #[command(flatten)]
        format: Format,
    },
    /// Checks every node's ports, clock, disk, drivers and engines, and gives advice
    Doctor {
        #[command(flatten)]
        format: Format,
    },
    /// Stops giving a node work; its running tasks finish
    Drain {
        /// An id, the start of one, or a host name
        node: String,
    },
    /// Undoes drain, or a leave that has not finished
    Resume {
        /// An id, the start of one, or a host name
        node: String,
    },
    /// Moves a node's data off and removes it for good, or gives up a dead one
    Leave {
        /// An id, the start of one, or a host name
        node: String,
        /// Remove it at once, even if it is alive or has the last copies of some data
        #[arg(long)]
        force: bool,
    },
    /// Replaces the mesh's secret, and with it every ticket and token; prints the new ticket
    Rekey {
        /// Go on although some members are down; each then needs the new ticket
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Makes, lists and revokes tokens that open only the NodeODM API and /metrics
    Token {
        #[command(subcommand)]
        action: TokenAction,
        #[command(flatten)]
        format: Format,
    },
    /// Prints the ticket with which another machine joins
    Invite {
        #[command(flatten)]
        format: Format,
    },
    /// Prints the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
    /// Writes the man pages and completions of meshd and meshctl, as they lie below /usr/share
    #[command(hide = true)]
    Manuals { folder: PathBuf },
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Makes a token and prints it, this once
    Add { name: String },
    /// Lists the tokens' names
    Ls,
    /// Revokes a token, on every node
    #[command(visible_alias = "revoke")]
    Rm { name: String },
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Job options")]
pub struct SubmitOptions {
    /// Write the result into this folder, or to s3://BUCKET/PREFIX
    #[arg(long, value_name = "DIR", global = true)]
    pub out: Option<PathBuf>,
    /// Print the job's id once the job is safe, and leave it running
    #[arg(long, global = true)]
    pub detach: bool,
    /// Run on a temporary node, with no daemon; --out defaults to WORKLOAD-result
    #[arg(long, global = true)]
    pub local: bool,
    /// How many tasks the temporary node runs at once [default: the number of cores]
    #[arg(long, value_name = "N", global = true, value_parser = value_parser!(u16).range(1..=4096))]
    pub slots: Option<u16>,
    /// What to compute on; auto uses CPUs and GPUs at once
    #[arg(long, global = true, default_value = "auto", ignore_case = true, value_parser = device())]
    pub device: DeviceChoice,
    /// How tasks reach devices; all but steal deal them out in advance
    #[arg(long, global = true, default_value = "steal", ignore_case = true, value_parser = policy())]
    pub policy: Policy,
    /// How many CPU slots a GPU counts for when tasks are dealt [default: as last measured, or 10]
    #[arg(long, value_name = "FACTOR", global = true)]
    pub gpu_gain: Option<f64>,
    /// With --policy threshold, tasks over this multiple of the mean cost go to a GPU [default: 1]
    #[arg(long, value_name = "FACTOR", global = true)]
    pub threshold: Option<f64>,
    /// Compute everything, and leave the result cache alone
    #[arg(long, global = true)]
    pub no_cache: bool,
    /// How many nodes keep a copy of the input, the job and its result
    #[arg(long, value_name = "N", global = true, default_value_t = DEFAULT_REPLICAS, value_parser = replicas())]
    pub replicas: u8,
    /// Higher runs first
    #[arg(long, value_name = "N", global = true, default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i32,
    /// What listings call the job [default: its input or command]
    #[arg(long, value_name = "TEXT", global = true)]
    pub title: Option<String>,
    /// The longest that a task may spend on one record, or for stream in silence [default: 10m; for an
    /// exec command, none]
    #[arg(long, value_name = "TIME", global = true, value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// The most memory that a task's worker may use [default: its node's --memory]
    #[arg(long, value_name = "SIZE", global = true, value_parser = units::memory)]
    pub task_memory: Option<ByteSize>,
    #[command(flatten)]
    pub filter: Filter,
    /// Take SequenceFiles as files, without opening them
    #[arg(long, global = true)]
    pub raw: bool,
    /// Have the nodes read the paths in place, on a disk that they all mount at the same path
    #[arg(long, global = true)]
    pub shared: bool,
    /// Never run a second copy of a slow task
    #[arg(long, global = true)]
    pub no_speculate: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
#[command(next_help_heading = "Job options")]
pub struct RunOptions {
    /// Print the job's id once it has every command, and leave it running; `meshctl wait` takes it up
    #[arg(long, conflicts_with = "local")]
    pub detach: bool,
    /// Run on a temporary node, with no daemon
    #[arg(long)]
    pub local: bool,
    /// How many commands the temporary node runs at once [default: -j, or the number of cores]
    #[arg(long, value_name = "N", requires = "local", value_parser = value_parser!(u16).range(1..=4096))]
    pub slots: Option<u16>,
    /// How many nodes keep a copy of the files, the job and its result
    #[arg(long, value_name = "N", default_value_t = DEFAULT_REPLICAS, value_parser = replicas())]
    pub replicas: u8,
    /// Higher runs first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i32,
    /// What listings call the job [default: its command]
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
}

fn timeout(text: &str) -> Result<Duration, String> {
    let span = text.parse().map(Duration::from_secs).or_else(|_| units::time(text))?;
    if span < Duration::from_secs(1) { Err("give at least 1s".into()) } else { Ok(span) }
}

fn replicas() -> impl TypedValueParser<Value = u8> {
    value_parser!(u8).range(1..=i64::from(MAX_REPLICAS))
}

fn device() -> impl TypedValueParser<Value = DeviceChoice> {
    PossibleValuesParser::new(["auto", "cpu", "gpu"]).map(|name| match name.to_ascii_lowercase().as_str() {
        "cpu" => DeviceChoice::Cpu,
        "gpu" => DeviceChoice::Gpu,
        _ => DeviceChoice::Auto,
    })
}

fn policy() -> impl TypedValueParser<Value = Policy> {
    let names = PossibleValuesParser::new(["steal", "static", "interleave", "threshold"]);
    names.try_map(|name| serde_json::from_value(name.to_ascii_lowercase().into()))
}

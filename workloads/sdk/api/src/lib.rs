//! What a workload implements, and the worker loop that runs it.
//!
//! A workload has two halves. Its [`Cli`] runs in `meshctl` and turns flags into parameters. Its
//! [`Workload`] runs in a worker and plans and computes tasks. [`records`] does the planning and merging
//! for workloads that treat each record alone, and [`run_alone`] runs a whole job with no mesh.

mod alone;
mod cli;
mod files;
mod heap;
mod loser_tree;
mod named;
mod pipe_host;
pub mod records;
pub mod select;
mod serve;
mod workload;

pub use alone::{job_alone, run_alone, transcript};
pub use cli::{
    Cli, CliError, Fit, Fitted, Machine, MergeSoFar, Prepared, parse_memory, parse_size, read_flags,
};
pub use files::{append_file, is_executable, make_executable, node_fault, write_spans};
pub use heap::reuse_large_buffers;
pub use loser_tree::LoserTree;
pub use mesh_protocols::job::Computation;
pub use mesh_protocols::worker::{Attempt, AttemptReport, Device, TaskError};
pub use named::Named;
pub use serve::{ONLY_VARIABLE, serve};
pub use workload::{Host, Mapper, Workload, read_file, read_params};

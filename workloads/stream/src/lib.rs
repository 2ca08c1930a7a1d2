//! The `stream` workload: Hadoop Streaming jobs.
//!
//! `cli` reads the flags into `settings`, and `plan` cuts the input into `splits` and the job into stages. A
//! task's `steps` run the user's programs, pass their records through the `shuffle`, and write the `parts`.
//! Hadoop's own rules are all in `contract`.

mod archives;
mod cli;
mod contract;
mod input;
mod parts;
mod plan;
mod programs;
mod settings;
mod shuffle;
mod splits;
mod steps;
mod task;
mod unread;
mod workload;

pub use cli::CLI;
pub use workload::{workload, workload_within};

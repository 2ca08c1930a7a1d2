//! `exec`: a user's command for each record, number or line, or a long-lived program that is fed them.
//!
//! The plan cuts the records into batches. A map task runs its batch and gives a fragment of the result, which is also
//! the draft from which a retry runs only what failed. Merges join the fragments, and `--merge` runs last.

mod batch;
mod batch_output;
mod capture;
mod collect;
mod command;
mod flags;
mod index;
mod input_list;
mod list;
mod mapper;
pub mod open;
mod params;
mod paths;
mod plan;
mod program;
mod reduce;
mod relocate;
mod rerun;
mod round;
mod stopped;
mod template;
mod workload;

pub use capture::have_same_bytes;
pub use flags::{CLI, prepare_open};
pub use workload::workload;

/// The files of a result, in key order but for `errors.jsonl`, which follows the third.
const JOURNAL: &str = ".journal";
const BY_RECORD: &str = "by-record/";
const CONFLICTS: &str = "conflicts/";
const FAILED: &str = "failed/";
const FILES: &str = "files/";
const INDEX: &str = "retry.jsonl";
const STDERR: &str = "stderr";
const STDOUT: &str = "stdout";
const UNMERGED: &str = "stdout.unmerged";

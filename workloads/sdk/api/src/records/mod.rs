//! Planning and merging for workloads that treat each record alone.
//!
//! [`plan`] cuts the input into batches. A map task reads its [`batch`] and fills a [`Fragment`] of the result.
//! [`merge`] joins fragments in a tree, and the last merge writes the result pack. Files of one name are
//! concatenated in key order, which is how `errors.jsonl` grows.

mod fragment;
mod merge;
mod per_record;
mod plan;

pub use fragment::{Counts, ERRORS_FILE, Fragment, FragmentWriter, Part, Tag, error_line};
pub use merge::{
    MergedParts, failures_in, merge, merge_so_far, merge_with, narrow, read_finish, write_finish,
};
pub use per_record::PerRecord;
pub use plan::{BatchRecord, Batching, Inputs, batch, open_stage, plan, plan_after_maps, stage_of_maps};

//! The workload from flags to result files, through `run_alone`.

mod recorded;
mod support;

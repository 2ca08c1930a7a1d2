//! The workload from flags to result files, through `run_alone`.

mod bad_input;
mod drawn;
mod files;
mod flags;
mod formats;
mod gpu;
mod model;
mod process;
mod recorded;
mod results;
mod support;

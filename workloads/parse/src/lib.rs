//! The workloads `parse` and `train-grammar`.

mod cache;
mod flags;
mod mapper;
mod plan;
mod survey;
mod tokens;
pub mod train;
mod workload;

pub use flags::CLI;
pub use workload::{workload, workload_on};

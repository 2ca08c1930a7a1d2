//! `python`: the open job behind the Python package's executor. `docs/internals/python.md` has the design.
//!
//! A task is a batch of calls, which a warm interpreter makes. This half moves bytes, enforces limits and blames
//! failures. Only the package reads the pickles.

mod flags;
mod interpreter;
mod mapper;
mod outcome;
mod task;
mod workload;

pub use flags::CLI;
pub use workload::workload;

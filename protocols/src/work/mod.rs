//! A node's part in jobs: the tasks it holds, steals, runs and reports.

mod devices;
mod fit;
mod grants;
mod lanes;
mod mishaps;
mod queue;
mod reporter;
mod rescue;
mod results;
mod run;
mod runner;
mod shares;
mod stock;
mod thief;

pub(crate) use devices::Devices;
pub(crate) use queue::Queues;
pub(crate) use reporter::Reporter;
pub use results::CacheOwner;
pub(crate) use results::Results;
pub(crate) use runner::Runner;
pub(crate) use thief::Thief;

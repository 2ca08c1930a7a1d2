//! A node's part in jobs: the tasks it holds, steals, runs and reports.
//!
//! Nobody knows in advance how long a task takes on a given machine. So a job's leader keeps all of its tasks, and an idle
//! node steals a share from one that has some to spare (Blumofe and Leiserson, 1999), in proportion to their measured
//! speeds. Thieves are robbed in turn, so work spreads as a tree, and the leader hears only reports.
//!
//! Invariant: on one node a task is pending or claimed, never both, and it is reported as held until its result is.

mod devices;
mod dropping;
mod failures;
mod fit;
mod locality;
mod pending;
mod queue;
mod reporter;
mod rescue;
mod run;
mod runner;
mod shares;
mod slots;
mod thief;
mod victim;
mod writes;

pub(crate) use devices::Devices;
pub(crate) use queue::Queues;
pub(crate) use reporter::Reporter;
pub(crate) use runner::Runner;
pub use slots::MAX_EXTRA_RUNS;
pub(crate) use thief::Thief;

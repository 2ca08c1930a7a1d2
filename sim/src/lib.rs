//! The mesh's state machines on a virtual clock, network and disk. A seed gives one history, on any machine.

mod disk;
mod scenario;
mod workload;
mod world;

pub use scenario::{History, run};

//! The mesh's state machines on a virtual clock, network and disk. A seed gives one history, on any machine.
//!
//! [`world`] carries out what nodes ask for and decides nothing for them. Users, faults and the scenario are
//! scripts that await it, and [`checks`] watch all that happens.

mod bursts;
mod chaos;
pub mod checks;
pub mod open;
pub mod program;
mod recovery;
pub mod scale;
mod scenario;
mod script;
mod stand_in;
pub mod study;
pub mod users;
pub mod workload;
pub mod world;

pub use chaos::NEXT_VERSIONS;
pub use scenario::{History, Options, run};
pub use script::Sim;

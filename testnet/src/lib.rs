//! Real daemons on loopback or in network namespaces, for end-to-end tests, fault tests and benchmarks.
//!
//! It runs the programs that lie beside the running one, so build the whole workspace first.

mod flood;
mod host;
mod input;
mod lan;
mod node;
mod output;
pub mod process;
mod server;
mod storm;
mod view;
mod waiting;

pub use self::flood::Flood;
pub use self::host::{Host, PROGRAMS, program, program_path};
pub use self::input::{CASCADE, Folder, THOROUGH, files_below, noise, picture};
pub use self::lan::Lan;
pub use self::node::{Node, mesh, mesh_on, mesh_with};
pub use self::output::{Output, run, run_unlimited};
pub use self::server::Server;
pub use self::storm::{StormReport, storm};
pub use self::waiting::{catch_interrupts, eventually, pause, until};

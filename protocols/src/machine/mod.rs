//! What every machine shares: its events and effects, its context, and the signals by which it reaches the others.

mod call;
mod context;
mod io;
mod log;
mod retention;
mod signal;
pub mod testing;

pub(crate) use call::{Call, Caller, RepairTask, Tally, Waiter};
pub(crate) use context::{Context, Gauged, Rng};
pub use io::{DiskOp, Effect, Event, Exit, Pace, RowOp, RowTable, Settings, Stored, TICK};
pub use log::LogLine;
pub use retention::OwnRow;
pub(crate) use retention::Retention;
pub(crate) use signal::{Signal, StorageFigures};

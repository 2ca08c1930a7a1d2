//! Hadoop Streaming's rules for lines, keys, partitions and order. Nothing here does I/O.

mod aggregate;
mod counters;
mod fields;
mod key_spec;
mod lines;
mod order;
mod partition;
mod words;

pub use aggregate::Aggregator;
pub use counters::{Counters, Report};
pub use fields::Fields;
pub use key_spec::KeySpecs;
pub use lines::{LineEnds, Lines, MAX_LINE_BYTES};
pub use order::KeyOrder;
pub use partition::Partitioner;
pub use words::split_command;

//! The messages between nodes, and how they and all else become bytes.

pub mod codec;
pub mod connections;
pub mod message;
pub mod version;

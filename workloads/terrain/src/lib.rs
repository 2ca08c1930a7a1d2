//! The terrain workload.

//! The programs `meshd` and `meshctl`, and the HTTP API between them.

pub mod api;
pub mod ctl;
pub mod daemon;
pub mod heap;
mod places;
mod units;
mod workloads;

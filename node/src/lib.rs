//! The programs `meshd` and `meshctl`, and the HTTP API between them.

pub mod api;
pub mod ctl;
pub mod daemon;
mod file_server;
pub mod heap;
mod places;
mod recent;
mod text;
mod tls;
mod units;
mod workloads;

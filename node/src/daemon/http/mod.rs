//! The HTTP API.

mod routes;
mod server;

pub use routes::router;
pub use server::{HangUp, Trusted, serve};

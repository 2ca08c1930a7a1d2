//! The daemon's log, as lines for people or as JSON.

use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use tracing::field::Field;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(format: LogFormat) {
    let own = Targets::new().with_target("mesh", LevelFilter::INFO);
    let filter = std::env::var("MESH_LOG").ok().and_then(|text| text.parse().ok()).unwrap_or(own);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    // The message already says what the other fields do.
    let message = |line: &mut Writer<'_>, field: &Field, value: &dyn Debug| match field.name() {
        "message" => line.write_str(&crate::text::printable(format_args!("{value:?}"))),
        _ => Ok(()),
    };
    let lines = match format {
        LogFormat::Text => lines.fmt_fields(debug_fn(message)).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

//! GNU parallel's command line, job log and exit status: the part of `meshctl run` that needs no mesh.
//!
//! Each source gives rows of arguments. The sources' product is cut into batches, and each batch fills the
//! template to make one [`Command`].

mod commands;
mod error;
mod flags;
mod halt;
mod joblog;
mod lines;
mod named;
mod pattern;
mod placeholder;
mod plain;
mod product;
mod quote;
mod refused;
mod sheet;
mod shell;
mod source;
mod spool;
mod tag;
mod template;

pub use commands::{Command, Commands};
pub use error::Error;
pub use flags::{Options, Share, describe, prepare};
pub use halt::{Halt, Tally, Verdict};
pub use joblog::{Entry, Joblog, JoblogOptions, Resume};
pub use named::{Named, named_paths};
pub use plain::plain_words;
pub use tag::write_tagged;

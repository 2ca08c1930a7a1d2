//! Whole jobs, on one thread.

mod formats;
mod lines;
mod support;
mod training;

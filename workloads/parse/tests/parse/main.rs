//! Whole jobs, on one thread.

mod formats;
mod input;
mod lines;
mod support;
mod training;

//! Whole jobs, on one thread.

mod lines;
mod support;
mod training;

//! Every path against brute force, against published scores, and against the others.

mod generated;
mod references;
mod support;

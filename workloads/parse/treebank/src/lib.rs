//! Reads Penn trees, trains grammars on them, and scores parses against them.

mod counts;
pub mod evalb;
mod lexicon;
mod training;
mod tree;

pub use counts::{Counts, Event, Markov, State};
pub use training::{Trained, train};
pub use tree::{Body, Tree, read_trees};

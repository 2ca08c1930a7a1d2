//! Reads probabilistic grammars, and compiles them to flat tables that a worker can map.
//!
//! A [`Source`] is a grammar's files, a [`RuleSet`] is what they say, and a [`Grammar`] is what parsers use.
//! `docs/internals/cky.md` has the design.

mod array;
mod compile;
mod read;
mod rule_set;
pub mod score;
mod stored;
mod tables;
pub mod text;
pub mod words;

pub use array::{Array, Lists};
pub use compile::{Options, UnaryMode, compile};
pub use read::{Format, Source};
pub use rule_set::{RuleSet, SymbolName};
pub use stored::Damaged;
pub use tables::{
    Binary, Blocks, Grammar, Link, OCTET, Octet, Pair, Pruning, Rules, Strip, Symbol, TILE_PAIRS, Term,
};

/// One line that names the file, the place, the cause and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GrammarError(pub String);

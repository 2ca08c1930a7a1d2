//! The half of `parse` that runs in `meshctl`. It compiles the grammar, so a bad one is refused before any task runs.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, Args, value_parser};
use mesh_cky::{Cost, Parser};
use mesh_grammar::{Options, Source, UnaryMode};
use mesh_workload::{Cli, CliError, Prepared, read_flags};
use serde::{Deserialize, Serialize};

use crate::{cache, tokens};

pub const CLI: Cli = Cli::new("parse", 2, Flags::augment_args, prepare);

/// Among the job's files. Workers write out those under `shipped/`.
const GRAMMAR_KEY: &str = "shipped/grammar";
pub(crate) const GRAMMAR_FILE: &str = "grammar";
pub(crate) const MAX_WORDS: u16 = 500;

/// Parses sentences, one a line, with a probabilistic grammar
#[derive(Args)]
struct Flags {
    /// An NLTK file, or the prefix of a Berkeley, Puck or trained grammar's files; any may be gzipped
    #[arg(long, value_name = "PATH")]
    grammar: PathBuf,
    /// How many unary rules a span may have [default: one for Berkeley and Puck grammars, else chain]
    #[arg(long, ignore_case = true, value_parser = unary_mode())]
    unary: Option<UnaryMode>,
    /// Longer sentences fail
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u16).range(1..=i64::from(MAX_WORDS)))]
    max_words: u16,
    /// Prune from coarse to fine: several times as fast, but not always the best parse
    #[arg(long)]
    prune: bool,
    /// Parse each line as it is, even if it does not look like a sentence's tokens
    #[arg(long, alias = "tokenized")]
    tokenised: bool,
}

/// The other flags are compiled into the grammar.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Params {
    pub max_words: u16,
    /// Of a word, a span and a split, so that planning needs no grammar.
    cost: [u64; 3],
    /// Jobs of version 1 lack this and the next.
    #[serde(default)]
    pub checks_tokens: bool,
    /// Otherwise only ASCII's split tokens.
    #[serde(default)]
    all_spaces: bool,
}

impl Params {
    pub fn is_space(&self) -> fn(char) -> bool {
        if self.all_spaces { tokens::is_space } else { |letter| letter.is_ascii_whitespace() }
    }

    pub fn cost(&self) -> Cost {
        let [word, span, split] = self.cost;
        Cost { word, span, split }
    }
}

fn unary_mode() -> impl TypedValueParser<Value = UnaryMode> {
    let mode =
        |name: String| if name.eq_ignore_ascii_case("one") { UnaryMode::One } else { UnaryMode::Chain };
    PossibleValuesParser::new(["one", "chain"]).map(mode)
}

fn prepare(matches: &ArgMatches) -> Result<Prepared, CliError> {
    let flags: Flags = read_flags(matches)?;
    let source = Source::open(&flags.grammar).map_err(|error| CliError::File(error.0))?;
    let options =
        Options { unary: flags.unary.unwrap_or(source.format.usual_unary_mode()), prunes: flags.prune };
    let cache::Compiled { grammar, bytes, mut remarks } =
        cache::compile(&source, options, cache::folder().as_deref())
            .map_err(|error| CliError::File(error.0))?;
    if flags.prune && grammar.pruning.is_none() {
        remarks.push("this grammar has too few rules between its substates to gain by --prune, so it is parsed exactly".into());
    }
    let max_words = Parser::longest_sentence(&grammar, flags.max_words.into()) as u16;
    if max_words < flags.max_words {
        remarks.push(format!("this grammar has so many symbols that --max-words is lowered to {max_words}"));
    }
    let Cost { word, span, split } = Cost::of(&grammar);
    let params = serde_json::json!(Params {
        max_words,
        cost: [word, span, split],
        checks_tokens: !flags.tokenised,
        all_spaces: true
    });
    Ok(Prepared { params, files: [(GRAMMAR_KEY, bytes)].into(), remarks, ..Prepared::default() })
}

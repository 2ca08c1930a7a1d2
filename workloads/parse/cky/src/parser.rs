//! Parses many sentences at once.

use mesh_cuda::{Result, Stream};
use mesh_grammar::{Grammar, Rules};
use mesh_isa::Isa;

use crate::backtrace::backtrace;
use crate::inside::{self, Inside};
use crate::pruned::Pruner;
use crate::tree::Parse;

/// What one sentence's chart may take.
const MAX_CHART_BYTES: usize = 768 << 20;

pub struct Parser {
    grammar: Grammar,
    exact: Inside,
    pruner: Option<Pruner>,
}

impl Parser {
    /// It prunes if the grammar was compiled for that.
    pub fn new(grammar: &Grammar, isa: Isa, stream: Option<&Stream>) -> Result<Self> {
        let pruner = grammar.pruning.as_ref().map(|pruning| Pruner::new(pruning, isa, stream)).transpose()?;
        Ok(Self { grammar: grammar.clone(), exact: Inside::new(&grammar.rules, isa, stream)?, pruner })
    }

    /// The most words, up to `wanted`, whose chart is of a bearable size.
    pub fn longest_sentence(grammar: &Grammar, wanted: usize) -> usize {
        (1..=wanted).rfind(|&words| inside::bytes_for(&grammar.rules, words) <= MAX_CHART_BYTES).unwrap_or(1)
    }

    /// A sentence is entries of the lexicon. What pruning leaves without a parse is parsed exactly.
    pub fn parse(&mut self, sentences: &[Vec<u32>]) -> Result<Vec<Option<Parse>>> {
        let mut parses = vec![None; sentences.len()];
        let mut chosen = Vec::from_iter((0..sentences.len()).filter(|&index| !sentences[index].is_empty()));
        if let Some(pruner) = &mut self.pruner {
            chosen = pruner.parse(&self.grammar, sentences, chosen, &mut parses)?;
        }
        self.exact.run(sentences, chosen, |index, chart| {
            parses[index] = backtrace(&self.grammar, &sentences[index], chart);
        })?;
        Ok(parses)
    }
}

/// The time that a grammar takes on a core, in rough picoseconds for each part of a chart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    pub word: u64,
    pub span: u64,
    pub split: u64,
}

impl Cost {
    const TERM: u64 = 60;
    const PAIR: u64 = 150;
    const COPY: u64 = 600;
    /// Of the exact time, what the fine pass takes after pruning.
    const PRUNED_SHARE: u64 = 8;

    pub fn of(grammar: &Grammar) -> Self {
        let Self { word, span, split } = Self::of_rules(&grammar.rules);
        let share = if grammar.pruning.is_some() { Self::PRUNED_SHARE } else { 1 };
        Self { word: word / share, span: span / share, split: split / share }
    }

    fn of_rules(rules: &Rules) -> Self {
        let mut cost = Self {
            word: Self::COPY * rules.symbol_count() as u64,
            span: Self::TERM * rules.unary.items.len() as u64,
            split: Self::COPY * u64::from(rules.wide),
        };
        for (tile, pairs) in rules.pairs.iter().enumerate() {
            let terms = rules.parents.range(tile).map(|entry| rules.terms.range(entry).len() as u64);
            let (of_terms, of_pairs) = (Self::TERM * terms.sum::<u64>(), Self::PAIR * pairs.len() as u64);
            match rules.splits(pairs[0], 3).len() {
                0 => cost.word += of_terms + of_pairs,
                1 => cost.span += of_terms + of_pairs,
                _ => (cost.span, cost.split) = (cost.span + of_terms, cost.split + of_pairs),
            }
        }
        cost
    }

    /// In rough microseconds.
    pub fn of_sentence(self, words: u64) -> u64 {
        let parts =
            [(self.word, words), (self.span, words * words / 2), (self.split, words * words * words / 6)];
        parts.into_iter().map(|(each, count)| each.saturating_mul(count) / 1_000_000).sum()
    }
}

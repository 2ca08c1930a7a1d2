//! Coarse-to-fine parsing.
//!
//! The exact kernel fills a chart over labels alone. An outside pass keeps each use of a rule that lies on a coarse tree
//! nearly as good as the best. Only those are then scored with their substates.

mod forest;
mod refine;

use mesh_cuda::{Result, Stream};
use mesh_grammar::score::PER_NAT;
use mesh_grammar::{Grammar, Pruning};
use mesh_isa::Isa;

use self::forest::Forest;
use self::refine::FineChart;
use crate::backtrace::backtrace;
use crate::inside::Inside;
use crate::tree::Parse;

/// How many nats below the best coarse tree is kept, at each try.
const MARGINS: [i32; 2] = [12, 16];

pub struct Pruner {
    pruning: Pruning,
    isa: Isa,
    coarse: Inside,
    forest: Forest,
    fine: FineChart,
}

impl Pruner {
    pub fn new(pruning: &Pruning, isa: Isa, stream: Option<&Stream>) -> Result<Self> {
        let coarse = Inside::new(&pruning.coarse, isa, stream)?;
        Ok(Self {
            pruning: pruning.clone(),
            isa,
            coarse,
            forest: Forest::default(),
            fine: FineChart::default(),
        })
    }

    /// Returns those of the `chosen` sentences that only an exact parse can settle.
    pub fn parse(
        &mut self,
        grammar: &Grammar,
        sentences: &[Vec<u32>],
        chosen: Vec<usize>,
        parses: &mut [Option<Parse>],
    ) -> Result<Vec<usize>> {
        let (Self { pruning, isa, coarse, forest, fine }, mut unsettled) = (self, Vec::new());
        coarse.run(sentences, chosen, |index, chart| {
            let words = &sentences[index];
            // Every fine tree has a coarse one.
            let Some(best) = forest.load(&pruning.coarse, words.len(), chart) else { return };
            let attempt = |margin: i32| {
                forest.grow(&pruning.coarse, best - margin * PER_NAT).then_some(())?;
                fine.fill(*isa, grammar, pruning, forest, words);
                backtrace(grammar, words, &fine.scores(grammar))
            };
            parses[index] = MARGINS.into_iter().find_map(attempt);
            unsettled.extend(parses[index].is_none().then_some(index));
        })?;
        Ok(unsettled)
    }
}

/// Numbers a sentence's spans, narrowest first.
#[inline(always)]
fn span_number(words: usize, start: usize, width: usize) -> usize {
    (width - 1) * (2 * words + 2 - width) / 2 + start
}

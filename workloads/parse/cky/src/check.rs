//! Checks a path against the portable one, on generated grammars.

use mesh_cuda::{GpuError, Stream};
use mesh_grammar::{Grammar, GrammarError, Options, RuleSet, SymbolName, UnaryMode, compile};
use mesh_isa::Isa;
use rand::{RngExt, SeedableRng};

use crate::Parser;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Gpu(#[from] GpuError),
    #[error(transparent)]
    Grammar(#[from] GrammarError),
    #[error("the parses differ from those of the CPU's portable path")]
    Differs,
}

pub type SeededRng = rand::rngs::Xoshiro256PlusPlus;

/// One of a few, so that derivations tie.
fn probability(rng: &mut SeededRng) -> f64 {
    0.5f64.powi(rng.random_range(0..8))
}

/// Of a generated grammar. Its first phrase is the start, and its second is hidden.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub phrases: u32,
    pub tags: u32,
    pub substates: u32,
    /// Each stands for three quarters of the rules between its labels' substates.
    pub binary_rules: u32,
    pub unary_rules: u32,
    pub words: u32,
}

impl Shape {
    pub fn generate(self, rng: &mut SeededRng) -> RuleSet {
        let (mut set, labels, states) = (RuleSet::default(), self.phrases + self.tags, self.substates);
        let name = |number: u32| {
            let label = number / states;
            SymbolName { label: format!("L{label}"), is_hidden: label == 1, substate: number % states }
        };
        set.symbols = (0..labels * states).map(name).collect();
        let own = |label: u32| label * states..(label + 1) * states;
        for _ in 0..self.binary_rules {
            let [parent, left, right] =
                [self.phrases, labels, labels].map(|bound| own(rng.random_range(0..bound)));
            for (parent, left) in parent.flat_map(|parent| left.clone().map(move |left| (parent, left))) {
                for right in right.clone() {
                    set.binary
                        .extend(rng.random_ratio(3, 4).then(|| ([parent, left, right], probability(rng))));
                }
            }
        }
        for _ in 0..self.unary_rules {
            let parents = if rng.random_ratio(1, 8) { labels } else { self.phrases };
            let [parent, child] = [parents, labels].map(|bound| own(rng.random_range(0..bound)));
            for parent in parent {
                set.unary.extend(child.clone().map(|child| ([parent, child], probability(rng))));
            }
        }
        for word in (0..self.words).flat_map(|word| [word; 2]) {
            let label = if rng.random_ratio(1, 8) {
                rng.random_range(0..labels)
            } else {
                rng.random_range(self.phrases..labels)
            };
            set.lexicon.extend(own(label).map(|tag| (format!("w{word}"), tag, probability(rng))));
        }
        set
    }
}

pub fn sentences(
    grammar: &Grammar,
    lengths: impl IntoIterator<Item = usize>,
    rng: &mut SeededRng,
) -> Vec<Vec<u32>> {
    let words = grammar.words.count() as u32;
    lengths.into_iter().map(|length| (0..length).map(|_| rng.random_range(0..words)).collect()).collect()
}

/// Returns how many sentences have a parse, which is the same on the portable path.
pub fn compare_with_portable(
    parser: &mut Parser,
    grammar: &Grammar,
    sentences: &[Vec<u32>],
) -> Result<usize, CheckError> {
    let (found, expected) =
        (parser.parse(sentences)?, Parser::new(grammar, Isa::Portable, None)?.parse(sentences)?);
    if found == expected { Ok(found.iter().flatten().count()) } else { Err(CheckError::Differs) }
}

/// Parses a few generated sentences on the stream, or else with `isa`. Returns how many parses were compared.
pub fn self_test(isa: Isa, stream: Option<&Stream>) -> Result<usize, CheckError> {
    let mut rng = SeededRng::seed_from_u64(1);
    let shape = Shape { phrases: 3, tags: 2, substates: 3, binary_rules: 40, unary_rules: 4, words: 6 };
    let set = shape.generate(&mut rng);
    let check = |prunes| {
        let grammar = compile(&set, Options { unary: UnaryMode::One, prunes })?;
        let sentences = sentences(&grammar, [9, 1, 12, 2, 7, 7, 3], &mut rng);
        compare_with_portable(&mut Parser::new(&grammar, isa, stream)?, &grammar, &sentences)
    };
    [false, true].map(check).into_iter().sum()
}

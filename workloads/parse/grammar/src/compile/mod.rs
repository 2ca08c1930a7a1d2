//! Turns a [`RuleSet`] into a [`Grammar`].

mod chains;
mod coarse;
mod tiles;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::words::{UNKNOWN, escape};
use crate::{Binary, Grammar, GrammarError, Link, Lists, Pair, RuleSet, Rules, Symbol, SymbolName, score};

/// How many of the listed unary rules a span may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryMode {
    One,
    Chain,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub unary: UnaryMode,
    /// Adds the tables for pruning, if the grammar has the dense substates that make it pay.
    pub prunes: bool,
}

/// Rules over the final numbering, each once and in order.
struct Scored {
    symbols: usize,
    start: u32,
    wide: u32,
    /// By word.
    tags: Vec<Vec<Link>>,
    unary: Vec<([u32; 2], i32)>,
    binary: Vec<([u32; 3], i32)>,
}

pub fn compile(set: &RuleSet, options: Options) -> Result<Grammar, GrammarError> {
    let (order, wide) = order_symbols(set);
    let mut numbers = vec![0; order.len()];
    (0..).zip(&order).for_each(|(number, &symbol)| numbers[symbol] = number);
    let renumber = |symbol: u32| numbers[symbol as usize];
    let by_label =
        || order.chunk_by(|&one, &other| label_key(&set.symbols[one]) == label_key(&set.symbols[other]));
    let shown =
        |name: &SymbolName| if name.is_hidden { Vec::new() } else { escape(&name.label).into_owned().into() };
    let labels = by_label().map(|own| shown(&set.symbols[own[0]])).collect();
    let symbols: Lists<Symbol> = (0..)
        .zip(by_label())
        .map(|(label, own)| {
            own.iter().map(move |&symbol| Symbol { label, substate: set.symbols[symbol].substate })
        })
        .collect();

    let (words, mut tags): (Vec<_>, Vec<_>) = lexicon(set, renumber).into_iter().unzip();
    let unary = set.unary.iter().filter(|([parent, child], _)| parent != child);
    let unary = best_of_each(unary.map(|(rule, chance)| (rule.map(renumber), score::of(*chance))));
    let (unary, chains) = match options.unary {
        UnaryMode::One => (unary.clone(), unary.iter().map(|_| None).collect()),
        UnaryMode::Chain => chains::close(order.len(), &unary)?,
    };
    let binary =
        best_of_each(set.binary.iter().map(|(rule, chance)| (rule.map(renumber), score::of(*chance))));
    let word_scores = tags.iter_mut().map(|tags| take_best(tags)).collect();
    let scored = Scored { symbols: order.len(), start: renumber(set.start), wide, tags, unary, binary };
    let rules = scored.tabulate(|symbol| symbols.items[symbol as usize].label);
    let words = words.iter().map(|word| word.bytes()).collect();
    let mut grammar = Grammar { labels, symbols, words, word_scores, rules, chains, pruning: None };
    grammar.pruning = options.prunes.then(|| coarse::project(&grammar, &scored)).flatten();
    Ok(grammar)
}

fn label_key(name: &SymbolName) -> (&str, bool) {
    (&name.label, name.is_hidden)
}

/// The symbols in their final order, and how many of them are wide. A label's substates are all wide or all not.
fn order_symbols(set: &RuleSet) -> (Vec<usize>, u32) {
    let label = |symbol: u32| label_key(&set.symbols[symbol as usize]);
    let mut parents = BTreeMap::<_, Vec<u32>>::new();
    set.unary.iter().for_each(|&([parent, child], _)| parents.entry(label(child)).or_default().push(parent));
    let mut pending = Vec::from_iter(set.binary.iter().map(|(rule, _)| rule[0]));
    pending.dedup();
    let mut wide = std::collections::BTreeSet::new();
    while let Some(symbol) = pending.pop() {
        wide.insert(label(symbol));
        pending.extend(parents.remove(&label(symbol)).into_iter().flatten());
    }
    let is_narrow = |symbol: usize| !wide.contains(&label(symbol as u32));
    let mut order = Vec::from_iter(0..set.symbols.len());
    order.sort_by_cached_key(|&symbol| (is_narrow(symbol), &set.symbols[symbol]));
    let count = order.partition_point(|&symbol| !is_narrow(symbol));
    (order, count as u32)
}

/// A grammar that has signatures gets the shortest one too, so that every word has an entry.
fn lexicon(set: &RuleSet, renumber: impl Fn(u32) -> u32) -> BTreeMap<&str, Vec<Link>> {
    let mut entries = BTreeMap::<&str, Vec<(u32, i32)>>::new();
    for (word, tag, chance) in &set.lexicon {
        entries.entry(word).or_default().push((renumber(*tag), score::of(*chance)));
    }
    let is_signature = |word: &str| word.strip_prefix(UNKNOWN).is_some_and(|rest| rest.starts_with('-'));
    let signatures = entries.iter().filter(|(word, _)| is_signature(word));
    let any_signature = Vec::from_iter(signatures.flat_map(|(_, tags)| tags).copied());
    if !any_signature.is_empty() {
        entries.entry(UNKNOWN).or_insert(any_signature);
    }
    let links =
        |tags: Vec<_>| best_of_each(tags).into_iter().map(|(symbol, score)| Link { symbol, score }).collect();
    entries.into_iter().map(|(word, tags)| (word, links(tags))).collect()
}

fn best_of_each<R: Ord + Copy>(rules: impl IntoIterator<Item = (R, i32)>) -> Vec<(R, i32)> {
    let mut rules = Vec::from_iter(rules);
    rules.sort_unstable_by_key(|&(rule, score)| (rule, Reverse(score)));
    rules.dedup_by_key(|(rule, _)| *rule);
    rules
}

/// Takes the best score out of them all.
fn take_best(tags: &mut [Link]) -> i32 {
    let best = tags.iter().map(|tag| tag.score).max().unwrap_or(0);
    tags.iter_mut().for_each(|tag| tag.score -= best);
    best
}

impl Scored {
    fn tabulate(&self, label_of: impl Fn(u32) -> u32) -> Rules {
        let mut binary = self.binary.clone();
        binary.sort_unstable_by_key(|&([parent, left, right], score)| (parent, Reverse(score), left, right));
        let binary = binary
            .into_iter()
            .map(|([parent, left, right], score)| (parent, Binary { children: Pair { left, right }, score }));
        let unary = self.unary.iter().map(|&([parent, symbol], score)| (parent, Link { symbol, score }));
        let (pairs, parents, terms) = tiles::cut(&self.binary, self.wide, label_of);
        Rules {
            start: self.start,
            wide: self.wide,
            tags: self.tags.iter().map(|tags| tags.iter().copied()).collect(),
            unary: Lists::grouped(self.symbols, unary),
            binary: Lists::grouped(self.symbols, binary),
            pairs,
            parents,
            terms,
        }
    }
}

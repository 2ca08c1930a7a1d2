//! Scores a derivation by the rules as their files state them.

use std::collections::{BTreeSet, HashMap};

use mesh_cky::{Node, Parse};
use mesh_grammar::{Grammar, RuleSet, SymbolName};

pub struct Judge<'a> {
    /// The best of each rule, by its parent and children, in nats.
    pub rules: HashMap<Vec<u32>, f64>,
    pub lexicon: HashMap<(u32, &'a str), f64>,
    start: u32,
    /// Each compiled symbol's number in the files.
    numbers: Vec<u32>,
}

fn best_of<K: Eq + std::hash::Hash>(entries: impl Iterator<Item = (K, f64)>) -> HashMap<K, f64> {
    let mut best = HashMap::new();
    for (key, chance) in entries {
        let known = best.entry(key).or_insert(f64::NEG_INFINITY);
        *known = chance.ln().max(*known);
    }
    best
}

impl<'a> Judge<'a> {
    /// Hidden labels are told apart by their order, so either all or none of them may cover several words.
    pub fn new(set: &'a RuleSet, grammar: &Grammar) -> Self {
        let hidden = set.symbols.iter().filter(|name| name.is_hidden).map(|name| name.label.clone());
        let (mut hidden, mut numbers) = (BTreeSet::from_iter(hidden).into_iter(), Vec::new());
        let known: HashMap<_, _> = set.symbols.iter().zip(0..).collect();
        for (label, symbols) in grammar.labels.iter().zip(grammar.symbols.iter()) {
            let is_hidden = label.is_empty();
            let label =
                if is_hidden { hidden.next().unwrap() } else { String::from_utf8(label.into()).unwrap() };
            let name = |substate| SymbolName { label: label.clone(), is_hidden, substate };
            numbers.extend(symbols.iter().map(|symbol| known[&name(symbol.substate)]));
        }
        let binary = set.binary.iter().map(|(rule, chance)| (rule.to_vec(), *chance));
        let rules = best_of(binary.chain(set.unary.iter().map(|(rule, chance)| (rule.to_vec(), *chance))));
        let lexicon = best_of(set.lexicon.iter().map(|(word, tag, chance)| ((*tag, word.as_str()), *chance)));
        Self { rules, lexicon, start: set.start, numbers }
    }

    /// Panics unless the nodes derive just these words from the start symbol, at the score reported.
    pub fn check(&self, grammar: &Grammar, words: &[u32], parse: &Parse) {
        let mut words = words.iter().map(|&word| str::from_utf8(grammar.words.list(word as usize)).unwrap());
        let mut nodes = parse.nodes.iter();
        let (top, nats) = self.score(&mut nodes, &mut words);
        assert_eq!((top, nodes.next(), words.next()), (self.start, None, None));
        assert!((nats - parse.nats()).abs() < 1e-3, "the tree has {nats}, not {}", parse.nats());
    }

    fn score<'w>(
        &self,
        nodes: &mut std::slice::Iter<'_, Node>,
        words: &mut impl Iterator<Item = &'w str>,
    ) -> (u32, f64) {
        let node = nodes.next().unwrap();
        let (mut rule, mut nats) = (vec![self.numbers[node.symbol as usize]], 0.0);
        if node.children == 0 {
            return (rule[0], self.lexicon[&(rule[0], words.next().unwrap())]);
        }
        for _ in 0..node.children {
            let (child, below) = self.score(nodes, words);
            rule.push(child);
            nats += below;
        }
        (rule[0], nats + self.rules[&rule])
    }
}

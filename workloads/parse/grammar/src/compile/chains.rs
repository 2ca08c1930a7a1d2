//! Makes one rule of the best chain of unary rules between any two symbols.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::score::IMPOSSIBLE;
use crate::{GrammarError, Link, Lists};

/// Of the rules that are made and the symbols on their chains, together.
const MAX_ITEMS: usize = 1 << 24;

type Unary = ([u32; 2], i32);

/// The rules in order, and the symbols within each. Of two chains that tie, the shorter is taken.
pub fn close(symbols: usize, listed: &[Unary]) -> Result<(Vec<Unary>, Lists<u32>), GrammarError> {
    let links = listed.iter().map(|&([parent, symbol], score)| (parent, Link { symbol, score }));
    let children = Lists::grouped(symbols, links);
    let (mut rules, mut chains, mut items) = (Vec::new(), Vec::new(), 0);
    for top in 0..symbols as u32 {
        let reached = best_paths(&children, top);
        for (&bottom, &(score, above)) in reached.iter().filter(|(bottom, _)| **bottom != top) {
            let upwards = std::iter::successors(Some(above), |symbol| Some(reached[symbol].1));
            let mut chain = Vec::from_iter(upwards.take_while(|&symbol| symbol != top));
            chain.reverse();
            items += 1 + chain.len();
            if items > MAX_ITEMS {
                return Err(GrammarError(
                    "the grammar has too many chains of unary rules: give --unary one".into(),
                ));
            }
            rules.push(([top, bottom], score));
            chains.push(chain);
        }
    }
    Ok((rules, chains.into_iter().collect()))
}

/// Each symbol below `top`, with its score and the symbol above it.
fn best_paths(children: &Lists<Link>, top: u32) -> BTreeMap<u32, (i32, u32)> {
    let (mut reached, mut frontier) = (BTreeMap::new(), BinaryHeap::from([(0, Reverse((0, top, top)))]));
    while let Some((score, Reverse((steps, symbol, above)))) = frontier.pop() {
        if score <= IMPOSSIBLE || reached.contains_key(&symbol) {
            continue;
        }
        reached.insert(symbol, (score, above));
        let fresh =
            children.list(symbol as usize).iter().filter(|child| !reached.contains_key(&child.symbol));
        frontier.extend(fresh.map(|child| (score + child.score, Reverse((steps + 1, child.symbol, symbol)))));
    }
    reached
}

//! The outside pass: from the root down, it keeps each use of a coarse rule whose best tree reaches a floor.
//!
//! The best tree around anything that is kept is itself kept, so nothing else needs an outside score.

use std::ops::Range;

use mesh_grammar::score::IMPOSSIBLE;
use mesh_grammar::{Pair, Rules};

use super::span_number;
use crate::chart::Scores;

/// A forest with more splits and rules than this is no help, and the sentence is parsed exactly.
const MAX_USES: usize = 1 << 23;

/// A span that some kept tree has.
pub struct Cell {
    pub start: usize,
    pub width: usize,
    pub joins: Range<usize>,
    pub unary: Range<usize>,
}

/// A pair of labels under a span.
pub struct Join {
    pub children: Pair,
    pub splits: Range<usize>,
    pub rules: Range<usize>,
}

/// A coarse rule by its index among all those with as many children.
#[derive(Clone, Copy)]
pub struct Use {
    pub parent: u32,
    pub rule: u32,
}

/// What is known of a pair of labels under the present span.
#[derive(Clone, Copy, Default)]
struct PairScores {
    /// It is of another span unless this is the present one.
    visit: u64,
    inside: i32,
}

#[derive(Default)]
pub struct Forest {
    /// Widest first.
    pub cells: Vec<Cell>,
    pub joins: Vec<Join>,
    pub splits: Vec<u32>,
    pub binary: Vec<Use>,
    pub unary: Vec<Use>,
    words: usize,
    labels: usize,
    /// By span, then label.
    inside: Vec<i32>,
    outside: Vec<i32>,
    /// By span, its best inside score, and whether it has an outside one.
    best: Vec<i32>,
    is_reached: Vec<bool>,
    /// The outside scores of the present span, below its unary rules.
    bottom: Vec<i32>,
    /// For each label as its left child and as its right, the best sum with any sibling.
    bounds: [Vec<i32>; 2],
    pairs: Vec<PairScores>,
    visit: u64,
    /// The present span's binary rules, each with its children's outside score.
    kept: Vec<(Pair, i32, Use)>,
}

impl Forest {
    /// Returns the best coarse tree's score, if there is one.
    pub fn load(&mut self, rules: &Rules, words: usize, chart: &impl Scores) -> Option<i32> {
        (self.words, self.labels) = (words, rules.symbol_count());
        self.pairs.resize(self.labels * self.labels, PairScores::default());
        self.inside.clear();
        self.best.clear();
        for width in 1..=words {
            for start in 0..=words - width {
                let first = self.inside.len();
                self.inside.resize(first + self.labels, IMPOSSIBLE);
                let scores = &mut self.inside[first..][..rules.symbols_at(width)];
                chart.read(start, width, scores);
                self.best.push(scores.iter().fold(IMPOSSIBLE, |best, &next| best.max(next)));
            }
        }
        Some(self.inside[self.place(0, words) + rules.start as usize]).filter(|&best| best > IMPOSSIBLE)
    }

    /// Returns whether the forest is small enough to use.
    pub fn grow(&mut self, rules: &Rules, floor: i32) -> bool {
        let floor = floor.max(IMPOSSIBLE + 1);
        self.cells.clear();
        self.joins.clear();
        self.splits.clear();
        self.binary.clear();
        self.unary.clear();
        self.outside.resize(self.inside.len(), IMPOSSIBLE);
        self.is_reached.clear();
        self.is_reached.resize(self.best.len(), false);
        self.reach(0, self.words, rules.start, 0);
        for width in (1..=self.words).rev() {
            for start in 0..=self.words - width {
                if !self.is_reached[span_number(self.words, start, width)] {
                    continue;
                }
                let (joins, unary) = (self.joins.len(), self.unary.len());
                self.keep_unary(rules, self.place(start, width), floor);
                if width > 1 {
                    self.keep_binary(rules, start, width, floor);
                    self.keep_splits(rules, start, width, floor);
                }
                self.cells.push(Cell {
                    start,
                    width,
                    joins: joins..self.joins.len(),
                    unary: unary..self.unary.len(),
                });
                if self.splits.len() + self.binary.len() + self.unary.len() > MAX_USES {
                    return false;
                }
            }
        }
        true
    }

    #[inline(always)]
    fn place(&self, start: usize, width: usize) -> usize {
        span_number(self.words, start, width) * self.labels
    }

    #[inline(always)]
    fn reach(&mut self, start: usize, width: usize, label: u32, score: i32) {
        let span = span_number(self.words, start, width);
        let outside = &mut self.outside[span * self.labels..][..self.labels];
        if !std::mem::replace(&mut self.is_reached[span], true) {
            outside.fill(IMPOSSIBLE);
        }
        outside[label as usize] = outside[label as usize].max(score);
    }

    #[inline(always)]
    fn children(&self, pair: Pair, start: usize, split: usize, width: usize) -> (i32, i32) {
        let (left, right) = (self.place(start, split), self.place(start + split, width - split));
        (self.inside[left + pair.left as usize], self.inside[right + pair.right as usize])
    }

    fn keep_unary(&mut self, rules: &Rules, place: usize, floor: i32) {
        let (inside, outside) = (&self.inside[place..][..self.labels], &self.outside[place..][..self.labels]);
        self.bottom.clear();
        self.bottom.extend(outside);
        for (parent, &above) in (0..).zip(outside).filter(|(_, above)| **above > IMPOSSIBLE) {
            for (index, rule) in rules.unary.range(parent as usize).zip(rules.unary.list(parent as usize)) {
                let child = rule.symbol as usize;
                if above + rule.score + inside[child] >= floor {
                    self.bottom[child] = self.bottom[child].max(above + rule.score);
                    self.unary.push(Use { parent, rule: index as u32 });
                }
            }
        }
    }

    /// Returns the best sum of any two children.
    fn bound_children(&mut self, rules: &Rules, start: usize, width: usize) -> i32 {
        let mut bound = IMPOSSIBLE;
        for bounds in &mut self.bounds {
            bounds.clear();
            bounds.resize(self.labels, IMPOSSIBLE);
        }
        for split in 1..width {
            let children = [(start, split), (start + split, width - split)];
            let spans = children.map(|(start, width)| span_number(self.words, start, width));
            for (side, bounds) in self.bounds.iter_mut().enumerate() {
                let scores = &self.inside[spans[side] * self.labels..][..rules.symbols_at(children[side].1)];
                let sibling = self.best[spans[1 - side]];
                bounds
                    .iter_mut()
                    .zip(scores)
                    .for_each(|(bound, score)| *bound = (*bound).max(score + sibling));
            }
            bound = bound.max(self.best[spans[0]] + self.best[spans[1]]);
        }
        bound
    }

    fn keep_binary(&mut self, rules: &Rules, start: usize, width: usize, floor: i32) {
        let bound = self.bound_children(rules, start, width);
        self.visit += 1;
        self.kept.clear();
        for parent in 0..rules.wide {
            let above = self.bottom[parent as usize];
            if above == IMPOSSIBLE {
                continue;
            }
            for (index, rule) in rules.binary.range(parent as usize).zip(rules.binary.list(parent as usize)) {
                let (pair, outside) = (rule.children, above + rule.score);
                if outside + bound < floor {
                    break;
                } else if outside
                    + self.bounds[0][pair.left as usize].min(self.bounds[1][pair.right as usize])
                    < floor
                {
                    continue;
                }
                let known = pair.left as usize * self.labels + pair.right as usize;
                if self.pairs[known].visit != self.visit {
                    let sums =
                        rules.splits(pair, width).map(|split| self.children(pair, start, split, width));
                    let inside = sums.fold(IMPOSSIBLE, |best, (left, right)| best.max(left + right));
                    self.pairs[known] = PairScores { visit: self.visit, inside };
                }
                if outside + self.pairs[known].inside >= floor {
                    self.kept.push((pair, outside, Use { parent, rule: index as u32 }));
                }
            }
        }
    }

    fn keep_splits(&mut self, rules: &Rules, start: usize, width: usize, floor: i32) {
        let mut kept = std::mem::take(&mut self.kept);
        kept.sort_unstable_by_key(|(pair, ..)| *pair);
        for uses in kept.chunk_by(|one, other| one.0 == other.0) {
            let (children, outside) =
                (uses[0].0, uses.iter().fold(IMPOSSIBLE, |best, next| best.max(next.1)));
            let (first_split, first_rule) = (self.splits.len(), self.binary.len());
            for split in rules.splits(children, width) {
                let (left, right) = self.children(children, start, split, width);
                if outside + left + right >= floor {
                    self.reach(start, split, children.left, outside + right);
                    self.reach(start + split, width - split, children.right, outside + left);
                    self.splits.push(split as u32);
                }
            }
            self.binary.extend(uses.iter().map(|(.., rule)| *rule));
            let (splits, rules) = (first_split..self.splits.len(), first_rule..self.binary.len());
            self.joins.push(Join { children, splits, rules });
        }
        self.kept = kept;
    }
}

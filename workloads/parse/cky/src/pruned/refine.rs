//! Scores a forest with substates, from the words up. The lanes are a label's substates.

use std::ops::Range;

use mesh_grammar::score::IMPOSSIBLE;
use mesh_grammar::{Blocks, Grammar, OCTET, Octet, Pruning};
use mesh_isa::Isa;

use super::forest::{Cell, Forest, Join, Use};
use super::span_number;
use crate::chart::Scores;
use crate::simd::{self, Best, Simd};

const NOTHING: Octet = [IMPOSSIBLE; OCTET];
const ABSENT: u32 = u32::MAX;

#[derive(Default)]
pub struct FineChart {
    words: usize,
    labels: usize,
    /// By span, its part of `items`.
    cells: Vec<Range<usize>>,
    /// Labels, each with the place of its substates in `scores`.
    items: Vec<(u32, u32)>,
    /// Those places again, by span and then label. Only those of the forest's spans are set.
    places: Vec<u32>,
    scores: Vec<Octet>,
    /// The best sums of a join's children, by left substate and then right.
    sums: Vec<Octet>,
    /// The present span's scores before its unary rules.
    bottom: Vec<Octet>,
}

#[derive(Clone, Copy)]
struct Sentence<'a> {
    grammar: &'a Grammar,
    pruning: &'a Pruning,
    forest: &'a Forest,
    words: &'a [u32],
}

impl Sentence<'_> {
    #[inline(always)]
    fn states(self, label: u32) -> usize {
        self.grammar.symbols.range(label as usize).len()
    }

    #[inline(always)]
    fn octets(self, label: u32) -> usize {
        self.states(label).div_ceil(OCTET)
    }
}

impl FineChart {
    pub fn fill(&mut self, isa: Isa, grammar: &Grammar, pruning: &Pruning, forest: &Forest, words: &[u32]) {
        let sentence = Sentence { grammar, pruning, forest, words };
        match isa {
            // SAFETY: the processor has this feature.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Avx2 if Isa::Avx2.is_available() => unsafe { self.fill_avx2(sentence) },
            _ => self.fill_cells::<_, 2>(simd::Portable, sentence),
        }
    }

    pub fn scores<'a>(&'a self, grammar: &'a Grammar) -> impl Scores {
        (self, grammar)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn fill_avx2(&mut self, sentence: Sentence<'_>) {
        self.fill_cells::<_, 1>(simd::Avx2::new(), sentence);
    }

    #[inline(always)]
    fn fill_cells<S: Simd, const N: usize>(&mut self, simd: S, sentence: Sentence<'_>) {
        (self.words, self.labels) = (sentence.words.len(), sentence.grammar.labels.count());
        self.cells.clear();
        self.cells.resize(span_number(self.words, 1, self.words), 0..0);
        self.places.resize(self.cells.len() * self.labels, ABSENT);
        self.items.clear();
        self.scores.clear();
        for cell in sentence.forest.cells.iter().rev() {
            let span = span_number(self.words, cell.start, cell.width);
            let (first_item, first_score) = (self.items.len(), self.scores.len());
            self.places[span * self.labels..][..self.labels].fill(ABSENT);
            if cell.width == 1 {
                self.tag(sentence, span);
            }
            for join in &sentence.forest.joins[cell.joins.clone()] {
                if self.sum_children::<S, N>(simd, sentence, cell, join) {
                    for &rule in &sentence.forest.binary[join.rules.clone()] {
                        let (place, blocks) =
                            (self.entry(sentence, span, rule.parent), &sentence.pruning.binary_blocks);
                        let parents = &mut self.scores[place..][..sentence.octets(rule.parent)];
                        apply::<S, N>(simd, blocks, rule, &self.sums, parents);
                    }
                }
            }
            self.apply_unary::<S, N>(simd, sentence, cell, first_score);
            self.cells[span] = first_item..self.items.len();
        }
    }

    #[inline(always)]
    fn place(&self, start: usize, width: usize, label: u32) -> Option<usize> {
        let place = self.places[span_number(self.words, start, width) * self.labels + label as usize];
        (place != ABSENT).then_some(place as usize)
    }

    #[inline(always)]
    fn entry(&mut self, sentence: Sentence<'_>, span: usize, label: u32) -> usize {
        let place = &mut self.places[span * self.labels + label as usize];
        if *place == ABSENT {
            *place = self.scores.len() as u32;
            self.items.push((label, *place));
            self.scores.resize(self.scores.len() + sentence.octets(label), NOTHING);
        }
        *place as usize
    }

    /// The spans of single words are numbered as the words are.
    fn tag(&mut self, sentence: Sentence<'_>, span: usize) {
        let Grammar { rules, symbols, .. } = sentence.grammar;
        for tag in rules.tags.list(sentence.words[span] as usize) {
            let label = symbols.items[tag.symbol as usize].label;
            let (place, substate) =
                (self.entry(sentence, span, label), tag.symbol - symbols.starts[label as usize]);
            self.scores[place..].as_flattened_mut()[substate as usize] = tag.score;
        }
    }

    /// Returns whether any split has both children.
    #[inline(always)]
    fn sum_children<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        sentence: Sentence<'_>,
        cell: &Cell,
        join: &Join,
    ) -> bool {
        let (left, right) = (join.children.left, join.children.right);
        let (states, octets, mut has_any) = (sentence.states(left), sentence.octets(right), false);
        self.sums.clear();
        self.sums.resize(states * octets, NOTHING);
        for &split in &sentence.forest.splits[join.splits.clone()] {
            let split = split as usize;
            let places = (
                self.place(cell.start, split, left),
                self.place(cell.start + split, cell.width - split, right),
            );
            let (Some(lefts), Some(rights)) = places else { continue };
            let (lefts, rights) =
                (&self.scores[lefts..].as_flattened()[..states], &self.scores[rights..][..octets]);
            for (sums, &score) in self.sums.chunks_exact_mut(octets).zip(lefts) {
                for (sum, right) in sums.iter_mut().zip(rights) {
                    let mut best = Best::<S, N>::new(simd, *sum);
                    best.raise_to(right, score);
                    *sum = best.scores();
                }
            }
            has_any = true;
        }
        has_any
    }

    #[inline(always)]
    fn apply_unary<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        sentence: Sentence<'_>,
        cell: &Cell,
        first_score: usize,
    ) {
        let span = span_number(self.words, cell.start, cell.width);
        self.bottom.clear();
        self.bottom.extend(&self.scores[first_score..]);
        for &rule in &sentence.forest.unary[cell.unary.clone()] {
            let child = sentence.pruning.coarse.unary.items[rule.rule as usize].symbol;
            let from = self.place(cell.start, cell.width, child).map(|place| place - first_score);
            if let Some(from) = from.filter(|&from| from < self.bottom.len()) {
                let place = self.entry(sentence, span, rule.parent);
                let parents = &mut self.scores[place..][..sentence.octets(rule.parent)];
                apply::<S, N>(simd, &sentence.pruning.unary_blocks, rule, &self.bottom[from..], parents);
            }
        }
    }
}

impl Scores for (&FineChart, &Grammar) {
    fn read(&self, start: usize, width: usize, scores: &mut [i32]) -> bool {
        let (chart, grammar) = self;
        let items = &chart.items[chart.cells[span_number(chart.words, start, width)].clone()];
        for &(label, place) in items {
            if let Some(own) = scores.get_mut(grammar.symbols.range(label as usize)) {
                own.copy_from_slice(&chart.scores[place as usize..].as_flattened()[..own.len()]);
            }
        }
        !items.is_empty()
    }
}

/// Raises the parent's substates by all the rules that a coarse one stands for.
#[inline(always)]
fn apply<S: Simd, const N: usize>(
    simd: S,
    blocks: &Blocks,
    rule: Use,
    children: &[Octet],
    parents: &mut [Octet],
) {
    let (first, children) = (blocks.firsts[rule.rule as usize] as usize, children.as_flattened());
    for (list, scores) in (first..).zip(parents) {
        let mut best = Best::<S, N>::new(simd, *scores);
        for strip in blocks.strips.list(list) {
            best.raise_to(&strip.scores, children[strip.children as usize]);
        }
        *scores = best.scores();
    }
}

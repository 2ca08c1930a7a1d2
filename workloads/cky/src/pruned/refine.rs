//! Scores a forest with substates, from the words up. The lanes are a label's substates.

use std::ops::Range;

use mesh_grammar::score::{IMPOSSIBLE, PER_NAT};
use mesh_grammar::{Grammar, OCTET, Octet, Pruning};
use mesh_isa::Isa;

use super::forest::{Cell, Forest, Join};
use super::span_number;
use crate::chart::Scores;

/// Pairs of substates that are this far below their labels' best pair are left out.
const BEAM: i32 = 10 * PER_NAT;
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
    /// Rows of a block, each with the score of its children.
    rows: Vec<(u32, i32)>,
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
            _ => self.fill_cells(sentence),
        }
    }

    pub fn scores<'a>(&'a self, grammar: &'a Grammar) -> impl Scores {
        (self, grammar)
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn fill_avx2(&mut self, sentence: Sentence<'_>) {
        self.fill_cells(sentence);
    }

    #[inline(always)]
    fn fill_cells(&mut self, sentence: Sentence<'_>) {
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
                self.sum_children(sentence, cell, join);
                for rule in &sentence.forest.binary[join.rules.clone()] {
                    self.apply(
                        sentence,
                        span,
                        rule.parent,
                        sentence.pruning.binary_blocks.list(rule.rule as usize),
                    );
                }
            }
            self.apply_unary(sentence, cell, first_score);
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

    /// Leaves in `rows` the pairs of substates that are worth a rule.
    #[inline(always)]
    fn sum_children(&mut self, sentence: Sentence<'_>, cell: &Cell, join: &Join) {
        let (left, right) = (join.children.left, join.children.right);
        let (left_states, right_states, octets) =
            (sentence.states(left), sentence.states(right), sentence.octets(right));
        self.sums.clear();
        self.sums.resize(left_states * octets, NOTHING);
        for &split in &sentence.forest.splits[join.splits.clone()] {
            let split = split as usize;
            let places = (
                self.place(cell.start, split, left),
                self.place(cell.start + split, cell.width - split, right),
            );
            let (Some(lefts), Some(rights)) = places else { continue };
            let (lefts, rights) =
                (&self.scores[lefts..].as_flattened()[..left_states], &self.scores[rights..][..octets]);
            for (sums, &score) in self.sums.chunks_exact_mut(octets).zip(lefts) {
                for (sum, right) in sums.iter_mut().zip(rights) {
                    *sum = raised(*sum, right, score);
                }
            }
        }
        choose_rows(&self.sums, octets, right_states, &mut self.rows);
    }

    /// Raises the parent's substates by the chosen rows of a block.
    #[inline(always)]
    fn apply(&mut self, sentence: Sentence<'_>, span: usize, parent: u32, block: &[Octet]) {
        if self.rows.is_empty() {
            return;
        }
        let (place, octets) = (self.entry(sentence, span, parent), sentence.octets(parent));
        for (octet, scores) in self.scores[place..][..octets].iter_mut().enumerate() {
            let mut best = *scores;
            for &(row, score) in &self.rows {
                best = raised(best, &block[row as usize * octets + octet], score);
            }
            *scores = best;
        }
    }

    #[inline(always)]
    fn apply_unary(&mut self, sentence: Sentence<'_>, cell: &Cell, first_score: usize) {
        self.bottom.clear();
        self.bottom.extend(&self.scores[first_score..]);
        for rule in &sentence.forest.unary[cell.unary.clone()] {
            let child = sentence.pruning.coarse.unary.items[rule.rule as usize].symbol;
            let (place, octets) = (self.place(cell.start, cell.width, child), sentence.octets(child));
            if let Some(scores) =
                place.and_then(|place| self.bottom.get(place - first_score..)?.get(..octets))
            {
                choose_rows(scores, octets, sentence.states(child), &mut self.rows);
                let span = span_number(self.words, cell.start, cell.width);
                self.apply(
                    sentence,
                    span,
                    rule.parent,
                    sentence.pruning.unary_blocks.list(rule.rule as usize),
                );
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

/// `scores` has lines of `octets`, each with `states` scores. The rows are numbered without the padding.
#[inline(always)]
fn choose_rows(scores: &[Octet], octets: usize, states: usize, rows: &mut Vec<(u32, i32)>) {
    let mut best = NOTHING;
    for octet in scores {
        best = raised(best, octet, 0);
    }
    let floor = (best.into_iter().fold(IMPOSSIBLE, i32::max) - BEAM).max(IMPOSSIBLE);
    rows.clear();
    for (line, scores) in scores.chunks_exact(octets).enumerate() {
        for (index, octet) in scores.iter().enumerate() {
            let mut chosen = 0_u32;
            for (lane, &score) in octet.iter().enumerate() {
                chosen |= u32::from(score > floor) << lane;
            }
            while chosen != 0 {
                let lane = chosen.trailing_zeros() as usize % OCTET;
                rows.push(((line * states + index * OCTET + lane) as u32, octet[lane]));
                chosen &= chosen - 1;
            }
        }
    }
}

/// The greater of `best` and the sum of the others, in each lane.
#[inline(always)]
fn raised(mut best: Octet, scores: &Octet, score: i32) -> Octet {
    for lane in 0..OCTET {
        best[lane] = best[lane].max(scores[lane].wrapping_add(score));
    }
    best
}

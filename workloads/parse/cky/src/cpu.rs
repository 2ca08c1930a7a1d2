//! The CPU's kernel: one source for every instruction set. `N` of its vectors make a row.

use mesh_grammar::{Pair, Rules, TILE_PAIRS};
use mesh_isa::Isa;

use crate::chart::{LANES, Layout, Origin, Row};
use crate::simd::{self, Best, Simd};

/// Children are copied this many lanes at a time. What is copied beyond a piece's end is overwritten by the next.
const PIECE: usize = 8;

#[derive(Default)]
pub struct CpuKernel {
    /// With a spare row, for the last piece.
    chart: Vec<Row>,
    children: [Side; 2],
    pairs: Vec<Row>,
    /// A block's scores before its unary rules.
    bottom: Vec<Row>,
    origins: Vec<Origin>,
}

/// The left or the right children of a block's spans, each in its parent's lane.
#[derive(Default)]
struct Side {
    /// By split, then symbol.
    wide: Vec<Row>,
    /// At the split where the child is one word.
    narrow: Vec<Row>,
}

impl Side {
    /// From the symbol's row at this split.
    #[inline(always)]
    fn rows(&self, rules: &Rules, symbol: u32, split: usize) -> &[Row] {
        match symbol.checked_sub(rules.wide) {
            Some(index) => &self.narrow[index as usize..],
            None => &self.wide[(split - 1) * stride(rules) + symbol as usize..],
        }
    }
}

impl CpuKernel {
    /// Fills the first `layers`. An instruction set that the processor lacks gives way to the portable path.
    pub fn fill(
        &mut self,
        isa: Isa,
        rules: &Rules,
        layout: &Layout,
        sentences: &[&[u32]],
        layers: usize,
    ) -> &[i32] {
        let rows = layout.layer(layers).end_row();
        grow(&mut self.chart, rows + 1);
        let batch = Batch { rules, layout, sentences, layers };
        match isa {
            // SAFETY: the processor has this feature.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 if isa.is_available() => unsafe { self.fill_avx512(batch) },
            // SAFETY: the processor has this feature.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 if isa.is_available() => unsafe { self.fill_avx2(batch) },
            _ => self.fill_layers::<_, 8>(simd::Portable, batch),
        }
        bytemuck::cast_slice(&self.chart[..rows])
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    fn fill_avx512(&mut self, batch: Batch<'_>) {
        self.fill_layers::<_, 2>(simd::Avx512::new(), batch);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn fill_avx2(&mut self, batch: Batch<'_>) {
        self.fill_layers::<_, 4>(simd::Avx2::new(), batch);
    }

    #[inline(always)]
    fn fill_layers<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        Batch { rules, layout, sentences, layers }: Batch<'_>,
    ) {
        let (words, mut origins) = (sentences.concat(), std::mem::take(&mut self.origins));
        grow(&mut self.pairs, TILE_PAIRS);
        for width in 1..=layers {
            let layer = layout.layer(width);
            origins.clear();
            origins.extend(layout.origins(width));
            for (block, origins) in origins.chunks(LANES).enumerate() {
                self.bottom.clear();
                self.bottom.resize(layer.symbols, Row::IMPOSSIBLE);
                if width == 1 {
                    self.tag(rules, &words[block * LANES..][..origins.len()]);
                } else {
                    self.gather(rules, layout, origins, width);
                    self.apply_binary::<S, N>(simd, rules, width);
                }
                let top = &mut self.chart[layer.first_row + block * layer.symbols..][..layer.symbols];
                apply_unary::<S, N>(simd, rules, &self.bottom, top);
            }
        }
        self.origins = origins;
    }

    fn tag(&mut self, rules: &Rules, words: &[u32]) {
        for (lane, &word) in words.iter().enumerate() {
            for tag in rules.tags.list(word as usize) {
                self.bottom[tag.symbol as usize].0[lane] = tag.score;
            }
        }
    }

    #[inline(always)]
    fn gather(&mut self, rules: &Rules, layout: &Layout, origins: &[Origin], width: usize) {
        let (wide, chart) = (rules.wide as usize, bytemuck::cast_slice(&self.chart));
        let (narrow, mut pieces) = (rules.symbol_count() - wide, Vec::with_capacity(LANES));
        for (is_right, side) in [false, true].into_iter().zip(&mut self.children) {
            grow(&mut side.wide, (width - 1) * stride(rules) + 1);
            grow(&mut side.narrow, narrow + 1);
            for split in 1..width {
                let (offset, child_width) = if is_right { (split, width - split) } else { (0, split) };
                pieces.clear();
                for (lane, &origin) in origins.iter().enumerate() {
                    let place = layout.place(origin, offset, child_width);
                    let goes_on = |&(first, from): &(usize, usize)| {
                        lane - first < PIECE && from + lane - first == place
                    };
                    if !pieces.last().is_some_and(goes_on) {
                        pieces.push((lane, place));
                    }
                }
                copy_rows(chart, &pieces, &mut side.wide[(split - 1) * stride(rules)..], wide);
                if child_width == 1 {
                    copy_rows(&chart[wide * LANES..], &pieces, &mut side.narrow, narrow);
                }
            }
        }
    }

    /// Takes the best split once for each pair of children, and then applies each rule once.
    #[inline(always)]
    fn apply_binary<S: Simd, const N: usize>(&mut self, simd: S, rules: &Rules, width: usize) {
        let Some(best) = self.pairs.first_chunk_mut::<TILE_PAIRS>() else { return };
        let (parents, starts, terms) = (&*rules.parents.items, &*rules.terms.starts, &*rules.terms.items);
        for tile in 0..rules.pairs.count() {
            let pairs = rules.pairs.list(tile);
            if rules.splits(pairs[0], width).is_empty() {
                continue;
            }
            for (best, &pair) in best.iter_mut().zip(pairs) {
                *best = best_split::<S, N>(simd, rules, &self.children, pair, width);
            }
            for entry in rules.parents.range(tile) {
                let parent = &mut self.bottom[parents[entry] as usize];
                let mut scores = Best::<S, N>::new(simd, *parent);
                for term in &terms[starts[entry] as usize..starts[entry + 1] as usize] {
                    scores.raise_to(&best[term.pair as usize % TILE_PAIRS], term.score);
                }
                *parent = scores.scores();
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Batch<'a> {
    rules: &'a Rules,
    layout: &'a Layout,
    sentences: &'a [&'a [u32]],
    layers: usize,
}

fn grow(rows: &mut Vec<Row>, len: usize) {
    if rows.len() < len {
        rows.reserve_exact(len - rows.len());
        rows.resize(len, Row::IMPOSSIBLE);
    }
}

/// The rows from one split to the next. It is odd, so that a symbol's rows spread over the cache's sets.
#[inline(always)]
fn stride(rules: &Rules) -> usize {
    rules.wide as usize | 1
}

/// Each piece is a lane of the target and a place in the source. Lanes after the last span get stray scores.
#[inline(always)]
fn copy_rows(source: &[i32], pieces: &[(usize, usize)], target: &mut [Row], count: usize) {
    let target: &mut [i32] = bytemuck::cast_slice_mut(target);
    for row in 0..count {
        let (source, target) = (&source[row * LANES..], &mut target[row * LANES..][..LANES + PIECE]);
        for &(lane, place) in pieces {
            target[lane % LANES..][..PIECE].copy_from_slice(&source[place..place + PIECE]);
        }
    }
}

#[inline(always)]
fn best_split<S: Simd, const N: usize>(
    simd: S,
    rules: &Rules,
    [left, right]: &[Side; 2],
    pair: Pair,
    width: usize,
) -> Row {
    let (splits, stride, mut best) =
        (rules.splits(pair, width), stride(rules), Best::<S, N>::new(simd, Row::IMPOSSIBLE));
    let (lefts, rights) =
        (left.rows(rules, pair.left, splits.start), right.rows(rules, pair.right, splits.start));
    for step in 0..splits.len() {
        best.raise_to_sum(&lefts[step * stride], &rights[step * stride]);
    }
    best.scores()
}

#[inline(always)]
fn apply_unary<S: Simd, const N: usize>(simd: S, rules: &Rules, bottom: &[Row], top: &mut [Row]) {
    for (parent, top) in top.iter_mut().enumerate() {
        let mut scores = Best::<S, N>::new(simd, bottom[parent]);
        for rule in rules.unary.list(parent) {
            let Some(child) = bottom.get(rule.symbol as usize) else { break };
            scores.raise_to(child, rule.score);
        }
        *top = scores.scores();
    }
}

//! Where the scores of a batch of sentences lie.
//!
//! A chart has a layer for each width. A layer numbers its spans through all the sentences, and cuts them into blocks
//! of [`LANES`]. A block has a row for each symbol. So lanes are full whatever the sentences' lengths are.

use mesh_grammar::Rules;
use mesh_grammar::score::IMPOSSIBLE;

/// A warp, or a few of the CPU's vectors.
pub const LANES: usize = 32;

/// A symbol's scores over the spans of a block.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Row(pub [i32; LANES]);

impl Row {
    pub const IMPOSSIBLE: Self = Self([IMPOSSIBLE; LANES]);
}

#[derive(Clone, Copy)]
pub struct Layer {
    pub first_row: usize,
    pub spans: usize,
    pub symbols: usize,
}

impl Layer {
    pub fn blocks(self) -> usize {
        self.spans.div_ceil(LANES)
    }

    pub fn end_row(self) -> usize {
        self.first_row + self.blocks() * self.symbols
    }
}

/// A span's sentence, and its first word's position among those of the whole batch.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Origin {
    pub sentence: u32,
    pub position: u32,
}

pub struct Layout {
    /// Each sentence's first position, and then the number of words.
    firsts: Vec<u32>,
    /// From width 1.
    pub layers: Vec<Layer>,
}

impl Layout {
    /// The sentences come longest first, so that those in a layer are the first few. None is empty.
    pub fn new(rules: &Rules, sentences: &[&[u32]]) -> Self {
        let mut layout = Self { firsts: vec![0], layers: Vec::new() };
        for words in sentences {
            layout.firsts.push(layout.firsts[layout.firsts.len() - 1] + words.len() as u32);
        }
        for width in 1..=sentences.first().map_or(0, |words| words.len()) {
            let spans = sentences.iter().map(|words| (words.len() + 1).saturating_sub(width)).sum();
            layout.layers.push(Layer { first_row: layout.rows(), spans, symbols: rules.symbols_at(width) });
        }
        layout
    }

    pub fn rows(&self) -> usize {
        self.layers.last().map_or(0, |layer| layer.end_row())
    }

    pub fn layer(&self, width: usize) -> Layer {
        self.layers[width - 1]
    }

    /// Of a layer's spans, in order.
    pub fn origins(&self, width: usize) -> impl Iterator<Item = Origin> {
        (0..).zip(self.firsts.windows(2)).flat_map(move |(sentence, ends)| {
            (ends[0]..(ends[1] + 1).saturating_sub(width as u32))
                .map(move |position| Origin { sentence, position })
        })
    }

    /// Of the first symbol's score, in the span of this width that starts `offset` words after `origin`.
    #[inline(always)]
    pub fn place(&self, origin: Origin, offset: usize, width: usize) -> usize {
        let layer = self.layer(width);
        let span = origin.position as usize + offset - origin.sentence as usize * (width - 1);
        (layer.first_row + span / LANES * layer.symbols) * LANES + span % LANES
    }
}

/// The best scores of one sentence's symbols, after any unary rule.
pub trait Scores {
    /// Fills in those of a span, by symbol, unless it has none. `scores` has room for all that it may have.
    fn read(&self, start: usize, width: usize, scores: &mut [i32]) -> bool;
}

/// One sentence of a filled chart.
pub struct SentenceChart<'a> {
    scores: &'a [i32],
    layout: &'a Layout,
    origin: Origin,
}

impl<'a> SentenceChart<'a> {
    pub fn new(scores: &'a [i32], layout: &'a Layout, sentence: usize) -> Self {
        Self {
            scores,
            layout,
            origin: Origin { sentence: sentence as u32, position: layout.firsts[sentence] },
        }
    }
}

impl Scores for SentenceChart<'_> {
    fn read(&self, start: usize, width: usize, scores: &mut [i32]) -> bool {
        let column = self.scores.get(self.layout.place(self.origin, start, width)..).unwrap_or_default();
        scores.iter_mut().zip(column.chunks(LANES)).for_each(|(score, row)| *score = row[0]);
        true
    }
}

//! A cost for each cell and each level that it may be at. A level is one cell high.

use std::ops::Range;

use mesh_idw::Rect;

/// A cell's costs are padded to a multiple of this, for whole vectors.
pub const LEVEL_LANES: usize = 16;
pub const WORST: u8 = u8::MAX;

/// A square of cells that try the same levels in the same views.
#[derive(Clone, Debug, Default)]
pub struct Block {
    /// In order. There may be gaps, as between a roof and the ground.
    pub levels: Vec<i32>,
    /// Lower levels need a better match.
    pub floor: i32,
    pub views: Vec<usize>,
}

impl Block {
    pub const SIDE: i32 = 32;
    pub const MAX_LEVELS: usize = 1024;
    pub const MAX_VIEWS: usize = 5;
    /// How many cells around it its windows read.
    pub const REACH: i32 = 2;

    /// The blocks of an area, in its order.
    pub fn all(area: Rect) -> impl Iterator<Item = Rect> {
        let corner = (area.west, area.south);
        let blocks = area.moved((-corner.0, -corner.1)).squares(Self::SIDE).cells();
        blocks.map(move |block| Rect::of_cell(block).scaled(Self::SIDE).moved(corner))
    }
}

pub const SIDE: usize = Block::SIDE as usize;

#[derive(Clone, Copy)]
pub struct Span {
    pub first_level: i32,
    pub levels: usize,
    /// With the padding.
    pub len: usize,
    pub at: usize,
}

pub struct Volume {
    pub size: [usize; 2],
    /// Of each block's first cell.
    pub spans: Vec<Span>,
    pub costs: Vec<u8>,
}

impl Volume {
    pub fn new(area: Rect, blocks: &[Block]) -> Self {
        assert_eq!(area.area(), blocks.len() * SIDE * SIDE);
        let mut end = 0;
        let span = |block: &Block| {
            let ends = block.levels.first().zip(block.levels.last()).filter(|_| block.views.len() > 1);
            let (first_level, levels) = ends.map_or((0, 0), |(&first, last)| {
                (first, (last.abs_diff(first) as usize + 1).min(Block::MAX_LEVELS))
            });
            let (at, len) = (end, levels.next_multiple_of(LEVEL_LANES));
            end += len * SIDE * SIDE;
            Span { first_level, levels, len, at }
        };
        let spans = blocks.iter().map(span).collect();
        Self { size: [area.width(), area.height()], spans, costs: vec![WORST; end] }
    }

    /// Of a level and the two beside it, if all were tried.
    #[inline]
    pub fn costs_around(&self, span: Span, level: i32) -> Option<[u8; 3]> {
        let costs = self.costs[span.range()].get(usize::try_from(level - 1 - span.first_level).ok()?..)?;
        costs.first_chunk().copied().filter(|three| three.iter().all(|&cost| cost != WORST))
    }

    #[inline(always)]
    pub fn span(&self, column: usize, row: usize) -> Span {
        let block = self.spans[row / SIDE * (self.size[0] / SIDE) + column / SIDE];
        Span { at: block.at + (row % SIDE * SIDE + column % SIDE) * block.len, ..block }
    }
}

impl Span {
    #[inline(always)]
    pub fn range(&self) -> Range<usize> {
        self.at..self.at + self.len
    }
}

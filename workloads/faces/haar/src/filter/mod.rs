//! The vector path: a 16-bit filter that drops nearly every window, and never one that OpenCV keeps.
//!
//! A level is cut into [`tile`]s. The first stages run on neighbouring windows in place ([`dense`]), and the
//! rest on survivors that are packed into full vectors ([`sparse`]). What is left goes to
//! [`crate::confirm`], which settles whatever rounding left open.

mod compile;
mod contrast;
mod dense;
mod layout;
mod patch;
mod shape;
mod shrink;
mod sparse;
mod stage;
#[cfg(test)]
mod tests;
mod tile;

use compile::{Compiler, Question};
use dense::{DENSE_STAGES, Dense};
use layout::{PatchLayout, TILE_COLUMNS, TILE_ROWS, TileLayout};
use patch::Patch;
use sparse::{Queues, Sparse};
use tile::Tile;

use crate::confirm::Candidate;
use crate::resize::LevelPixels;
use crate::simd::{self, Simd};
use crate::{Cascade, Isa, Level};

/// In a larger window, the sum of a column overflows 16 bits.
const MAX_WINDOW_SIDE: u32 = 128;
/// The narrowest image that the filter reads.
pub(crate) const MIN_IMAGE_WIDTH: u32 = shrink::BLOCK_BYTES;

/// A cascade compiled for one instruction set, with its buffers.
pub(crate) trait Filter: Send + Sync {
    /// Reports, a tile at a time, every window of the level that may pass all stages.
    fn scan(&mut self, pixels: &LevelPixels<'_>, level: &Level, report: &mut dyn FnMut(&mut [Candidate]));
}

/// Gives nothing if the processor lacks `isa`, or the cascade is beyond 16 bits.
pub(crate) fn for_isa(cascade: &Cascade, isa: Isa) -> Option<Box<dyn Filter>> {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => for_simd(cascade, simd::avx512::Avx512::detect()?),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => for_simd(cascade, simd::avx2::Avx2::detect()?),
        #[cfg(not(target_arch = "x86_64"))]
        Isa::Avx512 | Isa::Avx2 => None,
        Isa::Portable => for_simd(cascade, simd::Portable::default()),
    }
}

pub(crate) fn for_simd<S: Simd>(cascade: &Cascade, simd: S) -> Option<Box<dyn Filter>> {
    let window = cascade.window();
    if window.width.max(window.height) > MAX_WINDOW_SIDE {
        return None;
    }
    let (compiler, stages) = (Compiler::new(cascade)?, cascade.stages().len());
    let patch_layout = PatchLayout::new(window, S::LANES);
    let patch = Patch::new(patch_layout, cascade.has_tilted_features());
    let steps = [1, 2].map(|step| {
        let layout = TileLayout::new(cascade, step, S::LANES);
        let dense = Dense::new(simd, compiler.stages(DENSE_STAGES, Question::MayPass, &layout), patch.cost());
        (Tile::new(layout), dense)
    });
    let [may_pass, may_fail] = [Question::MayPass, Question::MayFail]
        .map(|question| compiler.stages(stages, question, &patch_layout));
    let sparse = Sparse::new(simd, may_pass, may_fail, patch.cost());
    Some(Box::new(Scanner {
        simd,
        steps,
        patch,
        sparse,
        queues: Queues::new(stages),
        candidates: Vec::new(),
    }))
}

struct Scanner<S: Simd> {
    simd: S,
    /// For windows one pixel apart, and two.
    steps: [(Tile<S>, Dense<S>); 2],
    patch: Patch,
    sparse: Sparse<S>,
    queues: Queues,
    candidates: Vec<Candidate>,
}

impl<S: Simd> Filter for Scanner<S> {
    fn scan(&mut self, pixels: &LevelPixels<'_>, level: &Level, report: &mut dyn FnMut(&mut [Candidate])) {
        let Self { simd, steps, patch, sparse, queues, candidates } = self;
        let (simd, step) = (*simd, level.step as usize);
        let (tile, dense) = &mut steps[step - 1];
        for (left, columns) in split(level.column_limit.div_ceil(level.step), TILE_COLUMNS) {
            tile.set_columns(simd, pixels.image, &pixels.columns[left * step..], columns);
            for (top, rows) in split(level.row_limit.div_ceil(level.step), TILE_ROWS) {
                simd.run(
                    #[inline(always)]
                    || tile.fill(simd, pixels.image, &pixels.rows[top * step..], rows),
                );
                simd.run(
                    #[inline(always)]
                    || dense.sift(simd, tile, queues),
                );
                let survivor = |window: usize, doubts| {
                    let (column, row) = (left + window % TILE_COLUMNS, top + window / TILE_COLUMNS);
                    candidates.push(Candidate { x: (column * step) as u32, y: (row * step) as u32, doubts });
                };
                simd.run(
                    #[inline(always)]
                    || {
                        sparse.sift(simd, tile, patch, queues);
                        sparse.finish(simd, tile, patch, queues, survivor);
                    },
                );
                report(candidates);
                candidates.clear();
            }
        }
    }
}

/// The start and length of each part of `count` windows, as even as whole vectors allow.
fn split(count: u32, limit: usize) -> impl Iterator<Item = (usize, usize)> {
    let count = count as usize;
    let length = count.div_ceil(count.div_ceil(limit)).next_multiple_of(simd::MAX_LANES);
    (0..count).step_by(length).map(move |start| (start, length.min(count - start)))
}

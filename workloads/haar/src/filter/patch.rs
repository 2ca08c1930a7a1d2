//! Gathers the integrals of unrelated windows into the lanes of one set of vectors.

use super::layout::{Corner, Layout, PatchLayout, TileLayout};
use super::tile::Tile;
use crate::simd::{Aligned, BLOCK_LANES, MAX_LANES, Simd};

/// Eight entries that are adjacent in a tile.
#[derive(Clone, Copy)]
struct Block {
    tile_bytes: u32,
    patch_lanes: u32,
}

/// Copies windows out of tiles of one layout.
pub(super) struct Patch {
    pub integrals: Aligned,
    /// In the patch's order, because a row's last block spills into the next row.
    blocks: Vec<Block>,
    /// The lanes between the places of a block's entries.
    stride: usize,
    /// How far past a window's origin the blocks end, in lanes.
    reach: usize,
}

impl Patch {
    pub fn new(tile: &TileLayout, patch: &PatchLayout) -> Self {
        let (mut blocks, mut reach, mut lanes) = (Vec::new(), 0, 0);
        let stride = tile.step * patch.lanes;
        let starts_block = |x: &u32| *x as usize % (BLOCK_LANES * tile.step) < tile.step;
        for &tilted in &[false, true][..1 + usize::from(tile.tilted)] {
            for y in 0..=tile.window.height {
                for x in (0..=tile.window.width).filter(starts_block) {
                    let (from, to) =
                        (tile.offset(Corner { x, y, tilted }), patch.offset(Corner { x, y, tilted }));
                    blocks.push(Block { tile_bytes: 2 * from as u32, patch_lanes: to as u32 });
                    reach = reach.max(from + BLOCK_LANES);
                    lanes = lanes.max(to + BLOCK_LANES * stride);
                }
            }
        }
        Self { integrals: Aligned::new(lanes), blocks, stride, reach }
    }

    /// The time that one gather takes, in the unit of [`super::stage::VectorStage::cost`].
    pub fn cost(&self) -> usize {
        20 * self.blocks.len()
    }

    /// Puts each of `windows` in a lane, and returns their contrasts.
    #[inline(always)]
    pub fn gather<S: Simd>(&mut self, simd: S, tile: &Tile<S>, windows: &[u32]) -> S::Vector {
        let (source, target) = (&tile.integrals[..], &mut self.integrals[..]);
        let mut origins = [[0; MAX_LANES / BLOCK_LANES]; BLOCK_LANES];
        let mut contrasts = [0; MAX_LANES];
        for lane in 0..S::LANES {
            let window = windows[lane.min(windows.len() - 1)] as usize;
            let origin = tile.layout.origin(window);
            assert!(origin + self.reach <= source.len());
            origins[lane % BLOCK_LANES][lane / BLOCK_LANES] = 2 * origin as u32;
            contrasts[lane] = tile.contrasts[window];
        }
        let stride = self.stride;
        for &block in &self.blocks {
            let mut vectors = [simd.splat(0); BLOCK_LANES];
            for (vector, origins) in vectors.iter_mut().zip(&origins) {
                // SAFETY: every block ends within `reach` of an origin, as was asserted to be in the tile.
                *vector = unsafe {
                    simd.load_blocks(source.as_ptr().byte_add(block.tile_bytes as usize).cast(), origins)
                };
            }
            let vectors = riffle(simd, riffle(simd, riffle(simd, vectors)));
            for (entry, vector) in vectors.into_iter().enumerate() {
                let place = block.patch_lanes as usize + entry * stride;
                // SAFETY: `new` made the patch long enough for all eight entries of every block.
                unsafe { target.as_mut_ptr().add(place).cast::<S::Vector>().write_unaligned(vector) };
            }
        }
        simd.load(&contrasts)
    }
}

/// Three of these transpose each block of eight vectors.
#[inline(always)]
fn riffle<S: Simd>(simd: S, vectors: [S::Vector; BLOCK_LANES]) -> [S::Vector; BLOCK_LANES] {
    let mut output = vectors;
    for index in 0..BLOCK_LANES / 2 {
        let (a, b) = (vectors[index], vectors[index + BLOCK_LANES / 2]);
        (output[2 * index], output[2 * index + 1]) = (simd.zip_low(a, b), simd.zip_high(a, b));
    }
    output
}

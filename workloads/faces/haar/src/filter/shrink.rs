//! The bit-exact resize of [`crate::resize`], a vector at a time.

use super::layout::TileLayout;
use crate::simd::{BLOCK_LANES, MAX_LANES, Simd};
use crate::{GreyImage, Tap};

/// The source pixels that one load brings into a block. Narrower images cannot be read.
pub(super) const BLOCK_BYTES: u32 = 16;
/// A lane of shuffle indexes that picks nothing.
const NO_PIXELS: i16 = 0x8080_u16 as i16;

/// One load and shuffle, which brings some lanes their two source pixels.
#[derive(Clone, Copy)]
struct Pick<V> {
    offsets: [u32; MAX_LANES / BLOCK_LANES],
    indexes: V,
}

/// One vector of output pixels.
struct Blend<V> {
    place: usize,
    /// The factors on a lane holding both pixels, and on the second pixel, that give their blend.
    factors: [V; 2],
}

/// Makes the rows of one column of tiles.
pub(super) struct Shrinker<S: Simd> {
    blends: Vec<Blend<S::Vector>>,
    /// `rounds` of them for each blend.
    picks: Vec<Pick<S::Vector>>,
    rounds: usize,
    source_width: u32,
}

impl<S: Simd> Shrinker<S> {
    pub fn new() -> Self {
        Self { blends: Vec::new(), picks: Vec::new(), rounds: 1, source_width: 0 }
    }

    /// Prepares to fill `lanes` of each run from `columns`, repeating the last if they run out.
    #[inline(always)]
    pub fn aim(&mut self, simd: S, layout: &TileLayout, columns: &[Tap], lanes: usize, source_width: u32) {
        self.source_width = source_width;
        // Eight rounds always do, at one for each lane of a block.
        self.rounds = 1;
        while !self.try_aim(simd, layout, columns, lanes) {
            self.rounds += 1;
        }
    }

    #[inline(always)]
    fn try_aim(&mut self, simd: S, layout: &TileLayout, columns: &[Tap], lanes: usize) -> bool {
        self.blends.clear();
        self.picks.clear();
        for phase in 0..layout.step {
            for start in (0..lanes).step_by(S::LANES) {
                let tap =
                    |lane: usize| columns[((start + lane) * layout.step + phase).min(columns.len() - 1)];
                let mut next_lanes: [usize; MAX_LANES / BLOCK_LANES] =
                    std::array::from_fn(|b| b * BLOCK_LANES);
                let mut picked = 0;
                for _ in 0..self.rounds {
                    let (mut offsets, mut indexes) = ([0; MAX_LANES / BLOCK_LANES], [NO_PIXELS; MAX_LANES]);
                    for (block, lane) in next_lanes[..S::LANES / BLOCK_LANES].iter_mut().enumerate() {
                        let offset = tap(*lane).first.min(self.source_width - BLOCK_BYTES);
                        offsets[block] = offset;
                        while *lane < (block + 1) * BLOCK_LANES && tap(*lane).second < offset + BLOCK_BYTES {
                            let Tap { first, second, .. } = tap(*lane);
                            indexes[*lane] = ((first - offset) | (second - offset) << 8) as i16;
                            *lane += 1;
                            picked += 1;
                        }
                    }
                    self.picks.push(Pick { offsets, indexes: simd.load(&indexes) });
                }
                if picked < S::LANES {
                    return false;
                }
                let mut weights = [0; MAX_LANES];
                (0..S::LANES).for_each(|lane| weights[lane] = tap(lane).weight as i16);
                let second = simd.load(&weights);
                let first = simd.sub(simd.splat(256), second);
                let factors = [first, simd.sub(second, simd.mul_low(first, simd.splat(256)))];
                self.blends.push(Blend { place: phase * layout.run + start, factors });
            }
        }
        true
    }

    /// Writes one row of pixels, dealt into runs.
    #[inline(always)]
    pub fn row(&self, simd: S, image: GreyImage<'_>, row: Tap, output: &mut [i16]) {
        assert_eq!(image.size().width, self.source_width);
        let lines = [image.row(row.first), image.row(row.second)];
        let weights = [simd.splat(256 - row.weight as i16), simd.splat(row.weight as i16)];
        for (blend, picks) in self.blends.iter().zip(self.picks.chunks_exact(self.rounds)) {
            let mut pairs = [simd.splat(0); 2];
            for pick in picks {
                for (pair, line) in pairs.iter_mut().zip(lines) {
                    // SAFETY: every offset is at least a block short of the width, which the lines have.
                    let bytes = unsafe { simd.load_blocks(line.as_ptr(), &pick.offsets) };
                    *pair = simd.add(*pair, simd.shuffle_bytes(bytes, pick.indexes));
                }
            }
            // The whole sum takes 24 bits, so the two bytes of each line's blend are weighed apart.
            let (mut high, mut low) = (simd.splat(128), simd.splat(0));
            for (pair, weight) in pairs.into_iter().zip(weights) {
                let [both, second] = blend.factors;
                let across = simd.add(simd.mul_low(pair, both), simd.mul_low(simd.high_bytes(pair), second));
                high = simd.add(high, simd.mul_low(simd.high_bytes(across), weight));
                low = simd.add(low, simd.mul_low(simd.and(across, simd.splat(255)), weight));
            }
            simd.store(&mut output[blend.place..], simd.high_bytes(simd.add(high, simd.high_bytes(low))));
        }
    }
}

//! Gathers the pixels of unrelated windows into the lanes of vectors, and integrates them there.

use super::layout::PatchLayout;
use super::tile::Tile;
use crate::simd::{Aligned, BLOCK_LANES, MAX_LANES, Simd};

/// The integrals of one vector of windows.
pub(super) struct Patch {
    pub integrals: Aligned,
    layout: PatchLayout,
    tilted: bool,
}

impl Patch {
    pub fn new(layout: PatchLayout, tilted: bool) -> Self {
        let integrals = Aligned::new(layout.entries() * layout.lanes * (1 + usize::from(tilted)));
        Self { integrals, layout, tilted }
    }

    /// The time that one gather takes, in the unit of [`super::stage::VectorStage::cost`].
    pub fn cost(&self) -> usize {
        self.layout.entries() * if self.tilted { 5 } else { 3 }
    }

    /// Puts the first `S::LANES` of `windows` in a lane each, and returns their contrasts.
    pub fn gather<S: Simd>(&mut self, simd: S, tile: &Tile<S>, windows: &[u32; MAX_LANES]) -> S::Vector {
        simd.run(
            #[inline(always)]
            || self.transpose(simd, tile, windows),
        )
    }

    #[inline(always)]
    fn transpose<S: Simd>(&mut self, simd: S, tile: &Tile<S>, windows: &[u32; MAX_LANES]) -> S::Vector {
        let PatchLayout { width, height, .. } = self.layout;
        let (pairs, all_contrasts, run) = (&tile.pairs[..], &tile.contrasts[..], tile.layout.run);
        let (mut starts, mut contrasts) = ([0; MAX_LANES], [0; MAX_LANES]);
        for lane in 0..S::LANES {
            starts[lane] = tile.first_pair(windows[lane]);
        }
        for lane in 0..S::LANES {
            contrasts[lane] = all_contrasts[windows[lane] as usize];
        }
        let furthest = starts[..S::LANES].iter().fold(0, |furthest, &start| start.max(furthest));
        assert!(furthest as usize + (height - 2) * run + width <= pairs.len());
        let mut origins = [[0; MAX_LANES / BLOCK_LANES]; BLOCK_LANES];
        for lane in 0..S::LANES {
            origins[lane % BLOCK_LANES][lane / BLOCK_LANES] = 2 * starts[lane];
        }
        // There are too few registers for the origins, and the compiler does better if it does not try.
        let origins = std::hint::black_box(&origins);

        let (upright, tilted) = simd.vectors(&mut self.integrals).split_at_mut(self.layout.entries());
        let pitch = width + 1;
        for y in (0..height).step_by(2) {
            let mut sums = [simd.splat(0); 2];
            let rows = upright[y * pitch..][..3 * pitch].as_mut_ptr();
            for x in (0..width / BLOCK_LANES).map(|block| block * BLOCK_LANES) {
                let mut vectors = [simd.splat(0); BLOCK_LANES];
                for (vector, origins) in vectors.iter_mut().zip(origins) {
                    // SAFETY: the block is inside the windows, and those were asserted to be inside `pairs`.
                    *vector = unsafe { simd.load_blocks(pairs.as_ptr().add(y * run + x).cast(), origins) };
                }
                let columns = riffle(simd, riffle(simd, riffle(simd, vectors)));
                // SAFETY: `rows` holds three rows of `width + 1` vectors, and the block is within the width.
                let [above, upper, lower] = unsafe {
                    let first = rows.add(x + 1);
                    [&mut *first.cast(), &mut *first.add(pitch).cast(), &mut *first.add(2 * pitch).cast()]
                };
                integrate(simd, columns, &mut sums, above, [upper, lower]);
            }
        }
        if self.tilted {
            integrate_tilted(simd, upright, tilted, pitch);
        }
        simd.load(&contrasts)
    }
}

type Block<S> = [<S as Simd>::Vector; BLOCK_LANES];

/// Continues two rows of the integral over eight columns of pixel pairs. `sums` are the rows' own so far.
#[inline(always)]
fn integrate<S: Simd>(
    simd: S,
    columns: Block<S>,
    sums: &mut [S::Vector; 2],
    above: &Block<S>,
    [upper, lower]: [&mut Block<S>; 2],
) {
    let mut second_row = columns;
    for (x, pairs) in columns.into_iter().enumerate() {
        sums[0] = simd.add(sums[0], simd.and(pairs, simd.splat(255)));
        sums[1] = simd.add(sums[1], simd.high_bytes(pairs));
        upper[x] = simd.add(above[x], sums[0]);
        second_row[x] = simd.add(upper[x], sums[1]);
    }
    *lower = second_row;
}

/// The recurrence of [`crate::exact::Integrals`], with each pair of pixels taken from the upright integral.
#[inline(always)]
fn integrate_tilted<S: Simd>(simd: S, upright: &[S::Vector], tilted: &mut [S::Vector], pitch: usize) {
    for start in (2 * pitch..upright.len()).step_by(pitch) {
        let (earlier, row) = tilted[start - 2 * pitch..].split_at_mut(2 * pitch);
        let (far, near, row) = (&earlier[..pitch], &earlier[pitch..][..pitch], &mut row[..pitch]);
        let (top, bottom) = (&upright[start - 2 * pitch..][..pitch], &upright[start..][..pitch]);
        let (mut before, mut left, mut middle) = (simd.splat(0), near[0], near[1]);
        for x in 1..pitch - 1 {
            let (through, right) = (simd.sub(bottom[x], top[x]), near[x + 1]);
            row[x] = simd.add(simd.sub(simd.add(left, right), far[x]), simd.sub(through, before));
            (before, left, middle) = (through, middle, right);
        }
    }
}

/// Three of these transpose each block of eight vectors.
#[inline(always)]
fn riffle<S: Simd>(simd: S, vectors: Block<S>) -> Block<S> {
    let mut output = vectors;
    for index in 0..BLOCK_LANES / 2 {
        let (a, b) = (vectors[index], vectors[index + BLOCK_LANES / 2]);
        (output[2 * index], output[2 * index + 1]) = (simd.zip_low(a, b), simd.zip_high(a, b));
    }
    output
}

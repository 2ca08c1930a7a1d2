//! Each window's standard deviation, as a 16-bit contrast.

use super::layout::TileLayout;
use crate::simd::Simd;

/// A contrast is the standard deviation times this.
pub(super) const CONTRAST_SCALE: f32 = 256.0;
/// Bounds the relative error of a contrast that is not flat: 2.0e-4 from rounding it to a whole number,
/// and 1.6e-4 from taking the variance in f32.
pub(super) const CONTRAST_ERROR: f64 = 1.0 / 2048.0;
/// OpenCV ignores windows that deviate by 10 or less. Up to this contrast, that is certain.
pub(super) const FLAT_CONTRAST: i16 = 10 * CONTRAST_SCALE as i16 - 2;
/// Adding this to a small f32 leaves it, rounded, in the low bits.
const ROUNDER: f32 = (1 << 23) as f32;

/// The sums of each column of a tile over the inner rows of a window, which slide down the tile.
pub(super) struct ColumnSums {
    sums: Vec<i16>,
    squares: Vec<i32>,
    /// The sum of all columns before each window's inner ones.
    totals: Vec<[i32; 8]>,
    /// The sum of each window's inner pixels, and of their squares.
    windows: [Vec<i32>; 2],
}

impl ColumnSums {
    pub fn new(layout: &TileLayout) -> Self {
        let lanes = layout.run * layout.step;
        let (totals, windows) = (vec![[0; 8]; layout.run / 8], [(); 2].map(|()| vec![0; layout.run]));
        Self { sums: vec![0; lanes], squares: vec![0; lanes], totals, windows }
    }

    pub fn clear(&mut self) {
        self.sums.fill(0);
        self.squares.fill(0);
    }

    /// Adds one row of pixels and takes away another, in the first `lanes` of each run.
    #[inline(always)]
    pub fn slide(&mut self, layout: &TileLayout, lanes: usize, entering: &[i16], leaving: &[i16]) {
        for phase in 0..layout.step {
            let run = phase * layout.run..phase * layout.run + lanes;
            let (sums, squares) = (&mut self.sums[run.clone()], &mut self.squares[run.clone()]);
            slide_run(sums, squares, &entering[run.clone()], &leaving[run]);
        }
    }

    /// Writes the contrasts of a row of windows, whose columns lie in the first `lanes` of each run.
    #[inline(always)]
    pub fn contrasts(&mut self, simd: impl Simd, layout: &TileLayout, lanes: usize, output: &mut [i16]) {
        let ([sums, squares], totals) = (&mut self.windows, &mut self.totals[..lanes / 8 + 1]);
        let (sums, squares) = (&mut sums[..output.len()], &mut squares[..output.len()]);
        window_sums(simd, layout, &self.sums, totals, sums);
        window_sums(simd, layout, &self.squares, totals, squares);
        let share = 1.0 / ((layout.window.width - 2) * (layout.window.height - 2)) as f32;
        for ((contrast, &sum), &square) in output.iter_mut().zip(&*sums).zip(&*squares) {
            let mean = sum as f32 * share;
            let deviation = (square as f32 * share - mean * mean).abs().sqrt();
            *contrast = (deviation * CONTRAST_SCALE + ROUNDER).to_bits() as i16;
        }
    }
}

#[inline(always)]
fn slide_run(sums: &mut [i16], squares: &mut [i32], entering: &[i16], leaving: &[i16]) {
    for (((sum, square), &new), &old) in sums.iter_mut().zip(squares).zip(entering).zip(leaving) {
        let change = new.wrapping_sub(old);
        *sum = sum.wrapping_add(change);
        *square = square.wrapping_add(i32::from(change) * i32::from(new.wrapping_add(old)));
    }
}

/// Writes the sum of the inner columns of each window. `totals` is scratch space.
#[inline(always)]
fn window_sums<T: Copy + Into<i32>>(
    simd: impl Simd,
    layout: &TileLayout,
    columns: &[T],
    totals: &mut [[i32; 8]],
    output: &mut [i32],
) {
    let (inner_width, step) = (layout.window.width as usize - 2, layout.step);
    // One group of zeros leads, so that the loops below run over whole vectors.
    let groups = totals[1..].as_flattened_mut();
    if step == 2 {
        for ((group, &odd), &even) in groups.iter_mut().zip(&columns[layout.run..]).zip(&columns[1..]) {
            *group = odd.into().wrapping_add(even.into());
        }
    } else {
        groups.iter_mut().zip(&columns[1..]).for_each(|(group, &column)| *group = column.into());
    }
    simd.accumulate(totals);
    let (totals, span) = (&totals.as_flattened()[7..], inner_width / step);
    for ((sum, &before), &through) in output.iter_mut().zip(totals).zip(&totals[span..]) {
        *sum = through.wrapping_sub(before);
    }
    if inner_width % step != 0 {
        for (sum, &last) in output.iter_mut().zip(&columns[layout.run + span..]) {
            *sum = sum.wrapping_add(last.into());
        }
    }
}

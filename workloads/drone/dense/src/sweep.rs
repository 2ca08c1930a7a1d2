//! The costs of one block: at each level, how badly its best pairs of views correlate.
//!
//! A view in which a cell is hidden agrees with none of the others, so it is in none of the best pairs.

use mesh_idw::Rect;

use crate::WHOLE;
use crate::view::{PIXELS_A_CELL, View};
use crate::volume::{Block, SIDE, Span, WORST};

const REACH: usize = Block::REACH as usize;
const CELLS: usize = SIDE + 2 * REACH;
const PIXELS: usize = CELLS * PIXELS_A_CELL as usize;
/// Of a window, in cells.
const RADIUS: usize = 1;
const WINDOW: usize = 2 * RADIUS + 1;
const WINDOW_PIXELS: f32 = (WINDOW * WINDOW * 4) as f32;
/// The sensor's noise, as a variance. A flatter window correlates with nothing.
const NOISE: f32 = 0.5;
const LANES: usize = 8;
const BEST_PAIRS: usize = 4;
/// What a correlation loses below a block's floor, with two views, three, and more. Fewer agree by chance more often.
const DOUBTS: [f32; 3] = [0.55, 0.4, 0.3];
const NO_PAIR: f32 = -2.0;

type Samples = [[f32; PIXELS]; PIXELS];
/// In rows of [`CELLS`], whose ends are of no use.
type Plane = [f32; SIDE * CELLS];

struct Sampled {
    pixels: Samples,
    means: Plane,
    /// The reciprocal of each window's norm.
    scales: Plane,
}

pub struct Sweep {
    sampled: Vec<Sampled>,
    row: Vec<f32>,
    taps: Vec<[f32; LANES]>,
}

impl Sweep {
    pub fn new() -> Self {
        let blank = || Sampled { pixels: [[0.0; _]; _], means: [0.0; _], scales: [0.0; _] };
        let sampled = std::iter::repeat_with(blank).take(Block::MAX_VIEWS).collect();
        Self { sampled, row: Vec::new(), taps: Vec::new() }
    }

    #[inline(always)]
    pub fn block(&mut self, cells: Rect, views: &[&View], block: &Block, span: Span, costs: &mut [u8]) {
        let views = &views[..views.len().min(Block::MAX_VIEWS)];
        for level in block
            .levels
            .iter()
            .map(|level| level.abs_diff(span.first_level) as usize)
            .filter(|&level| level < span.levels)
        {
            for (index, view) in views.iter().enumerate() {
                self.sample(index, view, cells, f64::from(span.first_level + level as i32));
            }
            let is_low = span.first_level + (level as i32) < block.floor;
            let plane = correlate(&self.sampled[..views.len()], if is_low { DOUBTS } else { [0.0; 3] });
            let costs = costs[span.at + level..].iter_mut().step_by(span.len);
            costs.zip(plane.as_flattened()).for_each(|(cost, &found)| *cost = found);
        }
    }

    /// Neighbouring samples lie about a pixel apart. So a few loads of whole vectors, with weights, replace a gather.
    #[inline(always)]
    fn sample(&mut self, index: usize, View { eye, grey }: &View, cells: Rect, height: f64) {
        let (ratio, own) = (eye.ratio(height), &mut self.sampled[index]);
        let first = |axis, edge: i32| eye.pixel(axis, f64::from(edge - Block::REACH) + 0.25, ratio);
        let (left, bottom) = (first(0, cells.west), first(1, cells.south));
        let drift = (ratio - 1.0) * (LANES - 1) as f64;
        let (count, mut starts) = (drift.abs() as usize + 3, [0; PIXELS / LANES]);
        let west = (left + drift.min(0.0)).floor() as i32;
        self.taps.clear();
        for (group, start) in starts.iter_mut().enumerate() {
            let at = left + ratio * (group * LANES) as f64 - f64::from(west);
            *start = (at + drift.min(0.0)) as usize;
            let (offset, step) = ((at - *start as f64) as f32, (ratio - 1.0) as f32);
            for tap in 0..count {
                let weight = |lane: usize| (1.0 - (offset + step * lane as f32 - tap as f32).abs()).max(0.0);
                self.taps.push(std::array::from_fn(weight));
            }
        }
        self.row.clear();
        self.row.resize(starts[starts.len() - 1] + count + LANES, f32::NAN);
        for (number, samples) in own.pixels.iter_mut().enumerate() {
            let at = bottom + ratio * number as f64;
            let (south, share) = (at.floor() as i32, (at - at.floor()) as f32);
            let two =
                Rect { west, south, east: west + self.row.len() as i32, north: south + 2 }.within(grey.cells);
            if two.height() < 2 {
                samples.fill(f32::NAN);
                continue;
            }
            let [below, above] =
                [0, 1].map(|up| &grey.values[grey.cells.index((two.west, south + up))..][..two.width()]);
            for ((mixed, below), above) in
                self.row[(two.west - west) as usize..].iter_mut().zip(below).zip(above)
            {
                *mixed = below + (above - below) * share;
            }
            for ((samples, &start), taps) in
                samples.as_chunks_mut().0.iter_mut().zip(&starts).zip(self.taps.chunks_exact(count))
            {
                let mut sums = [0.0; LANES];
                for (weights, values) in taps.iter().zip(self.row[start..].array_windows::<LANES>()) {
                    (0..LANES).for_each(|lane| sums[lane] += weights[lane] * values[lane]);
                }
                *samples = sums;
            }
        }
        let (sums, squares) = (
            windows(&own.pixels, &own.pixels, |one, _| one),
            windows(&own.pixels, &own.pixels, |one, other| one * other),
        );
        for at in 0..sums.len() {
            own.means[at] = sums[at] / WINDOW_PIXELS;
            own.scales[at] = 1.0 / (squares[at] - sums[at] * own.means[at] + NOISE * WINDOW_PIXELS).sqrt();
        }
    }
}

/// The sum of `term` over each cell's window.
#[inline(always)]
fn windows(one: &Samples, other: &Samples, term: impl Fn(f32, f32) -> f32) -> Plane {
    let mut cells = [0.0; CELLS * CELLS + CELLS];
    for row in REACH - RADIUS..CELLS - REACH + RADIUS {
        let mut pairs = [0.0; PIXELS];
        for at in 0..PIXELS {
            pairs[at] = term(one[2 * row][at], other[2 * row][at])
                + term(one[2 * row + 1][at], other[2 * row + 1][at]);
        }
        for at in 0..CELLS {
            cells[row * CELLS + at] = pairs[2 * at] + pairs[2 * at + 1];
        }
    }
    let (mut columns, mut sums) = ([0.0; SIDE * CELLS + LANES], [0.0; SIDE * CELLS]);
    for (at, column) in columns.iter_mut().enumerate() {
        (0..WINDOW).for_each(|up| *column += cells[at + (REACH - RADIUS + up) * CELLS]);
    }
    for (at, sum) in sums.iter_mut().enumerate() {
        (0..WINDOW).for_each(|across| *sum += columns[at + REACH - RADIUS + across]);
    }
    sums
}

/// From 0, for views that agree, through 127 for those that have nothing in common.
#[inline(always)]
fn correlate(views: &[Sampled], doubts: [f32; 3]) -> [[u8; SIDE]; SIDE] {
    let (mut best, mut pairs) = ([[NO_PAIR; SIDE * CELLS]; BEST_PAIRS], [0.0_f32; SIDE * CELLS]);
    for (index, one) in views.iter().enumerate() {
        for other in &views[..index] {
            let products = windows(&one.pixels, &other.pixels, |one, other| one * other);
            for at in 0..products.len() {
                let covariance = products[at] - one.means[at] * other.means[at] * WINDOW_PIXELS;
                // A window beyond a photo's edge is NaN.
                let mut found = greater(covariance * one.scales[at] * other.scales[at], NO_PAIR);
                pairs[at] += if found > NO_PAIR { 1.0 } else { 0.0 };
                for kept in &mut best {
                    (kept[at], found) =
                        (greater(found, kept[at]), if found < kept[at] { found } else { kept[at] });
                }
            }
        }
    }
    let mut costs = [[0; SIDE]; SIDE];
    for (row, costs) in costs.iter_mut().enumerate() {
        for (at, cost) in (row * CELLS..).zip(costs) {
            let (mut sum, mut count) = (greater(best[0][at], 0.0), 1.0);
            // These are the pairs of three, four and five views.
            for (kept, least) in best[1..].iter().zip([3.0, 6.0, 10.0]) {
                let weight = if pairs[at] >= least { 1.0 } else { 0.0 };
                (sum, count) = (sum + weight * kept[at], count + weight);
            }
            let doubt = if pairs[at] >= 6.0 {
                doubts[2]
            } else if pairs[at] >= 3.0 {
                doubts[1]
            } else {
                doubts[0]
            };
            let found = 127.0 * (1.0 + doubt - sum / count);
            *cost = (greater(found, 0.0).min(f32::from(WORST - 1)) + WHOLE).to_bits() as u8;
        }
    }
    costs
}

/// `other` if `one` is NaN.
#[inline(always)]
fn greater(one: f32, other: f32) -> f32 {
    if one > other { one } else { other }
}

//! OpenCV's arithmetic for one window at a time. This is the definition that the vector filter defers to.

use std::ops::Range;

use crate::resize::LevelPixels;
use crate::{Branch, Cascade, Feature, Level, Rect, Stage, Tree};

/// The whole-level scan integrates blocks of this many window positions a side, to bound its memory.
const BLOCK_SIDE: u32 = 512;
/// A window is too flat to judge unless its area times its normalising factor is below this.
const FLATNESS_LIMIT: f64 = 0.1;

/// The wrapping integrals of a block of pixels, each with a leading zero row and column.
#[derive(Default)]
pub(crate) struct Integrals {
    sums: Vec<u32>,
    squares: Vec<u32>,
    tilted: Vec<u32>,
    pitch: usize,
}

impl Integrals {
    /// Integrates a block of a level.
    pub fn build(&mut self, pixels: &LevelPixels<'_>, columns: Range<u32>, rows: Range<u32>, tilted: bool) {
        let (pitch, height) = (columns.len() + 1, rows.len());
        self.pitch = pitch;
        for plane in [&mut self.sums, &mut self.squares] {
            plane.clear();
            plane.resize(pitch * (height + 1), 0);
        }
        for (index, y) in rows.enumerate() {
            let (sums_above, sums) = self.sums[index * pitch + 1..].split_at_mut(pitch);
            let (squares_above, squares) = self.squares[index * pitch + 1..].split_at_mut(pitch);
            let (mut sum, mut square) = (0u32, 0u32);
            let entries = sums.iter_mut().zip(&*sums_above).zip(squares.iter_mut().zip(&*squares_above));
            for (pixel, (sums, squares)) in pixels.row(y, columns.clone()).zip(entries) {
                sum += pixel;
                square += pixel * pixel;
                *sums.0 = sums.1.wrapping_add(sum);
                *squares.0 = squares.1.wrapping_add(square);
            }
        }
        if tilted {
            self.build_tilted(height);
        }
    }

    /// Each entry makes the smallest tilted rectangle above it, of two pixels, sum correctly. Larger ones
    /// are tiled by those, so the entries on the border may be anything.
    fn build_tilted(&mut self, height: usize) {
        let pitch = self.pitch;
        self.tilted.resize(self.sums.len(), 0);
        for y in 2..=height {
            let (earlier, row) = self.tilted.split_at_mut(y * pitch);
            let (far, near) = earlier[(y - 2) * pitch..].split_at(pitch);
            let (top, bottom) = (&self.sums[(y - 2) * pitch..][..pitch], &self.sums[y * pitch..][..pitch]);
            for x in 1..pitch - 1 {
                let pair =
                    bottom[x].wrapping_sub(bottom[x - 1]).wrapping_sub(top[x]).wrapping_add(top[x - 1]);
                row[x] = near[x - 1].wrapping_add(near[x + 1]).wrapping_sub(far[x]).wrapping_add(pair);
            }
        }
    }
}

/// A window with enough contrast to be judged.
pub(crate) struct Window<'a> {
    cascade: &'a Cascade,
    integrals: &'a Integrals,
    origin: usize,
    normaliser: f32,
}

impl<'a> Window<'a> {
    /// The window at `x`, `y` of the integrated block, unless it is too flat.
    pub fn at(cascade: &'a Cascade, integrals: &'a Integrals, x: usize, y: usize) -> Option<Self> {
        let mut window = Self { cascade, integrals, origin: y * integrals.pitch + x, normaliser: 0.0 };
        let (right, bottom) = (cascade.window().width - 1, cascade.window().height - 1);
        let inner = [(1, 1), (right, 1), (1, bottom), (right, bottom)];
        let area = f64::from((right - 1) * (bottom - 1));
        let sum = f64::from(window.rect_sum(&integrals.sums, inner));
        let spread = area * f64::from(window.rect_sum(&integrals.squares, inner)) - sum * sum;
        window.normaliser = (1.0 / spread.sqrt()) as f32;
        (spread > 0.0 && area * f64::from(window.normaliser) < FLATNESS_LIMIT).then_some(window)
    }

    pub fn passes(&self, stage: &Stage) -> bool {
        let votes = stage.trees.iter().fold(0.0, |votes, tree| votes + f64::from(self.vote(tree)));
        votes >= f64::from(stage.threshold)
    }

    fn vote(&self, tree: &Tree) -> f32 {
        let mut node = &tree.nodes[0];
        loop {
            let value = self.value(&self.cascade.features()[node.feature]);
            match if value < node.threshold { node.left } else { node.right } {
                Branch::Node(child) => node = &tree.nodes[child],
                Branch::Leaf(vote) => return vote,
            }
        }
    }

    fn value(&self, feature: &Feature) -> f32 {
        let plane = if feature.tilted { &self.integrals.tilted } else { &self.integrals.sums };
        let terms = feature
            .rects
            .iter()
            .map(|rect| rect.weight * self.rect_sum(plane, rect.corners(feature.tilted)) as f32);
        terms.sum::<f32>() * self.normaliser
    }

    fn rect_sum(&self, plane: &[u32], corners: [(u32, u32); 4]) -> u32 {
        let [a, b, c, d] =
            corners.map(|(x, y)| plane[self.origin + y as usize * self.integrals.pitch + x as usize]);
        a.wrapping_sub(b).wrapping_sub(c).wrapping_add(d)
    }
}

/// Adds the hits of one level, judging every window in turn.
pub(crate) fn scan_level(cascade: &Cascade, pixels: &LevelPixels<'_>, level: &Level, hits: &mut Vec<Rect>) {
    let (first_stage, later_stages) = (&cascade.stages()[0], &cascade.stages()[1..]);
    let (window, step) = (cascade.window(), level.step as usize);
    let blocks = |limit: u32| {
        (0..limit).step_by(BLOCK_SIDE as usize).map(move |start| start..limit.min(start + BLOCK_SIDE))
    };
    let mut integrals = Integrals::default();
    for rows in blocks(level.row_limit) {
        // OpenCV skips the position after a window that the first stage rejects.
        let mut skip_next = vec![false; rows.len()];
        for columns in blocks(level.column_limit) {
            let (right, bottom) = (columns.end - 1 + window.width, rows.end - 1 + window.height);
            integrals.build(pixels, columns.start..right, rows.start..bottom, cascade.has_tilted_features());
            for (row, y) in rows.clone().enumerate().step_by(step) {
                for (column, x) in columns.clone().enumerate().step_by(step) {
                    if std::mem::take(&mut skip_next[row]) {
                        continue;
                    }
                    let Some(window) = Window::at(cascade, &integrals, column, row) else { continue };
                    skip_next[row] = !window.passes(first_stage);
                    if !skip_next[row] && later_stages.iter().all(|stage| window.passes(stage)) {
                        hits.push(level.hit_box(x, y));
                    }
                }
            }
        }
    }
}

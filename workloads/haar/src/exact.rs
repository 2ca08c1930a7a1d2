//! OpenCV's arithmetic for one window at a time. This is the definition that the vector filter defers to.

use crate::resize::resize_row;
use crate::{Branch, Cascade, Feature, GreyImage, Level, Rect, Stage, Tree, resize_taps};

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
    /// Integrates `height` rows of `width` pixels that start `stride` bytes apart.
    pub fn build(&mut self, pixels: &[u8], stride: usize, width: usize, height: usize, tilted: bool) {
        let pitch = width + 1;
        self.pitch = pitch;
        for plane in [&mut self.sums, &mut self.squares, &mut self.tilted] {
            plane.clear();
            plane.resize(pitch * (height + 1), 0);
        }
        for y in 0..height {
            let (mut sum, mut square) = (0u32, 0u32);
            for (at, &pixel) in ((y + 1) * pitch + 1..).zip(&pixels[y * stride..][..width]) {
                sum += u32::from(pixel);
                square = square.wrapping_add(u32::from(pixel).pow(2));
                self.sums[at] = self.sums[at - pitch].wrapping_add(sum);
                self.squares[at] = self.squares[at - pitch].wrapping_add(square);
            }
        }
        if !tilted {
            return;
        }
        // Each entry makes the smallest tilted rectangle above it, of two pixels, sum correctly. Larger
        // ones are tiled by those, so the entries on the border may be anything.
        for y in 2..=height {
            for x in 1..width {
                let (at, plane) = (y * pitch + x, &mut self.tilted);
                let pair =
                    u32::from(pixels[(y - 1) * stride + x - 1]) + u32::from(pixels[(y - 2) * stride + x - 1]);
                let sides = plane[at - pitch - 1].wrapping_add(plane[at - pitch + 1]);
                plane[at] = sides.wrapping_sub(plane[at - 2 * pitch]).wrapping_add(pair);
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
pub(crate) fn scan_level(cascade: &Cascade, image: GreyImage<'_>, level: &Level, hits: &mut Vec<Rect>) {
    let columns = resize_taps(image.size().width, level.size.width);
    let rows = resize_taps(image.size().height, level.size.height);
    let (width, window_height, step) = (columns.len(), cascade.window().height as usize, level.step as usize);
    let (first_stage, later_stages) = (&cascade.stages()[0], &cascade.stages()[1..]);
    let (mut pixels, mut integrals) = (Vec::new(), Integrals::default());
    let strip_rows = 4 * window_height;
    for top in (0..level.row_limit as usize).step_by(strip_rows) {
        let window_rows = strip_rows.min(level.row_limit as usize - top);
        let height = window_rows + window_height - 1;
        pixels.resize(width * height, 0);
        for (output, &row) in pixels.chunks_exact_mut(width).zip(&rows[top..]) {
            resize_row(image, row, &columns, output);
        }
        integrals.build(&pixels, width, width, height, cascade.has_tilted_features());
        for y in (0..window_rows).step_by(step) {
            let mut positions = (0..level.column_limit).step_by(step);
            while let Some(x) = positions.next() {
                let Some(window) = Window::at(cascade, &integrals, x as usize, y) else { continue };
                if !window.passes(first_stage) {
                    // OpenCV skips the position after a window that the first stage rejects.
                    positions.next();
                } else if later_stages.iter().all(|stage| window.passes(stage)) {
                    hits.push(level.hit_box(x, (top + y) as u32));
                }
            }
        }
    }
}

//! Seeded images and cascades that reach every part of the vector paths.

use crate::{Branch, Cascade, CascadeError, Feature, Node, Size, Stage, Tree, WeightedRect};

/// A linear congruential generator with Knuth's MMIX constants.
pub(crate) struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * u64::from(limit)) >> 32) as u32
    }

    /// From -1 to 1.
    pub fn signed(&mut self) -> f32 {
        self.below(2001) as f32 / 1000.0 - 1.0
    }
}

/// Overlapping boxes of flat, faint and loud noise, some of them clipped to black or white.
pub(crate) fn pixels(random: &mut Random, Size { width, height }: Size) -> Vec<u8> {
    let mut pixels: Vec<u8> = (0..width * height).map(|_| random.below(256) as u8).collect();
    for _ in 0..=width * height / 300 {
        let (left, top) = (random.below(width), random.below(height));
        let (right, bottom) =
            (width.min(left + 1 + random.below(40)), height.min(top + 1 + random.below(40)));
        let (grey, noise) = (random.below(400), [1, 35, 120][random.below(3) as usize]);
        for y in top..bottom {
            for x in left..right {
                pixels[(y * width + x) as usize] =
                    (grey + random.below(noise)).saturating_sub(100).min(255) as u8;
            }
        }
    }
    pixels
}

/// Stumps and trees over every kind of feature. A stage passes about two windows in three.
pub(crate) fn cascade(
    random: &mut Random,
    window: Size,
    stages: u32,
    tilted: bool,
) -> Result<Cascade, CascadeError> {
    let features: Vec<Feature> = (0..64).map(|_| feature(random, window, tilted)).collect();
    let mut stage = |index: u32| {
        let trees: Vec<Tree> = (0..4 + 2 * index.min(10)).map(|_| tree(random, features.len())).collect();
        Stage { threshold: -0.25 * (trees.len() as f32).sqrt(), trees }
    };
    let stages = (0..stages).map(&mut stage).collect();
    Cascade::new(window, stages, features)
}

fn tree(random: &mut Random, features: usize) -> Tree {
    let count = [1, 1, 1, 2, 3][random.below(5) as usize];
    let node = |index: usize| {
        let vote = random.signed();
        let next = if index + 1 < count { Branch::Node(index + 1) } else { Branch::Leaf(-vote) };
        let (left, right) =
            if random.below(2) == 0 { (Branch::Leaf(vote), next) } else { (next, Branch::Leaf(vote)) };
        let threshold = random.signed() * [0.0, 0.002, 0.02, 0.02, 0.1, 0.6][random.below(6) as usize];
        Node { feature: random.below(features as u32) as usize, threshold, left, right }
    };
    Tree { nodes: (0..count).map(node).collect() }
}

/// The size in cells, and the column, row and weight of each cell that lies over the whole.
type Pattern = ((u32, u32), &'static [(u32, u32, f32)]);

const PATTERNS: [Pattern; 9] = [
    ((2, 1), &[(1, 0, 2.0)]),
    ((1, 2), &[(0, 0, 2.0)]),
    ((3, 1), &[(1, 0, 3.0)]),
    ((1, 3), &[(0, 1, 3.0)]),
    ((3, 3), &[(1, 1, 9.0)]),
    ((2, 2), &[(0, 0, 2.0), (1, 1, 2.0)]),
    ((2, 2), &[(1, 0, 2.0), (0, 1, 2.0)]),
    ((2, 1), &[(0, 0, 1.25), (0, 0, 0.7)]),
    ((1, 1), &[]),
];

fn feature(random: &mut Random, window: Size, may_tilt: bool) -> Feature {
    let ((columns, rows), cells) = PATTERNS[random.below(PATTERNS.len() as u32) as usize];
    let diagonal = window.width.min(window.height);
    let tilted = may_tilt && diagonal >= 6 && random.below(3) == 0;
    let room = if tilted { Size::new(diagonal / 2, diagonal / 2) } else { window };
    let (cell_width, cell_height) =
        (1 + random.below(room.width / columns), 1 + random.below(room.height / rows));
    let (width, height) = (columns * cell_width, rows * cell_height);
    let (across, down) = if tilted { (width + height, width + height) } else { (width, height) };
    let x = random.below(window.width - across + 1) + if tilted { height } else { 0 };
    let y = random.below(window.height - down + 1);
    let cell = |&(column, row, weight): &(u32, u32, f32)| {
        let (right, lower) = (column * cell_width, row * cell_height);
        let (x, y) = if tilted { (x + right - lower, y + right + lower) } else { (x + right, y + lower) };
        WeightedRect { x, y, width: cell_width, height: cell_height, weight }
    };
    let whole = WeightedRect { x, y, width, height, weight: -1.0 };
    Feature { rects: std::iter::once(whole).chain(cells.iter().map(cell)).collect(), tilted }
}

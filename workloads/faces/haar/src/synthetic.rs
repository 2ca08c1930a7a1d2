//! Seeded images and cascades that reach every part of the vector paths and the GPU's kernels.

use rand::{RngExt, SeedableRng};

use crate::{Branch, Cascade, Feature, Node, Size, Stage, Tree, WeightedRect};

pub type Random = rand::rngs::Xoshiro256PlusPlus;

const FEATURES: usize = 64;

/// Overlapping boxes of flat, faint and loud noise, some of them clipped to black or white.
pub fn pixels(seed: u64, Size { width, height }: Size) -> Vec<u8> {
    let mut random = Random::seed_from_u64(seed);
    let mut pixels: Vec<u8> = (0..width * height).map(|_| random.random()).collect();
    for _ in 0..(width * height).div_ceil(300) {
        let [columns, rows] = [width, height].map(|side| {
            let start = random.random_range(0..side);
            start..side.min(start + random.random_range(1..=40))
        });
        let (grey, noise) = (random.random_range(-100..300), [1, 35, 120][random.random_range(0..3)]);
        for at in rows.flat_map(|y| columns.clone().map(move |x| y * width + x)) {
            pixels[at as usize] = i32::clamp(grey + random.random_range(0..noise), 0, 255) as u8;
        }
    }
    pixels
}

/// What a generated cascade is made of.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// At least 3 by 3.
    pub window: Size,
    pub stages: u32,
    /// 1 makes stumps.
    pub max_tree_nodes: usize,
    pub tilted: bool,
}

impl Recipe {
    /// A stage passes about two windows in three. From the eleventh on, it has more trees than a GPU's warp has lanes.
    pub fn generate(self, seed: u64) -> Cascade {
        let random = &mut Random::seed_from_u64(seed);
        let features = (0..FEATURES).map(|_| feature(random, self.window, self.tilted)).collect();
        let stage = |index: u32| {
            let trees = Vec::from_iter((0..4 + 3 * index.min(22)).map(|_| tree(random, self.max_tree_nodes)));
            Stage { threshold: -0.25 * (trees.len() as f32).sqrt(), trees }
        };
        let stages = (0..self.stages).map(stage).collect();
        Cascade::new(self.window, stages, features).expect("a generated cascade is valid")
    }
}

/// A chain of nodes, each with a leaf on one side.
fn tree(random: &mut Random, max_nodes: usize) -> Tree {
    let count = if random.random() { 1 } else { random.random_range(1..=max_nodes) };
    let node = |index: usize| {
        let vote = random.random_range(-1.0..1.0);
        let next = if index + 1 < count { Branch::Node(index + 1) } else { Branch::Leaf(-vote) };
        let (left, right) =
            if random.random() { (Branch::Leaf(vote), next) } else { (next, Branch::Leaf(vote)) };
        let reach: f32 = [0.0, 0.002, 0.02, 0.02, 0.1, 0.6][random.random_range(0..6)];
        let threshold = random.random_range(-reach..=reach);
        Node { feature: random.random_range(0..FEATURES), threshold, left, right }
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
    let ((columns, rows), cells) = PATTERNS[random.random_range(0..PATTERNS.len())];
    let diagonal = window.width.min(window.height);
    let tilted = may_tilt && diagonal >= 6 && random.random_ratio(1, 3);
    let room = if tilted { Size::new(diagonal / 2, diagonal / 2) } else { window };
    let (cell_width, cell_height) =
        (random.random_range(1..=room.width / columns), random.random_range(1..=room.height / rows));
    let (width, height) = (columns * cell_width, rows * cell_height);
    let (across, down) = if tilted { (width + height, width + height) } else { (width, height) };
    let x = random.random_range(0..=window.width - across) + if tilted { height } else { 0 };
    let y = random.random_range(0..=window.height - down);
    // Some weights make every product round.
    let scale = if random.random_ratio(1, 4) { random.random_range(0.7..1.3) } else { 1.0 };
    let cell = |&(column, row, weight): &(u32, u32, f32)| {
        let (right, lower) = (column * cell_width, row * cell_height);
        let (x, y) = if tilted { (x + right - lower, y + right + lower) } else { (x + right, y + lower) };
        WeightedRect { x, y, width: cell_width, height: cell_height, weight: scale * weight }
    };
    let whole = WeightedRect { x, y, width, height, weight: -scale };
    Feature { rects: std::iter::once(whole).chain(cells.iter().map(cell)).collect(), tilted }
}

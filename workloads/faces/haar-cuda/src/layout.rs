//! What the host hands to the kernels. `kernels/layout.h` has the same structs.

use bytemuck::{Pod, Zeroable};
use mesh_haar::{Cascade, Tap};

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Rect {
    x: u16,
    y: u16,
    width: u16,
    height: u16,
    weight: f32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Branch {
    /// The next node, or 0 at a leaf.
    node: u32,
    vote: f32,
}

/// A comparison, with its feature in place. Node N is the root of tree N, and other nodes follow the roots.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    /// Unused ones are all zeros.
    rects: [Rect; 3],
    rect_count: u32,
    tilted: u32,
    threshold: f32,
    left: Branch,
    right: Branch,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stage {
    first_tree: u32,
    end_tree: u32,
    threshold: f32,
}

/// Some whole rows of windows on one level, with integrals of their own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Strip {
    /// Where the image starts in [`Pass::pixels`].
    pub first_pixel: u32,
    pub image_width: u32,
    /// Where the taps of the strip's columns and rows start in [`Pass::taps`].
    pub column_taps: u32,
    pub row_taps: u32,
    /// Where the strip starts in each integral, and its extent there: one more each way than its pixels.
    pub first_cell: u32,
    pub pitch: u32,
    pub rows: u32,
    /// The distance between windows.
    pub step: u32,
    pub windows_across: u32,
    /// How many columns, rows and rows of windows the earlier strips have.
    pub first_column: u32,
    pub first_row: u32,
    pub first_window_row: u32,
}

/// A window that has passed every stage so far.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Survivor {
    /// Its top left corner in the integrals.
    pub cell: u32,
    pub strip: u32,
    normaliser: f32,
}

/// The arguments of every kernel. The `u64` fields are device addresses.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Pass {
    pub pixels: u64,
    pub taps: u64,
    pub strips: u64,
    pub nodes: u64,
    pub stages: u64,
    pub sums: u64,
    pub squares: u64,
    pub tilted: u64,
    /// The survivors of the group of stages before, and room for those of this one.
    pub entering: u64,
    pub leaving: u64,
    /// The number of survivors of each group.
    pub counts: u64,
    /// Totals over the strips.
    pub strip_count: u32,
    pub columns: u32,
    pub rows: u32,
    pub window_rows: u32,
    pub window_width: u32,
    pub window_height: u32,
    pub group: u32,
    pub first_stage: u32,
    pub end_stage: u32,
    pub padding: u32,
}

const _: () = assert!(size_of::<Node>() == 64 && size_of::<Stage>() == 12 && size_of::<Strip>() == 48);
const _: () = assert!(size_of::<Survivor>() == 12 && size_of::<Pass>() == 128);

/// The first position above bit 10, whether the second differs in bit 9, and the weight below.
pub fn pack_tap(tap: Tap) -> u32 {
    tap.first << 10 | (tap.second - tap.first) << 9 | u32::from(tap.weight)
}

pub fn flatten(cascade: &Cascade) -> (Vec<Stage>, Vec<Node>) {
    let tree_count: usize = cascade.stages().iter().map(|stage| stage.trees.len()).sum();
    let (mut stages, mut roots, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for stage in cascade.stages() {
        let first_tree = roots.len() as u32;
        for tree in &stage.trees {
            let second_node = tree_count + others.len();
            let mut nodes = tree.nodes.iter().map(|node| flatten_node(cascade, node, second_node));
            roots.extend(nodes.next());
            others.extend(nodes);
        }
        stages.push(Stage { first_tree, end_tree: roots.len() as u32, threshold: stage.threshold });
    }
    roots.append(&mut others);
    (stages, roots)
}

/// `second_node` is where the node after the tree's root goes.
fn flatten_node(cascade: &Cascade, node: &mesh_haar::Node, second_node: usize) -> Node {
    let feature = &cascade.features()[node.feature];
    let mut rects = [Rect::default(); 3];
    for (flat, rect) in rects.iter_mut().zip(&feature.rects) {
        let [x, y, width, height] = [rect.x, rect.y, rect.width, rect.height].map(|side| side as u16);
        *flat = Rect { x, y, width, height, weight: rect.weight };
    }
    let branch = |branch| match branch {
        mesh_haar::Branch::Node(child) => Branch { node: (second_node + child - 1) as u32, vote: 0.0 },
        mesh_haar::Branch::Leaf(vote) => Branch { node: 0, vote },
    };
    Node {
        rects,
        rect_count: feature.rects.len() as u32,
        tilted: feature.tilted.into(),
        threshold: node.threshold,
        left: branch(node.left),
        right: branch(node.right),
    }
}

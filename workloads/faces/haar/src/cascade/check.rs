//! The invariants of a [`Cascade`], whichever layout it was read from.

use super::{Branch, Cascade, CascadeError, Feature, Tree, WeightedRect, invalid, unsupported};
use crate::Size;

/// The variance is taken inside a one-pixel border, so a smaller window has none.
const MIN_WINDOW_SIDE: u32 = 3;

pub(super) fn check(cascade: &Cascade) -> Result<(), CascadeError> {
    let Size { width, height } = cascade.window;
    if width.min(height) < MIN_WINDOW_SIDE {
        return Err(invalid(format!("its window of {width} by {height} is under 3 by 3")));
    }
    if cascade.stages.is_empty() {
        return Err(invalid("it has no stage"));
    }
    for (index, feature) in cascade.features.iter().enumerate() {
        check_feature(feature, cascade.window)
            .map_err(|cause| invalid(format!("feature {index} {cause}")))?;
    }
    for (index, stage) in cascade.stages.iter().enumerate() {
        if stage.trees.is_empty() {
            return Err(invalid(format!("stage {index} has no tree")));
        }
        for tree in &stage.trees {
            check_tree(tree, cascade.features.len())
                .map_err(|cause| invalid(format!("a tree of stage {index} {cause}")))?;
        }
    }
    if width.max(height) > Cascade::MAX_WINDOW_SIDE {
        return Err(unsupported(format!("a cascade with a window of {width} by {height}")));
    }
    let mut trees = cascade.stages.iter().flat_map(|stage| &stage.trees);
    if trees.any(|tree| edges(tree).any(|(parent, child)| child < parent)) {
        return Err(unsupported("a cascade whose trees list a child before its parent"));
    }
    Ok(())
}

fn check_feature(feature: &Feature, window: Size) -> Result<(), String> {
    if !(1..=3).contains(&feature.rects.len()) {
        return Err(format!("has {} rectangles, not 1 to 3", feature.rects.len()));
    }
    let inside = |rect: &WeightedRect| {
        let [x, y, width, height] = [rect.x, rect.y, rect.width, rect.height].map(u64::from);
        let bottom = if feature.tilted { y + width + height } else { y + height };
        x + width <= window.width.into() && bottom <= window.height.into() && (!feature.tilted || height <= x)
    };
    if feature.rects.iter().all(inside) { Ok(()) } else { Err("has a rectangle outside the window".into()) }
}

fn check_tree(tree: &Tree, feature_count: usize) -> Result<(), String> {
    if tree.nodes.is_empty() {
        return Err("has no node".into());
    }
    if let Some(node) = tree.nodes.iter().find(|node| node.feature >= feature_count) {
        return Err(format!("uses feature {}, which does not exist", node.feature));
    }
    if let Some((_, child)) = edges(tree).find(|&(_, child)| child >= tree.nodes.len()) {
        return Err(format!("leads to node {child}, which does not exist"));
    }
    if edges(tree).any(|(parent, child)| child <= parent) && has_cycle(tree) {
        return Err("has a cycle".into());
    }
    Ok(())
}

/// Removes nodes that nothing leads to until none is left, or only cycles are.
fn has_cycle(tree: &Tree) -> bool {
    let mut parents = vec![0usize; tree.nodes.len()];
    edges(tree).for_each(|(_, child)| parents[child] += 1);
    let mut free: Vec<usize> = (0..parents.len()).filter(|&node| parents[node] == 0).collect();
    while let Some(node) = free.pop() {
        for child in children(tree, node) {
            parents[child] -= 1;
            if parents[child] == 0 {
                free.push(child);
            }
        }
    }
    parents.iter().any(|&count| count > 0)
}

fn edges(tree: &Tree) -> impl Iterator<Item = (usize, usize)> {
    (0..tree.nodes.len()).flat_map(|parent| children(tree, parent).map(move |child| (parent, child)))
}

fn children(tree: &Tree, node: usize) -> impl Iterator<Item = usize> {
    [tree.nodes[node].left, tree.nodes[node].right].into_iter().filter_map(|branch| match branch {
        Branch::Node(child) => Some(child),
        Branch::Leaf(_) => None,
    })
}

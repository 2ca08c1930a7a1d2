//! Turns a stage into 16-bit integers, with every rounding made in one direction.

use super::contrast::{CONTRAST_ERROR, CONTRAST_SCALE};
use super::layout::{Corner, Layout};
use super::shape::{self, Form, Shape};
use super::stage::{Fork, Outcome, Stump, Term, VectorStage};
use crate::simd::Constant;
use crate::{Branch, Cascade, Node, Stage, Tree};

/// A stage's gains add up to at most this, and one tree's to half of it.
const GAIN_RANGE: f64 = 65_000.0;
/// Larger stages and trees leave no precision in 16 bits.
const MAX_TREES: usize = 16_384;
const MAX_TREE_NODES: usize = 256;
/// Bounds the memory of a compiled cascade. Those that OpenCV ships need under a fortieth of this.
const MAX_PIECES: usize = 1 << 20;
/// Heavier rectangles could overflow f32, which the filter does not imitate.
const MAX_WEIGHT: f32 = 1e6;
/// The range of a scaled feature, leaving room for its rounding error.
const SCALED_RANGE: f64 = 32_000.0;

/// What a compiled stage lets through. Both keep every window for which it is true, and a few more.
#[derive(Clone, Copy)]
pub(super) enum Question {
    MayPass,
    MayFail,
}

pub(super) struct Compiler<'a> {
    cascade: &'a Cascade,
    shapes: Vec<Shape>,
}

impl<'a> Compiler<'a> {
    /// Gives nothing for a cascade that the filter cannot bound.
    pub fn new(cascade: &'a Cascade) -> Option<Self> {
        let is_small = |stage: &Stage| {
            stage.trees.len() <= MAX_TREES
                && stage.trees.iter().all(|tree| tree.nodes.len() <= MAX_TREE_NODES)
        };
        let mut rects = cascade.features().iter().flat_map(|feature| &feature.rects);
        let shapes: Vec<Shape> = cascade.features().iter().map(Shape::of).collect();
        let nodes = cascade.stages().iter().flat_map(|stage| &stage.trees).flat_map(|tree| &tree.nodes);
        let fits = cascade.stages().iter().all(is_small)
            && rects.all(|rect| rect.weight.abs() <= MAX_WEIGHT)
            && nodes.map(|node| shapes[node.feature].pieces).sum::<usize>() <= MAX_PIECES;
        fits.then_some(Self { cascade, shapes })
    }

    /// Compiles the first `count` stages.
    pub fn stages(&self, count: usize, question: Question, layout: &impl Layout) -> Vec<VectorStage> {
        self.cascade.stages().iter().take(count).map(|stage| self.stage(stage, question, layout)).collect()
    }

    fn stage(&self, stage: &Stage, question: Question, layout: &impl Layout) -> VectorStage {
        // A stage fails only if its negated votes reach its negated threshold.
        let sign = match question {
            Question::MayPass => 1.0,
            Question::MayFail => -1.0,
        };
        let spans: Vec<(f64, f64)> = stage.trees.iter().map(|tree| vote_span(tree, sign)).collect();
        let ranges = spans.iter().map(|(low, high)| high - low);
        let total_range = ranges.clone().sum::<f64>().max(2.0 * ranges.fold(f64::MIN_POSITIVE, f64::max));
        let scale = ((GAIN_RANGE - spans.len() as f64) / total_range).min(1e60);

        let mut builder = Builder { compiler: self, layout, output: VectorStage::default(), start: 0 };
        for (tree, &(low, _)) in stage.trees.iter().zip(&spans) {
            builder.tree(tree, |vote| ((sign * f64::from(vote) - low) * scale).ceil() as i16);
        }
        let threshold = sign * f64::from(stage.threshold);
        let floor: f64 = spans.iter().map(|(low, _)| low).sum();
        let magnitude = threshold.abs() + spans.iter().map(|(low, high)| low.abs() + high.abs()).sum::<f64>();
        let summing_error = 4.0 * magnitude * f64::EPSILON * (spans.len() + 1) as f64;
        let needed = ((threshold - floor - summing_error) * scale).floor().clamp(0.0, u16::MAX.into());

        // Gains count up from the lowest lane value, so that a signed comparison spans them all.
        let biased = |gain: u16| i16::MIN.wrapping_add_unsigned(gain);
        VectorStage { start: biased(builder.start), needed: biased(needed as u16), ..builder.output }
    }

    /// The factor whose `mul_high` with a window's contrast is at least the feature value at which this
    /// normalised threshold is met, rounded down.
    fn threshold_above(&self, threshold: f64) -> Option<i16> {
        let window = self.cascade.window();
        let area = f64::from((window.width - 2) * (window.height - 2));
        let factor = threshold * area * 65_536.0 / f64::from(CONTRAST_SCALE);
        let factor = (factor + factor.abs() * CONTRAST_ERROR).ceil();
        (factor.abs() <= i16::MAX.into()).then_some(factor as i16)
    }

    fn threshold_bounds(&self, threshold: f64) -> Option<[i16; 2]> {
        Some([-self.threshold_above(-threshold)?, self.threshold_above(threshold)?])
    }
}

/// The lowest and the highest vote of a tree, times `sign`.
fn vote_span(tree: &Tree, sign: f64) -> (f64, f64) {
    let branches = tree.nodes.iter().flat_map(|node| [node.left, node.right]);
    branches.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), branch| match branch {
        Branch::Leaf(vote) => (low.min(sign * f64::from(vote)), high.max(sign * f64::from(vote))),
        Branch::Node(_) => (low, high),
    })
}

struct Builder<'a, L> {
    compiler: &'a Compiler<'a>,
    layout: &'a L,
    output: VectorStage,
    /// The gains of all stumps, which each lose theirs when their comparison goes the wrong way.
    start: u16,
}

impl<L: Layout> Builder<'_, L> {
    fn tree(&mut self, tree: &Tree, gain: impl Fn(f32) -> i16) {
        if let [node @ Node { left: Branch::Leaf(left), right: Branch::Leaf(right), .. }] = tree.nodes[..]
            && self.stump(node, gain(left), gain(right)).is_some()
        {
            return;
        }
        let outcome = |branch| match branch {
            Branch::Leaf(vote) => Outcome { slot: 0, gain: Constant::new(gain(vote)) },
            Branch::Node(child) => Outcome { slot: child as u32, gain: Constant::new(0) },
        };
        self.output.slots = self.output.slots.max(tree.nodes.len());
        for (slot, node) in tree.nodes.iter().enumerate().rev() {
            self.fork(node, slot as u32, [node.left, node.right].map(outcome));
        }
    }

    /// Adds a one-node tree, unless its feature or threshold needs the general treatment.
    fn stump(&mut self, node: Node, left: i16, right: i16) -> Option<()> {
        let (form, threshold) = (self.compiler.shapes[node.feature].form?, f64::from(node.threshold));
        // The higher vote is made the one for low values.
        let (form, threshold) = if left >= right { (form, threshold) } else { (form.negated(), -threshold) };
        let threshold = Constant::new(self.compiler.threshold_above(threshold)?);
        let gain = left.max(right);
        self.start += gain as u16;
        let gain = Constant::new(gain);
        match form {
            Form::Edge(corners) => {
                let (offsets, weight) = (self.place(corners), Constant::new(2));
                self.output.edges.push(Stump { offsets, weight, threshold, gain });
            }
            Form::Band(corners, weight) => {
                let (offsets, weight) = (self.place(corners), Constant::new(weight));
                self.output.bands.push(Stump { offsets, weight, threshold, gain });
            }
            Form::Checker(corners, weight) => {
                let (offsets, weight) = (self.place(corners), Constant::new(weight));
                self.output.checkers.push(Stump { offsets, weight, threshold, gain });
            }
        }
        Some(())
    }

    fn fork(&mut self, node: &Node, slot: u32, outcomes: [Outcome; 2]) {
        let compiler = self.compiler;
        let (feature, shape) = (&compiler.cascade.features()[node.feature], &compiler.shapes[node.feature]);
        let threshold = f64::from(node.threshold);
        let first_term = self.output.terms.len();
        let narrow_bounds = compiler.threshold_bounds(threshold).filter(|_| shape.is_narrow);
        let (bounds, base, error) = if let Some(bounds) = narrow_bounds {
            for rect in &feature.rects {
                self.term(shape::corners(rect, feature.tilted), rect.weight as i16);
            }
            (bounds, 0.0, 0.0)
        } else {
            let heaviest = feature.rects.iter().map(|rect| f64::from(rect.weight.abs())).fold(0.0, f64::max);
            let mut divisor = (shape.peak.max(heaviest * 65_536.0) / SCALED_RANGE).max(1.0);
            let bounds = loop {
                match compiler.threshold_bounds(threshold / divisor) {
                    Some(bounds) => break bounds,
                    None => divisor *= 2.0,
                }
            };
            let mut pieces = Vec::new();
            feature.rects.iter().for_each(|&rect| shape::pieces(rect, feature.tilted, &mut pieces));
            for piece in &pieces {
                let weight = (f64::from(piece.weight) * 65_536.0 / divisor).round();
                self.term(shape::corners(piece, feature.tilted), weight as i16);
            }
            let base = pieces.iter().map(|piece| f64::from(piece.weight)).sum::<f64>() * 32_768.0 / divisor;
            // A piece is off by under 1 for rounding down and 1/4 for its rounded weight, the base by 1/2.
            let opencv_error = 2.0 * f64::from(f32::EPSILON) * shape.magnitude / divisor;
            (bounds, base, 1.25 * pieces.len() as f64 + 0.5 + opencv_error)
        };
        self.output.forks.push(Fork {
            term_count: (self.output.terms.len() - first_term) as u32,
            is_scaled: narrow_bounds.is_none(),
            base: Constant::new(base.round() as i64 as i16),
            thresholds: bounds.map(Constant::new),
            margin: Constant::new(error.ceil() as i16 + 1),
            outcomes,
            slot,
        });
    }

    fn term(&mut self, corners: [Corner; 4], weight: i16) {
        let offsets = self.place(corners);
        self.output.terms.push(Term { offsets, weight: Constant::new(weight) });
    }

    fn place<const N: usize>(&mut self, corners: [Corner; N]) -> [u32; N] {
        corners.map(|corner| {
            let offset = self.layout.offset(corner);
            self.output.reach = self.output.reach.max(offset);
            offset as u32
        })
    }
}

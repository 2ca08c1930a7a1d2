//! A boosted cascade of Haar features, checked so that evaluating it cannot go wrong.

mod check;
mod xml;

use crate::Size;

/// Why a file did not give a [`Cascade`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CascadeError {
    /// It looks like a cascade of another kind, which OpenCV's own detector may take. The text names the
    /// kind as a noun phrase, such as "an LBP cascade".
    #[error("the built-in detector does not take {0}")]
    Unsupported(String),
    /// It is not a usable cascade. The text gives the cause.
    #[error("not a valid cascade: {0}")]
    Invalid(String),
}

/// A cascade whose rectangles lie in its window, whose indexes are in range, whose trees end and whose
/// numbers are finite.
#[derive(Clone, Debug, PartialEq)]
pub struct Cascade {
    window: Size,
    stages: Vec<Stage>,
    features: Vec<Feature>,
    has_tilted_features: bool,
}

/// A vote among trees, which a window must pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    /// The stage rejects a window when its trees' leaves, added in order in f64, are below this.
    /// OpenCV's allowance of 1e-5 is already subtracted.
    pub threshold: f32,
    /// At least one tree.
    pub trees: Vec<Tree>,
}

/// A decision tree. Most are stumps, with one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    /// The root, then the other nodes. A node's children come after it.
    pub nodes: Vec<Node>,
}

/// A comparison of one feature with a threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node {
    /// An index into [`Cascade::features`].
    pub feature: usize,
    /// What the normalised feature is compared with.
    pub threshold: f32,
    /// Taken when the feature is strictly below the threshold.
    pub left: Branch,
    /// Taken otherwise.
    pub right: Branch,
}

/// Where a comparison leads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Branch {
    /// To a later node of the same tree.
    Node(usize),
    /// To the tree's vote.
    Leaf(f32),
}

/// A weighted sum of the pixels in a few rectangles.
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    /// One to three rectangles.
    pub rects: Vec<WeightedRect>,
    /// Whether the rectangles are turned by 45 degrees, hanging from their top corner.
    pub tilted: bool,
}

/// A rectangle of a feature, placed from the window's top left corner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WeightedRect {
    /// The column of the first corner.
    pub x: u32,
    /// The row of the first corner.
    pub y: u32,
    /// The extent to the right, or down and to the right when tilted.
    pub width: u32,
    /// The extent down, or down and to the left when tilted.
    pub height: u32,
    /// The factor on its pixel sum.
    pub weight: f32,
}

impl WeightedRect {
    /// The x and y of four entries in the upright or tilted integral. The pixel sum is the first, less the
    /// second and third, plus the fourth.
    pub fn corners(&self, tilted: bool) -> [(u32, u32); 4] {
        let Self { x, y, width, height, .. } = *self;
        if tilted {
            [
                (x, y),
                (x - height, y + height),
                (x + width, y + width),
                (x + width - height, y + width + height),
            ]
        } else {
            [(x, y), (x + width, y), (x, y + height), (x + width, y + height)]
        }
    }
}

impl Cascade {
    /// The longest window side. Cascades with a larger window are [`CascadeError::Unsupported`].
    pub const MAX_WINDOW_SIDE: u32 = 1024;
    /// The largest file. The largest that OpenCV ships has 2.7 MB.
    pub const MAX_FILE_BYTES: usize = 64 << 20;

    /// Reads a Haar cascade from one of OpenCV's XML files.
    pub fn parse(file: &[u8]) -> Result<Self, CascadeError> {
        xml::read(file)
    }

    pub(crate) fn new(
        window: Size,
        stages: Vec<Stage>,
        features: Vec<Feature>,
    ) -> Result<Self, CascadeError> {
        let has_tilted_features = features.iter().any(|feature| feature.tilted);
        let cascade = Self { window, stages, features, has_tilted_features };
        check::check(&cascade)?;
        Ok(cascade)
    }

    /// The size of the window that the cascade judges: at least 3 by 3.
    pub fn window(&self) -> Size {
        self.window
    }

    /// The stages in order: at least one.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// The features that nodes refer to.
    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    /// Whether any feature needs the tilted integral.
    pub fn has_tilted_features(&self) -> bool {
        self.has_tilted_features
    }
}

fn invalid(cause: impl Into<String>) -> CascadeError {
    CascadeError::Invalid(cause.into())
}

fn unsupported(kind: impl Into<String>) -> CascadeError {
    CascadeError::Unsupported(kind.into())
}

//! Haar cascade detection that gives OpenCV's boxes exactly.
//!
//! [`Detector::detect`] returns what `detectMultiScale` of OpenCV 4.6 returns. Its steps are public too,
//! for detectors that scan on another device: [`plan_levels`], [`resize_taps`], [`Level::hit_box`] and
//! [`group_hits`]. `docs/internals/detection.md` states the rules.

mod cascade;
mod confirm;
mod detector;
mod exact;
mod filter;
mod group;
mod image;
mod plan;
mod resize;
mod self_test;
mod settings;
mod simd;
pub mod synthetic;

pub use cascade::{Branch, Cascade, CascadeError, Feature, Node, Stage, Tree, WeightedRect};
pub use detector::Detector;
pub use group::{Detection, Rect, group_hits};
pub use image::{GreyImage, ImageError, Size};
pub use mesh_isa::Isa;
pub use plan::{Level, plan_levels};
pub use resize::{Tap, resize_taps};
pub use self_test::passes_self_test;
pub use settings::{Settings, SettingsError};

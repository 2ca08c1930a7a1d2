//! Finds the height of each cell of a grid over the ground, from photos that have been laid on level planes.
//!
//! Each level of height is tried in turn, and the photos are correlated there. Semi-global smoothing then picks a level for
//! each cell (Bethmann and Luhmann, ISPRS 2015). `docs/internals/mapping.md` has the design.

mod fill;
mod heights;
mod resample;
mod shadow;
mod simplify;
mod smooth;
mod sweep;
mod view;
mod volume;

pub use fill::{FILL_REACH, fill, shrink};
pub use heights::{Trust, find_heights};
pub use resample::{SQUARE, resample};
pub use shadow::shadows;
pub use simplify::simplify;
pub use view::{Eye, PIXELS_A_CELL, View};
pub use volume::Block;

/// Adding it leaves the nearest whole number in the low bits, which is quicker than a cast.
const WHOLE: f32 = 8_388_608.0;

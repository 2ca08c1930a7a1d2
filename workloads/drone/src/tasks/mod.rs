//! What each kind of task does.

mod align;
mod features;
mod ground;
mod measure;
mod odm;
mod paint;
mod part;
mod points;
mod reconstruct;
mod rectify;
mod tile;

pub use align::align;
pub use features::{examine, locate, match_pairs};
pub use ground::{find_ground, opening};
pub use measure::{REACH as MEASURING_REACH, measure};
pub use odm::run_odm;
pub use reconstruct::reconstruct;
pub use rectify::rectify;
pub use tile::{HALO as FINISHING_REACH, finish_tile};

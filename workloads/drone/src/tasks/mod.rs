//! What each kind of task does.

mod adjust;
mod align;
mod cloud;
mod exposure;
mod features;
mod odm;
mod orthophoto;
mod paint;
mod reconstruct;
mod surface;

pub use adjust::adjust;
pub use align::align;
pub use cloud::write_cloud;
pub use features::{examine, locate, match_pairs};
pub use odm::run_odm;
pub use orthophoto::write_orthophoto;
pub use paint::paint;
pub use reconstruct::reconstruct;

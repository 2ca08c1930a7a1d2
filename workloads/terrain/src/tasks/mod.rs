//! What each stage's tasks do.

mod add;
mod derive;
mod file;
mod read;
mod scatter;
mod survey;
mod write;

pub use add::{add, regroup};
pub use derive::{derive, halo, is_derived, is_source, source_cells};
pub use read::read;
pub use survey::survey;
pub use write::write;

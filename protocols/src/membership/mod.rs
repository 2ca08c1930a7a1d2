//! Who is in the mesh, how loaded they are, and which of them a key belongs to.
//!
//! No node may depend on a list that another keeps. So each runs SWIM (Das, Gupta and Motivala, 2002): it probes one
//! peer a second, suspects one that neither it nor a few others can reach, and gossips what it learns. The detector
//! publishes the result as an immutable snapshot, `Members`, which is all that the other services see of it.
//!
//! Invariant: a member is never forgotten for being dead. It goes only once the catalog says that it has left.

mod backoff;
mod detector;
mod directory;
mod greeter;
mod members;
mod mesh;
mod placement;
mod profiles;
mod swim;

pub(crate) use detector::Detector;
pub(crate) use members::Members;
pub(crate) use mesh::Mesh;
pub(crate) use placement::{COORDINATORS, Placed};
pub(crate) use profiles::Profiles;

pub use crate::types::member::{AdminState, Introduction, Member, MemberState};
pub use crate::types::profile::{Ability, Backlog, LinkSpeed, Profile, ProfileVersion};
pub use crate::types::timing::Timing;

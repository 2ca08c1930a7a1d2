//! Who is in the mesh, how loaded they are, and which of them a key belongs to.

mod directory;
mod greeter;
mod member;
mod patience;
mod placement;
mod profile;
mod profiles;
mod roster;
mod swim;
mod timing;

pub use member::{Introduction, Member, MemberState, Standing};
pub(crate) use placement::Placed;
pub use profile::{Ability, Backlog, Profile, ProfileVersion};
pub(crate) use profiles::Profiles;
pub(crate) use roster::Membership;
pub(crate) use timing::Pool;
pub use timing::Timing;

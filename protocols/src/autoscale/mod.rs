//! Growing the mesh while work waits, and shrinking it afterwards.
//!
//! A machine is named by the mesh and a number, and starting it is idempotent by that name. So the provider's list
//! is the only record: a leader needs nothing from the last one, and two leaders start no machine twice.

mod demand;
mod ephemeral;
mod scaler;

use data_encoding::HEXLOWER;
pub(crate) use ephemeral::EphemeralNode;
pub(crate) use scaler::Scaler;

use crate::Secret;
pub use crate::types::provider::{Denial, Growth, Listed, ProviderCall, ProviderReply, Size};

pub fn name_prefix(secret: &Secret) -> String {
    format!("mesh-{}-", HEXLOWER.encode(&secret.mesh))
}

/// `None` if the machine is not this mesh's.
pub fn number_in(name: &str, secret: &Secret) -> Option<u16> {
    let digits = name.strip_prefix(&name_prefix(secret))?;
    digits.parse().ok().filter(|number: &u16| number.to_string() == digits)
}

//! What a node tells `meshctl doctor` of itself.

use crate::coordinator::Mesh;
use crate::machine::{Caller, Context};
use crate::message::{Answer, Checkup};

const MAX_LISTED: usize = 64;

pub(super) fn answer(
    cx: &mut Context,
    mesh: &Mesh,
    (warnings, file_server): (&[String], Option<String>),
    caller: Caller,
    asked_at_ms: u64,
) {
    let members = mesh.members.all().map(|member| member.id);
    let checkup = Checkup {
        clock_ahead_ms: cx.unix_ms().wrapping_sub(asked_at_ms) as i64,
        free_disk: cx.gauged.free_disk,
        out_of_reach: members.filter(|&node| !mesh.members.is_responsive(node)).take(MAX_LISTED).collect(),
        file_server,
        warnings: warnings.to_vec(),
    };
    cx.answer(caller, Answer::Checkup(Box::new(checkup)));
}

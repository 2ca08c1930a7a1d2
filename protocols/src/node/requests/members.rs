//! Requests about members: draining, leaving, and replacing the secret.

use super::broadcast::{Broadcast, Topic};
use super::{NOTICE_COPIES, Next, Open};
use crate::catalog::Mesh;
use crate::client::{Refusal, Reply};
use crate::machine::Context;
use crate::membership::AdminState;
use crate::{NodeId, Secret};

pub(super) fn set_admin_state(
    cx: &Context,
    mesh: &Mesh,
    node: NodeId,
    admin_state: AdminState,
) -> Result<Next, Refusal> {
    let members = &mesh.members;
    let (leaves, name) = (admin_state >= AdminState::Leaving, members.describe(node));
    let invalid = |cause: String| Err(Refusal::Invalid(cause));
    if members.has_left(node) {
        let refusal = format!("node {name} has left for good: join it again with an empty data folder");
        return if leaves { Ok(Next::Reply(Reply::Done)) } else { invalid(refusal) };
    }
    if members.get(node).is_none() {
        return Err(Refusal::NotFound(format!("there is no node {node}: `meshctl nodes` lists them")));
    }
    if admin_state == AdminState::Draining && members.admin_state(node) == AdminState::Leaving {
        return invalid(format!(
            "node {name} is leaving, and so drained already: `meshctl resume` stops that"
        ));
    }
    if admin_state == AdminState::Left && node == cx.me {
        return invalid("a node cannot remove itself by force: ask another".into());
    }
    if admin_state == AdminState::Leaving
        && !members.all().any(|member| member.id != node && members.is_storing(member))
    {
        return invalid(format!(
            "no other member stores data, so node {name} has nowhere to move its own: add one first"
        ));
    }
    Ok(Next::Publish(Open::Stored, mesh.catalog.next_admin_state(node, admin_state).0, NOTICE_COPIES))
}

pub(super) fn rekey(mesh: &Mesh, secret: Secret, forced: bool) -> Result<Next, Refusal> {
    let members = &mesh.members;
    if let Some(absent) = members.describe_all(members.absent()).filter(|_| !forced) {
        return Err(Refusal::Unavailable(format!(
            "the new secret would not reach {absent}: start what is down and `meshctl leave` what is lost, or pass --force"
        )));
    }
    Ok(Next::Broadcast(Broadcast::new(mesh, Topic::Rekey(secret))))
}

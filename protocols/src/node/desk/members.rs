//! Requests about members: draining, leaving, checking up, and replacing the secret.

use std::time::Duration;

use super::{NOTICE_COPIES, Next, Open};
use crate::canvass::{Poll, Tally};
use crate::client::{Refusal, RekeyView, Reply};
use crate::connections::MAX_CONNECTIONS;
use crate::membership::Standing;
use crate::message::{Answer, Question};
use crate::node::{Context, Mesh};
use crate::{NodeId, Secret};

const REKEY_TIME: Duration = Duration::from_secs(10);
const CHECKUP_TIME: Duration = Duration::from_secs(4);

pub(super) fn stand(cx: &Context, mesh: &Mesh, node: NodeId, standing: Standing) -> Result<Next, Refusal> {
    let members = &mesh.members;
    let (leaves, name) = (standing >= Standing::Leaving, members.describe(node));
    let invalid = |cause: String| Err(Refusal::Invalid(cause));
    if members.has_left(node) {
        let refusal = format!("node {name} has left for good: join it again with an empty data folder");
        return if leaves { Ok(Next::Reply(Reply::Done)) } else { invalid(refusal) };
    }
    if members.get(node).is_none() {
        return Err(Refusal::NotFound(format!("there is no node {node}: `meshctl nodes` lists them")));
    }
    if standing == Standing::Draining && members.standing(node) == Standing::Leaving {
        return invalid(format!(
            "node {name} is leaving, and so drained already: `meshctl resume` stops that"
        ));
    }
    if standing == Standing::Left && node == cx.me {
        return invalid("a node cannot remove itself by force: ask another".into());
    }
    if standing == Standing::Leaving
        && !members.all().any(|member| member.id != node && members.is_storing(member))
    {
        return invalid(format!(
            "no other member stores data, so node {name} has nowhere to move its own: add one first"
        ));
    }
    Ok(Next::Publish(Open::Stored, mesh.catalog.next_standing(node, standing), NOTICE_COPIES))
}

pub(super) fn rekey(mesh: &Mesh, secret: Secret, forced: bool) -> Result<Next, Refusal> {
    let members = &mesh.members;
    if let Some(absent) = members.describe_all(members.absent()).filter(|_| !forced) {
        return Err(Refusal::Unavailable(format!(
            "the new secret would not reach {absent}: start what is down and `meshctl leave` what is lost, or pass --force"
        )));
    }
    if members.count() > MAX_CONNECTIONS as usize && !forced {
        return Err(Refusal::Invalid(format!(
            "a node reaches at most {MAX_CONNECTIONS} members at once: pass --force, and start those that are missed with --join"
        )));
    }
    Ok(Next::Poll(
        Open::Rekeying(secret),
        Poll::of_each(Question::Rekey(secret), members.present().collect(), REKEY_TIME),
    ))
}

pub(super) fn rekeyed(mesh: &Mesh, secret: Secret, tally: &Tally) -> Reply {
    let missed = mesh
        .members
        .all()
        .map(|member| member.id)
        .filter(|&node| tally.agreed().all(|reached| reached != node));
    Reply::Rekeyed(RekeyView { secret, missed: missed.collect() })
}

pub(super) fn check_up(cx: &Context, mesh: &Mesh) -> Next {
    let question = Question::Checkup { unix_ms: cx.unix_ms() };
    Next::Poll(Open::Checkups, Poll::of_each(question, mesh.members.present().collect(), CHECKUP_TIME))
}

pub(super) fn checkups(tally: Tally) -> Reply {
    let checkup =
        |(node, answer)| if let Answer::Checkup(checkup) = answer { Some((node, *checkup)) } else { None };
    Reply::Checkups(tally.yes.into_iter().filter_map(checkup).collect())
}

//! Requests about the tokens that open less than the mesh's own.

use super::{NOTICE_COPIES, Next, Open, check_forgetting, check_room};
use crate::catalog::{Grant, Item, check_name};
use crate::client::{Refusal, Reply};
use crate::node::{Context, Mesh, Signal};
use crate::{Digest, Secret};

fn valid(mesh: &Mesh, secret: Secret) -> impl Iterator<Item = &Grant> {
    mesh.catalog.items().filter_map(move |item| match item {
        Item::Grant(grant) if grant.generation == secret.generation => Some(grant),
        _ => None,
    })
}

pub(super) fn list(mesh: &Mesh, secret: Secret) -> Reply {
    Reply::Grants(valid(mesh, secret).map(|grant| grant.name.clone()).collect())
}

pub(super) fn check(mesh: &Mesh, secret: Secret, hash: Digest) -> Result<Reply, Refusal> {
    let grant = mesh.catalog.grant(hash).filter(|grant| grant.generation == secret.generation);
    grant
        .map(|grant| Reply::Grants([grant.name.clone()].into()))
        .ok_or_else(|| Refusal::NotFound("there is no such token".into()))
}

pub(super) fn add(mesh: &Mesh, secret: Secret, name: String, hash: Digest) -> Result<Next, Refusal> {
    check_name(&name).map_err(Refusal::Invalid)?;
    check_room(mesh)?;
    check_forgetting(mesh, "a token can be made")?;
    if valid(mesh, secret).any(|grant| grant.name == name) {
        return Err(Refusal::Invalid(format!(
            "a token is named {name:?} already: revoke it, or take another name"
        )));
    }
    let grant = Grant { hash, name, generation: secret.generation };
    Ok(Next::Publish(Open::Stored, Item::Grant(grant), NOTICE_COPIES))
}

/// Two nodes may have given one name at once, so every grant that has it goes.
pub(super) fn revoke(cx: &mut Context, mesh: &Mesh, secret: Secret, name: &str) -> Result<Next, Refusal> {
    let mut tombstones =
        valid(mesh, secret).filter(|grant| grant.name == name).map(|grant| Item::Revoked(grant.hash));
    let unknown = || Refusal::NotFound(format!("no token is named {name:?}: `meshctl token ls` lists them"));
    let first = tombstones.next().ok_or_else(unknown)?;
    tombstones.for_each(|item| cx.signal(Signal::Announce { item, replicas: 1 }));
    Ok(Next::Publish(Open::Stored, first, NOTICE_COPIES))
}

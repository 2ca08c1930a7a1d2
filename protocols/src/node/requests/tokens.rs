//! Requests about the tokens that open less than the mesh's own.

use super::{NOTICE_COPIES, Next, Open, check_room};
use crate::catalog::Mesh;
use crate::catalog::{Item, Token, check_name};
use crate::client::{Refusal, Reply};
use crate::machine::{Context, Signal};
use crate::{Digest, Secret};

fn valid(mesh: &Mesh, secret: Secret) -> impl Iterator<Item = &Token> {
    mesh.catalog.items().filter_map(move |item| match item {
        Item::Token(token) if token.generation == secret.generation => Some(token),
        _ => None,
    })
}

pub(super) fn list(mesh: &Mesh, secret: Secret) -> Reply {
    Reply::Tokens(valid(mesh, secret).map(|token| token.name.clone()).collect())
}

pub(super) fn check(mesh: &Mesh, secret: Secret, hash: Digest) -> Result<Reply, Refusal> {
    let token = mesh.catalog.token(hash).filter(|token| token.generation == secret.generation);
    token
        .map(|token| Reply::Tokens([token.name.clone()].into()))
        .ok_or_else(|| Refusal::NotFound("there is no such token".into()))
}

pub(super) fn add(mesh: &Mesh, secret: Secret, name: String, hash: Digest) -> Result<Next, Refusal> {
    check_name(&name).map_err(Refusal::Invalid)?;
    check_room(mesh)?;
    if valid(mesh, secret).any(|token| token.name == name) {
        return Err(Refusal::Invalid(format!(
            "a token is named {name:?} already: revoke it, or take another name"
        )));
    }
    let token = Token { hash, name, generation: secret.generation, extensions: Default::default() };
    Ok(Next::Publish(Open::Stored, Item::Token(token), NOTICE_COPIES))
}

/// Two nodes may have given one name at once, so every token that has it goes.
pub(super) fn revoke(cx: &mut Context, mesh: &Mesh, secret: Secret, name: &str) -> Result<Next, Refusal> {
    let mut tombstones =
        valid(mesh, secret).filter(|token| token.name == name).map(|token| Item::Revoked(token.hash));
    let unknown = || Refusal::NotFound(format!("no token is named {name:?}: `meshctl token ls` lists them"));
    let first = tombstones.next().ok_or_else(unknown)?;
    tombstones.for_each(|item| cx.signal(Signal::Announce { item, replicas: 1 }));
    Ok(Next::Publish(Open::Stored, first, NOTICE_COPIES))
}

//! Routes about members, the secret and tokens.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use mesh_protocols::client::{Refusal, Request};
use mesh_protocols::membership::AdminState;
use mesh_protocols::{Digest, NodeId, Ticket};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{Api, Handled, Shared};
use crate::api::{Invitation, NodeHealth, NodeInfo, Rekeyed, Token};
use crate::daemon::ask::ask;

#[derive(Deserialize, IntoParams)]
pub struct Force {
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, IntoParams, ToSchema)]
pub struct Named {
    pub name: String,
}

fn random_key() -> Result<[u8; 32], Refusal> {
    crate::daemon::folder::random().map_err(|error| Refusal::Unavailable(error.to_string()))
}

/// Lists the members, with this node first
#[utoipa::path(get, path = "/v1/nodes", responses((status = 200, body = Vec<NodeInfo>)))]
pub async fn nodes(State(api): Shared) -> Handled<Json<Vec<NodeInfo>>> {
    let views = ask!(api.node, Request::Nodes, Nodes).into_iter().enumerate();
    Ok(Json(views.map(|(position, view)| NodeInfo::new(view, position == 0)).collect()))
}

/// Asks each member that is up about its health
#[utoipa::path(get, path = "/v1/checkup", responses((status = 200, body = Vec<NodeHealth>)))]
pub async fn checkup(State(api): Shared) -> Handled<Json<Vec<NodeHealth>>> {
    Ok(Json(ask!(api.node, Request::Checkup, Checkups).into_iter().map(Into::into).collect()))
}

/// Stops giving a node work
#[utoipa::path(post, path = "/v1/nodes/{id}/drain", params(("id" = NodeId, Path)), responses((status = 204)))]
pub async fn drain(State(api): Shared, Path(id): Path<NodeId>) -> Handled<StatusCode> {
    api.act(Request::SetAdminState(id, AdminState::Draining)).await
}

/// Undoes a drain, or a leave that has not finished
#[utoipa::path(post, path = "/v1/nodes/{id}/resume", params(("id" = NodeId, Path)), responses((status = 204)))]
pub async fn resume(State(api): Shared, Path(id): Path<NodeId>) -> Handled<StatusCode> {
    api.act(Request::SetAdminState(id, AdminState::Working)).await
}

/// Has a node move its data off and leave, once it is up; `force` removes it at once
#[utoipa::path(post, path = "/v1/nodes/{id}/leave", params(("id" = NodeId, Path), Force), responses((status = 204)))]
pub async fn leave(
    State(api): Shared,
    Path(id): Path<NodeId>,
    Query(Force { force }): Query<Force>,
) -> Handled<StatusCode> {
    api.act(Request::SetAdminState(id, if force { AdminState::Left } else { AdminState::Leaving })).await
}

impl Api {
    async fn addresses(&self) -> Handled<Vec<String>> {
        let own = ask!(self.node, Request::Nodes, Nodes).into_iter().next();
        Ok(own.map(|own| own.member.addresses).unwrap_or_default())
    }
}

/// Gives the ticket with which another machine joins
#[utoipa::path(get, path = "/v1/invite", responses((status = 200, body = Invitation)))]
pub async fn invite(State(api): Shared) -> Handled<Json<Invitation>> {
    let ticket = Ticket { secret: api.secret, addresses: api.addresses().await? };
    Ok(Json(Invitation { ticket: ticket.to_string(), addresses: ticket.addresses }))
}

/// Replaces the mesh's secret; `force` goes on although members are down
#[utoipa::path(post, path = "/v1/rekey", params(Force), responses((status = 200, body = Rekeyed)))]
pub async fn rekey(State(api): Shared, Query(Force { force }): Query<Force>) -> Handled<Json<Rekeyed>> {
    // The node starts again once it has the new secret.
    let addresses = api.addresses().await?;
    let view = ask!(api.node, Request::Rekey { key: random_key()?, forced: force }, Rekeyed);
    let ticket = Ticket { secret: view.secret, addresses }.to_string();
    Ok(Json(Rekeyed { ticket, token: view.secret.api_token(), missed: view.missed }))
}

/// Lists the names of the lesser tokens
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, body = Vec<Token>)))]
pub async fn tokens(State(api): Shared) -> Handled<Json<Vec<Token>>> {
    let names = ask!(api.node, Request::Tokens, Tokens).into_iter();
    Ok(Json(names.map(|name| Token { name, token: None }).collect()))
}

/// Makes a lesser token
#[utoipa::path(post, path = "/v1/tokens", request_body = Named, responses((status = 200, body = Token)))]
pub async fn add_token(State(api): Shared, Json(Named { name }): Json<Named>) -> Handled<Json<Token>> {
    let token = Digest(random_key()?).to_string();
    api.act(Request::AddToken { name: name.clone(), hash: Digest::of(token.as_bytes()) }).await?;
    Ok(Json(Token { name, token: Some(token) }))
}

/// Revokes a lesser token
#[utoipa::path(delete, path = "/v1/tokens", params(Named), responses((status = 204)))]
pub async fn revoke_token(State(api): Shared, Query(Named { name }): Query<Named>) -> Handled<StatusCode> {
    api.act(Request::Revoke(name)).await
}

//! Who may use a route.
//!
//! A browser is never given the token. Its cookie goes to every port of the host, so it opens only what the
//! dashboard needs, on one node, and for a day at most.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request as HttpRequest, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cookie::{Cookie, SameSite};
use futures::StreamExt;
use mesh_actors::unix_ms;
use mesh_protocols::client::Request;
use mesh_protocols::{Digest, NodeId, Secret};

use super::failure::{Failure, Handled, invalid};
use super::passes::Passes;
use super::server::{Encrypted, Trusted};
use super::{Api, Shared};
use crate::api::Pass;

const MAX_JSON_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);
const LINK_TIME: Duration = Duration::from_secs(600);
const SESSION_TIME: Duration = Duration::from_secs(24 * 3600);
/// Another site's page can have the cookie sent, but cannot add a header.
const PAGE_HEADER: &str = "mesh-page";

/// Each has the token's holders beside those named.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Owners,
    /// Browsers that have signed in.
    Viewers,
    /// The holders of lesser tokens.
    Monitors,
}

pub struct Keys {
    token_hash: blake3::Hash,
    links: Passes,
    sessions: Passes,
    /// Nodes on one host must not overwrite each other's.
    cookie_name: String,
}

impl Keys {
    pub fn new(secret: &Secret, me: NodeId) -> Self {
        Self {
            token_hash: blake3::hash(secret.api_token().as_bytes()),
            links: Passes::new(LINK_TIME),
            sessions: Passes::new(SESSION_TIME),
            cookie_name: format!("mesh-{me}"),
        }
    }

    /// Hashes compare in constant time.
    fn is_token(&self, text: &str) -> bool {
        blake3::hash(text.as_bytes()) == self.token_hash
    }

    fn cookies(&self, request: &HttpRequest) -> Vec<String> {
        let lists = request.headers().get_all(header::COOKIE).into_iter();
        let cookies =
            lists.flat_map(|list| Cookie::split_parse(String::from_utf8_lossy(list.as_bytes()))).flatten();
        cookies
            .filter(|cookie| cookie.name() == self.cookie_name)
            .map(|cookie| cookie.value().into())
            .collect()
    }

    fn has_session(&self, request: &HttpRequest) -> bool {
        (request.method().is_safe() || request.headers().contains_key(PAGE_HEADER))
            && self.cookies(request).iter().any(|pass| self.sessions.holds(pass, unix_ms()))
    }

    fn set_cookie(&self, value: &str, lifetime: Duration, request: &HttpRequest) -> Response {
        let cookie = Cookie::build((&self.cookie_name, value))
            .max_age(lifetime.try_into().unwrap_or_default())
            .http_only(true)
            .same_site(SameSite::Strict)
            .secure(request.extensions().get::<Encrypted>().is_some())
            .to_string();
        (StatusCode::NO_CONTENT, [(header::SET_COOKIE, cookie)]).into_response()
    }
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn refusal(cause: &str) -> Response {
    ([(header::WWW_AUTHENTICATE, "Bearer")], Failure(StatusCode::UNAUTHORIZED, cause.into())).into_response()
}

pub async fn authorise(
    State((api, audience)): State<(Arc<Api>, Audience)>,
    request: HttpRequest,
    next: Next,
) -> Response {
    let is_allowed = match (bearer(request.headers()), audience) {
        (Some(token), _) if api.keys.is_token(token) => true,
        (Some(token), Audience::Monitors) => {
            api.node.request(Request::CheckToken(Digest::of(token.as_bytes()))).await.is_ok()
        }
        (_, audience) => audience == Audience::Viewers && api.keys.has_session(&request),
    };
    if !is_allowed {
        return refusal(
            "the token is missing or wrong, or is one for metrics only: use the one in a node's api.json",
        );
    }
    request.extensions().get::<Trusted>().inspect(|trusted| trusted.set());
    match with_body_read(request).await {
        Ok(request) => next.run(request).await,
        Err(failure) => failure.into_response(),
    }
}

/// A route that ignored its body would cost the client its connection. A chunk's is read once it has its turn.
async fn with_body_read(request: HttpRequest) -> Handled<HttpRequest> {
    if request.uri().path().starts_with("/v1/chunks") && !request.method().is_safe() {
        return Ok(request);
    }
    let (parts, body) = request.into_parts();
    Ok(HttpRequest::from_parts(parts, read_body(body, MAX_JSON_BYTES).await?.into()))
}

pub async fn read_body(body: Body, max_bytes: usize) -> Handled<Bytes> {
    // Each part is copied as it comes, so that the connection reuses its buffer.
    let mut bytes = Vec::with_capacity(max_bytes.min(body.size_hint().lower() as usize));
    let read = async {
        let mut parts = body.into_data_stream();
        while let Some(part) = parts.next().await {
            let part = part.map_err(|_| invalid("the body was cut short: send it again"))?;
            if bytes.len() + part.len() > max_bytes {
                return Err(invalid(format!("the body is over the limit of {max_bytes} bytes")));
            }
            bytes.extend_from_slice(&part);
        }
        Ok(bytes.into())
    };
    let late = |_| invalid(format!("the body took over {} s to arrive: send it again", BODY_TIME.as_secs()));
    tokio::time::timeout(BODY_TIME, read).await.map_err(late)?
}

/// Makes a pass for the dashboard, which opens at `/#pass=PASS`
#[utoipa::path(post, path = "/v1/passes", responses((status = 200, body = Pass)))]
pub async fn make_pass(State(api): Shared) -> Json<Pass> {
    Json(Pass { pass: api.keys.links.issue(unix_ms()) })
}

/// Signs a browser in, given a pass or the token as bearer
#[utoipa::path(post, path = "/v1/session", security(("token" = [])), responses((status = 204, description = "The cookie is set")))]
pub async fn sign_in(State(api): Shared, request: HttpRequest) -> Response {
    let (keys, now_ms) = (&api.keys, unix_ms());
    match bearer(request.headers()).is_some_and(|text| keys.is_token(text) || keys.links.take(text, now_ms)) {
        true => keys.set_cookie(&keys.sessions.issue(now_ms), SESSION_TIME, &request),
        false => refusal(
            "the link has expired or been used, or the token is wrong: run `meshctl view` for a new link",
        ),
    }
}

/// Has a browser forget its cookie
#[utoipa::path(delete, path = "/v1/session", responses((status = 204, description = "The cookie is cleared")))]
pub async fn sign_out(State(api): Shared, request: HttpRequest) -> Response {
    for pass in &api.keys.cookies(&request) {
        api.keys.sessions.take(pass, unix_ms());
    }
    api.keys.set_cookie("", Duration::ZERO, &request)
}

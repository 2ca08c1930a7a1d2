//! Who is asking, and which tasks they see.

use axum::extract::{Request as HttpRequest, State};
use axum::middleware::Next;
use axum::response::Response;
use mesh_protocols::Digest;
use mesh_protocols::client::{JobView, Refusal, Reply, Request};

use super::Shared;
use super::failure::{Failure, Handled};
use super::labels;
use super::note::Note;
use crate::daemon::http::Trusted;

/// The name of their token, which is empty for the mesh's own. A new token of the same name has the same tasks.
#[derive(Clone, Default)]
pub struct Caller(pub String);

impl Caller {
    /// Tasks from before there were owners are still being followed, by nobody knows whom.
    pub fn sees(&self, note: &Note) -> bool {
        self.0.is_empty() || note.owner.as_ref().is_none_or(|owner| *owner == self.0)
    }

    pub fn sees_job(&self, job: &JobView) -> bool {
        let note = || Note::decode(job.labels.get(labels::NOTE)?).ok();
        self.0.is_empty() || note().is_some_and(|note| self.sees(&note))
    }
}

pub async fn authorise(State(service): Shared, mut request: HttpRequest, next: Next) -> Handled<Response> {
    let mut pairs = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let token = pairs.find(|(name, _)| name == "token").unwrap_or_default().1;
    let hash = blake3::hash(token.trim().as_bytes());
    // Hashes compare in constant time.
    let name = if hash == service.token_hash {
        String::new()
    } else {
        match service.node.request(Request::CheckToken(Digest(hash.into()))).await {
            Ok(Reply::Tokens(names)) => String::from_iter(names),
            Ok(_) | Err(Refusal::NotFound(_)) => {
                return Err("Invalid authentication token: make one with `meshctl token add NAME`".into());
            }
            Err(other) => return Err(Failure::unsure(other)),
        }
    };
    request.extensions().get::<Trusted>().inspect(|trusted| trusted.set());
    request.extensions_mut().insert(Caller(name));
    Ok(next.run(request).await)
}

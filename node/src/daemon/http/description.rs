//! Adds to the routes' own descriptions what they all share.

use mesh_protocols::ChunkId;
use utoipa::openapi::path::{Operation, PathItem};
use utoipa::openapi::security::{
    ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityRequirement, SecurityScheme,
};
use utoipa::openapi::{Content, Info, OpenApi, Ref, RefOr, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use super::access::Audience;
use crate::api::ErrorBody;

const REFUSALS: &str = "400 for a bad request, 401 without the token, 404 for what does not exist, and 503 for what \
    may work later. A path, query or body that cannot be parsed gets a 4xx in plain text.";

fn operations(description: &mut OpenApi) -> impl Iterator<Item = &mut Operation> {
    let paths = description.paths.paths.values_mut();
    paths.flat_map(|PathItem { get, put, post, delete, .. }| [get, put, post, delete]).flatten()
}

pub fn add_audience(description: &mut OpenApi, audience: Audience) {
    let schemes: &[_] = match audience {
        Audience::Owners => &["token"],
        Audience::Viewers => &["token", "session"],
        Audience::Monitors => &["token", "lesser_token"],
    };
    let requirements =
        Vec::from_iter(schemes.iter().map(|&scheme| SecurityRequirement::new::<_, _, String>(scheme, [])));
    operations(description).for_each(|operation| operation.security = Some(requirements.clone()));
}

pub fn complete(mut description: OpenApi) -> String {
    description.info = Info::new("meshd", env!("CARGO_PKG_VERSION"));
    let refusal = ResponseBuilder::new()
        .description(REFUSALS)
        .content("application/json", Content::new(Some(Ref::from_schema_name(ErrorBody::name()))))
        .content("text/plain", Content::new(Some(String::schema())))
        .build();
    for operation in operations(&mut description) {
        for response in operation.responses.responses.values_mut() {
            if let RefOr::T(response) = response
                && response.description.is_empty()
            {
                response.description = "Done".into();
            }
        }
        operation.responses.responses.insert("default".into(), refusal.clone().into());
    }
    let bearer = |origin: &str| {
        SecurityScheme::Http(Http::builder().scheme(HttpAuthScheme::Bearer).description(Some(origin)).build())
    };
    let cookie = ApiKeyValue::with_description(
        "mesh-NODE",
        "From `POST /v1/session`. A POST also needs a `mesh-page` header.",
    );
    let components = description.components.get_or_insert_default();
    // No route's body names these.
    components.schemas.insert(ErrorBody::name().into(), ErrorBody::schema());
    components.schemas.insert(ChunkId::name().into(), ChunkId::schema());
    components.add_security_scheme("token", bearer("From any node's api.json"));
    components.add_security_scheme("lesser_token", bearer("From `meshctl token add`"));
    components.add_security_scheme("session", SecurityScheme::ApiKey(ApiKey::Cookie(cookie)));
    serde_json::json!(description).to_string()
}

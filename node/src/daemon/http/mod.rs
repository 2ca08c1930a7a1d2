//! The HTTP API and the dashboard. Each route is one request of the node, and describes itself for `/openapi.json`.

mod access;
mod description;
mod failure;
mod jobs;
mod members;
mod metrics;
mod pages;
mod passes;
mod rasters;
mod records;
mod server;
mod storage;
mod tasks;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::from_fn_with_state;
use axum::routing::{any, get};
use mesh_actors::Client;
use mesh_protocols::client::Request;
use mesh_protocols::{NodeId, Secret};
use tokio::sync::Semaphore;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::access::{Audience, Keys};
use self::failure::{Failure, Handled};
pub use self::server::{HangUp, Trusted, accepted, serve};
use super::packs::Packs;

/// Bounds the memory of the chunks that clients send and receive.
const MAX_TRANSFERS: usize = 12;

struct Api {
    node: Client,
    packs: Packs,
    secret: Secret,
    keys: Keys,
    transfers: Semaphore,
}

type Shared = State<Arc<Api>>;
type Routes = OpenApiRouter<Arc<Api>>;

pub fn router(node: Client, packs: Packs, me: NodeId, secret: Secret) -> Router {
    let (keys, transfers) = (Keys::new(&secret, me), Semaphore::new(MAX_TRANSFERS));
    let api = Arc::new(Api { node, packs, secret, keys, transfers });
    let guarded = |audience, mut routes: Routes| {
        description::add_audience(routes.get_openapi_mut(), audience);
        routes.route_layer(from_fn_with_state((api.clone(), audience), access::authorise))
    };
    let (router, description) = Routes::new()
        .merge(guarded(Audience::Owners, for_owners()))
        .merge(guarded(Audience::Viewers, for_viewers()))
        .merge(guarded(Audience::Monitors, Routes::new().routes(routes!(metrics::metrics))))
        .routes(routes!(access::sign_in, access::sign_out))
        .routes(routes!(health))
        .split_for_parts();
    let description = description::complete(description);
    let unknown = any(async || Failure(StatusCode::NOT_FOUND, "there is no such route".into()))
        .layer(from_fn_with_state((api.clone(), Audience::Owners), access::authorise));
    router
        .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], description)))
        .merge(pages::router())
        .fallback_service(unknown)
        .layer(axum::middleware::map_response(pages::confine))
        .with_state(api)
}

fn for_owners() -> Routes {
    Routes::new()
        .routes(routes!(access::make_pass))
        .routes(routes!(members::invite))
        .routes(routes!(members::rekey))
        .routes(routes!(members::leave))
        .routes(routes!(members::checkup))
        .routes(routes!(members::tokens, members::add_token, members::revoke_token))
        .routes(routes!(storage::open_upload))
        .routes(routes!(storage::close_upload))
        .routes(routes!(storage::get_chunk, storage::put_chunk))
        .routes(routes!(storage::post_chunk))
        .routes(routes!(storage::keep_chunks))
        .routes(routes!(storage::copies))
        .routes(routes!(storage::pins))
        .routes(routes!(storage::pin, storage::remove))
        .routes(routes!(jobs::submit))
        .routes(routes!(tasks::append))
        .routes(routes!(tasks::outputs))
}

/// None of these runs a new program or gives a secret away.
fn for_viewers() -> Routes {
    Routes::new()
        .routes(routes!(members::nodes))
        .routes(routes!(members::drain))
        .routes(routes!(members::resume))
        .routes(routes!(storage::packs))
        .routes(routes!(records::records))
        .routes(routes!(records::record))
        .routes(routes!(rasters::raster))
        .routes(routes!(rasters::tile))
        .routes(routes!(jobs::jobs))
        .routes(routes!(jobs::status))
        .routes(routes!(jobs::timeline))
        .routes(routes!(tasks::failures))
        .routes(routes!(jobs::retry))
        .routes(routes!(jobs::cancel))
        .routes(routes!(jobs::cancel_all))
}

/// Says that the node is up
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "`ok`", body = String)))]
async fn health() -> &'static str {
    "ok\n"
}

impl Api {
    async fn act(&self, request: Request) -> Handled<StatusCode> {
        self.node.request(request).await?;
        Ok(StatusCode::NO_CONTENT)
    }
}

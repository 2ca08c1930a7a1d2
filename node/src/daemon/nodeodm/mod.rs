//! The NodeODM API. A task is a `drone` job labelled with its UUID, so any node answers for any task.
//!
//! Only an upload that has not been committed belongs to one node. `docs/reference/nodeodm.md` has the routes.

mod caller;
mod download;
mod failure;
mod intake;
pub(super) mod labels;
mod note;
mod options;
mod outbound;
mod reports;
mod settings;
mod store;
mod submission;
mod tasks;
mod uploads;
mod zipurl;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request as HttpRequest, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use mesh_actors::Client;
use mesh_drone_cli::{Engine, MAX_PHOTOS};
use mesh_protocols::UploadId;
use mesh_protocols::client::{JobPhase, Request};
use mesh_protocols::membership::MemberState;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};

use self::failure::{Failure, Handled};
pub use self::reports::report_ends;
pub use self::settings::Settings;
use self::store::Store;
use self::uploads::Uploads;
use super::ask::ask;
use super::packs::Packs;
use crate::api::{DEFAULT_REPLICAS, NodeInfo};

/// Of NodeODM's API. Clients choose their routes by it.
const VERSION: &str = "2.2.4";
/// Each holds a few chunks in memory.
const MAX_UPLOADS_AT_ONCE: usize = 48;

struct Service {
    node: Client,
    packs: Packs,
    settings: Settings,
    token_hash: blake3::Hash,
    /// For archives that are being fetched. Their files have no names, so none is left behind.
    spool: PathBuf,
    uploads: Uploads,
    uploading: Semaphore,
    fetching: Semaphore,
    /// Makes a check and the submission that follows it one step.
    restarting: Mutex<()>,
}

type Shared = State<Arc<Service>>;
type Asking = axum::Extension<caller::Caller>;

pub fn router(node: Client, packs: Packs, settings: Settings, token: &str, data_dir: &Path) -> Router {
    let service = Arc::new(Service {
        node,
        packs,
        settings,
        token_hash: blake3::hash(token.as_bytes()),
        spool: data_dir.into(),
        uploads: Uploads::default(),
        uploading: Semaphore::new(MAX_UPLOADS_AT_ONCE),
        fetching: Semaphore::new(zipurl::MAX_FETCHES_AT_ONCE),
        restarting: Mutex::default(),
    });
    let no_accounts =
        async || Failure::from("there are no accounts: ask for a token from `meshctl token add`");
    let how_to_sign_in =
        json!({"message": "Use a token from `meshctl token add`.", "loginUrl": null, "registerUrl": null});
    Router::new()
        .route("/task/new", post(intake::whole))
        .route("/task/new/init", post(intake::init))
        .route("/task/new/upload/{uuid}", post(intake::upload))
        .layer(DefaultBodyLimit::disable())
        .route("/task/new/commit/{uuid}", post(intake::commit))
        .route("/info", get(info))
        .route("/options", get(async |State(service): Shared| service.options().await))
        .route("/task/list", get(tasks::list))
        .route("/task/{uuid}/info", get(tasks::info))
        .route("/task/{uuid}/output", get(tasks::output))
        .route("/task/{uuid}/download/{*asset}", get(download::download))
        .route("/task/cancel", post(tasks::cancel))
        .route("/task/remove", post(tasks::remove))
        .route("/task/restart", post(tasks::restart))
        .route_layer(middleware::from_fn_with_state(service.clone(), caller::authorise))
        .route("/auth/info", get(Json(how_to_sign_in)))
        .route("/auth/login", post(no_accounts))
        .route("/auth/register", post(no_accounts))
        .route("/", get(Html(include_str!("page.html"))))
        .route(
            "/swagger.json",
            get(([(header::CONTENT_TYPE, "application/json")], include_str!("swagger.json"))),
        )
        .fallback((
            StatusCode::NOT_FOUND,
            Html("<!doctype html><title>Not found</title>There is no such route."),
        ))
        .layer(middleware::from_fn(open_to_all_origins))
        .with_state(service)
}

/// No cookie is ever honoured, so another site's page gains nothing without a token.
async fn open_to_all_origins(request: HttpRequest, next: Next) -> Response {
    let mut response = match *request.method() {
        Method::OPTIONS => {
            ([(header::ACCESS_CONTROL_ALLOW_HEADERS, "*")], StatusCode::NO_CONTENT).into_response()
        }
        _ => next.run(request).await,
    };
    response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
}

async fn info(State(service): Shared) -> Handled<Json<Value>> {
    let (nodes, jobs) = (service.nodes().await?, ask!(service.node, labels::jobs_of(None), Jobs));
    let machines = Vec::from_iter(nodes.iter().filter_map(NodeInfo::machine));
    let engine = service.settings.preferences().choose(&machines).unwrap_or(Engine::Colmap);
    let hosts = || nodes.iter().filter(|node| engine.hosts(node.machine().as_slice()).next().is_some());
    let total = |amount: fn(&NodeInfo) -> u64| hosts().map(amount).fold(0, u64::saturating_add);
    let unfinished = jobs.iter().filter(|job| matches!(job.phase, JobPhase::Active(_)));
    let libraries = engine
        .hosts(&machines)
        .find_map(|machine| machine.workloads.get(engine.workload())?.strip_prefix("ODM "));
    Ok(Json(json!({
        "version": VERSION,
        "taskQueueCount": BTreeSet::from_iter(unfinished.filter_map(|job| job.labels.get(labels::UUID))).len(),
        "totalMemory": total(|node| node.memory_bytes),
        "availableMemory": total(|node| node.free_memory_bytes.unwrap_or(0)),
        "cpuCores": total(|node| node.slots.into()),
        "maxImages": MAX_PHOTOS,
        "maxParallelTasks": service.settings.width(engine, &machines),
        "engine": engine.name(),
        "engineVersion": format!("{:.32}", libraries.unwrap_or("?")),
    })))
}

impl Service {
    async fn nodes(&self) -> Handled<Vec<NodeInfo>> {
        Ok(ask!(self.node, Request::Nodes, Nodes)
            .into_iter()
            .map(|view| NodeInfo::new(view, false))
            .collect())
    }

    async fn machines(&self) -> Handled<Vec<mesh_workload::Machine>> {
        Ok(self.nodes().await?.iter().filter_map(NodeInfo::machine).collect())
    }

    /// A client of this API cannot ask for fewer copies, so by default a node that is down does not stop it.
    async fn store(&self, upload: UploadId) -> Handled<Store<'_>> {
        let live = self
            .nodes()
            .await?
            .iter()
            .filter(|node| node.stores() && node.state != MemberState::Dead)
            .count();
        let replicas = self.settings.replicas.unwrap_or(live.clamp(1, DEFAULT_REPLICAS.into()) as u8);
        Ok(Store { node: &self.node, upload, replicas })
    }

    async fn options(&self) -> Handled<Json<Vec<Value>>> {
        let engine = self.settings.preferences().choose(&self.machines().await?).unwrap_or(Engine::Colmap);
        Ok(Json(options::described(engine)))
    }
}

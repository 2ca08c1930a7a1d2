//! The routes that make a task.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::multipart::{Field, MultipartError};
use axum::extract::{FromRequest, Multipart, Path, Request as HttpRequest, State};
use axum::http::{HeaderMap, header};
use mesh_actors::unix_ms;
use mesh_protocols::client::Request;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::caller::Caller;
use super::failure::{Failure, Handled};
use super::labels;
use super::note::Note;
use super::options::TaskOptions;
use super::store::FileWriter;
use super::uploads::{Draft, plain_name};
use super::{Asking, Service, Shared, tasks, zipurl};
use crate::daemon::ask::ask;

const FIELDS: [&str; 7] =
    ["dateCreated", "name", "options", "outputs", "skipPostProcessing", "webhook", "zipurl"];
pub const MAX_FIELD_BYTES: usize = 48 << 10;
const MAX_NAME_BYTES: usize = 1024;
const MAX_OUTPUTS: usize = 256;
const SILENCE_TIME: Duration = Duration::from_secs(60);
/// A client that is still sending would lose the reply with the connection.
const DRAIN_TIME: Duration = Duration::from_secs(10);

pub type Fields = BTreeMap<String, String>;

pub async fn init(State(service): Shared, caller: Asking, request: HttpRequest) -> Handled<Json<Value>> {
    Ok(Json(json!({"uuid": begin(&service, &caller, request).await?})))
}

pub async fn whole(State(service): Shared, caller: Asking, request: HttpRequest) -> Handled<Json<Value>> {
    let uuid = begin(&service, &caller, request).await?;
    let committed = commit(State(service.clone()), caller, Path(uuid.clone())).await;
    service.abandon(&uuid).await;
    committed
}

pub async fn upload(
    State(service): Shared,
    caller: Asking,
    Path(uuid): Path<String>,
    request: HttpRequest,
) -> Handled<Json<Value>> {
    let uuid = uuid.to_lowercase();
    service.uploads.check(&uuid, &caller)?;
    match receive(&service, &uuid, request).await? {
        (_, 0) => Err(Failure::for_good("Need at least 1 file.")),
        _ => Ok(Json(json!({"success": true}))),
    }
}

/// It goes on if the client hangs up, so that the task is either taken or still there to commit.
pub async fn commit(
    State(service): Shared,
    caller: Asking,
    Path(uuid): Path<String>,
) -> Handled<Json<Value>> {
    let uuid = uuid.to_lowercase();
    if !ask!(service.node, labels::jobs_of(Some(uuid.clone())), Jobs).is_empty() {
        return Err(Failure::for_good(format!("{uuid} has been committed already")));
    }
    service.uploads.check(&uuid, &caller)?;
    let mut draft = service.uploads.take(&uuid)?;
    let submit = async move {
        draft.sort_out();
        match service.submit_draft(&uuid, &draft).await {
            Ok(()) => Ok(Json(json!({"uuid": uuid}))),
            Err(failure) => service.uploads.begin(&uuid, draft).and(Err(failure)),
        }
    };
    tokio::spawn(submit).await?
}

async fn begin(service: &Arc<Service>, caller: &Caller, request: HttpRequest) -> Handled<String> {
    let uuid = new_uuid(service, request.headers()).await?;
    let blank = Note { owner: Some(caller.0.clone()), ..Note::default() };
    service.uploads.begin(&uuid, Draft::new(blank, ask!(service.node, Request::OpenUpload, Opened)))?;
    let fill = async {
        let (fields, _) = receive(service, &uuid, request).await?;
        let note = Note { owner: Some(caller.0.clone()), ..read_note(service, &fields).await? };
        service.uploads.with(&uuid, |draft| draft.note = note)?;
        match fields.get("zipurl").filter(|url| !url.is_empty()) {
            Some(url) => zipurl::fetch(service.clone(), uuid.clone(), url).await,
            None => Ok(()),
        }
    };
    let filled = fill.await;
    if filled.is_err() {
        service.abandon(&uuid).await;
    }
    filled.map(|()| uuid)
}

async fn new_uuid(service: &Service, headers: &HeaderMap) -> Handled<String> {
    let Some(wanted) = headers.get("set-uuid") else { return Ok(Uuid::new_v4().to_string()) };
    let uuid = Uuid::try_parse_ascii(wanted.as_bytes())
        .ok()
        .filter(|_| wanted.len() == uuid::fmt::Hyphenated::LENGTH);
    let uuid = uuid.ok_or("Invalid set-uuid: it is no UUID")?.to_string();
    match ask!(service.node, labels::jobs_of(Some(uuid.clone())), Jobs)[..] {
        [] => Ok(uuid),
        _ => Err(format!("Invalid set-uuid: a task has {uuid} already").into()),
    }
}

/// Stores the files, and returns the fields and how many files there were.
async fn receive(service: &Service, uuid: &str, request: HttpRequest) -> Handled<(Fields, usize)> {
    let kind = request.headers().get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
    if !kind.is_some_and(|kind| kind.starts_with(b"multipart/")) {
        return Ok((tasks::read_form(request).await?, 0));
    }
    let mut parts = Multipart::from_request(request, &()).await.map_err(|refusal| refusal.body_text())?;
    let received = receive_parts(service, uuid, &mut parts).await;
    if received.is_err() {
        drop(timeout(DRAIN_TIME, async { while let Ok(Some(_)) = parts.next_field().await {} }).await);
    }
    received
}

async fn receive_parts(service: &Service, uuid: &str, parts: &mut Multipart) -> Handled<(Fields, usize)> {
    let (mut fields, mut files) = (Fields::new(), 0);
    while let Some(mut part) = heard(parts.next_field()).await? {
        match (part.name().unwrap_or_default().to_owned(), part.file_name()) {
            // A browser sends a nameless part when no file was chosen.
            (name, Some(file)) if name == "images" && !file.is_empty() => {
                let (name, upload) = (plain_name(file)?, service.uploads.with(uuid, |draft| draft.upload)?);
                let (_turn, mut writer) =
                    (service.uploading.acquire().await, FileWriter::new(service.store(upload).await?));
                while let Some(bytes) = heard(part.chunk()).await? {
                    writer.write(&bytes).await?;
                }
                service.uploads.add(uuid, name, writer.finish().await?)?;
                files += 1;
            }
            (name, _) if FIELDS.contains(&&name[..]) => drop(fields.insert(name, text(part).await?)),
            _ => {}
        }
    }
    Ok((fields, files))
}

async fn heard<T>(next: impl Future<Output = Result<T, MultipartError>>) -> Handled<T> {
    let next = timeout(SILENCE_TIME, next)
        .await
        .map_err(|_| "the upload stood still for a minute: send it again")?;
    next.map_err(|error| {
        format!("the upload is cut short or malformed ({}): send it again", error.body_text()).into()
    })
}

async fn text(mut part: Field<'_>) -> Handled<String> {
    let mut bytes = Vec::new();
    while let Some(more) = heard(part.chunk()).await? {
        bytes.extend(more);
        if bytes.len() > MAX_FIELD_BYTES {
            return Err(format!("a field is over the limit of {MAX_FIELD_BYTES} bytes").into());
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

async fn read_note(service: &Service, fields: &Fields) -> Handled<Note> {
    let field = |name| fields.get(name).map(String::as_str).filter(|text| !text.is_empty());
    let engine = service.settings.preferences().choose(&service.machines().await?)?;
    let outputs: Vec<String> = serde_json::from_str(field("outputs").unwrap_or("[]"))
        .map_err(|_| "outputs must be a JSON array of paths")?;
    if outputs.len() > MAX_OUTPUTS || !outputs.iter().all(|path| mesh_command::is_plain(path.as_ref())) {
        return Err(format!("outputs must be at most {MAX_OUTPUTS} paths within the project").into());
    }
    let webhook = field("webhook").map(|url| service.settings.reach.check(url)).transpose();
    let unnamed = || format!("Task of {}", humantime::format_rfc3339_millis(SystemTime::now()));
    Ok(Note {
        name: field("name")
            .map_or_else(unnamed, |name| name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()),
        created_unix_ms: field("dateCreated").and_then(|text| text.parse().ok()).unwrap_or_else(unix_ms),
        options: TaskOptions::parse(field("options").unwrap_or_default(), engine)?,
        outputs,
        skips_post_processing: field("skipPostProcessing") == Some("true"),
        webhook: webhook.map_err(|cause| format!("the webhook {cause}"))?,
        ..Note::default()
    })
}

impl Service {
    /// Returns whether there was such an upload.
    pub async fn abandon(&self, uuid: &str) -> bool {
        let Ok(draft) = self.uploads.take(uuid) else { return false };
        drop(self.node.request(Request::CloseUpload(draft.upload)).await);
        true
    }
}

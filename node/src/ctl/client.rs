//! Finds a node, and calls its HTTP API.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use mesh_protocols::chunk::{MAX_CHUNK_BYTES, read_value};
use mesh_protocols::pack::{Manifest, PackInfo};
use mesh_protocols::{Chunk, ChunkId, ChunkSource, DataError, JobId, NodeId, PackId, UploadId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::unversioned::transport::DefaultConnector;
use ureq::{Agent, Body, RequestBuilder, Timeout};

use super::resolver::InlineResolver;
use crate::api::{
    Access, ChunkCopies, ErrorBody, Invitation, JobStatus, NodeHealth, NodeInfo, PackEntry, Pass, Pin,
    PinnedPack, Rekeyed, Submission, Submitted, Token, UPLOAD_HEADER, Upload,
};
use crate::places;

/// How many chunks are sent or fetched at once.
pub const PARALLEL_TRANSFERS: usize = 6;
const LAUNCH_TIME: Duration = Duration::from_millis(500);
const START_TIME: Duration = Duration::from_secs(20);
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// Over the longest that a node takes to give up on its peers.
const CALL_TIME: Duration = Duration::from_secs(60);
const MAX_RESPONSE_BYTES: u64 = 1 << 30;
const START_A_NODE: &str = "start `meshd`, name another node with --data-dir, or use `submit --local`";
const CHECK_THE_ADDRESS: &str = "give the address in the node's api.json, with its http:// or https://";

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("no node answers at {url} ({cause}): {remedy}")]
    NoAnswer { url: String, cause: String, remedy: &'static str },
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Refused(String),
}

/// It ends an upload, which would otherwise hold up the very collection that makes room.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSpace(pub String);

pub struct Client {
    agent: Agent,
    access: Access,
    upload: Option<UploadId>,
    /// Otherwise it was given its address and token.
    pub is_from_folder: bool,
}

impl Client {
    pub fn find(data_dir: Option<&Path>) -> anyhow::Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        if let (None, Some(url)) = (data_dir, variable("MESH_URL")) {
            let token = variable("MESH_TOKEN")
                .context("MESH_URL is set: set MESH_TOKEN too, from a node's api.json")?;
            let url = url.to_string_lossy();
            ensure!(!has_bad_port(&url), "MESH_URL has no valid port: {CHECK_THE_ADDRESS}");
            return Ok(Self::new(Access {
                url: url.into(),
                token: token.to_string_lossy().into(),
                ..Access::default()
            }));
        }
        let folders = match data_dir.map(PathBuf::from).or(variable("MESH_DIR").map(PathBuf::from)) {
            Some(chosen) => vec![chosen],
            None => vec![places::default_data_dir()?, places::SERVICE_DIR.into()],
        };
        // A daemon started a moment ago, as by `meshd & meshctl invite`, is waited for.
        let began = Instant::now();
        loop {
            let started = folders.iter().find(|folder| places::has_daemon(folder));
            let is_late = began.elapsed() > if started.is_some() { START_TIME } else { LAUNCH_TIME };
            for folder in &folders {
                let is_started = Some(folder) == started;
                match Self::of_folder(folder)? {
                    // A killed daemon leaves its address behind, and one in a container shows no process.
                    Some(client) if is_started || is_late || client.answers() => return Ok(client),
                    _ if is_started => break,
                    _ => {}
                }
            }
            if is_late {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let folders = Vec::from_iter(folders.iter().map(|folder| folder.display().to_string()));
        bail!("no node is running on {}: {START_A_NODE}", folders.join(" or "))
    }

    /// `None` if no node is ready there.
    pub fn of_folder(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = folder.join(places::API_FILE);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.with_context(|| {
                format!("cannot read {} (run meshctl as the node's user, or join the group meshd and log in again)", path.display())
            })?,
        };
        let access = serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is damaged (restart meshd)", path.display()))?;
        Ok(Some(Self { is_from_folder: true, ..Self::new(access) }))
    }

    fn answers(&self) -> bool {
        !matches!(self.tokens(), Err(CallError::NoAnswer { .. }))
    }

    fn new(access: Access) -> Self {
        // A proxy from the environment would be handed the token.
        let config = Agent::config_builder()
            .proxy(None)
            .tls_config(crate::tls::for_calls())
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIME))
            .timeout_global(Some(CALL_TIME))
            .max_idle_connections_per_host(PARALLEL_TRANSFERS + 1);
        let access = Access {
            url: access.url.trim().trim_end_matches('/').into(),
            token: access.token.trim().into(),
            ..access
        };
        let agent = Agent::with_parts(config.build(), DefaultConnector::new(), InlineResolver);
        Self { agent, access, upload: None, is_from_folder: false }
    }

    /// Nothing that `store` puts or keeps is collected before it has pinned it. After a failure the upload stays
    /// open for a while, so that a second try finds the chunks.
    pub fn upload<T>(&self, store: impl FnOnce(&Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let Upload { id } = self.parse(&self.post("uploads", &())?)?;
        let stored = store(&Self {
            agent: self.agent.clone(),
            access: self.access.clone(),
            upload: Some(id),
            ..*self
        });
        if stored.as_ref().err().is_none_or(|error| error.is::<NoSpace>()) {
            // It lapses by itself if this fails.
            drop(self.signed(self.agent.delete(self.url(&format!("uploads/{id}")))).call());
        }
        stored
    }

    /// The verb is `drain`, `resume` or `leave`, with any query.
    pub fn tell_node(&self, node: NodeId, verb: &str) -> Result<(), CallError> {
        self.post(&format!("nodes/{node}/{verb}"), &()).map(drop)
    }

    pub fn rekey(&self, force: bool) -> Result<Rekeyed, CallError> {
        self.parse(&self.post(&format!("rekey?force={force}"), &())?)
    }

    pub fn tokens(&self) -> Result<Vec<Token>, CallError> {
        self.get("tokens")
    }

    pub fn add_token(&self, name: String) -> Result<Token, CallError> {
        self.parse(&self.post("tokens", &Token { name, token: None })?)
    }

    pub fn revoke_token(&self, name: &str) -> Result<(), CallError> {
        self.finish(self.signed(self.agent.delete(self.url("tokens"))).query("name", name).call()).map(drop)
    }

    pub fn pins(&self) -> Result<Vec<PinnedPack>, CallError> {
        self.get("pins")
    }

    pub fn copies(&self, id: ChunkId, replicas: u8) -> Result<ChunkCopies, CallError> {
        self.get(&format!("chunks/{id}/copies?replicas={replicas}"))
    }

    pub fn token(&self) -> &str {
        &self.access.token
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub fn pass(&self) -> Result<String, CallError> {
        Ok(self.parse::<Pass>(&self.post("passes", &())?)?.pass)
    }

    pub fn checkup(&self) -> Result<Vec<NodeHealth>, CallError> {
        self.get("checkup")
    }

    pub fn invite(&self) -> Result<Invitation, CallError> {
        self.get("invite")
    }

    pub fn nodes(&self) -> Result<Vec<NodeInfo>, CallError> {
        self.get("nodes")
    }

    pub fn packs(&self) -> Result<Vec<PackEntry>, CallError> {
        self.get("packs")
    }

    pub fn pack_info(mut self: &Self, id: PackId) -> Result<PackInfo, DataError> {
        Ok(read_value::<Manifest>(&mut self, id.root())?.info(id))
    }

    /// Takes an id or a name, with or without `pack:` before it.
    pub fn resolve(&self, pack: &str) -> Result<PackId, CallError> {
        let pack = pack.strip_prefix("pack:").unwrap_or(pack);
        if let Ok(id) = pack.parse() {
            return Ok(id);
        }
        let found = self.packs()?.into_iter().find(|entry| entry.name.as_deref() == Some(pack));
        let remedy = match pack.parse::<JobId>() {
            Ok(job) => format!("for a job's result, use `meshctl wait {job} --out DIR`"),
            Err(_) => "`meshctl ls` lists the names".into(),
        };
        let unknown = || CallError::NotFound(format!("no pack is named {pack:?}: {remedy}"));
        found.map(|entry| entry.id).ok_or_else(unknown)
    }

    pub fn pin(&self, pin: &Pin) -> Result<(), CallError> {
        self.post("packs", pin).map(drop)
    }

    pub fn remove(&self, name: &str) -> Result<(), CallError> {
        let name = name.strip_prefix("pack:").unwrap_or(name);
        self.finish(self.signed(self.agent.delete(self.url("packs"))).query("name", name).call()).map(drop)
    }

    /// Those of the chunks that have too few copies. With `verify`, a rotten one does not count.
    pub fn lacking(&self, ids: &[ChunkId], replicas: u8, verify: bool) -> Result<Vec<ChunkId>, CallError> {
        self.parse(&self.post(&format!("keep?replicas={replicas}&verify={verify}"), &ids)?)
    }

    pub fn put_chunk(&self, chunk: &Chunk, replicas: u8) -> Result<(), CallError> {
        let request =
            self.signed(self.agent.put(self.url(&format!("chunks/{}?replicas={replicas}", chunk.id()))));
        self.finish(request.send(&chunk.bytes()[..])).map(drop)
    }

    pub fn chunk(&self, id: ChunkId) -> Result<Bytes, DataError> {
        let response = self.signed(self.agent.get(self.url(&format!("chunks/{id}")))).call();
        let chunk =
            Chunk::new(self.finish(response).map_err(|error| DataError::Unavailable(error.to_string()))?)?;
        if chunk.id() != id {
            return Err(DataError::Unavailable(format!("chunk {id} was damaged on its way: try again")));
        }
        Ok(chunk.bytes().clone())
    }

    pub fn submit(&self, submission: &Submission) -> Result<JobId, CallError> {
        Ok(self.parse::<Submitted>(&self.post("jobs", submission)?)?.id)
    }

    pub fn retry(&self, job: JobId) -> Result<JobId, CallError> {
        Ok(self.parse::<Submitted>(&self.post(&format!("jobs/{job}/retry"), &())?)?.id)
    }

    pub fn jobs(&self) -> Result<Vec<JobStatus>, CallError> {
        self.get("jobs")
    }

    /// Returns when the job ends, or after `wait`.
    pub fn status(&self, job: JobId, wait: Duration) -> Result<JobStatus, CallError> {
        self.get(&format!("jobs/{job}?wait_ms={}", wait.as_millis()))
    }

    pub fn cancel(&self, job: JobId) -> Result<(), CallError> {
        self.post(&format!("jobs/{job}/cancel"), &()).map(drop)
    }

    fn url(&self, route: &str) -> String {
        format!("{}/v1/{route}", self.access.url)
    }

    fn signed<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let request = request.header("authorization", format!("Bearer {}", self.access.token));
        match self.upload {
            Some(upload) => request.header(UPLOAD_HEADER, upload.to_string()),
            None => request,
        }
    }

    fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, CallError> {
        self.parse(&self.finish(self.signed(self.agent.get(self.url(route))).call())?)
    }

    fn post(&self, route: &str, body: &impl Serialize) -> Result<Vec<u8>, CallError> {
        let body = serde_json::to_vec(body).expect("the API's types are plain structs");
        self.finish(
            self.signed(self.agent.post(self.url(route))).content_type("application/json").send(&body),
        )
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, CallError> {
        serde_json::from_slice(body).map_err(|error| {
            self.no_answer(format!("its reply is not this API's: {error}"), CHECK_THE_ADDRESS)
        })
    }

    fn finish(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Vec<u8>, CallError> {
        let (head, body) = response
            .map_err(|error| self.no_answer(&error, remedy(&error, self.is_from_folder)))?
            .into_parts();
        let mut bytes =
            Vec::with_capacity(body.content_length().unwrap_or(0).min(MAX_CHUNK_BYTES as u64) as usize);
        let read = body.into_reader().take(MAX_RESPONSE_BYTES).read_to_end(&mut bytes);
        read.map_err(|error| self.no_answer(error, START_A_NODE))?;
        if head.status.is_success() {
            return Ok(bytes);
        }
        match serde_json::from_slice(&bytes) {
            Ok(ErrorBody { error }) if head.status == 404 => Err(CallError::NotFound(error)),
            Ok(ErrorBody { error }) => Err(CallError::Refused(error)),
            Err(_) if matches!(head.status.as_u16(), 415 | 422) => Err(CallError::Refused(format!(
                "the node cannot read the request ({:.200}): use a meshctl of its version",
                String::from_utf8_lossy(&bytes)
            ))),
            Err(_) => {
                Err(self.no_answer(format!("something there replies {}", head.status), CHECK_THE_ADDRESS))
            }
        }
    }

    fn no_answer(&self, cause: impl ToString, remedy: &'static str) -> CallError {
        CallError::NoAnswer { url: self.access.url.clone(), cause: cause.to_string(), remedy }
    }
}

/// `ureq` would call the scheme's usual port instead.
fn has_bad_port(url: &str) -> bool {
    url::Url::parse(url) == Err(url::ParseError::InvalidPort)
}

fn remedy(error: &ureq::Error, is_from_folder: bool) -> &'static str {
    match error {
        // This is how a failed TLS handshake comes.
        ureq::Error::Io(error) if error.kind() == ErrorKind::InvalidData => {
            "name the node's certificate in SSL_CERT_FILE, or use http:// if it has none"
        }
        ureq::Error::Timeout(Timeout::Global) => {
            "it is frozen or overloaded, so see its log, or ask another node"
        }
        ureq::Error::Http(_)
        | ureq::Error::BadUri(_)
        | ureq::Error::Protocol(_)
        | ureq::Error::HostNotFound => CHECK_THE_ADDRESS,
        _ if is_from_folder => START_A_NODE,
        _ => "start `meshd` there, or check MESH_URL",
    }
}

impl ChunkSource for &Client {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.chunk(id)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_port_out_of_range_is_noticed() {
        let urls = ["http://node:99999", "https://[::1]:74o1/", "http://node:7401", "https://node"];
        assert_eq!(urls.map(super::has_bad_port), [true, true, false, false]);
    }
}

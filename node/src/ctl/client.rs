//! Finds a node, and calls its HTTP API.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use mesh_protocols::chunk::{MAX_CHUNK_BYTES, read_value};
use mesh_protocols::client::Refusal;
use mesh_protocols::pack::{Manifest, PackInfo};
use mesh_protocols::{Chunk, ChunkId, ChunkSource, DataError, JobId, NodeId, PackId, UploadId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder, Timeout};
use url::Url;

use super::endpoint::{Endpoint, MESH_SCHEME, is_busy};
use super::scratch::Scratch;
use super::text::tell;
use crate::api::{
    Access, Cancelled, ChunkCopies, ErrorBody, Invitation, JOB_HEADER, JobQuery, JobStatus, NewTasks,
    NodeHealth, NodeInfo, OutputQuery, Outputs, PackEntry, Pass, Pin, PinnedPack, Rekeyed, Submission,
    Submitted, Token, UPLOAD_HEADER, Upload, peer_addresses,
};
use crate::places;
use crate::tls::MeshCertificate;

const LAUNCH_TIME: Duration = Duration::from_millis(500);
const START_TIME: Duration = Duration::from_secs(20);
/// After it, what the job had finished is merged here.
const SALVAGE_TIME: Duration = Duration::from_secs(20);
const MAX_BUSY_TRIES: usize = 15;
const MAX_RESPONSE_BYTES: u64 = 1 << 30;
const START_A_NODE: &str = "start `meshd`, name another node with --data-dir, or use `submit --local`";
const CHECK_THE_ADDRESS: &str =
    "give mesh://HOST:7400, or the address in the node's api.json, with its http:// or https://";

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

/// The nodes that a client may ask, each with its URL, and which of them it asks now.
struct Route {
    nodes: Vec<(String, OnceLock<Endpoint>)>,
    current: AtomicUsize,
}

#[derive(Clone)]
pub struct Client {
    route: Arc<Route>,
    access: Access,
    /// With the node that has it open.
    upload: Option<(UploadId, usize)>,
    /// The open job that keeps what it puts.
    job: Option<JobId>,
    /// Chunks that were made here, and that the mesh lacks.
    pub scratch: Option<Arc<Scratch>>,
    /// Otherwise it was given its address and token.
    pub is_from_folder: bool,
}

/// The start of a call to one node.
struct Call<'a>(&'a Client, &'a Endpoint);

impl Call<'_> {
    fn to<B>(&self, method: fn(&Agent, String) -> RequestBuilder<B>, route: &str) -> RequestBuilder<B> {
        let Self(client, Endpoint { agent, base }) = self;
        let request = method(agent, format!("{base}/v1/{route}"));
        let request = request.header("authorization", format!("Bearer {}", client.access.token));
        match (client.upload, client.job) {
            (Some((upload, _)), _) => request.header(UPLOAD_HEADER, upload.to_string()),
            (_, Some(job)) => request.header(JOB_HEADER, job.to_string()),
            _ => request,
        }
    }
}

impl Client {
    /// If it `may_move`, it goes on through another node when its own is lost.
    pub fn find(data_dir: Option<&Path>, may_move: bool) -> anyhow::Result<Self> {
        let mut client = Self::find_first(data_dir)?;
        if may_move {
            let given = client.route.nodes.iter().map(|(url, _)| url.clone());
            // A node's file names its first peers a little after they have joined.
            let peers = match &client.access.peers[..] {
                [] => peer_addresses(&client.nodes()?),
                listed => listed.to_vec(),
            };
            let (peers, current) = (peers.iter().map(|peer| format!("{MESH_SCHEME}{peer}")), client.node());
            client.route = Route::new(given.chain(peers), current);
        }
        Ok(client)
    }

    fn find_first(data_dir: Option<&Path>) -> anyhow::Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        if let (None, Some(urls)) = (data_dir, variable("MESH_URL")) {
            let token = variable("MESH_TOKEN")
                .context("MESH_URL is set: set MESH_TOKEN too, from a node's api.json")?;
            let (url, token) = (urls.to_string_lossy().into_owned(), token.to_string_lossy().into());
            url.split(',').try_for_each(check_url)?;
            return Ok(Self::new(Access { url, token, ..Access::default() }));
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
        let urls = access.url.split(',').map(|url| url.trim().trim_end_matches('/').to_owned());
        let route = Route::new(urls, 0);
        let access = Access { url: route.nodes[0].0.clone(), token: access.token.trim().into(), ..access };
        Self { route, access, upload: None, job: None, scratch: None, is_from_folder: false }
    }

    /// All that another program needs to call the nodes that this client would.
    pub fn whole_access(&self) -> serde_json::Value {
        let (urls, token) = (Vec::from_iter(self.route.nodes.iter().map(|(url, _)| url)), &self.access.token);
        serde_json::json!({"urls": urls, "token": token, "certificate": MeshCertificate::of(token).pem()})
    }

    pub fn has_other_nodes(&self) -> bool {
        self.route.nodes.len() > 1
    }

    /// Nothing that `store` puts or keeps is collected before it has pinned it. After a failure the upload stays
    /// open for a while, so that a second try finds the chunks. If its node is lost, it starts again on the next.
    pub fn upload<T>(&self, mut store: impl FnMut(&Self) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut tries = 1..self.route.nodes.len();
        loop {
            let Upload { id } = self.parse(&self.post("uploads", &())?)?;
            let within = Self { upload: Some((id, self.node())), ..self.clone() };
            let stored = store(&within);
            if stored.is_err() && within.node() != self.node() && tries.next().is_some() {
                continue;
            }
            if stored.as_ref().err().is_none_or(|error| error.is::<NoSpace>()) {
                // It lapses by itself if this fails.
                drop(within.call(|call| call.to(Agent::delete, &format!("uploads/{id}")).call()));
            }
            return stored;
        }
    }

    pub fn for_job(&self, job: JobId) -> Self {
        Self { job: Some(job), ..self.clone() }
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
        self.call(|call| call.to(Agent::delete, "tokens").query("name", name).call()).map(drop)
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

    pub fn host_names(&self) -> Result<BTreeMap<NodeId, String>, CallError> {
        Ok(self.nodes()?.into_iter().map(|node| (node.id, node.name)).collect())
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
            Err(_) if pack.contains('/') => {
                format!("for a folder of a pack, `meshctl put pack:{pack}` gives its id")
            }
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
        self.call(|call| call.to(Agent::delete, "packs").query("name", name).call()).map(drop)
    }

    /// Those of the chunks that have too few copies. With `verify`, a rotten one does not count.
    pub fn lacking(&self, ids: &[ChunkId], replicas: u8, verify: bool) -> Result<Vec<ChunkId>, CallError> {
        self.parse(&self.post(&format!("keep?replicas={replicas}&verify={verify}"), &ids)?)
    }

    pub fn put_chunk(&self, chunk: &Chunk, replicas: u8) -> Result<(), CallError> {
        let route = format!("chunks/{}?replicas={replicas}", chunk.id());
        self.call(|call| call.to(Agent::put, &route).send(&chunk.bytes()[..])).map(drop)
    }

    pub fn chunk(&self, id: ChunkId) -> Result<Bytes, DataError> {
        if let Some(bytes) = self.scratch.as_ref().and_then(|scratch| scratch.read(id)) {
            return bytes;
        }
        let response = self.call(|call| call.to(Agent::get, &format!("chunks/{id}")).call());
        let chunk = Chunk::new(response.map_err(|error| DataError::Unavailable(error.to_string()))?)?;
        if chunk.id() != id {
            return Err(DataError::Unavailable(format!("chunk {id} was damaged on its way: try again")));
        }
        Ok(chunk.bytes().clone())
    }

    pub fn submit(&self, submission: &Submission) -> Result<JobId, CallError> {
        match (self.post("jobs", submission), submission.id) {
            // The user is told that it was not taken, so it must not go on.
            (Err(CallError::Refused(cause)), Some(job)) if self.cancel(job).is_ok() => {
                Err(CallError::Refused(format!("cancelled, since {cause}")))
            }
            (answer, _) => Ok(self.parse::<Submitted>(&answer?)?.id),
        }
    }

    pub fn retry(&self, job: JobId) -> Result<JobId, CallError> {
        Ok(self.parse::<Submitted>(&self.post(&format!("jobs/{job}/retry"), &())?)?.id)
    }

    pub fn jobs(&self, query: &JobQuery) -> Result<Vec<JobStatus>, CallError> {
        self.parse(&self.jobs_as_json(query)?)
    }

    pub fn jobs_as_json(&self, query: &JobQuery) -> Result<Vec<u8>, CallError> {
        self.call(|call| call.to(Agent::get, "jobs").query_pairs(query.pairs()).call())
    }

    /// Returns how many it cancelled.
    pub fn cancel_all(&self, query: &JobQuery) -> Result<u64, CallError> {
        let body =
            self.call(|call| call.to(Agent::post, "jobs/cancel").query_pairs(query.pairs()).send_empty())?;
        Ok(self.parse::<Cancelled>(&body)?.jobs)
    }

    /// Returns when the job ends, or after `wait`.
    pub fn status(&self, job: JobId, wait: Duration) -> Result<JobStatus, CallError> {
        self.get(&format!("jobs/{job}?wait_ms={}", wait.as_millis()))
    }

    /// Returns once a job that was cancelled has its result, or will have none.
    pub fn settled(&self, mut status: JobStatus) -> Result<JobStatus, CallError> {
        let began = Instant::now();
        while status.salvaging && began.elapsed() < SALVAGE_TIME {
            status = self.status(status.id, Duration::from_secs(1))?;
        }
        Ok(status)
    }

    pub fn append(&self, job: JobId, tasks: &NewTasks) -> Result<(), CallError> {
        self.post(&format!("jobs/{job}/tasks"), tasks).map(drop)
    }

    /// Moves the query's cursor on.
    pub fn outputs(&self, job: JobId, query: &mut OutputQuery) -> Result<Outputs, CallError> {
        let mut outputs: Outputs = self.parse(&self.post(&format!("jobs/{job}/outputs"), query)?)?;
        query.cursor = Some(std::mem::take(&mut outputs.cursor));
        Ok(outputs)
    }

    pub fn cancel(&self, job: JobId) -> Result<(), CallError> {
        self.post(&format!("jobs/{job}/cancel"), &()).map(drop)
    }

    fn node(&self) -> usize {
        self.upload.map_or_else(|| self.route.current.load(Relaxed), |(_, node)| node)
    }

    /// Tries each node once, unless it is within an upload.
    fn call(
        &self,
        send: impl Fn(Call<'_>) -> Result<Response<Body>, ureq::Error>,
    ) -> Result<Vec<u8>, CallError> {
        let Route { nodes, current } = &*self.route;
        let mut tries = 1..nodes.len();
        loop {
            let node = self.node();
            let (url, endpoint) = &nodes[node];
            let endpoint = endpoint.get_or_init(|| Endpoint::new(url, self.token(), self.has_other_nodes()));
            let mut responses = (0..MAX_BUSY_TRIES).map(|_| send(Call(self, endpoint)));
            let response = responses.find(|response| !response.as_ref().is_err_and(is_busy));
            let answer = self.finish(response.unwrap_or(Err(ureq::Error::Timeout(Timeout::Global))));
            let Err(CallError::NoAnswer { cause, .. }) = &answer else { return answer };
            let next = (node + 1) % nodes.len();
            if tries.next().is_none() {
                return answer;
            }
            if current.compare_exchange(node, next, Relaxed, Relaxed).is_ok() {
                tell(format_args!(
                    "no node answers at {url} ({cause}), so this goes on at {}",
                    nodes[next].0
                ));
            }
            if self.upload.is_some() {
                return answer;
            }
        }
    }

    fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, CallError> {
        self.parse(&self.call(|call| call.to(Agent::get, route).call())?)
    }

    fn post(&self, route: &str, body: &impl Serialize) -> Result<Vec<u8>, CallError> {
        let body = serde_json::to_vec(body).expect("the API's types are plain structs");
        self.call(|call| call.to(Agent::post, route).content_type("application/json").send(&body))
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, CallError> {
        serde_json::from_slice(body).map_err(|error| {
            self.no_answer(format!("its reply is not this API's: {error}"), CHECK_THE_ADDRESS)
        })
    }

    fn finish(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Vec<u8>, CallError> {
        let no_answer = |error: ureq::Error| match &error {
            ureq::Error::Io(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                self.no_answer("it has closed the connection", remedy(&error, self.is_from_folder))
            }
            _ => self.no_answer(&error, remedy(&error, self.is_from_folder)),
        };
        let (head, body) = response.map_err(no_answer)?.into_parts();
        let mut bytes =
            Vec::with_capacity(body.content_length().unwrap_or(0).min(MAX_CHUNK_BYTES as u64) as usize);
        let read = body.into_reader().take(MAX_RESPONSE_BYTES).read_to_end(&mut bytes);
        read.map_err(|error| self.no_answer(error, START_A_NODE))?;
        if head.status.is_success() {
            return Ok(bytes);
        }
        match serde_json::from_slice(&bytes) {
            Ok(ErrorBody { error }) if head.status == 404 => Err(CallError::NotFound(error)),
            Ok(ErrorBody { error }) if error == Refusal::stopping().to_string() => {
                Err(self.no_answer("it is stopping", START_A_NODE))
            }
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
        CallError::NoAnswer { url: self.route.nodes[self.node()].0.clone(), cause: cause.to_string(), remedy }
    }
}

impl Route {
    fn new(urls: impl Iterator<Item = String>, current: usize) -> Arc<Self> {
        Arc::new(Self { nodes: urls.map(|url| (url, OnceLock::new())).collect(), current: current.into() })
    }
}

fn check_url(text: &str) -> anyhow::Result<()> {
    let url = Url::parse(text.trim());
    let has_scheme =
        [MESH_SCHEME, "http://", "https://"].iter().any(|scheme| text.trim().starts_with(scheme));
    ensure!(has_scheme, "MESH_URL has {text:?}, which is no address: {CHECK_THE_ADDRESS}");
    // `ureq` would call the scheme's usual port instead.
    ensure!(url != Err(url::ParseError::InvalidPort), "MESH_URL has no valid port: {CHECK_THE_ADDRESS}");
    if let Some(url) = url.ok().filter(|url| url.scheme() == "http") {
        let addresses = url.socket_addrs(|| None).unwrap_or_default();
        ensure!(
            addresses.iter().all(|address| address.ip().is_loopback()),
            "{url} would send the token over the network in clear: set MESH_URL={MESH_SCHEME}{}:7400, with the port \
             of that node's --listen",
            url.host_str().unwrap_or_default()
        );
    }
    Ok(())
}

fn remedy(error: &ureq::Error, is_from_folder: bool) -> &'static str {
    match error {
        // This is how a failed TLS handshake comes.
        ureq::Error::Io(error) if error.kind() == ErrorKind::InvalidData => {
            "for mesh://, check MESH_TOKEN; for https://, name the node's certificate in SSL_CERT_FILE"
        }
        ureq::Error::Timeout(Timeout::Global | Timeout::Connect) => {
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
    fn a_port_out_of_range_is_refused_and_so_is_a_token_in_clear() {
        let refused = ["mesh://node:99999", "https://[::1]:74o1/", "http://192.0.2.1:7401", "node:7400"];
        let taken = ["http://127.0.0.1:7401", "http://[::1]:7401", "https://node", "mesh://192.0.2.1:7400"];
        assert!(refused.iter().all(|url| super::check_url(url).is_err()));
        assert!(taken.iter().all(|url| super::check_url(url).is_ok()));
    }
}

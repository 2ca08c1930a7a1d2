//! Serves this node's clients. The driver bounds how many requests are open.

mod broadcast;
mod jobs;
mod listing;
mod members;
mod tokens;
mod uploads;
mod views;
mod watch;

use std::collections::BTreeMap;

use self::broadcast::{Broadcast, Topic};
use self::uploads::Uploads;
use self::watch::{Purpose, Watch};
use crate::Effect;
use crate::catalog::Mesh;
use crate::catalog::{Gossip, Item, Pin, check_name};
use crate::client::{Refusal, Reply, Request};
use crate::job::MAX_REPLICAS;
use crate::machine::{Call, Tally};
use crate::machine::{Context, Signal, Waiter};
use crate::message::Pinner;
use crate::storage::replication::{self, Copies};
use crate::testing::{Sabotage, TableSize};
use crate::{Chunk, ChunkId, DataError, JobId, RequestId, Secret, UploadId};

/// Removals and cancellations have no `--replicas`, and must work while nodes are down.
const NOTICE_COPIES: Copies = Copies::Wished(3);
/// Every node keeps every name and job in memory. Tombstones do not count, as no user can remove those.
const MAX_CATALOG_ITEMS: usize = 200_000;

/// What a request that is still open waits for.
enum Open {
    Holds,
    Stored,
    Copies {
        id: ChunkId,
        replicas: u8,
    },
    /// With whether the client chose the id.
    Submitted(JobId, bool),
    /// News of the job, its end, or its coordinators' answer.
    Watching(Watch),
    Broadcast(Broadcast),
}

/// What becomes of a request.
enum Next {
    Reply(Reply),
    Fetch(ChunkId),
    Call(Open, Call),
    /// Adds the item to the catalog, and waits for its copies.
    Publish(Open, Item, Copies),
    Watch(Watch),
    Broadcast(Broadcast),
}

#[derive(Default)]
pub(super) struct RequestHandler {
    pub uploads: Uploads,
    open: BTreeMap<RequestId, Open>,
    /// The uploads of those that put or keep a chunk.
    within: BTreeMap<RequestId, UploadId>,
}

impl RequestHandler {
    pub fn is_rekeying(&self) -> bool {
        self.open
            .values()
            .any(|open| matches!(open, Open::Broadcast(Broadcast { topic: Topic::Rekey(_), .. })))
    }

    pub fn sizes(&self) -> [TableSize; 2] {
        [("requests", self.open.len()), self.uploads.size()]
    }

    pub fn tick(&mut self, cx: &mut Context, mesh: &Mesh) {
        self.uploads.tick(cx);
        self.review_watches(cx, mesh);
        for (&id, open) in &mut self.open {
            if let Open::Broadcast(call) = open
                && call.is_round_due(cx)
            {
                cx.signal(Signal::Call(Waiter::Client(id), call.next_round(cx)));
            }
        }
    }

    pub fn handle_request(
        &mut self,
        cx: &mut Context,
        mesh: &mut Mesh,
        secret: Secret,
        id: RequestId,
        request: Request,
    ) {
        let (upload, pinner, request) = match request {
            Request::Within(upload, request) => (Some(upload), Pinner::Upload(cx.me, upload), *request),
            Request::For(job, request) => (None, Pinner::Job(job), *request),
            request => (None, Pinner::Node(cx.me), request),
        };
        let renewed = upload.map_or(Ok(()), |upload| self.uploads.renew(cx, upload));
        let next = renewed.and_then(|()| self.begin(cx, mesh, secret, pinner, request));
        match (upload, &next) {
            (Some(upload), Ok(Next::Publish(_, item, _))) => self.uploads.note_item(upload, item.key()),
            (Some(upload), Ok(Next::Call(..))) => drop(self.within.insert(id, upload)),
            _ => {}
        }
        self.proceed(cx, mesh, id, next);
    }

    pub fn handle_fetched(cx: &mut Context, id: RequestId, wanted: ChunkId, chunk: Option<Chunk>) {
        let result =
            chunk.map(Reply::Chunk).ok_or_else(|| Refusal::NotFound(DataError::Missing(wanted).to_string()));
        cx.emit(Effect::Reply { id, result });
    }

    pub fn handle_tally(&mut self, cx: &mut Context, mesh: &mut Mesh, id: RequestId, tally: Tally) {
        self.within.remove(&id).inspect(|&upload| self.uploads.note_nodes(upload, tally.agreed()));
        let shortfall = |mesh: &Mesh| replication::shortfall(&mesh.members, &tally);
        let next = match self.open.remove(&id) {
            None => return,
            Some(Open::Holds | Open::Stored) if tally.succeeded() => Ok(Next::Reply(Reply::Done)),
            Some(Open::Submitted(job, _)) if tally.succeeded() => Ok(Next::Reply(Reply::Submitted(job))),
            Some(Open::Holds) => Err(Refusal::NotFound("the chunk has too few copies: put it".into())),
            Some(Open::Stored) => Err(Refusal::Unavailable(shortfall(mesh))),
            // Another node may have acknowledged it, so only the client can withdraw it.
            Some(Open::Submitted(job, true)) => Err(Refusal::Unavailable(format!(
                "job {job} is not safe, though it may have begun: {}",
                shortfall(mesh)
            ))),
            Some(Open::Submitted(job, false)) => Err(jobs::withdraw(cx, mesh, job, shortfall(mesh))),
            Some(Open::Copies { id, replicas }) => Ok(Next::Reply(views::copies(mesh, id, replicas, tally))),
            Some(Open::Watching(watch)) => watch.conclude(cx, mesh, tally),
            Some(Open::Broadcast(mut call)) => match call.end_round(cx, mesh, tally) {
                Some(outcome) => outcome.map(Next::Reply),
                None => return drop(self.open.insert(id, Open::Broadcast(call))),
            },
        };
        self.proceed(cx, mesh, id, next);
    }

    fn begin(
        &mut self,
        cx: &mut Context,
        mesh: &mut Mesh,
        secret: Secret,
        pinner: Pinner,
        request: Request,
    ) -> Result<Next, Refusal> {
        Ok(match request {
            Request::OpenUpload => Next::Reply(Reply::Opened(self.uploads.open(cx)?)),
            Request::Within(..) | Request::For(..) => {
                return Err(Refusal::Invalid("a request belongs to one upload or job".into()));
            }
            Request::CloseUpload(upload) => {
                self.uploads.close(cx, &mesh.catalog, upload);
                Next::Reply(Reply::Done)
            }
            Request::Holds { id, replicas, verify } => Next::Call(
                Open::Holds,
                replication::holds(&mesh.members, id, checked(replicas)?, verify, pinner),
            ),
            Request::Put { chunk, replicas } => {
                let short = u8::from(cx.is_sabotaged(Sabotage::AcknowledgeOneCopyShort));
                let asked = if let Pinner::Job(_) = pinner { Copies::OfSurvivors } else { Copies::Required };
                let copies = asked(checked(replicas)? - short);
                Next::Call(Open::Stored, replication::put(&mesh.members, chunk, copies, pinner.into()))
            }
            Request::Get(id) => Next::Fetch(id),
            Request::Copies { id, replicas } => Next::Call(
                Open::Copies { id, replicas },
                replication::verify(&mesh.members, id, checked(replicas)?),
            ),
            Request::Name { name, pack, replicas } => {
                name.as_deref().map_or(Ok(()), check_name).map_err(Refusal::Invalid)?;
                check_room(mesh)?;
                let record = mesh.catalog.name(&name.unwrap_or_else(|| pack.id.to_string()));
                let record = record.write(mesh.catalog.writer(cx), Some(Pin { pack, replicas }));
                Next::Publish(Open::Stored, Item::Name(record), Copies::Required(checked(replicas)?))
            }
            Request::Remove(name) => {
                let item = match mesh.catalog.name(&name).remove(mesh.catalog.writer(cx), &name) {
                    Some(record) => Item::Name(record),
                    None => jobs::expire(mesh, &name)?,
                };
                Next::Publish(Open::Stored, item, NOTICE_COPIES)
            }
            Request::Submit(spec, labels, id) => jobs::submit(cx, mesh, *spec, labels, id)?,
            Request::Cancel(job) => Next::Watch(Watch::new(cx, job, Purpose::Cancel)),
            Request::Append(job, addition) => {
                addition.check().map_err(Refusal::Invalid)?;
                Next::Watch(Watch::new(cx, job, Purpose::Append(addition)))
            }
            Request::Outputs { job, cursor, wait } => {
                Next::Watch(Watch::new(cx, job, Purpose::Read(cursor, wait)))
            }
            Request::CancelQueued(queued) => jobs::cancel_queued(cx, mesh, &queued),
            Request::Status { job, wait } => Next::Watch(Watch::new(cx, job, Purpose::Report(wait))),
            Request::SetAdminState(node, admin_state) => {
                members::set_admin_state(cx, mesh, node, admin_state)?
            }
            Request::Rekey { key, forced } => members::rekey(mesh, secret.replaced(key), forced)?,
            Request::Labelled(selector) => Next::Reply(listing::labelled(mesh, &selector)),
            Request::AddLabels(job, labels) => jobs::add_labels(mesh, job, labels)?,
            Request::AddToken { name, hash } => tokens::add(mesh, secret, name, hash)?,
            Request::CheckToken(hash) => Next::Reply(tokens::check(mesh, secret, hash)?),
            Request::Revoke(name) => tokens::revoke(cx, mesh, secret, &name)?,
            Request::Tokens => Next::Reply(tokens::list(mesh, secret)),
            Request::Checkup => Next::Broadcast(Broadcast::new(mesh, Topic::Checkup)),
            Request::Nodes => Next::Reply(views::nodes(mesh)),
            Request::Names => Next::Reply(views::names(mesh)),
            Request::Jobs(filter) => Next::Reply(listing::filtered(mesh, &filter)),
            Request::JobCounts => Next::Reply(listing::counts(mesh)),
            Request::Pins => Next::Reply(Reply::Pins(mesh.catalog.pins())),
        })
    }

    fn proceed(&mut self, cx: &mut Context, mesh: &mut Mesh, id: RequestId, next: Result<Next, Refusal>) {
        let (open, call) = match next {
            Err(refusal) => return cx.emit(Effect::Reply { id, result: Err(refusal) }),
            Ok(Next::Reply(reply)) => return cx.emit(Effect::Reply { id, result: Ok(reply) }),
            Ok(Next::Fetch(chunk)) => return cx.signal(Signal::Fetch(Waiter::Client(id), chunk)),
            Ok(Next::Watch(watch)) => {
                self.open.insert(id, Open::Watching(watch));
                return self.review_watches(cx, mesh);
            }
            Ok(Next::Call(open, call)) => (open, call),
            Ok(Next::Broadcast(mut broadcast)) => {
                let call = broadcast.next_round(cx);
                (Open::Broadcast(broadcast), call)
            }
            Ok(Next::Publish(open, item, copies)) => {
                Gossip::announce(cx, mesh, item.clone());
                (open, replication::publish(&mesh.members, item, copies))
            }
        };
        self.open.insert(id, open);
        cx.signal(Signal::Call(Waiter::Client(id), call));
    }
}

fn checked(replicas: u8) -> Result<u8, Refusal> {
    let refusal = || Refusal::Invalid(format!("replicas must be from 1 to {MAX_REPLICAS}, not {replicas}"));
    (1..=MAX_REPLICAS).contains(&replicas).then_some(replicas).ok_or_else(refusal)
}

fn check_room(mesh: &Mesh) -> Result<(), Refusal> {
    let refusal = || {
        format!("the mesh has {MAX_CATALOG_ITEMS} names and jobs: `meshctl rm` some, or lower --retention")
    };
    (mesh.catalog.live_count() < MAX_CATALOG_ITEMS)
        .then_some(())
        .ok_or_else(|| Refusal::Unavailable(refusal()))
}

//! Serves this node's clients. The driver bounds how many requests are open.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;

use super::{Asker, Context, Effect, Mesh, Signal, Time};
use crate::canvass::{Poll, Tally};
use crate::catalog::{Item, JobRecord, check_name};
use crate::client::{Course, JobView, NameView, NodeView, Refusal, Reply, Request};
use crate::data::replication::{self, Copies};
use crate::job::{Ending, JobSpec, MAX_REPLICAS, Progress, Verdict};
use crate::message::{Answer, Question};
use crate::{Chunk, ChunkId, DataError, JobId, PackId, RequestId};

/// A job taken by another node a moment ago is given this long to be heard of.
const HEARSAY_TIME: Duration = Duration::from_millis(1500);
const KEEPER_PATIENCE: Duration = Duration::from_secs(1);
/// Removals and cancellations have no `--replicas`, and must work while nodes are down.
const NOTICE_COPIES: Copies = Copies::Wished(3);

/// What a request that is still open waits for.
enum Open {
    Holds,
    Stored,
    Submitted(JobId),
    /// The job's end, or the time to ask how it is going.
    Watching {
        job: JobId,
        ask_at: Time,
        unknown_at: Time,
        cancels: bool,
    },
    Asking {
        job: JobId,
        cancels: bool,
    },
}

#[derive(Default)]
pub(super) struct Desk {
    open: BTreeMap<RequestId, Open>,
}

impl Desk {
    pub fn handle_request(&mut self, cx: &mut Context, mesh: &mut Mesh, id: RequestId, request: Request) {
        if let Some(result) = self.begin(cx, mesh, id, request).transpose() {
            cx.emit(Effect::Reply { id, result });
        }
    }

    /// Returns the reply, if it is ready.
    fn begin(
        &mut self,
        cx: &mut Context,
        mesh: &mut Mesh,
        id: RequestId,
        request: Request,
    ) -> Result<Option<Reply>, Refusal> {
        match request {
            Request::Holds { id: chunk, replicas, verify } => {
                self.poll(
                    cx,
                    id,
                    Open::Holds,
                    replication::holds(&mesh.members, chunk, checked(replicas)?, verify),
                );
            }
            Request::Put { chunk, replicas } => {
                let copies = Copies::Required(checked(replicas)?);
                self.poll(cx, id, Open::Stored, replication::put(&mesh.members, chunk, copies));
            }
            Request::Get(chunk) => cx.signal(Signal::Fetch(Asker::Client(id), chunk)),
            Request::Name { name, pack, replicas } => {
                name.as_deref().map_or(Ok(()), check_name).map_err(Refusal::Invalid)?;
                let record =
                    mesh.catalog.name(&name.unwrap_or_else(|| pack.id.to_string())).write(cx.me, Some(pack));
                self.publish(
                    cx,
                    mesh,
                    id,
                    Open::Stored,
                    Item::Name(record),
                    Copies::Required(checked(replicas)?),
                );
            }
            Request::Remove(name) => {
                let unknown =
                    || Refusal::NotFound(format!("no pack is named {name:?}: `meshctl ls --all` lists them"));
                let record = mesh.catalog.name(&name).remove(cx.me, &name).ok_or_else(unknown)?;
                self.publish(cx, mesh, id, Open::Stored, Item::Name(record), NOTICE_COPIES);
            }
            Request::Submit(spec) => {
                spec.check().map_err(Refusal::Invalid)?;
                let (job, copies) = (JobId(cx.rng.random()), Copies::Required(checked(spec.replicas)?));
                let item = Item::Job(Box::new(JobRecord { id: job, spec, verdict: None }));
                self.publish(cx, mesh, id, Open::Submitted(job), item, copies);
            }
            Request::Cancel(job) => self.watch(cx, mesh, id, job, Duration::ZERO, true),
            Request::Status { job, wait } => self.watch(cx, mesh, id, job, wait, false),
            Request::Nodes => return Ok(Some(Reply::Nodes(nodes(mesh)))),
            Request::Names => return Ok(Some(Reply::Names(names(mesh)))),
            Request::Jobs => {
                let jobs = mesh.catalog.items().filter_map(|item| match item {
                    Item::Job(record) => Some(view(record, Progress::default())),
                    Item::Name(_) => None,
                });
                return Ok(Some(Reply::Jobs(jobs.collect())));
            }
        }
        Ok(None)
    }

    pub fn handle_fetched(cx: &mut Context, id: RequestId, wanted: ChunkId, chunk: Option<Chunk>) {
        let result =
            chunk.map(Reply::Chunk).ok_or_else(|| Refusal::NotFound(DataError::Missing(wanted).to_string()));
        cx.emit(Effect::Reply { id, result });
    }

    pub fn handle_polled(&mut self, cx: &mut Context, mesh: &mut Mesh, id: RequestId, tally: Tally) {
        let shortfall = |mesh: &Mesh| Refusal::Unavailable(replication::shortfall(&mesh.members, &tally));
        let result = match self.open.remove(&id) {
            None | Some(Open::Watching { .. }) => return,
            Some(Open::Holds | Open::Stored) if tally.succeeded() => Ok(Reply::Done),
            Some(Open::Submitted(job)) if tally.succeeded() => Ok(Reply::Submitted(job)),
            Some(Open::Holds) => Err(Refusal::NotFound("the chunk has too few copies: put it".into())),
            Some(Open::Stored) => Err(shortfall(mesh)),
            Some(Open::Submitted(job)) => {
                // The client is told that the job was not taken, so it must not go on.
                if let Some(spec) = mesh.catalog.active().get(&job) {
                    let item =
                        ended(job, spec, Ending::Failed(shortfall(mesh).to_string()), Progress::default());
                    cx.signal(Signal::Announce { item, replicas: 1 });
                }
                Err(shortfall(mesh))
            }
            Some(Open::Asking { job, cancels }) => {
                let progress = match tally.into_answer() {
                    Some(Answer::Progress(progress)) => *progress,
                    _ => Progress {
                        waiting_for: Some("no node that keeps the job answers".into()),
                        ..Progress::default()
                    },
                };
                if let Some(spec) = mesh.catalog.active().get(&job).filter(|_| cancels) {
                    let item =
                        ended(job, spec, Ending::Cancelled, Progress { waiting_for: None, ..progress });
                    return self.publish(cx, mesh, id, Open::Stored, item, NOTICE_COPIES);
                }
                status(mesh, job, progress, cancels)
            }
        };
        cx.emit(Effect::Reply { id, result });
    }

    /// Moves on the requests that wait for a job.
    pub fn review_watches(&mut self, cx: &mut Context, mesh: &Mesh) {
        self.open.retain(|&id, open| {
            let Open::Watching { job, ask_at, unknown_at, cancels } = *open else { return true };
            if !mesh.catalog.active().contains_key(&job) {
                let waits = mesh.catalog.job(job).is_none() && cx.now < unknown_at;
                if !waits {
                    cx.emit(Effect::Reply { id, result: status(mesh, job, Progress::default(), cancels) });
                }
                return waits;
            }
            if cx.now >= ask_at {
                *open = Open::Asking { job, cancels };
                let (question, candidates) = (Question::Progress(job), mesh.members.keepers(job));
                let (patience, time_limit) = (KEEPER_PATIENCE, 3 * KEEPER_PATIENCE);
                let poll =
                    Poll { question, candidates, wanted: 1, enough: 0, spare: 0, patience, time_limit };
                cx.signal(Signal::Poll(Asker::Client(id), poll));
            }
            true
        });
    }

    fn watch(
        &mut self,
        cx: &mut Context,
        mesh: &Mesh,
        id: RequestId,
        job: JobId,
        wait: Duration,
        cancels: bool,
    ) {
        self.open.insert(
            id,
            Open::Watching { job, ask_at: cx.now + wait, unknown_at: cx.now + HEARSAY_TIME, cancels },
        );
        self.review_watches(cx, mesh);
    }

    fn publish(
        &mut self,
        cx: &mut Context,
        mesh: &mut Mesh,
        id: RequestId,
        open: Open,
        item: Item,
        copies: Copies,
    ) {
        mesh.catalog.announce(cx, &mesh.members, item.clone());
        self.poll(cx, id, open, replication::publish(&mesh.members, item, copies));
    }

    fn poll(&mut self, cx: &mut Context, id: RequestId, open: Open, poll: Poll) {
        self.open.insert(id, open);
        cx.signal(Signal::Poll(Asker::Client(id), poll));
    }
}

fn checked(replicas: u8) -> Result<u8, Refusal> {
    let refusal = || Refusal::Invalid(format!("replicas must be from 1 to {MAX_REPLICAS}, not {replicas}"));
    (1..=MAX_REPLICAS).contains(&replicas).then_some(replicas).ok_or_else(refusal)
}

fn ended(job: JobId, spec: &JobSpec, ending: Ending, progress: Progress) -> Item {
    let verdict = Some(Verdict { ending, finish: None, progress });
    Item::Job(Box::new(JobRecord { id: job, spec: spec.clone(), verdict }))
}

fn view(record: &JobRecord, progress: Progress) -> JobView {
    let course = record.verdict.clone().map_or(Course::Underway(progress), Course::Ended);
    JobView { id: record.id, spec: record.spec.clone(), course }
}

fn status(mesh: &Mesh, job: JobId, progress: Progress, cancels: bool) -> Result<Reply, Refusal> {
    let unknown = || Refusal::NotFound(format!("there is no job {job}: `meshctl jobs` lists them"));
    let record = mesh.catalog.job(job).ok_or_else(unknown)?;
    match &record.verdict {
        _ if !cancels => Ok(Reply::Status(Box::new(view(record, progress)))),
        Some(Verdict { ending: Ending::Cancelled, .. }) => Ok(Reply::Done),
        _ => Err(Refusal::Invalid(format!("job {job} has already ended, so there is nothing to cancel"))),
    }
}

fn nodes(mesh: &Mesh) -> Vec<NodeView> {
    let profile = |node| mesh.profiles.get(node).cloned();
    let views = mesh.members.all().map(|(member, state)| NodeView {
        member: member.clone(),
        state,
        profile: profile(member.id),
    });
    let mut views: Vec<_> = views.collect();
    views.sort_by_key(|view| view.member.id != mesh.profiles.own().node);
    views
}

fn names(mesh: &Mesh) -> Vec<NameView> {
    let records = mesh
        .catalog
        .items()
        .filter_map(|item| if let Item::Name(record) = item { Some(record) } else { None });
    let listed = records.flat_map(|record| record.listed());
    listed
        .map(|(name, pack)| NameView { name: name.parse::<PackId>().is_err().then_some(name), pack })
        .collect()
}

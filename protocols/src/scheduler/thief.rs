//! Looks for work when this node has none of a job, and tells idle nodes when it has too much.
//!
//! Profiles say who has tasks to spare, but may be stale. So a thief asks the richest of a few that look rich, and now and
//! then one at random. It slows down after several refusals, so that a job's end does not flood a large mesh.
//!
//! Invariant: a node has at most one question out for each job, and a few for all together.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use rand::seq::{IndexedRandom, IteratorRandom};

use super::{Queues, Runner};
use crate::coordinator::Mesh;
use crate::job::{JobSpec, StageKind};
use crate::machine::Context;
use crate::membership::{Profile, ProfileVersion};
use crate::message::Message;
use crate::testing::TableSize;
use crate::{JobId, NodeId, Time};

const ANSWER_TIME: Duration = Duration::from_millis(500);
/// Profiles may be stale, so a thief that sees no backlog still asks at this pace.
const BLIND_PERIOD: Duration = Duration::from_millis(700);
const MAX_STEALS_AT_ONCE: usize = 4;
const VICTIMS_COMPARED: usize = 3;
const OFFER_FAN_OUT: usize = 4;
/// In a large mesh hundreds of stale profiles may show a backlog. After this many refusals a thief slows down.
const MAX_REFUSALS: u8 = 8;
const TRIES_WHEN_SLOW: u8 = 2;
/// With more jobs than this, a thief looks only at those that have tasks to spare, this many at a time.
const JOBS_AT_ONCE: usize = 16;
/// Among many jobs, a node that has work enough still takes its share of one with this many.
const LARGE_BACKLOG: u128 = 8;

#[derive(Default)]
struct StealState {
    /// Whom this node has asked, and until when it waits.
    asked: Option<(NodeId, Time)>,
    blind_at: Time,
    /// Those that it has yet to ask in this round of asking blindly.
    unasked: Vec<NodeId>,
    /// Nodes that were asked, with the version of the profile that made them look rich.
    tried: BTreeMap<NodeId, ProfileVersion>,
    refusals: u8,
    /// The last node that said itself that it has a backlog.
    offerer: Option<NodeId>,
    /// [`crate::membership::Profiles::backlogs_learnt`] when no profile was worth asking.
    searched_at: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Thief {
    states: BTreeMap<JobId, StealState>,
    /// Jobs of which this node has gained tasks since it last told others.
    gained: Vec<JobId>,
    cursor: JobId,
}

impl Thief {
    pub fn handle_gain(&mut self, job: JobId) {
        self.gained.push(job);
    }

    pub fn handle_offer(&mut self, offerer: &Profile) {
        for backlog in &offerer.backlog {
            self.states.entry(backlog.job).and_modify(|state| state.offerer = Some(offerer.node));
        }
    }

    pub fn handle_stolen(&mut self, cx: &Context, from: NodeId, job: JobId, got_work: bool) {
        let Some(state) = self.states.get_mut(&job) else { return };
        state.asked.take_if(|(victim, _)| *victim == from);
        if got_work {
            state.tried.remove(&from);
            (state.blind_at, state.refusals, state.searched_at) = (cx.now, 0, None);
        }
    }

    pub fn size(&self) -> TableSize {
        ("steal states", self.states.len())
    }

    pub fn drop_job(&mut self, job: JobId) {
        self.states.remove(&job);
    }

    /// Gossip takes seconds, so new work is announced straight to a few nodes. Those that steal do the same.
    pub fn offer(&mut self, cx: &mut Context, mesh: &Mesh) {
        let own = mesh.profiles.own();
        for job in std::mem::take(&mut self.gained) {
            let Some(spec) = mesh.catalog.active().get(&job).filter(|_| own.backlog_of(job) > 0) else {
                continue;
            };
            let able = mesh.profiles.all().filter(|other| {
                other.node != own.node
                    && mesh.members.is_responsive(other.node)
                    && other.slots_for(spec, StageKind::Map) > 0
            });
            let mut takers = able.sample(&mut cx.rng, 4 * OFFER_FAN_OUT);
            takers.sort_by_key(|other| (other.backlog_of(job), other.busy));
            for taker in takers.into_iter().take(OFFER_FAN_OUT) {
                cx.send(taker.node, Message::Profiles { profiles: vec![own.clone()], known: Vec::new() });
            }
        }
    }

    pub fn steal(&mut self, cx: &mut Context, mesh: &Mesh, queues: &Queues, runner: &Runner) {
        let (own, now) = (mesh.profiles.own(), cx.now);
        let is_runnable = |job, spec: &JobSpec| {
            !spec.is_static() && own.slots_for(spec, StageKind::Map) > 0 && !queues.is_paused(job)
        };
        let runnable =
            |job| Some((job, mesh.catalog.active().get(&job).filter(|spec| is_runnable(job, spec))?));
        let most_urgent_queued =
            queues.unclaimed_jobs().filter_map(runnable).map(|(_, spec)| spec.priority).max();
        let mut asking = self.states.values().filter(|state| state.is_asking(now)).count();
        for (job, spec) in self.jobs_to_try(mesh, runner).into_iter().filter_map(runnable) {
            let wants_more = !queues.has_unclaimed(job)
                && Some(spec.priority) >= most_urgent_queued
                && runner.wants_more_of(job, None, own.slots_for(spec, StageKind::Map));
            if !wants_more || asking >= MAX_STEALS_AT_ONCE {
                continue;
            }
            let state = self
                .states
                .entry(job)
                .or_insert(StealState { blind_at: now + BLIND_PERIOD, ..StealState::default() });
            if !state.is_asking(now)
                && let Some(victim) = state.choose_victim(cx, mesh, job)
            {
                state.asked = Some((victim, now + ANSWER_TIME));
                asking += 1;
                debug_assert!(victim != cx.me && asking <= MAX_STEALS_AT_ONCE);
                cx.send(victim, Message::Steal { job, thief: Box::new(own.clone()) });
            }
        }
    }

    fn jobs_to_try(&mut self, mesh: &Mesh, runner: &Runner) -> Vec<JobId> {
        let (active, backlogs) = (mesh.catalog.active(), mesh.profiles.backlogs());
        if active.len() <= JOBS_AT_ONCE {
            return active.keys().copied().collect();
        }
        let round = backlogs
            .range((Bound::Excluded(self.cursor), Bound::Unbounded))
            .chain(backlogs.range(..=self.cursor));
        let mut jobs = Vec::new();
        for (&job, &tasks) in round.take(JOBS_AT_ONCE) {
            self.cursor = job;
            let has_room = |spec: &JobSpec| runner.has_room(spec.class(), true);
            jobs.extend((tasks >= LARGE_BACKLOG || active.get(&job).is_some_and(has_room)).then_some(job));
        }
        jobs
    }
}

impl StealState {
    fn is_asking(&self, now: Time) -> bool {
        self.asked.is_some_and(|(_, until)| now < until)
    }

    fn choose_victim(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId) -> Option<NodeId> {
        let victim = match self.offerer.take() {
            _ if self.refusals < MAX_REFUSALS => self.choose_rich(cx, mesh, job),
            offerer => offerer,
        };
        if victim.is_none() && cx.due(&mut self.blind_at, BLIND_PERIOD) {
            (self.refusals, self.searched_at) = (self.refusals.min(MAX_REFUSALS - TRIES_WHEN_SLOW), None);
            self.unasked = blind_round(cx, mesh, job);
        }
        victim.or_else(|| self.unasked.pop())
    }

    fn choose_rich(&mut self, cx: &mut Context, mesh: &Mesh, job: JobId) -> Option<NodeId> {
        let learnt = mesh.profiles.backlogs_learnt();
        if self.searched_at.replace(learnt) == Some(learnt) {
            return None;
        }
        let me = cx.me;
        let rich = mesh.profiles.all().filter(|other| {
            other.backlog_of(job) > 0
                && other.node != me
                && mesh.members.is_responsive(other.node)
                && self.tried.get(&other.node) != Some(&other.version)
        });
        let victim = rich
            .sample(&mut cx.rng, VICTIMS_COMPARED)
            .into_iter()
            .max_by_key(|other| other.backlog_of(job))?;
        self.tried.insert(victim.node, victim.version);
        // It counts as a refusal until work comes.
        (self.refusals, self.searched_at) = (self.refusals + 1, None);
        Some(victim.node)
    }
}

/// A node that still runs the job may have a task to be rescued, but the whole mesh must not ask it.
fn blind_round(cx: &mut Context, mesh: &Mesh, job: JobId) -> Vec<NodeId> {
    let me = cx.me;
    let is_working = |other: &&Profile| other.running.contains(&job) && other.node != me;
    let working = Vec::from_iter(mesh.profiles.all().filter(is_working).map(|other| other.node));
    let count = if mesh.members.is_among_few(cx, working.len()) { VICTIMS_COMPARED } else { 0 };
    let mut round = mesh.members.sample(cx, 1);
    for &node in working.sample(&mut cx.rng, count) {
        round.extend((mesh.members.is_responsive(node) && !round.contains(&node)).then_some(node));
    }
    round
}
